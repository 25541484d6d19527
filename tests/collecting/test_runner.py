import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rltools_py as rlt
from helpers import as_lists, close, mlp, same
from optional import torch
from reference import advantages, networks, pendulum
from reference import normalizer as normalizing
from rltools_py import envs, nn

RELU = ["relu", "relu", "identity"]


def runner_for(count=3, steps=10, *, policy=None, seed=0, **options):
    policy = policy or nn.GaussianPolicy(mlp())
    return rlt.OnPolicyRunner(envs.Pendulum(count), policy, steps, seed=seed, **options)


def arrays(rollout):
    return {name: value for name, value in vars(rollout).items() if isinstance(value, np.ndarray)}


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([1, 4, 17]), st.integers(1, 6), st.integers(1, 8))
def test_every_field_follows_the_reference_across_collects(seed, count, steps, limit):
    policy, critic = nn.GaussianPolicy(mlp(seed=seed, dtype="float64"), 0.4), mlp(seed=1, dtype="float64")
    runner = runner_for(count, steps, policy=policy, critic=critic, step_limit=limit, seed=seed)
    actor_layers, critic_layers = as_lists(policy.model, RELU), as_lists(critic, RELU)
    following, episodes = {}, [[] for _ in range(count)]
    for _ in range(3):
        r, ended = runner.collect(), []
        for t, i in np.ndindex(steps, count):
            observation = r.observations[t, i].tolist()
            assert r.reset[t, i] == (not episodes[i])
            if episodes[i]:
                close(observation, following[i], 1e-10)
            following[i], reward = pendulum.step(observation, r.actions[t, i, 0])
            episodes[i].append(reward)
            close(r.rewards[t, i], reward, 1e-10)
            close(
                r.log_probs[t, i],
                networks.gaussian_log_prob(r.action_means[t, i], [0.4], r.actions[t, i]),
                1e-10,
            )
            assert (r.terminated[t, i], r.truncated[t, i]) == (0, len(episodes[i]) == limit)
            close(r.final_observations[t, i], following[i] if r.truncated[t, i] else [0] * 3, 1e-10)
            if i == count - 1:
                close(r.action_means[t, i], networks.evaluate(actor_layers, observation), 1e-10)
                close([r.values[t, i]], networks.evaluate(critic_layers, observation), 1e-10)
                after = r.final_values[t, i] if r.truncated[t, i] else r.values[t + 1, i]
                close([after], networks.evaluate(critic_layers, following[i]), 1e-10)
            if r.truncated[t, i]:
                ended.append(sum(episodes[i]))
                episodes[i] = []
        close(r.episode_returns, ended, 1e-10)
        same(r.episode_lengths, [limit] * len(ended))
        fields = (r.rewards, r.values, r.terminated, r.truncated, r.final_values, r.valid)
        close([a[:, 0] for a in r.gae(0.9, 0.8)], advantages.gae(*(a[:, 0] for a in fields), 0.9, 0.8), 1e-10)


def test_actions_are_kept_as_drawn():
    rollout = runner_for(64, 200, policy=nn.GaussianPolicy(mlp(), np.log(2))).collect()
    assert (rollout.actions - rollout.action_means).std() == pytest.approx(2, rel=0.02)
    same(rollout.episode_lengths, [200] * 64)
    assert rollout.values is rollout.final_values is rollout.privileged is None
    assert rollout.valid.dtype == bool and rollout.valid.all() and rollout.terminated.dtype == "float32"


def test_the_normalizer_is_fixed_during_a_collect_and_then_updated():
    normalizer, blind = rlt.RunningNormalizer(3), nn.GaussianPolicy(lambda x: np.zeros(len(x)))
    plain = runner_for(policy=blind, step_limit=7)
    normalized = runner_for(policy=blind, step_limit=7, normalizer=normalizer)
    rows = []
    for _ in range(3):
        mean, std = normalizer.mean.copy(), normalizer.std.copy()
        raw, seen = plain.collect(), normalized.collect()
        close(seen.observations, (raw.observations - mean) / std)
        ended = raw.truncated == 1
        close(seen.final_observations[ended], (raw.final_observations[ended] - mean) / std)
        rows += raw.observations.reshape(-1, 3).tolist()
        assert normalizer.count == len(rows)
        close([normalizer.mean, normalizer.std], normalizing.exact(rows))


def test_a_batch_average_normalizer_takes_the_rollout_in_batches():
    normalizer = rlt.RunningNormalizer(3, rule="batch_average", batch_size=15)
    batches = runner_for(normalizer=normalizer).collect().observations.reshape(2, 15, 3)
    close([normalizer.mean, normalizer.std], normalizing.batch_average(batches.tolist()))


def test_one_seed_gives_one_result_whatever_else_runs():
    env, policy = envs.Pendulum(3), nn.GaussianPolicy(mlp())
    quiet, busy, other = (rlt.OnPolicyRunner(env, policy, 10, seed=seed) for seed in (0, 0, 1))
    for _ in range(2):
        expected = quiet.collect().actions
        assert (other.collect().actions != expected).all()
        policy.sample(env.reset()[0])
        rlt.evaluate(env, policy, 1)
        same(busy.collect().actions, expected)


def test_the_next_collect_overwrites_a_rollout_but_not_its_copy():
    runner = runner_for(critic=mlp())
    first = runner.collect()
    kept, before = first.copy(), first.actions.copy()
    second = runner.collect()
    same(first.actions, second.actions)
    same(kept.actions, before)
    assert not any(np.shares_memory(a, arrays(second)[name]) for name, a in arrays(kept).items())


def test_collect_sees_new_weights():
    policy = nn.GaussianPolicy(mlp())
    runner = runner_for(policy=policy)
    runner.collect()
    policy.parameters()["1.weights"].value *= -3
    rollout = runner.collect()
    close(rollout.action_means, policy(rollout.observations))


def test_functions_and_torch_modules_serve_as_policy_and_critic():
    actor, module = mlp(), torch.nn.Linear(3, 1)
    expected = runner_for(policy=nn.GaussianPolicy(actor), step_limit=4).collect()
    rollout = runner_for(policy=nn.GaussianPolicy(lambda x: actor(x)), critic=module, step_limit=4).collect()
    close(rollout.actions, expected.actions, 1e-4)
    close(rollout.values[:-1], module(torch.from_dlpack(rollout.observations)).detach()[..., 0])


def test_minibatches_cover_the_valid_rows_once_in_a_new_order():
    runner = runner_for(critic=mlp())
    rollout, labels = runner.collect(), np.arange(60).reshape(10, 3, 2)
    rollout.valid[0, :2] = False
    batches = list(rollout.minibatches(8, labels=labels))
    assert [len(batch.indices) for batch in batches] == [8, 8, 8, 4]
    order = np.concatenate([batch.indices for batch in batches])
    same(np.sort(order), np.arange(2, 30))
    for batch in batches:
        places = np.divmod(batch.indices, 3)
        same(batch.labels, labels[places])
        assert batch.privileged is None and batch.labels.dtype == labels.dtype
        for name in ("observations", "actions", "log_probs", "values"):
            same(getattr(batch, name), getattr(rollout, name)[places])
    assert (next(rollout.minibatches(100)).indices != order).any()


def test_every_order_of_the_rows_is_as_likely():
    rollout = runner_for(1, 3).collect()
    orders = [next(rollout.minibatches(3)).indices for _ in range(6000)]
    close(np.unique(orders, axis=0, return_counts=True)[1] / 1000, [1] * 6, 0.06)


def test_a_failed_collect_leaves_the_normalizer_and_starts_new_episodes():
    policy, normalizer = nn.GaussianPolicy(mlp()), rlt.RunningNormalizer(3)
    runner = runner_for(policy=policy, normalizer=normalizer)
    runner.collect()
    bias = policy.parameters()["2.biases"].value
    bias[:] = np.nan
    with pytest.raises(ValueError, match=r"action of environment 0 at step 0 holds -?nan"):
        runner.collect()
    bias[:] = 0
    assert normalizer.count == 30
    assert runner.collect().reset[0].all()


def test_a_callback_may_use_the_models_but_not_its_own_runner():
    policy, inner = nn.GaussianPolicy(mlp()), []

    def critic(observations):
        for call in inner:
            call()
        return policy(observations)

    runner = runner_for(policy=policy, critic=critic)
    rollout = runner.collect()
    close(rollout.values[:-1], rollout.action_means[..., 0])
    inner.append(runner.collect)
    with pytest.raises(ValueError, match="from inside another call"):
        runner.collect()
    inner.clear()
    assert runner.collect().reset[0].all()


@pytest.mark.parametrize("name", ["pendulum", "cartpole", "memory", "mujoco/Hopper-v5"])
def test_a_native_environment_its_runner_and_evaluate_leave_each_other_alone(name):
    def second_round(*users):
        env = envs.make(name, 2)
        spec = envs.describe(env)
        model = nn.MLP(spec.observation_dim, [4], spec.action_dim, seed=0)
        policy = (nn.CategoricalPolicy if spec.discrete else nn.GaussianPolicy)(model)
        runner, first = rlt.OnPolicyRunner(env, policy, 5, seed=0), env.reset(seed=1)[0]
        calls = {
            "step": lambda: env.step(policy(first))[0],
            "collect": lambda: runner.collect().observations.copy(),
            "evaluate": lambda: rlt.evaluate(env, policy, 2, seed=2),
        }
        return [{user: calls[user]() for user in users} for _ in range(2)][1]

    for user, result in second_round("step", "collect", "evaluate").items():
        same(result, second_round(user)[user])


@pytest.mark.parametrize("episodes", [1, 3, 7])
def test_evaluate_plays_whole_episodes_without_noise(episodes):
    normalizer, seen = rlt.RunningNormalizer(3, dtype="float64"), []
    normalizer.update([[0, 1, 2], [4, -1, 0]])

    def damp(observations):
        seen.append(normalizer.denormalize(observations))
        return -seen[-1][:, 2]

    policy = nn.GaussianPolicy(damp, dtype="float64")
    returns = rlt.evaluate(envs.Pendulum(3), policy, episodes, normalizer=normalizer, seed=0)
    assert returns.shape == (episodes,) and normalizer.count == 2
    for index in range(episodes):
        observation, total = seen[200 * (index // 3)][index % 3].tolist(), 0
        for _ in range(200):
            observation, reward = pendulum.step(observation, -observation[2])
            total += reward
        close(returns[index], total, 1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: runner_for(steps=0), ValueError, "steps is 0"),
        (lambda: runner_for(step_limit=0), ValueError, "step_limit is 0"),
        (lambda: runner_for(1000, 2**36), MemoryError, "GiB"),
        (lambda: runner_for(policy=mlp()), TypeError, "policy is"),
        (lambda: runner_for(policy=nn.GaussianPolicy(mlp(2))), ValueError, "2 wide, expected 1"),
        (lambda: runner_for(critic=mlp(2)), ValueError, "critic maps 3 numbers to 2"),
        (lambda: runner_for(critic=lambda x: x).collect(), ValueError, "critic gives 3"),
        (lambda: runner_for(normalizer=rlt.RunningNormalizer(4)), ValueError, "normalizer takes"),
        (lambda: runner_for().collect().gae(), ValueError, "critic"),
        (lambda: runner_for().collect().minibatches(0), ValueError, "batch_size is 0"),
        (lambda: runner_for().collect().minibatches(4, x=np.zeros(30)), ValueError, "x has shape"),
        (lambda: runner_for().collect().minibatches(4, actions=np.zeros((10, 3))), ValueError, "its own"),
        (lambda: rlt.evaluate("Pendulum-v1", nn.GaussianPolicy(mlp()), 1), TypeError, "env is"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
