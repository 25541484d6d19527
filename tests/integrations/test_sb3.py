import pickle

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from optional import torch
from rltools_py.integrations.sb3 import ReplayBuffer

BOX, IMAGE = spaces.Box(-9, 9, (3,)), spaces.Box(0, 255, (3, 4, 4), np.uint8)
SPACES = {
    "box": BOX,
    "image": IMAGE,
    "discrete": spaces.Discrete(5),
    "dict": spaces.Dict({"terminated": BOX, "pixels": IMAGE}),
}


def draw(space, count):
    if isinstance(space, spaces.Dict):
        return {key: draw(inner, count) for key, inner in space.items()}
    return np.stack([space.sample() for _ in range(count)])


def normalizing(space):
    env = gymnasium.Env()
    env.observation_space, env.action_space = space, BOX
    env = VecNormalize(DummyVecEnv([lambda: env]), clip_reward=1.0)
    env.obs_rms.mean += 2
    env.ret_rms.var = np.float64(0.25)
    return env


def by_action(samples):
    """Each step's action is its own, and so names it."""
    leaves = [leaf for field in samples for leaf in (field.values() if isinstance(field, dict) else [field])]
    leaves = [leaf for leaf in leaves if leaf is not None]
    rows = np.concatenate([leaf.numpy().reshape(len(leaf), -1) for leaf in leaves], axis=1)
    return [(leaf.dtype, leaf.shape) for leaf in leaves], rows[np.unique(samples.actions, return_index=True)[1]]


@pytest.mark.parametrize("steps", [7, 10, 25])
@pytest.mark.parametrize(
    ("kind", "n_steps", "normalized", "timeouts"),
    [(kind, 1, False, True) for kind in SPACES]
    + [("box", 1, True, False), ("box", 3, True, True), ("image", 4, False, False)],
)
def test_samples_are_sb3s_own(kind, n_steps, normalized, timeouts, steps, random):
    space, more = SPACES[kind], {"n_steps": n_steps, "gamma": 0.9} if n_steps > 1 else {}
    peer = buffers.DictReplayBuffer if kind == "dict" else buffers.NStepReplayBuffer if more else buffers.ReplayBuffer
    both = [
        make(31, space, spaces.Box(0, 999, (1,)), "cpu", 3, handle_timeout_termination=timeouts, **more)
        for make in (ReplayBuffer, peer)
    ]
    space.seed(0)
    for step in range(steps):
        done = random.random(3) < 0.3
        infos = [{"TimeLimit.truncated": ended and random.random() < 0.5} for ended in done]
        transition = draw(space, 3), draw(space, 3), 3.0 * step + np.arange(3), random.normal(size=3), done, infos
        for buffer in both:
            buffer.add(*transition)
    both[0] = pickle.loads(pickle.dumps(both[0]))
    assert len({(buffer.pos, buffer.full, buffer.size(), buffer.dones.tobytes()) for buffer in both}) == 1
    env = normalizing(space) if normalized else None
    (our_types, ours), (their_types, theirs) = (by_action(buffer.sample(2000, env)) for buffer in both)
    assert our_types == their_types and len(ours) == 3 * min(steps, 10)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    both[0].reset()
    with pytest.raises(ValueError, match="empty"):
        both[0].sample(1)


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("algorithm", "name"), [(sb3.SAC, "Pendulum-v1"), (sb3.TD3, "Pendulum-v1"), (sb3.DQN, "CartPole-v1")]
)
def test_an_algorithm_trains_saves_and_goes_on(algorithm, name, tmp_path):
    env = VecNormalize(make_vec_env(name, 2))
    buffer = {"n_steps": 2, "gamma": 0.99}
    options = {"replay_buffer_kwargs": buffer, "policy_kwargs": {"net_arch": [8]}, "learning_starts": 20}
    model = algorithm("MlpPolicy", env, buffer_size=500, replay_buffer_class=ReplayBuffer, seed=0, **options).learn(64)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = algorithm.load(tmp_path / "model", env)
    loaded.load_replay_buffer(tmp_path / "buffer")
    loaded.learn(64, reset_num_timesteps=False)
    assert type(loaded.replay_buffer) is ReplayBuffer and loaded.replay_buffer.size() == 64
    assert np.array_equal(loaded.replay_buffer.observations[:32], model.replay_buffer.observations[:32])
    assert loaded._n_updates > model._n_updates > 0


class Seeing(gymnasium.ObservationWrapper):
    """Its observations are draws from another space."""

    def __init__(self, name, space):
        super().__init__(gymnasium.make(name))
        self.observation_space = space

    def observation(self, observation):
        return self.observation_space.sample()


@pytest.mark.unsanitized
@pytest.mark.parametrize("policy", ["CnnPolicy", "MultiInputPolicy"])
@pytest.mark.parametrize(("algorithm", "name"), [(sb3.SAC, "Pendulum-v1"), (sb3.DQN, "CartPole-v1")])
def test_an_algorithm_trains_on_images_and_dicts(algorithm, name, policy, tmp_path):
    pixels = spaces.Box(0, 255, (36, 36, 3), np.uint8)  # SB3 moves the channels to the front
    space = pixels if policy == "CnnPolicy" else spaces.Dict({"pixels": pixels, "vector": BOX})
    env = make_vec_env(lambda: Seeing(name, space), 2)
    options = {"buffer_size": 30, "batch_size": 4, "learning_starts": 8, "replay_buffer_class": ReplayBuffer}
    model = algorithm(policy, env, policy_kwargs={"net_arch": [8]}, seed=0, **options).learn(24)
    model.save_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer")
    model.learn(16, reset_num_timesteps=False)
    seen = model.replay_buffer.sample(4).observations
    seen = seen if policy == "CnnPolicy" else seen["pixels"]
    assert model.replay_buffer.full and model._n_updates > 0
    assert seen.shape == (4, 3, 36, 36) and seen.numpy().dtype == np.uint8 and seen.any()


@pytest.mark.parametrize("n_steps", [1, 3])
def test_what_is_written_to_its_arrays_and_position_is_sampled_as_by_sb3(n_steps, random):
    box = gymnasium.spaces.Box(-9, 9, (2,))
    options = {"n_steps": n_steps, "gamma": 0.5} if n_steps > 1 else {}
    theirs = (buffers.NStepReplayBuffer if options else buffers.ReplayBuffer)(20, box, box, "cpu", 2, **options)
    ours = ReplayBuffer(20, box, box, "cpu", 2, **options)
    for name in ("observations", "next_observations", "actions", "rewards", "dones"):
        numbers = random.normal(size=getattr(ours, name).shape).astype("float32")
        for buffer in (ours, theirs):
            setattr(buffer, name, (numbers > 1).astype("float32") if name == "dones" else numbers.copy())
    for pos, full in ((6, False), (3, True)):
        samples = []
        for buffer in (ours, theirs):
            buffer.rewards *= 2
            buffer.pos, buffer.full = pos, full
            buffer.add(*np.ones((3, 2, 2), "float32"), np.ones(2), np.zeros(2), [{}, {}])
            np.random.seed(0)
            samples.append(buffer._get_samples(np.arange(buffer.size())))
        assert (ours.pos, ours.full) == (pos + 1, full)
        for found, expected in zip(*samples, strict=True):
            torch.testing.assert_close(found, expected, check_dtype=False)


def test_a_dict_observations_entry_can_be_assigned_and_a_default_gamma_warns():
    box = gymnasium.spaces.Box(-9, 9, (2,))
    with pytest.warns(UserWarning, match="gamma"):
        buffer = ReplayBuffer(3, gymnasium.spaces.Dict(a=box), box, "cpu", n_steps=2)
    buffer.observations["a"], buffer.pos = np.full((3, 1, 2), 7), 2
    assert (buffer.sample(4).observations["a"] == 7).all()
    with pytest.raises(ValueError, match="rewards has shape"):
        buffer.rewards = np.zeros(2)
