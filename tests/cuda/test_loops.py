"""State, loops and gradients by inputs, and what a GPU refuses of them."""

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, mlp, on_gpu, same
from rltools_py import nn, optim
from rltools_py._trace import trees
from tracing import test_control


def test_state_loops_and_a_penalty_agree_with_the_cpu(random):
    xs = random.normal(size=(3, 8, 3)).astype(np.float32)

    def train(device):
        model, average = mlp().to(device), rlt.State(np.zeros(3, np.float32)).to(device)
        optimizer = optim.SGD(model, 1.0)

        def body(total, x):
            average.assign(0.5 * average.value + x.mean(0))
            loss = (rlt.grad(model(x).sum(), x) ** 2).mean()
            optimizer.minimize(loss)
            return total + loss, loss

        @rlt.jit
        def run(xs, lr):
            optimizer.lr = lr
            return rlt.scan(body, np.float32(0), xs)

        return *run.repeat(2, xs, 0.25), average.value, model(xs[0]), optimizer.lr

    for actual, expected in zip(train("cuda"), train("cpu"), strict=True):
        close(actual, expected)


def test_a_parameter_is_written_in_a_trace():
    variable = nn.Variable([1.0, 2.0]).to("cuda")

    @rlt.jit
    def double():
        variable.value = 2 * variable.value
        return variable() + 1

    same(double.repeat(2), [5, 9])
    same(variable.value, [4, 8])


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64", "bool", "float64"])
def test_a_state_of_any_dtype_and_a_view_with_gaps(dtype):
    state = rlt.State(np.arange(12).reshape(3, 4).astype(dtype)).to("cuda")

    @rlt.jit
    def turn():
        state.value[::-2, 1::2] = state.value[:2, :2].copy()
        return state.value[1]

    expected = np.arange(12).reshape(3, 4).astype(dtype)
    expected[::-2, 1::2] = expected[:2, :2].copy()
    same(turn(), expected[1]), same(state.value, expected)


def test_no_state_changes_after_an_error():
    state = rlt.State(np.zeros(4)).to("cuda")

    @rlt.jit
    def write(x, index):
        state.value[:2] = x[index]
        state.value[::3] = x[index]

    with pytest.raises(IndexError):
        write(np.ones(3), np.array(3))
        state.value.numpy()
    same(state.value, np.zeros(4))


class TestTheCpusCases:
    @pytest.fixture(autouse=True)
    def _on_the_gpu(self, monkeypatch, _both_orders):
        def agree(function, *arguments, expected):
            result = rlt.jit(function)(
                *trees.mapped(arguments, lambda x: on_gpu(x) if isinstance(x, np.ndarray) else x)
            )
            for actual, wanted in zip(test_control.leaves(result), test_control.leaves(expected), strict=True):
                assert np.asarray(actual).dtype == np.asarray(wanted).dtype
                if wanted is not None:
                    close(np.asarray(actual, float), np.asarray(wanted, float), 1e-12)

        monkeypatch.setattr(test_control, "agree", agree)

    test_scan_on_trees = staticmethod(test_control.test_scan_on_trees)
    test_nested = staticmethod(test_control.test_scan_by_length_nested_and_empty)
    test_dtypes = staticmethod(test_control.test_carries_and_slices_keep_their_dtype)


def test_a_long_loop_is_traced_once_and_never_waits(emulator):
    total, traced = rlt.State(np.zeros(2)).to("cuda"), []

    @rlt.jit
    def add(x):
        traced.append(None)
        total.assign(total.value + x)

    many, xs = rlt.jit(lambda xs: rlt.jit(add.map).repeat(2, xs)), on_gpu(np.arange(600.0).reshape(300, 2))
    counts = emulator.counted(lambda: many(xs))
    assert len(traced) == 1 and counts["waits"] == counts["bytes_fetched"] == 0
    same(total.value, 2 * xs.numpy().sum(0))


def test_what_cannot_run_there_is_refused_by_name():
    model, half, x = mlp().to("cuda"), rlt.State(np.float16(0)).to("cuda"), np.ones((2, 3), np.float32)
    refused = {
        "while_loop": lambda x: rlt.while_loop(lambda y: y.sum() < 9, lambda y: y + 1, model(x)),
        "cond": lambda x: rlt.cond(model(x).sum() > 0, np.sin, np.cos, x),
        "float16": lambda x: half.value + x,
    }
    for name, function in refused.items():
        with pytest.raises(ValueError, match=f"{name}.*cuda:0"):
            rlt.jit(function)(x)
    for tool in (rlt.profile, rlt.debug_nans):
        with tool(), pytest.raises(ValueError, match=f"{tool.__name__}.*cuda:0"):
            rlt.jit(lambda x: 2 * model(x))(x)
