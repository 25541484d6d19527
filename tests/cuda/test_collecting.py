"""Environments, runners and whole trainings on the GPU, against the same on the CPU."""

import numpy as np
import pytest

import rltools_py as rlt
from collecting.test_functional import drifting
from emulating import NO_GPU
from helpers import close, mlp, on_gpu, same, values
from rltools_py import envs, nn, optim
from rltools_py.examples import ppo

KINDS = [envs.Pendulum, envs.Acrobot, envs.Reacher, envs.Memory, envs.Quadrotor, envs.CartPole]


def same_rollouts(found, expected, tolerance):
    for name, array in vars(expected).items():
        if isinstance(array, np.ndarray):
            assert getattr(found, name).dtype == array.dtype
            close(getattr(found, name), array, tolerance)


@pytest.mark.parametrize("kind", [*KINDS, drifting])
def test_an_environment_steps_as_on_the_cpu(kind, random):
    options = {"dtype": "float64", "seed": 0} | ({} if kind is drifting else {"step_limit": 3})
    ours, theirs = kind(5, **options).to("cuda"), kind(5, **options)
    close(ours.reset()[0], theirs.reset()[0], 1e-12)
    for _ in range(10):
        actions = random.integers(0, 2, 5) if kind is envs.CartPole else random.normal(size=(5, ours.action_dim))
        (*found, infos), (*expected, more) = ours.step(on_gpu(actions)), theirs.step(actions)
        for each, other in zip(found, expected, strict=True):
            close(each, other, 1e-9)
        for index in np.flatnonzero(infos["_final_obs"]):
            close(infos["final_obs"][index], more["final_obs"][index], 1e-9)
        close(infos.get("privileged", 0), more.get("privileged", 0), 1e-9)


def runner_for(env, device, hidden=(16,), steps=5, **options):
    spec = envs.describe(env)
    actor = nn.MLP(spec.observation_dim, hidden, spec.action_dim, seed=0)
    policy = (nn.CategoricalPolicy if spec.discrete else nn.GaussianPolicy)(actor).to(device)
    critic = nn.MLP(spec.critic_dim, hidden, 1, seed=1).to(device)
    normalizer = rlt.RunningNormalizer(spec.observation_dim, epsilon=1e-2).to(device)
    return rlt.OnPolicyRunner(env.to(device), policy, steps, critic=critic, normalizer=normalizer, seed=0, **options)


@pytest.mark.usefixtures("_both_orders")
@pytest.mark.parametrize(
    ("kind", "count", "hidden"),
    [
        *((kind, 7, [16]) for kind in (*KINDS, drifting)),
        (envs.Pendulum, 1, [16]),
        (envs.Pendulum, 170, [16]),
        (envs.Pendulum, 3, [260, 260]),
    ],
)
def test_the_on_policy_runner_collects_the_same(kind, count, hidden):
    ours, theirs = (
        runner_for(kind(count), each, hidden, step_limit=4, normalize_rewards=0.9) for each in ("cuda", "cpu")
    )
    for _ in range(2):
        found, expected = ours.collect(), theirs.collect()
        same_rollouts(found, expected, 1e-3)
        (advantages, _), (reference, _) = found.gae(), expected.gae()
        close(advantages, reference, 1e-3)
        batches = found.minibatches(30, extra=advantages), expected.minibatches(30, extra=reference)
        for batch, other in zip(*batches, strict=True):
            same_rollouts(batch, other, 1e-3)


def test_a_runner_follows_its_components_in_mid_episode():
    ours, theirs = (runner_for(envs.Pendulum(3), "cpu") for _ in range(2))
    for device in "cuda", "cpu", "cuda":
        for part in ours._env, ours._policy, ours._critic.model, ours._normalizer:
            part.to(device)
        same_rollouts(ours.collect(), theirs.collect(), 1e-4)


def test_a_nan_is_reported_and_the_next_collect_starts_new_episodes():
    runner = runner_for(envs.Pendulum(3), "cuda")
    biases = runner._policy.parameters()["1.biases"]
    biases.value = [np.nan]
    with pytest.raises(ValueError, match="an action holds NaN"):
        runner.collect().rewards.numpy()
    assert runner._normalizer.count == 0
    biases.value = [0]
    same(runner.collect().reset[0], [1, 1, 1])


@pytest.mark.parametrize("how", ["policy", "jit", "python"])
@pytest.mark.parametrize(("kind", "count"), [(envs.Quadrotor, 3), (envs.Pendulum, None)])
def test_the_off_policy_runner_fills_the_same_buffer(how, kind, count):
    def run(device):
        env = kind(count or 1, step_limit=4).to(device)
        model = nn.MLP(env.observation_dim, [16], 2 * env.action_dim, seed=0)
        policy, random = nn.SquashedGaussianPolicy(model).to(device), rlt.Random(0).to(device)
        noisy = rlt.jit(lambda x, scale: policy(x) + random.normal(0, scale, (len(x), env.action_dim)))
        act = {"policy": policy, "jit": noisy, "python": lambda x, scale: noisy(x, scale)}[how]
        sizes = env.observation_dim, env.action_dim, 12
        buffer = rlt.ReplayBuffer(*sizes, num_envs=count, privileged_dim=env.privileged_dim, seed=0).to(device)
        runner = rlt.OffPolicyRunner(env, act, buffer, seed=0)
        episodes = runner.collect(2, random=True), runner.collect(7, *([] if how == "policy" else [0.7]))
        assert [len(each.infos) for each in episodes] == [0, 2 * env.num_envs]
        names = "observations", "actions", "rewards", "next_observations", "truncated", "next_privileged"
        return *episodes[1][:2], *(view for name in names if (view := getattr(buffer, name)) is not None)

    for found, expected in zip(run("cuda"), run("cpu"), strict=True):
        close(found, expected, 1e-3)


def ppo_iterations(device, count=3):
    """192 rows in tiles of 32 are more tiles than the emulator has blocks."""
    runner = runner_for(envs.Pendulum(48), device, [64, 64], steps=8, step_limit=10)
    policy, critic = runner._policy, runner._critic.model
    optimizer = optim.Adam([policy, critic], 1e-3, eps=1e-5)
    for _ in range(count):
        rollout = runner.collect()
        advantages, returns = rollout.gae(0.9)
        for batch in rollout.minibatches(192, advantages=advantages, returns=returns):
            ppo.learn(policy, critic, optimizer, batch, 0.2, 0.01, 0.5, 0.5)
    return np.concatenate([values(policy), values(critic)])


@pytest.mark.usefixtures("_both_orders")
def test_whole_ppo_iterations_train_the_same_weights():
    found, expected, start = ppo_iterations("cuda"), ppo_iterations("cpu"), ppo_iterations("cpu", 0)
    assert np.abs(expected - start).mean() > 1e-3
    close(found, expected, 2e-5)


def test_one_seed_gives_one_result_whatever_the_order_of_the_threads(request):
    first = ppo_iterations("cuda", 1)
    if NO_GPU:
        request.getfixturevalue("emulator").backwards = True
    same(ppo_iterations("cuda", 1), first)


def test_a_collect_and_a_repeat_never_wait(emulator):
    runner, model = runner_for(envs.Pendulum(8), "cuda", normalize_rewards=0.9), mlp().to("cuda")
    buffer, optimizer = rlt.ReplayBuffer(3, 1, 64, num_envs=2).to("cuda"), optim.Adam(model)
    off_policy = rlt.OffPolicyRunner(envs.Pendulum(2).to("cuda"), nn.GaussianPolicy(model).to("cuda"), buffer)
    update = rlt.jit(lambda scale: optimizer.minimize(scale * model(buffer.sample(16).observations).mean()))

    def iteration():
        rollout = runner.collect()
        list(rollout.minibatches(16, advantages=rollout.gae()[0]))
        off_policy.collect(3)
        update.repeat(4, 0.5)

    iteration()
    counts = emulator.counted(iteration)
    assert counts["waits"] == counts["bytes_fetched"] == 0 and counts["launches"] > 0


def test_a_rollout_takes_as_many_launches_however_long_it_is(emulator):
    runners = [runner_for(envs.CartPole(8), "cuda", steps=steps) for steps in (2, 12)]
    for runner in runners:
        runner.collect()
    assert len({emulator.counted(runner.collect)["launches"] for runner in runners}) == 1
