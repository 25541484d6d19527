"""Whole traced iterations on the GPU: against the CPU's, and with no wait."""

import numpy as np
import pytest

import rltools_py as rlt
from cuda.test_collecting import runner_for, same_rollouts
from helpers import close, on_gpu, same, values
from rltools_py import envs, nn, optim
from rltools_py._native import core
from rltools_py.examples import ppo


def on_policy(device):
    runner = runner_for(envs.CartPole(6), device, steps=8, step_limit=10, normalize_rewards=0.9)
    policy, critic, count = runner._policy, runner._critic.model, rlt.State(0).to(device)
    optimizer = optim.Adam([policy, critic], eps=1e-5)
    step = rlt.jit(lambda batch: ppo.learn(policy, critic, optimizer, batch, 0.2, 0.01, 0.5, 0.5)[1].mean())

    @rlt.jit
    def iteration():
        count.assign(count.value + 1)
        optimizer.lr = 1e-2 / count.value
        rollout = runner.collect()
        rollout.rewards[...] *= 0.5
        advantages, returns = rollout.gae(0.8 + 0.01 * count.value)
        return rlt.jit(lambda: step.map(rollout.minibatches(20, advantages=advantages, returns=returns))).repeat(2)

    return rlt.jit(lambda: iteration.repeat(2)), runner, lambda: [values(policy), values(critic), count.value]


def recurrent(device):
    policy = nn.GaussianPolicy(nn.Sequential(3, nn.GRU(8), nn.Dense(1), seed=0)).to(device)
    critic = nn.Sequential(3, nn.LSTM(6), nn.Dense(1), seed=1).to(device)
    runner = rlt.OnPolicyRunner(envs.Pendulum(5).to(device), policy, 6, critic=critic, step_limit=4, seed=0)
    optimizer = optim.SGD([policy, critic], 1e-3)

    @rlt.jit
    def step(batch):
        means = policy.model(batch.observations, state=batch.policy_state, reset=batch.reset)
        errors = critic(batch.observations, state=batch.critic_state, reset=batch.reset)[..., 0] - batch.returns
        return optimizer.minimize((errors**2).mean() + ((means - batch.actions) ** 2).mean())

    def iteration():
        rollout = runner.collect()
        return step.map(rollout.sequences(2, returns=rollout.gae()[1]))

    return rlt.jit(iteration), runner, lambda: [values(policy), values(critic)]


def off_policy(device):
    q, random = nn.MLP(4, [16], 2, seed=0).to(device), rlt.Random(0).to(device)
    buffer, optimizer = rlt.ReplayBuffer(4, 1, 40, num_envs=2, seed=0).to(device), optim.SGD(q, 1e-2)

    @rlt.jit
    def act(x, epsilon, is_first):
        return np.where(random.uniform(size=len(x)) < epsilon, is_first, q(x).argmax(-1))

    runner = rlt.OffPolicyRunner(envs.CartPole(2, step_limit=5).to(device), act, buffer, extras=["is_first"], seed=0)

    def turn(epsilon, _):
        runner.collect(2, epsilon)
        batch = buffer.sample(8)
        taken = np.take_along_axis(q(batch.observations), batch.actions.astype(int), 1)[:, 0]
        return 0.9 * epsilon, optimizer.minimize(((taken - batch.rewards) ** 2).mean())

    return rlt.jit(lambda: rlt.scan(turn, 0.9, length=5)[1]), runner, lambda: [values(q), buffer.observations]


@pytest.mark.usefixtures("_both_orders")
@pytest.mark.parametrize("make", [on_policy, recurrent, off_policy])
def test_it_trains_as_on_the_cpu(make):
    def run(device):
        iteration, runner, state = make(device)
        return iteration(), iteration(), *state(), *runner.episodes()[:2]

    for found, expected in zip(run("cuda"), run("cpu"), strict=True):
        assert np.size(expected)
        close(found, expected, 1e-4)


@pytest.mark.parametrize("make", [on_policy, recurrent, off_policy])
def test_it_never_waits_and_sends_only_its_results_addresses(make, emulator):
    iteration = make("cuda")[0]
    iteration()
    counts = emulator.counted(iteration)
    assert (counts["waits"], counts["bytes_fetched"], counts["bytes_sent"], counts["graph_launches"]) == (0, 0, 16, 1)


def test_a_recurrent_rollout_and_its_sequences_outside_a_trace():
    runners = [recurrent(device)[1] for device in ("cuda", "cpu")]
    for _ in range(2):
        rollouts = [runner.collect() for runner in runners]
        same_rollouts(*rollouts, 1e-4)
        for batches in zip(*(rollout.sequences(2) for rollout in rollouts), strict=True):
            same_rollouts(*batches, 1e-4)
    with pytest.raises(ValueError, match="GRU or an LSTM cannot act"):
        runners[1].collect_hybrid()


def test_steps_in_a_trace_follow_a_move():
    env, twin = (envs.Pendulum(3, seed=0, step_limit=3) for _ in range(2))
    run = rlt.jit(lambda env, actions: rlt.scan(lambda _, x: (None, env.step(x)[:4]), None, actions)[1])
    with pytest.raises(ValueError, match="call reset first"):
        run(env.to("cuda"), np.ones((4, 3, 1), np.float32))
    env.reset(), twin.reset()
    for device in "cuda", "cpu", "cuda":
        actions = np.ones((4, 3, 1), np.float32)
        for found, expected in zip(run(env.to(device), actions), run(twin, actions), strict=True):
            close(found, expected, 1e-4)


def test_after_an_error_a_traced_collect_starts_new_episodes():
    runner = runner_for(envs.Pendulum(3), "cuda")
    collect, biases = rlt.jit(lambda: runner.collect().reset[0]), runner._policy.parameters()["1.biases"]
    same(collect(), [1, 1, 1]), same(collect(), [0, 0, 0])
    biases.value = [np.nan]
    with pytest.raises(ValueError, match="an action holds NaN"):
        collect().numpy()
    biases.value = [0]
    same(collect(), [1, 1, 1])


@pytest.mark.usefixtures("_both_orders")
@pytest.mark.parametrize("count", [1, 2, 700, 9000])
def test_the_shuffle_is_the_cpus(count):
    def order(device):
        runner = runner_for(envs.Pendulum(1), device, [], steps=1)
        runner.collect()  # which moves its generator
        return rlt.jit(runner._generator._emit_order)(count)

    same(order("cuda"), order("cpu"))


@pytest.mark.usefixtures("_both_orders")
def test_the_log_keeps_the_newest_episodes_in_order(monkeypatch):
    monkeypatch.setattr(core, "MOST_LOGGED_EPISODES", 2000)
    ours, theirs = (runner_for(envs.CartPole(1500), device, [], steps=3, step_limit=2) for device in ("cuda", "cpu"))
    for collects in 1, 1, 2:
        for runner in [ours, theirs] * collects:
            runner.collect()
        found, expected = ours.episodes(), theirs.episodes()
        assert len(found.returns) == min(len(expected.returns), 2000)
        same(found.returns, expected.returns[-2000:])


@pytest.mark.usefixtures("_both_orders")
def test_a_sample_from_more_rings_than_a_block_has_threads(random):
    rows = random.normal(size=(3, 700, 1))
    batches = []
    for device in "cuda", "cpu":
        buffer = rlt.ReplayBuffer(1, 1, 2800, num_envs=700, seed=0)
        for step in rows:
            buffer.add(step, step, step[:, 0], step, np.zeros(700), mask=step[:, 0] > 0)
        batches.append(buffer.to(device).sample(300).observations)
    same(*batches)


def test_gae_in_a_trace_in_each_layout(random):
    rewards, values, flags = random.normal(size=(40, 5)), random.normal(size=(41, 5)), random.random((2, 41, 5)) < 0.1

    @rlt.jit
    def estimate(rewards, values, flags, gamma):
        time_first = rlt.gae(rewards, values, *flags[:, 1:], final_values=rewards, mask=~flags[0, :-1], gamma=gamma)
        return *time_first, *rlt.gae_overlapped(rewards.T, values.T, flags[0].T, flags[1].T & flags[0].T, gamma=gamma)

    for found, expected in zip(
        estimate(*map(on_gpu, (rewards, values, flags)), 0.7), estimate(rewards, values, flags, 0.7), strict=True
    ):
        close(found, expected, 1e-10)
    with pytest.raises(ValueError, match="gamma"):
        estimate(*map(on_gpu, (rewards, values, flags)), 1.5)[0].numpy()
