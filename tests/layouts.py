"""The same episodes laid out for each of the four GAE functions."""

import numpy as np

from reference import advantages


def of(random, episodes, dtype):
    """Yields (function's name, its arguments, the right results) for gamma 0.9 and lambda 0.8.

    `episodes` holds (length, whether it terminates); the last is still running. A return that is not defined is NaN.
    """
    parts = []
    for index, (length, terminates) in enumerate(episodes):
        running = index == len(episodes) - 1
        rewards, values = (random.normal(size=size).astype(dtype).tolist() for size in (length, length + 1))
        values[-1] = np.nan if terminates and not running else values[-1]
        parts.append((rewards, values, terminates and not running, not terminates and not running))

    def solved(rewards, values, terminated):
        flags = [False] * (len(rewards) - 1) + [terminated]
        return advantages.gae(rewards, values, flags, [False] * len(flags), values, [True] * len(flags), 0.9, 0.8)

    def joined(function, kind=dtype):
        return np.array([item for part in parts for item in function(*part)], kind)

    def results(function):
        return np.array([joined(lambda *part, i=i: function(*part)[i], float) for i in range(2)])

    def at_end(rewards, item, other):
        return [other] * (len(rewards) - 1) + [item]

    rewards, plain = joined(lambda r, *_: r), results(lambda r, v, ends, _: solved(r, v, ends))
    values = np.append(joined(lambda r, v, *_: v[:-1]), parts[-1][1][-1]).astype(dtype)
    terminated, truncated = (joined(lambda r, v, *flags, i=i: at_end(r, flags[i], False), bool) for i in range(2))
    final = joined(lambda r, v, *_: at_end(r, v[-1], np.nan))
    flags = {"terminated": terminated, "truncated": truncated}
    yield "gae", {"rewards": rewards, "values": values, **flags, "final_values": final}, plain

    offsets = np.cumsum([0, 0, *(len(part[0]) for part in parts)])  # with an empty sequence first
    packed = {"cu_seqlens": offsets, "bootstrap": np.array([True, *(not part[2] for part in parts)])}
    yield (
        "gae_packed",
        {"rewards": rewards, "values": np.insert(joined(lambda r, v, *_: v), 0, np.nan), **packed},
        plain,
    )

    def twice(**arrays):
        return {name: np.stack([array, array]) for name, array in arrays.items()}

    def without_final(r, v, ends, cut):  # the last step of a truncated episode only lends its value
        if not cut:
            return solved(r, v, ends)
        found = solved(r[:-1], v[:-1], False) if len(r) > 1 else ([], [])
        return [*found[0], 0], [*found[1], v[-2]]

    done, late = (np.insert(flags, 0, False) for flags in (terminated | truncated, truncated))
    expected = results(without_final)[:, None].repeat(2, 1)
    yield "gae_overlapped", twice(rewards=rewards, values=values, done=done, truncated=late), expected

    def padded(r, v, ends, cut):
        found = solved(r, v, ends)
        return ([*found[0], 0], [*found[1], np.nan]) if ends or cut else found

    arrays = {"rewards": joined(lambda r, *_: [*r, np.nan])[:-1], "values": joined(lambda r, v, *_: v)}
    arrays["on_reset"] = joined(lambda r, *_: [True] + [False] * len(r), bool)
    arrays["truncated"] = joined(lambda r, v, ends, cut: [False] * len(r) + [cut], bool)
    yield "gae_non_overlapped", twice(**arrays), results(padded)[:, None].repeat(2, 1)
