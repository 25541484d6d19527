"""What a function names may change between calls, and its Python objects may be copied."""

import copy
import dataclasses
import pickle
import random
import types
import warnings

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, mlp, python, same
from rltools_py import envs, nn, optim

X = np.random.default_rng(0).normal(size=(6, 3)).astype("float32")


class Base:
    offset = 0.0

    def __init__(self):
        self.model, self.config, self.calls = mlp(), types.SimpleNamespace(gamma=0.5, table={"scale": 2.0}), 0
        self.critics = [mlp(seed=1), mlp(seed=2)]

    @rlt.jit
    def loss(self, x):
        self.calls += 1
        return self.scaled(self.model(x).sum()) + sum(critic(x).sum() for critic in self.critics) + self.offset

    def scaled(self, x):
        return discounted(self.config, x) * self.factor

    @property
    def factor(self):
        return self.config.table["scale"]


class Derived(Base):
    @rlt.jit
    def loss(self, x):
        return super().loss(x) + 100


def discounted(config, x):
    return config.gamma * x


def expected(agent):
    total = agent.model(X).sum() * agent.config.gamma * agent.config.table["scale"]
    return total + sum(critic(X).sum() for critic in agent.critics) + agent.offset + 100 * isinstance(agent, Derived)


@pytest.mark.parametrize("kind", [Base, Derived])
@pytest.mark.parametrize(
    "change",
    [
        lambda agent, patch: setattr(agent, "model", mlp(seed=5)),
        lambda agent, patch: setattr(agent.config, "gamma", 0.9),
        lambda agent, patch: agent.config.table.update(scale=7.0),
        lambda agent, patch: agent.critics.reverse() or agent.critics.__setitem__(1, mlp(seed=6)),
        lambda agent, patch: agent.critics.append(mlp(seed=6)),
        lambda agent, patch: setattr(agent, "offset", 3.0),
        lambda agent, patch: patch.setattr(Base, "offset", 4.0),
    ],
)
def test_a_rebound_attribute_or_item_is_traced_again_and_nothing_else_is(kind, change, monkeypatch):
    agent = kind()
    for traces in 1, 2:
        for _ in range(3):
            agent.unrelated, agent.config.gamma = object(), float(repr(agent.config.gamma))
            close(agent.loss(X), expected(agent))
        assert agent.calls == traces
        change(agent, monkeypatch)


def test_containers_with_attributes():
    class Settings(dict):
        __getattr__ = dict.__getitem__

    class Scales(list):
        power = 2

    settings, scales = Settings(gamma=0.5), Scales([3.0])
    function = rlt.jit(lambda x: settings.gamma * x * scales[0] ** scales.power)
    for settings["gamma"], scales[0] in (0.5, 3.0), (0.5, 3.0), (0.9, 3.0), (0.9, 2.0):
        close(function(X), settings.gamma * X * scales[0] ** 2)


def test_a_mask_that_is_a_view_is_never_frozen():
    runner = rlt.OnPolicyRunner(envs.Pendulum(3), nn.GaussianPolicy(mlp()), steps=6, seed=0)
    valid = runner.collect().valid

    def zeroed(x):
        y = x.copy()
        y[valid] = 0
        return y

    traced = rlt.jit(zeroed)
    for step in range(3):
        same(traced(X), zeroed(X))
        valid[step] = False
    with pytest.raises(TypeError, match="a mask would give a shape"):
        rlt.jit(lambda x: x[valid])(X)


def test_a_counter_with_the_name_of_a_method_is_not_guarded():
    class Agent:
        step, traces = 0, 0

        def __init__(self):
            self.optimizers = [optim.SGD(mlp(), lr=0.1)]

        @rlt.jit
        def update(self):
            for optimizer in self.optimizers:
                optimizer.step()
            print(self, end="")
            self.traces += 1

    agent = Agent()
    for agent.step in range(3):
        agent.update()
    assert agent.traces == 1


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
def test_a_copy_of_an_object_runs_on_itself(clone):
    agent = Derived()
    agent.loss(X)
    twin = clone(agent)
    twin.model = mlp(seed=9)
    close([twin.loss(X), agent.loss(X)], [expected(twin), expected(agent)])


def test_a_view_is_read_at_its_line_wherever_it_is_kept():
    model = mlp()
    named, holder = model.flat_gradients, types.SimpleNamespace(views=[model.flat_gradients[:9]])

    @rlt.jit
    def function(x):
        model.zero_grad()
        local, before = model.flat_gradients[:9], named.copy()
        rlt.backward(model(x).sum(), model)
        return before, 2 * named[:9], 2 * local, 2 * holder.views[0]

    for x in X, -X:
        before, *doubled = function(x)
        assert not before.any() and model.flat_gradients[:9].any()
        same(doubled, [2 * model.flat_gradients[:9]] * 3)
    assert type(named) is type(holder.views[0]) is np.ndarray


def test_an_argument_keeps_what_was_added_to_its_fields():
    @dataclasses.dataclass
    class Pair:
        x: np.ndarray

        def __post_init__(self):
            self.more, self.log = {"doubled": 2 * self.x}, object()

    function = rlt.jit(lambda pair: pair.x + pair.more["doubled"])
    close([function(Pair(X)), function(Pair(-X))], [3 * X, -3 * X])


def test_a_dtype_is_that_of_a_model_that_is_called_later():
    model = mlp()
    floored = rlt.jit(lambda x: (np.log(0 * x + np.finfo(x.dtype).tiny), model(x))[0])
    close(floored(X.astype(float)), np.full(X.shape, np.log(np.finfo("float32").tiny)))


def test_a_rollouts_numbers_are_those_of_the_last_collect():
    runner = rlt.OnPolicyRunner(envs.Pendulum(2), nn.GaussianPolicy(mlp()), steps=5, seed=0)
    rollout = runner.collect()
    centred = rlt.jit(lambda: rollout.rewards - rollout.rewards.mean())
    for _ in range(3):
        close(centred(), rollout.rewards - rollout.rewards.mean())
        runner.collect()


def test_a_traced_value_that_is_kept_warns_with_its_line():
    state = {"average": 0.0}

    def keeping(x):
        state["average"] = 0.5 * state["average"] + 0.5 * x.mean()

    def with_a_cycle(x):
        cycle = [x + 1]
        cycle.append(cycle)
        return cycle[0]

    with pytest.warns(UserWarning, match=r'kept after the tracing.*state\["average"\] = '):
        rlt.jit(keeping)(X)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        rlt.jit(with_a_cycle)(X)


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw", [lambda n: GENERATOR.random(n), lambda n: np.random.rand(n), lambda n: random.random()]
)
def test_an_environment_refuses_noise_that_would_be_frozen(draw):
    def step(states, actions, random):
        return states, states[:, 0] + (draw(len(states)) < 1e-9), actions > 5

    with pytest.raises(ValueError, match="step draws from NumPy's or Python's random numbers"):
        envs.Functional(lambda random, count: np.zeros((count, 1)), step, 2, 3)


def test_a_copy_of_an_environment_keeps_the_arrays_that_the_original_was_traced_with():
    drift = np.ones(1)
    env = envs.Functional(lambda random, count: np.zeros((count, 1)), lambda s, a, random: (s + drift, a, a > 5), 2, 3)
    env.reset()
    drift[:] = 5
    same(copy.deepcopy(env).step([0, 0, 0])[0], env.step([0, 0, 0])[0])


@pytest.mark.parametrize("action", [3, -1, 0.6])
def test_a_traced_act_must_give_a_choice(action):
    buffer = rlt.ReplayBuffer(4, 1, 9)
    runner = rlt.OffPolicyRunner(envs.CartPole(1), rlt.jit(lambda x: x[:, 0] * 0 + action), buffer)
    with pytest.raises(ValueError, match="whole numbers from 0 to 1"):
        runner.collect(1)
    assert len(buffer) == 0


def test_a_child_that_is_forked_while_another_thread_traces_can_trace():
    python("""
        import os, signal, threading, numpy as np, rltools_py as rlt
        parent, started, done = os.getpid(), threading.Event(), threading.Event()
        @rlt.jit
        def function(x):
            if os.getpid() == parent:
                started.set(), done.wait()
            return x + 1
        threading.Thread(target=function, args=[np.ones(2)]).start()
        started.wait()
        if not os.fork():
            signal.alarm(60)
            os._exit(int(function(np.ones(2))[0]))
        status = os.waitstatus_to_exitcode(os.wait()[1])
        done.set()
        assert status == 2
    """)
