import copy
import functools
import statistics

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rltools_py as rlt
from helpers import close, same
from rltools_py import envs, nn

MODES = ["SameStep", "NextStep", "Disabled", "single"]
DISCRETE = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 5], [-2, 1]]),
    spaces.MultiBinary((2, 2)),
    spaces.Tuple([spaces.Discrete(2, start=4), spaces.Dict(a=spaces.MultiBinary(2), b=spaces.MultiDiscrete([3]))]),
]
CONTINUOUS = spaces.Tuple([spaces.Box(0, 1, (2, 2)), spaces.Dict(a=spaces.Box(-3, -2, ()))])


class Recorder(gymnasium.Env):
    def __init__(self, observed, acted):
        self.observation_space, self.action_space = copy.deepcopy(observed), acted
        self.shown, self.taken = [], []

    def reset(self, seed=None, options=None):
        self.time, self.last = 0, self.observation_space.sample()
        return self.last, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.shown.append(self.last), self.taken.append(action)
        self.time, self.last = self.time + 1, self.observation_space.sample()
        return self.last, 1.0, self.time == 3, False, {}


def vector(make, mode):
    return make() if mode == "single" else gymnasium.vector.SyncVectorEnv([make] * 2, autoreset_mode=mode)


def policy_for(spec):
    model = nn.MLP(spec.observation_dim, [8], spec.action_dim, seed=0)
    return nn.CategoricalPolicy(model, sizes=spec.action_sizes) if spec.discrete else nn.GaussianPolicy(model)


@pytest.mark.filterwarnings("ignore:.*Casting input")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("space", [*DISCRETE, CONTINUOUS])
def test_every_space_serves_for_observations_and_actions(space, mode):
    env = vector(functools.partial(Recorder, space, space), mode)
    spec, first = envs.describe(env), getattr(env, "envs", [env])[0]
    policy = policy_for(spec)
    r = rlt.OnPolicyRunner(env, policy, 40, seed=0).collect()
    close(r.observations[r.valid[:, 0], 0], [spaces.flatten(space, x) for x in first.shown])
    close(policy.distribution(r.observations).log_prob(r.actions), r.log_probs)
    for drawn, taken in zip(r.actions[r.valid[:, 0], 0], first.taken, strict=True):
        same(spaces.flatten(space, spec.to_env(drawn)), spaces.flatten(space, taken))
    same(rlt.evaluate(env, policy, 3), [3, 3, 3])
    buffer, first.taken = rlt.ReplayBuffer(spec.observation_dim, r.actions[0, 0].size, 500, num_envs=spec.num_envs), []
    runner = rlt.OffPolicyRunner(env, policy, buffer, seed=0)
    runner.collect(100, random=True), runner.collect(3)
    assert (np.ptp([spaces.flatten(space, x) for x in first.taken], axis=0) > 0.8).all()


def test_spaces_that_no_policy_fits_are_refused():
    mixed = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)])
    for observed, acted, words in ((mixed, mixed, "all discrete"), (spaces.Text(3), DISCRETE[0], "Text")):
        with pytest.raises(ValueError, match=words):
            envs.describe(Recorder(observed, acted))
    with pytest.raises(ValueError, match=r"sizes=None, expected the environment's \(2, 2, 2, 2\)"):
        rlt.evaluate(Recorder(mixed, DISCRETE[2]), nn.CategoricalPolicy(nn.MLP(3, [], 8)), 1)


def test_blackjack_works_as_it_is():
    env = gymnasium.make_vec("Blackjack-v1", 3)
    rollout = rlt.OnPolicyRunner(env, policy_for(envs.describe(env)), 50, seed=0).collect()
    assert (rollout.observations.sum(-1) == 3).all() and set(rollout.episode_returns) == {-1, 0, 1}


@pytest.mark.parametrize("mode", [*MODES, "listed"])
def test_taxi_takes_only_legal_actions(mode):
    name = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    env = vector(functools.partial(gymnasium.make, name, max_episode_steps=7), mode.replace("listed", "SameStep"))
    env = gymnasium.wrappers.vector.DictInfoToList(env) if mode == "listed" else env
    policy, taxi = policy_for(envs.describe(env)), gymnasium.make(name).unwrapped
    runner = rlt.OnPolicyRunner(env, policy, 30, mask_key="action_mask", seed=0)
    runner.collect()
    batch = next(runner.collect().minibatches(100))
    same(batch.masks, [taxi.action_mask(state) for state in batch.observations.argmax(-1)])
    assert batch.masks[np.arange(len(batch.masks)), batch.actions].all()
    traced = rlt.jit(lambda batch: policy.distribution(batch.observations, mask=batch.masks).log_prob(batch.actions))
    close(traced(batch), batch.log_probs)
    close(policy.forward(batch.observations, batch.actions, mask=batch.masks)[0], batch.log_probs)
    policy.backward(np.ones(len(batch.masks)), np.ones(len(batch.masks)))
    assert np.isfinite(policy.model.flat_gradients).all()
    policy.parameters()["1.biases"].value = [0, 0, 0, 0, 0, 99]  # for dropping off, which costs 10 where it is illegal
    same(rlt.evaluate(env, policy, 4, mask_key="action_mask"), [-7] * 4)


class Turns(gymnasium.Env):
    """One action is legal at a time, and none at the end."""

    observation_space = spaces.Dict(legal=spaces.MultiBinary(3), time=spaces.Box(0, 9, (1,)))
    action_space = spaces.Discrete(3)

    def seen(self):
        return {"legal": np.int8(np.arange(3) == self.time), "time": np.float32([self.time])}

    def reset(self, seed=None, options=None):
        self.time, self.episode = 0, getattr(self, "episode", -1) + 1
        return self.seen(), {"is_success": "never"}

    def step(self, action):
        assert action == self.time
        self.time += 1
        infos = {"is_success": self.episode % 2 == 1, "name": "turns"} | ({"odd": 1} if self.episode % 2 else {})
        return self.seen(), 2.0**self.episode, self.time == 3, False, infos


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("mode", MODES)
def test_a_mask_in_the_observation_and_the_last_infos(mode, width, tmp_path):
    policy = nn.CategoricalPolicy(nn.Sequential(width, nn.GRU(2), nn.Dense(3)))
    runner = rlt.OnPolicyRunner(vector(Turns, mode), policy, 8, mask_key="legal", infos=["is_success", "odd", "name"])
    r, count = runner.collect(), 1 if mode == "single" else 2
    same(r.masks[r.valid].argmax(-1), r.observations[r.valid, -1]), same(r.log_probs, 0 * r.log_probs)
    rlt.save(tmp_path / "file", rollout=r)
    for each in (r, r.copy(), copy.deepcopy(r), rlt.load(tmp_path / "file")["rollout"]):
        same(each.episode_infos["is_success"], np.repeat([False, True], count)), same(each.masks, r.masks)
        same(each.episode_infos["odd"], np.repeat([np.nan, 1], count))
        assert list(each.episode_infos["name"]) == ["turns"] * 2 * count
    same(copy.deepcopy(runner).collect().actions, runner.collect().actions)


@pytest.mark.parametrize("acting", ["policy", "function", "jit", "random"])
@pytest.mark.parametrize("mode", MODES)
def test_an_off_policy_runner_keeps_to_masks_and_stores_them(mode, acting):
    def first_legal(observations, *, mask, is_first):
        return np.where(is_first, 0, mask.argmax(-1))

    act = {"policy": nn.CategoricalPolicy(nn.MLP(1, [], 3)), "jit": rlt.jit(first_legal)}.get(acting, first_legal)
    buffer = rlt.ReplayBuffer(1, 1, 40, num_envs=None if mode == "single" else 2, mask_dim=3)
    extras = [] if acting == "policy" else ["mask", "is_first"]
    runner = rlt.OffPolicyRunner(vector(Turns, mode), act, buffer, mask_key="legal", extras=extras)
    runner.collect(5, random=acting == "random"), runner.collect(6, random=acting == "random")
    batch = buffer.sample(200)
    same(batch.masks, batch.observations == np.arange(3)), same(batch.actions, batch.observations)
    same(batch.next_masks, (batch.next_observations == np.arange(3)) | (batch.terminated[:, None] == 1))


def test_random_actions_are_uniform_among_the_legal_ones_and_a_truncated_step_keeps_its_mask():
    name = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    buffer, env = rlt.ReplayBuffer(500, 1, 3000, mask_dim=6), gymnasium.make(name, max_episode_steps=3)
    rlt.OffPolicyRunner(env, np.zeros_like, buffer, mask_key="action_mask", seed=0).collect(3000, random=True)
    for masks, seen in (buffer.masks, buffer.observations), (buffer.next_masks, buffer.next_observations):
        same(masks, [env.unwrapped.action_mask(state) for state in seen.argmax(-1)])
    taken = buffer.actions == np.arange(6)
    assert (buffer.masks >= taken).all()
    np.testing.assert_allclose(taken.mean(0), (buffer.masks / buffer.masks.sum(1, keepdims=True)).mean(0), atol=0.03)


def test_masks_and_infos_that_are_not_there_are_named():
    policy = nn.CategoricalPolicy(nn.MLP(4, [], 3))
    for key, words in (("absent", "neither"), ("time", "expected 3 entries")):
        with pytest.raises(ValueError, match=words):
            rlt.OnPolicyRunner(Turns(), policy, 8, mask_key=key).collect()
    with pytest.warns(UserWarning, match="'absent'"):
        rlt.OnPolicyRunner(Turns(), policy, 8, mask_key="legal", infos=["absent"]).collect()
    for option in ({"mask_key": "legal"}, {"infos": ["a"]}, {"infos": "a"}, {"normalize_rewards": True}):
        with pytest.raises((ValueError, TypeError), match=next(iter(option))):
            rlt.OnPolicyRunner(envs.CartPole(1), nn.CategoricalPolicy(nn.MLP(4, [], 2)), 8, **option)


@pytest.mark.parametrize(
    "make", [lambda: envs.Pendulum(3, step_limit=7), lambda: gymnasium.make_vec("Pendulum-v1", 3, max_episode_steps=7)]
)
def test_rewards_are_divided_by_the_deviation_of_the_discounted_return(make):
    policy = nn.GaussianPolicy(nn.MLP(3, [], 1))
    plain, scaled = (rlt.OnPolicyRunner(make(), policy, 10, normalize_rewards=gamma, seed=0) for gamma in (None, 0.9))
    running, returns = [0, 0, 0], []
    for _ in range(3):
        raw, scaled = plain.collect(), copy.deepcopy(scaled)
        for step, i in zip(*raw.valid.nonzero(), strict=True):
            running[i] = 0.9 * running[i] + float(raw.rewards[step, i])
            returns.append(running[i])
            running[i] *= not raw.truncated[step, i]
        rollout = scaled.collect()
        (
            close(rollout.rewards, raw.rewards / statistics.pstdev(returns)),
            same(rollout.episode_returns, raw.episode_returns),
        )


def test_sequences_are_whole_columns_with_their_states():
    actor, critic = (nn.Sequential(3, nn.LSTM(4), nn.Dense(1), seed=seed) for seed in range(2))
    policy, env = nn.GaussianPolicy(actor), gymnasium.make_vec("Pendulum-v1", 7, max_episode_steps=4)
    runner = rlt.OnPolicyRunner(env, policy, 6, critic=critic, seed=0)
    runner.collect()
    rollout = runner.collect()
    rewards, batches = rollout.rewards.copy(), rollout.sequences(3, rewards=rollout.rewards)
    runner.collect()
    batches = list(batches)
    columns = np.concatenate([batch.indices[0] for batch in batches]).tolist()
    assert sorted(columns) == list(range(7)) != columns and [len(b.policy_state) for b in batches] == [3, 3, 1]
    for b in batches:
        log_probs = policy.distribution(b.observations, state=b.policy_state, reset=b.reset).log_prob(b.actions)
        close(log_probs[b.valid], b.log_probs[b.valid]), same(b.rewards, rewards.ravel()[b.indices])
        close(critic(b.observations, state=b.critic_state, reset=b.reset)[b.valid, 0], b.values[b.valid])
        assert not b.valid.all()


@pytest.mark.parametrize("kept", [0, 1, 2, 11])
def test_a_masked_loss_is_that_of_the_rows_that_count(kept, random):
    arrays, mask = random.normal(size=(4, 5, 4)), random.permutation(20).reshape(5, 4) < kept
    arrays[:, ~mask] = np.nan
    for loss, given in (
        (functools.partial(rlt.ppo_loss, entropy_bonus=0.1), arrays),
        (functools.partial(rlt.mse_loss, weight=0.5), arrays[:2]),
    ):
        masked = loss(*given, mask=mask)
        for ours, expected in zip(masked, loss(*given[:, mask]) if kept else masked, strict=True):
            close(
                ours[mask] if np.ndim(ours) else ours, expected if kept else np.zeros(0) if np.ndim(ours) else 0, 1e-12
            )
            assert not np.ndim(ours) or not ours[~mask].any()
    assert rlt.mse_loss(arrays[0, ..., None], arrays[1], mask=mask).d_predictions.shape == (5, 4, 1)
