"""State, loops and gradients by inputs, and what a GPU refuses of them."""

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, mlp, same
from rltools_py import envs, nn, optim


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


def test_what_cannot_run_there_is_refused_by_name():
    model, env, x = mlp().to("cuda"), envs.Pendulum(2).to("cuda"), np.ones((2, 3), np.float32)
    runner = rlt.OnPolicyRunner(envs.Pendulum(2).to("cuda"), nn.GaussianPolicy(mlp()).to("cuda"), 2)
    env.reset()
    refused = {
        "while_loop": lambda x: rlt.while_loop(lambda y: y.sum() < 9, lambda y: y + 1, model(x)),
        "cond": lambda x: rlt.cond(model(x).sum() > 0, np.sin, np.cos, x),
        "collect": lambda x: runner.collect().rewards,
        "gae": lambda x: rlt.gae(x[0, :1], model(x)[:, 0], x[0, :1] > 0),
        "step": lambda x: env.step(x[:, :1])[1],
    }
    for name, function in refused.items():
        with pytest.raises(ValueError, match=f"{name}.*cuda:0"):
            rlt.jit(function)(x)
    for tool in (rlt.profile, rlt.debug_nans):
        with tool(), pytest.raises(ValueError, match=f"{tool.__name__}.*cuda:0"):
            rlt.jit(lambda x: 2 * model(x))(x)
