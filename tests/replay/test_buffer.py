import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, python, same
from optional import torch

STEP = ([1, 2, 3], [4], 5, [6, 7, 8], False)


def filled(count=4, capacity=8, **options):
    buffer, numbers = rlt.ReplayBuffer(3, 1, capacity, **{"seed": 0} | options), np.arange(count)
    rows = np.repeat(numbers[:, None], 3, axis=1)
    buffer.extend(rows, numbers, numbers, rows + 1, numbers % 3 == 2)
    return buffer


def test_shapes_dtypes_and_absent_fields():
    buffer = filled()
    batch, sequences = buffer.sample(5), buffer.sample_sequences(5, 2)
    assert (buffer.capacity, buffer.position, buffer.full, len(buffer)) == (8, 4, False, 4)
    assert [a.shape for a in (buffer.observations, buffer.actions, buffer.rewards)] == [(8, 3), (8, 1), (8,)]
    assert [a.shape for a in (batch.observations, batch.terminated, batch.discounts)] == [(5, 3), (5,), (5,)]
    assert [a.shape for a in (sequences.actions, sequences.rewards, sequences.weights)] == [(5, 2, 1), (5, 2), (5,)]
    assert (batch.terminated.dtype, batch.indices.dtype) == ("float32", "int64")
    assert batch.privileged is batch.states is batch.horizon_returns is buffer.privileged is None
    assert rlt.ReplayBuffer(3, 1, 9, num_envs=2).observations.shape == (2, 4, 3)


@pytest.mark.parametrize(
    "convert",
    [
        np.float32,
        np.float64,
        np.int16,
        lambda x: np.array(x, ">f8"),
        lambda x: torch.tensor(x, dtype=float, requires_grad=True),
    ],
)
def test_add_takes_every_form_and_keeps_nan(convert):
    buffer = rlt.ReplayBuffer(3, 1, 2)
    buffer.add(*map(convert, STEP[:4]), np.True_, convert([0]))
    buffer.add(observation=[np.nan] * 3, action=1.5, reward=[np.inf], next_observation=[0] * 3, terminated=0)
    same(buffer.observations, [[1, 2, 3], [np.nan] * 3])
    same([buffer.actions[:, 0], buffer.rewards, buffer.terminated], [[4, 1.5], [5, np.inf], [1, 0]])


def test_one_write_larger_than_the_capacity_keeps_the_newest_rows_in_order():
    buffer = filled(11, 4)
    same(np.roll(buffer.rewards, -buffer.position), [7, 8, 9, 10])


def test_its_own_views_can_be_written_back():
    buffer = filled(4, 4)
    buffer.add(buffer.next_observations[0], [0], 0, buffer.observations[0], False)
    same([buffer.observations[0], buffer.next_observations[0]], [[1, 1, 1], [0, 0, 0]])


def test_views_are_live_shared_with_torch_and_outlive_the_buffer():
    buffer = filled(1)
    rewards = torch.from_dlpack(buffer.rewards)
    rewards[0] = 7
    same(buffer.sample(1).rewards, [7])
    buffer.add(*STEP)
    del buffer
    gc.collect()
    filled(8)
    same(rewards[:2], [7, 5])


def test_out_is_filled_again():
    buffer, twin = filled(), filled()
    batch = buffer.sample(6)
    memory = batch.observations
    twin.sample(6)
    assert buffer.sample(6, out=batch) is batch and batch.observations is memory
    same(memory, twin.sample(6).observations)


def test_rewards_are_recalculated_from_observations_or_states():
    buffer = rlt.ReplayBuffer(1, 1, 200_000, state_dim=2, num_envs=2)
    x = np.arange(140_000.0).reshape(-1, 2)
    states = np.stack([x, -x], -1)
    buffer.extend(x, 0 * x + 3, 0 * x, x + 1, x < 0, state=states, next_state=2 * states)
    buffer.recalculate_rewards(lambda before, action, after: (before + action * after)[:, 0])
    same(buffer.rewards[:, :70_000], 4 * x.T + 3)
    buffer.recalculate_rewards(lambda before, _, after: torch.tensor(before + after)[:, 1:], use_states=True)
    same(buffer.rewards[:, :70_000], -3 * x.T)
    assert not buffer.rewards[:, 70_000:].any()


def test_a_copy_is_equal_samples_alike_and_is_independent():
    buffer = filled(sampler=rlt.Prioritized())
    buffer.update_priorities([1], [9])
    buffer.rewards[0] = np.nan
    for change in (lambda b: b.end_episode(), lambda b: b.update_priorities(0, 2), lambda b: b.add(*STEP)):
        other = buffer.copy()
        assert other == buffer
        same(other.sample(20).indices, buffer.sample(20).indices)
        change(other)
        assert other != buffer
    assert filled() != filled(capacity=9) and filled() != "a buffer"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda b: b.add(np.zeros((4, 3)), *STEP[1:]),
            ValueError,
            r"\(4, 3\), expected \(3,\). For several.*num_envs=4",
        ),
        (lambda b: b.add(*STEP[:3], [1, 2], False), ValueError, r"add: next_observation has shape \(2,\)"),
        (lambda b: b.add(*STEP[:4], 2), ValueError, "terminated is 2"),
        (lambda b: b.add(*STEP[:2], None, *STEP[3:]), TypeError, "reward is None"),
        (lambda b: b.add(*STEP, privileged=[1]), ValueError, "no privileged_dim"),
        (lambda b: b.extend([[0] * 3] * 2, [0, 0], [0], [[0] * 3] * 2, [0, 0]), ValueError, "extend: reward has"),
        (lambda b: b.extend([[0] * 3] * 2, [0, 0], [0, 0], [[0] * 3] * 2, False), ValueError, "terminated has"),
        (lambda b: b.sample(0), ValueError, "batch_size is 0"),
        (lambda b: b.sample(2**39), MemoryError, "GiB"),
        (lambda b: b.sample(1, n_step=1.5), TypeError, "n_step"),
        (lambda b: b.sample(1, gamma=2), ValueError, "gamma"),
        (lambda b: b.sample(2, out=filled().sample(3)), ValueError, r"out.observations has shape \(3, 3\)"),
        (lambda b: b.sample(2, out={}), TypeError, "out is"),
        (lambda b: b.sample_sequences(1, 4), ValueError, "no whole window of length 4"),
        (lambda b: b.sample_sequences(2**40, 2**40), ValueError, "no whole window"),
        (lambda b: b.update_priorities([0, 1], [5, -1]), ValueError, "priorities holds -1"),
        (lambda b: b.update_priorities([0, 1], [5, np.nan]), ValueError, "priorities holds nan"),
        (lambda b: b.update_priorities([0, 4], [5, 5]), ValueError, "indices holds 4, which is out of range"),
        (lambda b: b.update_priorities([0, -1], [5, 5]), ValueError, "indices holds -1"),
        (lambda b: b.update_priorities([0, 1], 5), ValueError, "priorities has shape"),
        (lambda b: b.update_priorities([0.5], [5]), TypeError, "expected integers"),
        (lambda b: b.recalculate_rewards(lambda *_: 1.0), ValueError, "result has shape"),
        (lambda b: b.recalculate_rewards(lambda *_: b.add(*STEP)), ValueError, "inside another call"),
        (lambda b: b.recalculate_rewards(min, use_states=True), ValueError, "no state_dim"),
        (lambda b: filled(0).sample(1), ValueError, "the buffer is empty"),
        (lambda b: filled().update_priorities([0], [1]), ValueError, "samples uniformly"),
        (lambda b: rlt.ReplayBuffer(3, 1, 3, num_envs=4), ValueError, "capacity is 3"),
        (lambda b: rlt.ReplayBuffer(999, 7, 2**39), MemoryError, "GiB"),
        (lambda b: rlt.ReplayBuffer(3, 1, 3, sampler="prioritized"), TypeError, "sampler"),
        (lambda b: setattr(b.sampler, "beta", -1), ValueError, "beta"),
    ],
)
def test_an_error_says_what_is_wrong_and_leaves_the_buffer_as_it_was(call, error, message):
    buffer, twin = (filled(sampler=rlt.Prioritized()) for _ in range(2))
    with pytest.raises(error, match=message):
        call(buffer)
    assert buffer == twin
    same(buffer.sample(20).indices, twin.sample(20).indices)


def test_threads_never_see_a_torn_row():
    buffer = filled(3000, 3000, sampler=rlt.Prioritized())

    def work(index):
        numbers = np.full(7000, float(index))
        for _ in range(30):
            buffer.extend(
                numbers[:, None].repeat(3, 1), numbers, numbers, numbers[:, None].repeat(3, 1) + 1, numbers < 0
            )
            buffer.add([9] * 3, 9, 9, [10] * 3, False)
            batch = buffer.sample(7000)
            buffer.update_priorities(batch.indices, batch.rewards)
            close(batch.next_observations[:, 2] - 1, batch.observations[:, 0], 0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.unsanitized
def test_memory_is_not_touched_at_first_and_stays_near_the_data():
    python("""
        import resource, sys, numpy as np, rltools_py as rlt
        def peak():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        rows, flags, before = np.ones((1000, 17), "float32"), np.zeros(1000, bool), peak()
        buffer = rlt.ReplayBuffer(17, 6, 2_000_000, sampler=rlt.Prioritized())
        assert peak() - before < 8e6
        while not buffer.full:
            buffer.extend(rows, rows[:, :6], flags, rows, flags)
        assert peak() - before < 1.15 * 2_000_000 * 43 * 4
    """)
