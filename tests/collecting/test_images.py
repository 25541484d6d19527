import copy
import functools

import gymnasium
import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, normalizer_for, same
from optional import torch
from rltools_py import envs, nn

SHAPE = (2, 5, 6)


class Counter(gymnasium.Env):
    """Its image tells the time in its episode of four steps."""

    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, shape=SHAPE):
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)

    def image(self, time):
        frames = np.arange(time, time + self.observation_space.shape[0])[:, None, None]
        return (
            50 * frames + np.arange(self.observation_space.shape[2]) + np.zeros(self.observation_space.shape)
        ).astype("uint8")

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.image(0), {}

    def step(self, action):
        self.time += 1
        return self.image(self.time), float(action), False, self.time == 4, {}


def counters(mode="SameStep", shape=SHAPE):
    return gymnasium.vector.SyncVectorEnv([functools.partial(Counter, shape)] * 2, autoreset_mode=mode)


def network(outputs, *more):
    layers = nn.Scale(1 / 255), nn.Conv2d(3, 3, activation="relu"), nn.BatchNorm(), nn.Flatten(), nn.Dropout(0.5)
    return nn.Sequential(SHAPE, *layers, *more, nn.Dense(outputs), seed=0)


@pytest.mark.parametrize("in_torch", [False, True])
@pytest.mark.parametrize("more", [(), (nn.LSTM(4),)])
@pytest.mark.parametrize("mode", ["SameStep", "NextStep", "Disabled"])
def test_images_stay_bytes_through_a_rollout(mode, more, in_torch):
    actor, critic = network(3, *more), network(1, *more)
    given = [model.to_torch().eval() if in_torch else model for model in (actor, critic)]
    policy = nn.CategoricalPolicy(given[0])
    runner = rlt.OnPolicyRunner(counters(mode), policy, 7, critic=given[1], seed=0)
    first = runner.collect().copy()
    assert first.observations.dtype == first.final_observations.dtype == np.uint8
    same(first.observations[:4, 1], [Counter().image(t) for t in range(4)])
    same(first.final_observations[3, 0], Counter().image(4))
    assert next(first.minibatches(5)).observations.shape == (5, *SHAPE)
    r = runner.collect()
    recurrence = [{"state": state, "reset": r.reset} if more else {} for state in (r.policy_state, r.critic_state)]
    log_probs, _ = policy.forward(r.observations, r.actions, **recurrence[0], training=False)
    close(r.action_means[r.valid], actor(r.observations, **recurrence[0])[r.valid])
    close(r.values[:-1][r.valid], critic(r.observations, **recurrence[1])[r.valid, 0])
    close(log_probs[r.valid], r.log_probs[r.valid])
    images = np.stack([Counter().image(t) for t in range(4)])[:, None]
    same(rlt.evaluate(counters(mode), policy, 3), [actor(images).argmax(-1).sum()] * 3)


def test_a_flat_model_gets_flat_floats():
    rollout = rlt.OnPolicyRunner(counters(), nn.CategoricalPolicy(nn.MLP(60, [], 3)), 2).collect()
    assert (rollout.observations.shape, rollout.observations.dtype) == ((2, 2, 60), np.float32)
    assert envs.describe(counters()).observation_shape == SHAPE


@pytest.mark.parametrize("kind", ["policy", "function", "jit", "random"])
@pytest.mark.parametrize("frame_stack", [False, True])
@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_the_off_policy_runner_fills_a_buffer_of_bytes(mode, frame_stack, kind):
    model, buffer = (
        network(3),
        rlt.ReplayBuffer(SHAPE, 1, 18, num_envs=2, observation_dtype="uint8", frame_stack=frame_stack),
    )

    def greedy(images):
        return model(images).argmax(-1)

    act = {"function": greedy, "jit": rlt.jit(greedy)}.get(kind, nn.CategoricalPolicy(model))
    rlt.OffPolicyRunner(counters(mode), act, buffer).collect(22, random=kind == "random")
    batch = buffer.sample(100)
    times = batch.observations[:, 0, 0, 0] // 50
    same(batch.observations, [Counter().image(t) for t in times])
    same(batch.next_observations, [Counter().image(t + 1) for t in times]), same(batch.truncated, times == 3)
    if kind in ("function", "jit"):
        same(batch.actions[:, 0], greedy(batch.observations))


def test_what_does_not_fit_images_is_refused_with_advice():
    policy, last = nn.CategoricalPolicy(network(3)), counters(shape=(5, 6, 2))
    buffer = rlt.ReplayBuffer(SHAPE, 1, 8, num_envs=2, observation_dtype="uint8")
    for make in (
        lambda: rlt.OnPolicyRunner(last, policy, 4),
        lambda: rlt.evaluate(last, policy, 4),
        lambda: rlt.OffPolicyRunner(last, lambda x: [0, 0], buffer),
    ):
        with pytest.raises(ValueError, match=r"\(2, 5, 6\).*\(5, 6, 2\).*moveaxis"):
            make()
    with pytest.raises(ValueError, match="Scale"):
        rlt.OnPolicyRunner(counters(), policy, 4, normalizer=normalizer_for(60))
    with pytest.raises(ValueError, match="observation_dtype"):
        rlt.OffPolicyRunner(envs.Pendulum(1), lambda x: [0], rlt.ReplayBuffer(3, 1, 8, observation_dtype="uint8"))


class Tally(torch.nn.Module):
    """Its output is how many steps it has seen, times a weight."""

    state_dim = 1

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, observations, state):
        return self.weight * (state + 1), state + 1


def test_a_recurrent_torch_modules_state_is_reset_where_episodes_end():
    policy = nn.GaussianPolicy(Tally(), [-30.0])
    runner = rlt.OnPolicyRunner(envs.Pendulum(2), policy, 4, critic=Tally(), step_limit=3, seed=0)
    runner.collect()
    twin, r = copy.deepcopy(runner), runner.collect()
    same(r.action_means[:, 0, 0], [2, 3, 1, 2]), same(r.values[:, 1], [2, 3, 1, 2, 3])
    same(r.final_values[:, 0], [0, 4, 0, 0]), same(twin.collect().action_means, r.action_means)
    policy.parameters()["log_std"].value = [0]
    policy.forward(r.observations, r.action_means + 1, state=r.policy_state, reset=r.reset)
    policy.backward(np.ones((4, 2)))
    close(policy.model.weight.grad, [16])
    buffer, policy.model.weight.data = rlt.ReplayBuffer(3, 1, 8), torch.tensor([0.1])
    policy.parameters()["log_std"].value = [-30]
    rlt.OffPolicyRunner(envs.Pendulum(1, step_limit=3), policy, buffer).collect(5)
    close(buffer.actions[:5, 0], [0.1, 0.2, 0.3, 0.1, 0.2])
    with pytest.raises(TypeError, match="state_dim"):
        rlt.evaluate(envs.Pendulum(1), nn.GaussianPolicy(torch.nn.LSTM(3, 1)), 1)
