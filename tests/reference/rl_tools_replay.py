class Ring:
    """rl-tools' replay buffer, where only `truncated` ends an episode."""

    def __init__(self, capacity, width):
        self.rows, self.starts = [[0.0] * width for _ in range(capacity)], [0] * capacity
        self.count = self.episode_began_at = 0

    @property
    def position(self):
        return self.count % len(self.rows)

    @property
    def full(self):
        return self.count >= len(self.rows)

    def add(self, observation, action, reward, next_observation, terminated, truncated):
        self.rows[self.position] = [*observation, *action, reward, *next_observation, terminated, truncated]
        self.starts[self.position] = self.episode_began_at % len(self.rows)
        self.count += 1
        if truncated:
            self.episode_began_at = self.count
