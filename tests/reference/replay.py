class Replay:
    """Every step ever added, for each environment. A step is a dict; the buffer is the newest `length`."""

    def __init__(self, rings, length, horizon=None):
        self.length, self.horizon = length, horizon
        self.histories = [[] for _ in range(rings)]
        self.largest = 1.0

    def add(self, ring, **step):
        self.histories[ring].append(step | {"priority": self.largest})

    def end_episode(self, ring):
        history = self.histories[ring]
        if history and not history[-1]["terminated"]:
            history[-1]["truncated"] = True

    def clear(self):
        self.__init__(len(self.histories), self.length, self.horizon)

    def futures(self):
        """For each stored row: its step, and the later stored steps of its episode."""
        found = {}
        for ring, history in enumerate(self.histories):
            for number in range(max(0, len(history) - self.length), len(history)):
                future = found[ring * self.length + number % self.length] = []
                for step in history[number:]:
                    future.append(step)
                    if step["terminated"] or step["truncated"]:
                        break
        return found

    def set_priority(self, row, priority):
        self.futures()[row][0]["priority"] = priority or 1e-12
        self.largest = max(self.largest, priority)

    def windows(self, length):
        """The futures of the rows at which a window may start."""

        def known(future):
            over = future[-1]["terminated"] or future[-1]["truncated"]
            return not self.horizon or over or len(future) >= self.horizon

        return {row: f for row, f in self.futures().items() if len(f) >= length and known(f[length - 1 :])}

    def horizon_return(self, future):
        return sum(future[min(k, len(future) - 1)]["reward"] for k in range(self.horizon))


def n_step(future, n, gamma):
    """(the discounted rewards, the last step, the discount)"""
    steps = future[:n]
    return sum(gamma**k * step["reward"] for k, step in enumerate(steps)), steps[-1], gamma ** len(steps)


def trajectory_sums(rewards, values, last_value, gamma, lam):
    """(rewards to go, advantages)"""
    count, after = len(rewards), [*values[1:], last_value]
    deltas = [r + gamma * following - v for r, following, v in zip(rewards, after, values, strict=True)]
    return (
        [sum(gamma**k * r for k, r in enumerate([*rewards[t:], last_value])) for t in range(count)],
        [sum((gamma * lam) ** k * delta for k, delta in enumerate(deltas[t:])) for t in range(count)],
    )
