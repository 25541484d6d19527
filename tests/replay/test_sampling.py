"""Every way to sample, against the reference."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rltools_py as rlt
from helpers import close, same
from reference import replay


def numbered(count, capacity=None, ends=(), **options):
    """Row i holds the observation i."""
    buffer, steps = rlt.ReplayBuffer(1, 1, capacity or count, seed=0, **options), np.arange(count)
    buffer.extend(steps, steps, steps, steps + 1, np.isin(steps, ends))
    return buffer


def windows(buffer, length):
    return set(map(tuple, buffer.sample_sequences(500, length).observations[..., 0].tolist()))


def assert_frequencies(indices, chances):
    assert set(indices.tolist()) <= set(chances)
    total, counts = sum(chances.values()), np.bincount(indices, minlength=max(chances) + 1)
    for row, chance in chances.items():
        expected = len(indices) * chance / total
        assert abs(counts[row] - expected) <= 5 * expected**0.5 + 3


def test_a_truncated_step_keeps_its_own_next_observation():
    buffer = rlt.ReplayBuffer(1, 1, 8, seed=0)
    buffer.add(1, 0, 0, 2, False, True)
    buffer.add(100, 0, 0, 101, False)
    batch = buffer.sample(50, n_step=3)
    first = batch.observations[:, 0] == 1
    assert first.any() and (batch.next_observations[first] == 2).all() and not batch.terminated.any()


def test_nothing_joins_the_steps_around_end_episode():
    buffer = rlt.ReplayBuffer(1, 1, 8, seed=0)
    for number in (0, 1, 100, 101):
        buffer.add(number, 0, 1, number + 1, False)
        if number == 1:
            buffer.end_episode()
    batch = buffer.sample(100, n_step=4)
    assert windows(buffer, 2) == {(0, 1), (100, 101)}
    same(batch.next_observations, np.where(batch.observations < 100, 2, 102))
    same(buffer.truncated[:4], [0, 1, 0, 0])


@pytest.mark.parametrize(("truncated", "expected"), [([0, 0, 0], (3, 0.125)), ([0, 1, 0], (2, 0.25))])
def test_a_worked_n_step_return(truncated, expected):
    buffer = rlt.ReplayBuffer(1, 1, 8, seed=0)
    buffer.extend([0, 1, 2], [0] * 3, [1, 2, 4], [1, 2, 3], [0] * 3, truncated)
    batch = buffer.sample(50, n_step=3, gamma=0.5)
    first = batch.indices == 0
    assert set(zip(batch.rewards[first], batch.discounts[first], strict=True)) == {expected}


def test_sequences_never_cross_the_write_cursor():
    assert windows(numbered(6, 4), 2) == {(2, 3), (3, 4), (4, 5)}


def test_prioritized_windows_start_only_where_they_are_whole():
    buffer = numbered(5, 8, ends=[1, 2, 4], sampler=rlt.Prioritized(1))
    assert windows(buffer, 2) == {(0, 1), (3, 4)}
    buffer.update_priorities([0, 1, 2, 3], [1e-20, 1e30, 1e30, 3e-20])
    assert_frequencies(buffer.sample_sequences(4000, 2).indices, {0: 1, 3: 3})


@pytest.mark.parametrize("sampler", [None, rlt.Prioritized()])
def test_two_windows_among_many_rows_are_found_and_none_is_an_error(sampler):
    ends = np.setdiff1d(np.arange(200_000), np.arange(70_000, 70_100))
    buffer = numbered(200_000, ends=ends, sampler=sampler)
    assert_frequencies(buffer.sample_sequences(1000, 100).indices, {70_000: 1, 70_001: 1})
    with pytest.raises(ValueError, match="no whole window of length 102"):
        buffer.sample_sequences(1, 102)


def test_a_million_priority_updates_neither_drift_nor_reach_an_empty_row(random):
    buffer = numbered(700, 5000, sampler=rlt.Prioritized(1))
    for _ in range(1000):
        buffer.update_priorities(random.integers(0, 700, 1000), 10 ** random.uniform(-8, 12, 1000))
    final = random.uniform(1e-9, 1e-8, 700)
    buffer.update_priorities(np.arange(700), final)
    assert_frequencies(buffer.sample(500_000).indices, dict(enumerate(final)))


def test_beta_can_be_set_later():
    buffer = numbered(2, sampler=rlt.Prioritized(alpha=0.5, beta=0))
    buffer.update_priorities([0, 1, 1], [1, 100, 16])
    same(buffer.sample(100).weights, np.ones(100))
    buffer.sampler.beta = 1
    batch = buffer.sample(100)
    same(batch.weights, np.where(batch.indices, 0.25, 1))
    buffer.add(0, 0, 0, 0, False)
    close(buffer.priorities, [100, 16])


def drive(random, buffer, reference, rings, prioritized):
    """The same random calls on both."""
    numbers = itertools.count()
    for _ in range(random.integers(1, 14)):
        call = random.choice(["add", "extend", "end", "priorities", "clear"], p=[0.3, 0.35, 0.1, 0.22, 0.03])
        if call in ("add", "extend"):
            shape = (1 if call == "add" else random.integers(0, 90), rings)
            labels = np.reshape([next(numbers) for _ in range(shape[0] * rings)], shape)
            rewards, mask = random.integers(-9, 9, shape), random.random(shape) < 0.8
            terminated, truncated = random.random((2, *shape)) < random.choice([0.01, 0.15])
            rows = (labels, -labels, rewards, labels + 0.5, terminated, truncated)
            keywords = {"mask": mask, "privileged": np.stack([labels, 2 * labels], -1), "state": 3 * labels}
            keywords |= {"next_privileged": keywords["privileged"] + 0.5, "next_state": 3 * labels + 0.5}
            pick = 0 if call == "add" else slice(None)
            getattr(buffer, call)(*(a[pick] for a in rows), **{name: a[pick] for name, a in keywords.items()})
            for at in zip(*np.nonzero(mask), strict=True):
                flags = {"terminated": terminated[at], "truncated": truncated[at]}
                reference.add(at[1], label=labels[at], reward=rewards[at], **flags)
        elif call == "end":
            mask = random.random(rings) < 0.5
            buffer.end_episode(mask)
            for ring in np.flatnonzero(mask):
                reference.end_episode(ring)
        elif call == "clear":
            buffer.clear()
            reference.clear()
        elif prioritized and len(buffer):
            rows, priorities = random.choice(list(reference.futures()), 6), random.integers(0, 9, 6)
            buffer.update_priorities(rows, priorities)
            for row, priority in zip(rows, priorities, strict=True):
                reference.set_priority(row, priority)


@settings(max_examples=250)
@given(st.integers(0, 2**32), st.sampled_from([1, 3]), st.sampled_from([1, 5, 70]), st.booleans(), st.booleans())
def test_every_combination_follows_the_reference(seed, rings, length, prioritized, finite):
    random = np.random.default_rng(seed)
    horizon, window, n = (int(x) for x in random.integers(1, 6, 3))
    options = {"privileged_dim": 2, "state_dim": 1, "num_envs": rings, "seed": seed}
    options |= {
        "sampler": rlt.Prioritized(0.7, 0.5) if prioritized else None,
        "dtype": ("float32", "float64")[seed % 2],
    }
    kind, extra = (rlt.FiniteHorizonReplayBuffer, [horizon]) if finite else (rlt.ReplayBuffer, [])
    buffer, reference = kind(1, 1, rings * length + rings - 1, *extra, **options), replay.Replay(rings, length, *extra)
    drive(random, buffer, reference, rings, prioritized)

    stored, starts = reference.futures(), np.full(rings * length, -1)
    assert (len(buffer), buffer.full) == (len(stored), len(stored) == rings * length)
    same(buffer.position, [len(history) % length for history in reference.histories])
    same(buffer.observations.ravel()[list(stored)], [future[0]["label"] for future in stored.values()])
    for row, future in stored.items():
        starts[row] = next(first for first, other in stored.items() if other[-1] is future[-1])
    same(buffer.episode_starts.ravel(), starts)
    assert buffer.copy() == buffer

    for size, sample in ((1, buffer.sample), (window, lambda count, **o: buffer.sample_sequences(count, window, **o))):
        allowed = reference.windows(size)
        if not allowed:
            with pytest.raises(ValueError, match=r"empty|hold no"):
                sample(1)
            continue
        chances = {row: future[0]["priority"] ** (0.7 * prioritized) for row, future in allowed.items()}
        assert_frequencies(sample(4000).indices, chances)
        batch = sample(12, n_step=n, gamma=0.5)
        weights = np.array([(len(stored) * chances[row]) ** -0.5 for row in batch.indices])
        close(batch.weights, weights / weights.max())
        for (i, row), step in itertools.product(enumerate(batch.indices), range(size)):
            future = allowed[row][step:]
            rewards, last, discount = replay.n_step(future, n, 0.5)
            now, then = future[0]["label"], last["label"]
            expected = {"observations": now, "actions": -now, "privileged": [now, 2 * now], "states": 3 * now}
            expected |= {"next_observations": then + 0.5, "next_privileged": [then + 0.5, 2 * then + 0.5]}
            expected |= {"next_states": 3 * then + 0.5, "rewards": rewards, "discounts": discount}
            expected |= {name: last[name] for name in ("terminated", "truncated")}
            expected |= {"horizon_returns": reference.horizon_return(future)} if finite else {}
            for name, value in expected.items():
                assert getattr(batch, name).reshape(12, size, -1)[i, step].tolist() == np.ravel(value).tolist()


@given(st.integers(0, 2**32), st.integers(1, 70), st.integers(1, 4))
def test_a_dict_buffer_follows_the_reference(seed, capacity, window):
    random, numbers = np.random.default_rng(seed), itertools.count()
    buffer, reference = rlt.DictReplayBuffer(capacity, seed=seed), replay.Replay(1, capacity)
    for call in random.choice(["add", "extend", "push"], 6):
        shape = {"add": (), "extend": (random.integers(0, 30),), "push": (3, 4)}[call]
        labels = np.reshape([next(numbers) for _ in range(np.prod(shape, dtype=int))], shape).astype(int)
        flags, lengths = random.random(shape) < 0.1, random.integers(1, 5, 3)
        getattr(buffer, call)({"a": {"label": labels}, "terminated": flags}, *[lengths] * (call == "push"))
        for at in np.ndindex(shape):
            if call == "push" and at[1] == 0:
                reference.end_episode(0)
            if call != "push" or at[1] < lengths[at[0]]:
                last = call == "push" and at[1] == lengths[at[0]] - 1
                reference.add(0, label=labels[at], terminated=flags[at], truncated=last)
    if allowed := reference.windows(window):
        batch = buffer.sample_sequences(2000, window)
        assert_frequencies(batch.indices, dict.fromkeys(allowed, 1))
        same(batch["a"]["label"], [[step["label"] for step in allowed[row][:window]] for row in batch.indices])
    else:
        with pytest.raises(ValueError, match=r"empty|hold no"):
            buffer.sample_sequences(1, window)


def test_the_gather_copies_rows_of_every_size(random):
    fields = {str(size): random.integers(0, 256, (9, size), "uint8") for size in [*range(140), 4097, 9001]}
    buffer = rlt.DictReplayBuffer(9)
    buffer.extend(fields)
    batch = buffer.sample(70)
    for name, rows in fields.items():
        same(batch[name], rows[batch.indices])
