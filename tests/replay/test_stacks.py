import copy
import pickle

import numpy as np
import pytest

import rltools_py as rlt
from helpers import same

SHAPE = (4, 3, 5)
FIELDS = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated")


def stacked_steps(random, count, padding):
    """Each step's action is its number."""
    stack = None
    for number in range(count):
        if stack is None:
            stack = random.integers(0, 256, SHAPE, np.uint8)
            stack[:-1] = {"zeros": 0, "repeat": stack[-1], "noise": stack[:-1]}[padding]
        following = np.concatenate([stack[1:], random.integers(0, 256, (1, *SHAPE[1:]), np.uint8)])
        ends = random.random(2) < 0.08
        yield stack, [number], 1.0, following, *ends
        stack = None if ends.any() or random.random() < 0.03 else following  # a reset that nothing marks


def buffers(capacity, **options):
    return [
        rlt.ReplayBuffer(SHAPE, 1, capacity, observation_dtype="uint8", frame_stack=s, seed=0, **options)
        for s in (1, 0)
    ]


def same_batches(first, second):
    for name in FIELDS:
        same(getattr(first, name), getattr(second, name))


@pytest.mark.parametrize("padding", ["zeros", "repeat", "noise"])
@pytest.mark.parametrize(("capacity", "num_envs"), [(1, 1), (2, 1), (23, 1), (60, 3)])
def test_stacks_come_back_exactly(padding, capacity, num_envs, random, tmp_path):
    steps = [list(stacked_steps(random, 150, padding)) for _ in range(num_envs)]
    buffer, plain = buffers(capacity, num_envs=num_envs)
    for number, step in enumerate(zip(*steps, strict=True)):
        mask = random.random(num_envs) < 0.9 if number else None
        for each in (buffer, plain):
            each.add(*map(np.array, zip(*step, strict=True)), mask=mask)
        batch = buffer.sample(16)
        same_batches(batch, plain.sample(16))
        for i, row in enumerate(batch.indices):
            given = steps[row // (capacity // num_envs)][int(batch.actions[i, 0])]
            same(batch.observations[i], given[0]), same(batch.next_observations[i], given[3])
        same_batches(buffer.sample(8, n_step=3), plain.sample(8, n_step=3))
        if number % 40 == 5:
            rlt.save(tmp_path / "file", buffer=buffer)
            loaded = rlt.load(tmp_path / "file")["buffer"]
            assert loaded == buffer == pickle.loads(pickle.dumps(buffer)) == copy.deepcopy(buffer)
            buffer = loaded
    assert batch.observations.dtype == np.uint8
    same(buffer.next_observations, plain.next_observations)


def test_a_step_takes_about_one_frame(random):
    buffer = rlt.ReplayBuffer((4, 84, 84), 1, 500, observation_dtype="uint8", frame_stack=True)
    frames = random.integers(0, 256, (1704, 84, 84), np.uint8)
    for i in range(1700):
        buffer.add(frames[i : i + 4], 0, 0, frames[i + 1 : i + 5], False)
    assert sum(np.asarray(array).nbytes for array in buffer.state_dict().values()) < 1.1 * 500 * 84 * 84


def test_every_other_call_works_on_stacks(random):
    columns = [np.array(column) for column in zip(*stacked_steps(random, 50, "zeros"), strict=True)]
    buffer, plain = buffers(40, sampler=rlt.Prioritized())
    for each in (buffer, plain):
        each.extend(*columns)
        each.recalculate_rewards(lambda before, _, after: (after.astype(float) - before).sum((1, 2, 3)))
    same_batches(rlt.jit(lambda: buffer.sample(5))(), plain.sample(5))
    same_batches(buffer.sample(5, out=buffer.sample(5)), plain.sample(5, out=plain.sample(5)))
    same_batches(buffer.sample_sequences(3, 2), plain.sample_sequences(3, 2))
    larger, plain_too = buffers(100)
    larger.extend_from(plain), plain_too.extend_from(buffer)
    same_batches(larger.sample(50), plain_too.sample(50))
    state = larger.state_dict()
    buffer = buffers(100)[0]
    buffer.extend(*columns)
    with pytest.raises(rlt.CheckpointError, match="names a frame"):
        buffer.load_state_dict(state | {"observations": state["observations"] + 1000})
    buffer.load_state_dict(state)
    assert buffer == larger
    with pytest.raises(ValueError, match="read-only"):
        buffer.observations[0] = 0


@pytest.mark.parametrize("dtype", [None, "float16", "bool", "int32"])
def test_observations_keep_their_shape_and_dtype(dtype, random):
    buffer, x = rlt.ReplayBuffer(SHAPE, 1, 5, observation_dtype=dtype), random.integers(0, 2, (2, *SHAPE))
    buffer.add(x[0], 0, 0, x[1], False)
    for batch in (buffer.sample(1), copy.deepcopy(buffer).sample(1), rlt.jit(lambda: buffer.sample(1))()):
        same([batch.observations[0], batch.next_observations[0]], x)
    assert buffer.sample(1).observations.dtype == buffer.observations.dtype == (dtype or "float32")
    buffer.observations[0] = 1
    assert buffer.sample(1).observations.all()


def test_what_does_not_fit_is_refused():
    buffer, good = buffers(5)[0], np.zeros(SHAPE, "uint8")
    for bad, words in ((np.moveaxis(good, 0, -1), "moveaxis"), (good[None], "num_envs"), (good + 0.5, "cannot keep")):
        with pytest.raises(ValueError, match=words):
            buffer.add(good, 0, 0, bad, False)
    assert not len(buffer)
    with pytest.raises(ValueError, match="frames"):
        rlt.ReplayBuffer(5, 1, 5, frame_stack=True)
    with pytest.raises(ValueError, match="observation_dtype"):
        rlt.ReplayBuffer(5, 1, 5, observation_dtype=object)
    with pytest.warns(UserWarning, match="channels last"):
        rlt.ReplayBuffer((84, 84, 4), 1, 5, frame_stack=True)


@pytest.mark.parametrize("wrap", [lambda f: f, rlt.jit])
def test_sequences_can_come_time_first(wrap, random):
    x, ends = random.normal(size=(30, 3)), random.random(30) < 0.1
    flat, named = rlt.ReplayBuffer(3, 1, 20, sampler=rlt.Prioritized()), rlt.DictReplayBuffer(20)
    (
        flat.extend(x, x[:, :1], x[:, 0], -x, ends),
        named.push({"observations": x[None], "rewards": x[None, :, 0], "terminated": ends[None]}),
    )
    for buffer, get in ((flat, getattr), (named, dict.get)):
        usual = copy.deepcopy(buffer).sample_sequences(5, 3, n_step=2)
        turned = wrap(lambda buffer=buffer: buffer.sample_sequences(5, 3, n_step=2, time_first=True))()
        for name in ("observations", "rewards", "terminated"):
            same(get(turned, name), get(usual, name).swapaxes(0, 1))
        same(turned.discounts, usual.discounts.T), same(turned.indices, usual.indices)
