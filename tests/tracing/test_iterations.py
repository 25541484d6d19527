"""Traced collecting: a whole iteration gives the bits of the untraced one."""

import copy

import gymnasium
import numpy as np
import pytest

import rltools_py as rlt
from helpers import same
from rltools_py import envs, nn, optim


def same_state(first, second):
    first, second = first.state_dict(), second.state_dict()
    assert first.keys() == second.keys()
    for name in first.keys() - {"kind"}:
        assert np.array_equal(first[name], second[name]), name


@pytest.fixture(params=[1, 3])
def threads(request):
    before = rlt.get_num_threads()
    yield request.param
    rlt.set_num_threads(before)


def on_policy(name, recurrent=False, normalizer=None, **options):
    env = envs.make(name, 6)
    spec = envs.describe(env)

    def network(inputs, outputs, seed):
        return nn.Sequential(inputs, nn.GRU(8) if recurrent else nn.Dense(64, "tanh"), nn.Dense(outputs), seed=seed)

    actor, critic = network(spec.observation_dim, spec.action_dim, 0), network(spec.critic_dim, 1, 1)
    policy = nn.CategoricalPolicy(actor) if spec.discrete else nn.GaussianPolicy(actor)
    normalizer = None if normalizer is None else rlt.RunningNormalizer(spec.observation_dim, **normalizer)
    runner = rlt.OnPolicyRunner(
        env, policy, 100, critic=critic, normalizer=normalizer, step_limit=37, seed=0, **options
    )
    parts = {"policy": policy, "critic": critic, "runner": runner, "optimizer": optim.Adam([policy, critic])}
    return parts | ({"normalizer": normalizer} if normalizer else {})


def ppo_iteration(policy, critic, runner, optimizer, **_):
    is_recurrent = critic.state_dim > 0

    @rlt.jit
    def update(batch):
        memory = (
            [{"state": x, "reset": batch.reset} for x in (batch.policy_state, batch.critic_state)]
            if is_recurrent
            else [{}, {}]
        )
        ratios = np.exp(policy.distribution(batch.observations, **memory[0]).log_prob(batch.actions) - batch.log_probs)
        seen = batch.observations if batch.privileged is None else batch.privileged
        values = critic(seen.reshape(*batch.returns.shape, -1), **memory[1])[..., 0]
        gains = ratios * batch.advantages.reshape(*batch.returns.shape, *[1] * (ratios.ndim - values.ndim))
        loss = ((values - batch.returns) ** 2).mean() - gains.mean() + 0 * (batch.values.sum() + batch.indices.sum())
        optimizer.minimize(loss, max_grad_norm=0.5)
        return loss, batch.indices.max()

    def iteration(lr):
        optimizer.lr = lr
        rollout = runner.collect()
        rollout.rewards[...] *= 0.5
        extras = dict(zip(("advantages", "returns"), rollout.gae(0.99, 0.95), strict=True))
        for _ in range(2):
            results = update.map(rollout.sequences(4, **extras) if is_recurrent else rollout.minibatches(256, **extras))
        return *results, rollout.log_probs, rollout.values, rollout.final_values

    return iteration


ON_POLICY = {
    "continuous": ("pendulum", {"normalizer": {}, "normalize_rewards": 0.9}),
    "discrete": ("cartpole", {"normalizer": {"rule": "batch_average", "batch_size": 200}}),
    "recurrent": ("memory", {"recurrent": True}),
    "recurrent and discrete": ("cartpole", {"recurrent": True}),
    "several agents": ("bottleneck", {"normalizer": {}}),
}


@pytest.mark.parametrize("case", ON_POLICY)
def test_an_on_policy_iteration_has_the_same_bits_and_resumes(case, threads, tmp_path):
    name, options = ON_POLICY[case]
    plain, traced = on_policy(name, **options), on_policy(name, **options)
    iteration = ppo_iteration(**plain)
    for _ in range(4):
        expected = iteration(1e-3 / 3)
    rlt.set_num_threads(threads)
    rlt.jit(ppo_iteration(**traced)).repeat(2, 1e-3 / 3)
    early = traced["runner"].episodes()
    rlt.save(tmp_path / "file", **traced)
    traced = rlt.load(tmp_path / "file")
    ppo_iteration(**traced)(1e-3 / 3)
    for actual, wanted in zip(rlt.jit(ppo_iteration(**traced))(1e-3 / 3), expected, strict=True):
        same(actual, wanted)
    for part in plain:
        same_state(traced[part], plain[part])
    episodes, late = plain["runner"].episodes(), traced["runner"].episodes()
    same(np.concatenate([early.returns, late.returns]), episodes.returns)
    same(np.concatenate([early.lengths, late.lengths]), episodes.lengths)
    assert len(episodes.infos) == len(episodes.returns) >= 60 and not len(plain["runner"].episodes().returns)


def test_minibatches_can_be_looped_over_in_a_trace():
    plain, traced = (on_policy("pendulum")["runner"] for _ in range(2))

    def sums(runner):
        return [(batch.observations[:, 0] * batch.indices).max() for batch in runner.collect().minibatches(250)]

    assert np.allclose(rlt.jit(sums)(traced), sums(plain), rtol=1e-6)


@rlt.jit
def explore(observations, model, random, epsilon):
    drawn = random.integers(2, size=len(observations))
    return np.where(random.random(len(observations)) < epsilon, drawn, model(observations).argmax(-1))


def off_policy(acts_by_function):
    env = envs.make("cartpole" if acts_by_function else "pendulum", 3)
    model = nn.MLP(env.observation_dim, [16], 2, seed=0)
    buffer = rlt.ReplayBuffer(env.observation_dim, 1, 300, num_envs=3, seed=0)
    runner = rlt.OffPolicyRunner(env, explore if acts_by_function else nn.SquashedGaussianPolicy(model), buffer, seed=0)
    optimizer, random = optim.Adam(model, 0.01), rlt.Random(0)

    @rlt.jit
    def update():
        batch = buffer.sample(32)
        optimizer.minimize(((model(batch.observations)[:, 0] - batch.rewards) ** 2).mean())

    def iteration(epsilon, is_random):
        result = runner.collect(2, *((model, random, epsilon) if acts_by_function else ()), random=is_random)
        update.repeat(2)
        return result

    return iteration, [runner, model, buffer, optimizer, random]


@pytest.mark.parametrize("acts_by_function", [False, True])
def test_an_off_policy_iteration_has_the_same_bits(acts_by_function):
    (iteration, plain), (function, traced) = off_policy(acts_by_function), off_policy(acts_by_function)
    ended = [iteration(0.3, index < 20).returns for index in range(120)]
    assert rlt.jit(function).repeat(20, 0.3, True) is None
    rlt.jit(lambda: rlt.jit(function).repeat(100, 0.3, False))()
    for first, second in zip(plain, traced, strict=True):
        same_state(first, second)
    assert len(np.concatenate(ended)) >= 3
    for runner in (plain[0], traced[0]):
        same(runner.episodes().returns, np.concatenate(ended))


def test_episodes_of_a_gymnasium_environment_have_their_infos():
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"))
    runner = rlt.OffPolicyRunner(env, np.zeros_like, rlt.ReplayBuffer(4, 1, 10), seed=0)
    runner.collect(60, random=True)
    runner.collect(60, random=True)
    episodes = runner.episodes()
    assert len(episodes.infos) > 2 and [info["episode"]["l"] for info in episodes.infos] == episodes.lengths.tolist()
    with pytest.raises(TypeError, match="its env runs in Python"):
        rlt.jit(lambda: runner.collect(1))()


@pytest.mark.parametrize("name", ["cartpole", "pendulum", "bottleneck"])
def test_steps_and_adds_have_the_same_bits(name, random):
    env = envs.make(name, 4)
    start, _ = env.reset(seed=0)
    shape = (250, *env.action_space.shape)
    actions = random.integers(2, size=shape) if name == "cartpole" else random.normal(size=shape).astype(np.float32)
    rows = rlt.ReplayBuffer(start[0].size, actions[0, 0].size, 400, num_envs=4, sampler=rlt.Prioritized(), seed=0)
    plain = [env, rows, rlt.DictReplayBuffer(400, num_envs=4, seed=0)]
    traced = copy.deepcopy(plain)

    def run(env, rows, fields):
        def body(seen, action):
            following, rewards, terminated, truncated, _ = env.step(action)
            flat = (x.reshape(4, -1) for x in (seen, action, following))
            rows.add(
                next(flat),
                next(flat),
                rewards,
                next(flat),
                terminated,
                truncated,
                mask=seen.reshape(4, -1)[:, 0] > -0.1,
            )
            fields.add({"seen": seen, "more": {"byte": (rewards > 0).astype(np.uint8)}, "terminated": terminated})
            return following, (terminated, truncated)

        return rlt.scan(body, start, actions)[1]

    for actual, expected in zip(rlt.jit(run)(*traced), run(*plain), strict=True):
        same(actual, expected)
    for first, second in zip(plain, traced, strict=True):
        same_state(first, second)
    assert len(traced[1]) > 50


def test_stacks_of_bytes_are_added_in_a_trace(random):
    frames = random.integers(256, size=(12, 3, 3), dtype=np.uint8)
    stacks = np.stack([frames[t : t + 2] for t in range(11)])
    plain, traced = (
        rlt.ReplayBuffer((2, 3, 3), 1, 20, observation_dtype="uint8", frame_stack=True, seed=0) for _ in "ab"
    )
    steps = stacks[:-1], np.ones((10, 1)), np.arange(10.0), stacks[1:], np.arange(10) == 4
    plain.extend(*steps)
    rlt.jit(traced.extend)(*steps)
    same_state(plain, traced)
    for place, (wrong, message) in {0: (stacks[:-1] + 0.5, "cannot keep"), 4: (np.full(10, 2), "0 and 1")}.items():
        with pytest.raises(ValueError, match=message):
            rlt.jit(traced.extend)(*steps[:place], wrong, *steps[place + 1 :])
    assert len(traced) == 10


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_advantages_have_the_same_bits(random, dtype):
    rewards, final = random.normal(size=(2, 9, 5)).astype(dtype)
    values, wide = random.normal(size=(10, 5)).astype(dtype), random.normal(size=(9, 6)).astype(dtype)
    ends, cuts, kept = random.random((3, 9, 6)) < np.array([0.2, 0.2, 0.8])[:, None, None]

    def all_forms(rewards, values, final, wide, ends, cuts, kept, gamma):
        return (
            *rlt.gae(
                rewards, values, ends[:, 1:], cuts[:, 1:] * 1.0, final_values=final, mask=kept[:, 1:], gamma=gamma
            ),
            *rlt.gae(rewards[:, 0], values[:, 0], ends[:, 0], ends[:, 0]),
            *rlt.gae(rewards.T, wide.T, ends.T[1:], lam=gamma),
            *rlt.gae_overlapped(rewards, wide, ends, cuts),
            *rlt.gae_non_overlapped(rewards, wide, ends, cuts),
        )

    arguments = rewards, values, final, wide, ends, cuts, kept, 0.9
    for actual, expected in zip(rlt.jit(all_forms)(*arguments), all_forms(*arguments), strict=True):
        same(actual, expected)
    with pytest.raises(ValueError, match="gamma"):
        rlt.jit(all_forms)(*arguments[:-1], 1.5)
    with pytest.raises(ValueError, match="final_values is None"):
        rlt.jit(rlt.gae)(rewards, values, ends[:, 1:], cuts[:, 1:])
    with pytest.raises(TypeError, match="gae_packed cannot be traced"):
        rlt.jit(rlt.gae_packed)(np.ones(2), np.ones(3), np.array([0, 2]), np.ones(1))


def test_errors():
    parts, env = on_policy("pendulum"), envs.CartPole(2)
    with pytest.raises(TypeError, match=r"episodes\(\)"):
        rlt.jit(lambda: parts["runner"].collect().episode_returns.mean())()
    with pytest.raises(TypeError, match="cannot be traced"):
        rlt.jit(parts["runner"].episodes)()
    step = rlt.jit(env.step)
    with pytest.raises(ValueError, match="call reset first"):
        step(np.array([0, 1]))
    env.reset()
    with pytest.raises(ValueError, match="from 0 to 1"):
        step(np.array([0, 2]))
    assert step(np.array([0, 1]))[1].tolist() == [1, 1]
