def gae(rewards, values, terminated, truncated, final_values, mask, gamma, lam):
    """One column. Each advantage is summed forwards from its definition, with no recurrence."""
    steps = [t for t in range(len(rewards)) if mask[t]]
    following = dict(zip(steps, [*steps[1:], len(rewards)], strict=False))

    def delta(t):
        after = 0.0 if terminated[t] else final_values[t] if truncated[t] else values[following[t]]
        return rewards[t] + gamma * after - values[t]

    advantages, returns = [0.0] * len(rewards), [0.0] * len(rewards)
    for place, start in enumerate(steps):
        for distance, t in enumerate(steps[place:]):
            advantages[start] += (gamma * lam) ** distance * delta(t)
            if terminated[t] or truncated[t]:
                break
        returns[start] = advantages[start] + values[start]
    return advantages, returns
