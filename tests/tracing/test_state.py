"""`State`, and writing to components' views in a trace."""

import copy
import pickle

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, same
from rltools_py import nn, optim

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_it_keeps_its_dtype(random, dtype, tmp_path):
    first, second = (random.integers(0, 256, (2, 3, 8), np.uint8).view(dtype)[..., 0] for _ in range(2))
    if dtype == "bool" or "float" in dtype:
        first, second = (np.maximum(random.normal(size=(2, 3)), 0).astype(dtype) for _ in range(2))
    state, other = rlt.State(first), rlt.State(second)

    @rlt.jit
    def swap():
        old = state.value
        state.assign(other.value[::-1])
        other.assign(old)

    swap()
    rlt.save(tmp_path / "file", state=state)
    for each in (state, rlt.load(tmp_path / "file")["state"], copy.deepcopy(state), pickle.loads(pickle.dumps(state))):
        same(each.value, second[::-1])
    same(other.value, first)


def test_a_running_average_in_and_out_of_a_trace(random):
    xs, expected = random.normal(size=(20, 3)).astype(np.float32), np.zeros(3)
    plain, traced = rlt.State(np.zeros(3)), rlt.State(np.zeros(3))
    view = traced.value

    def update(x, average):
        average.assign(0.9 * average.value + 0.1 * x)
        return average.value

    function = rlt.jit(update)
    for x in xs:
        update(x, plain)
        assert function(x, traced).dtype == np.float32
        expected = 0.9 * expected + 0.1 * x
    close(plain.value, expected, 1e-6)
    close(view, expected, 1e-6)
    assert view.dtype == np.float64


def test_writes_by_index_leave_the_other_numbers_exact():
    state, random = rlt.State(np.full(4, 0.1)), rlt.Random(0)

    @rlt.jit
    def bump(x):
        state.value[random.integers(1, 2)] += x[0]
        state.value[2:] = 0.5
        return state.value[1]

    assert bump(np.ones(1, np.float32)) == np.float32(1.1)
    assert state.value.tolist() == [0.1, np.float32(1.1), 0.5, 0.5]


def test_a_part_is_read_at_its_line_too():
    state = rlt.State(np.arange(4))

    @rlt.jit
    def function(i):
        whole, part = state.value, state.value[1:3]
        rlt.scan(lambda _, __: (None, state.assign(state.value + whole)), None, length=2)
        return whole[i], part, state.value[i]

    assert [np.asarray(x).tolist() for x in function(np.array(3))] == [3, [1, 2], 9]


@pytest.mark.parametrize("wrap", [rlt.jit, lambda function: function])
def test_errors(wrap):
    counts, small = rlt.State(np.zeros(3, int)), rlt.State(np.uint8(1))
    with pytest.raises(TypeError, match=r"State\.assign.*int64"):
        wrap(counts.assign)(np.full(3, 0.5))
    with pytest.raises(ValueError, match=r"\(2,\), expected \(3,\)"):
        wrap(counts.assign)(np.ones(2, int))
    with pytest.raises(ValueError, match="0 to 255"):
        wrap(small.assign)(256)
    with pytest.raises(TypeError):
        rlt.State("text")
    assert not counts.value.any() and small.value == 1


def test_an_outdated_value_cannot_be_written_to():
    state = rlt.State(np.zeros(2))

    def function():
        old = state.value
        state.assign(1.0)
        old[0] = 2

    with pytest.raises(ValueError, match="Read its value again"):
        rlt.jit(function)()


def test_adam_in_numpy_matches_ours(random):
    ours, theirs = (nn.MLP(3, [8], 1, "tanh", dtype="float64", seed=0) for _ in range(2))
    x, optimizer, age = random.normal(size=(16, 3)), optim.Adam(ours, 0.01), rlt.State(0)
    moments = [(p, rlt.State(0 * p.value), rlt.State(0 * p.value)) for p in theirs.parameters().values()]

    @rlt.jit
    def by_hand():
        rlt.backward((theirs(x) ** 2).mean(), theirs)
        age.assign(age.value + 1)
        for parameter, m, v in moments:
            m.assign(0.9 * m.value + 0.1 * parameter.grad)
            v.assign(0.999 * v.value + 0.001 * parameter.grad**2)
            parameter.value -= (
                0.01 * m.value / (1 - 0.9**age.value) / (np.sqrt(v.value / (1 - 0.999**age.value)) + 1e-8)
            )
            parameter.grad[...] = 0
        return theirs(x)

    start, last = ours(x), rlt.jit(lambda: by_hand.repeat(20))()
    rlt.jit(lambda: optimizer.minimize((ours(x) ** 2).mean())).repeat(20)
    close(last, ours(x), 1e-9)
    same(theirs(x), last)
    assert abs(last).mean() < abs(start).mean() / 2


def test_settings_keep_all_their_digits():
    optimizer, sampler = optim.SGD(nn.Variable(1.0), 0.1), rlt.Prioritized()

    @rlt.jit
    def anneal(beta):
        optimizer.lr = optimizer.lr * 0.7
        sampler.beta = beta / 3

    anneal.repeat(2, 1.0)
    assert (optimizer.lr, sampler.beta) == (0.1 * 0.7 * 0.7, 1 / 3)
    for wrong in (-1.0, np.nan, np.inf):
        with pytest.raises(ValueError, match="Prioritized: beta"):
            anneal(wrong)
    assert sampler.beta == 1 / 3


def test_a_gradient_through_overwritten_weights_is_refused():
    weight = nn.Variable(2.0)

    def function():
        loss = weight() ** 2
        weight.value = 3.0
        rlt.backward(loss, weight)

    with pytest.raises(ValueError, match="since changed"):
        rlt.jit(function)()
