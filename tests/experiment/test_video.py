import gymnasium
import numpy as np
import pytest

import optional
from helpers import close, python, same
from optional import imageio
from rltools_py import envs, experiment, nn

optional.require("imageio")
pytestmark = pytest.mark.unsanitized  # ffmpeg is another program


def frames(path):
    with imageio.v2.get_reader(path) as reader:
        return np.array([frame[..., :3] for frame in reader])


def counter(count=3):
    """It counts to 4 in steps of its action, and is the brighter for it."""

    def step(states, actions, random):
        return states + actions[:, None], 10.0 * actions, states[:, 0] + actions >= 4

    def render(state):
        return np.full((33, 48, 3), 50 * state[0], np.uint8)

    return envs.Functional(lambda random, count: np.zeros((count, 1)), step, 3, count, render=render)


@pytest.mark.parametrize("name", ["run.mp4", "run.GIF", "-y <video0> a.zip.mp4"])
def test_it_has_a_frame_before_each_step(name, tmp_path):
    returns = experiment.record(counter(), lambda seen: 1 + (seen[:, 0] == 1), tmp_path / name, episodes=2)
    same(returns, [40, 40])
    np.testing.assert_allclose(frames(tmp_path / name).mean((1, 2, 3)), [0, 50, 150] * 2, atol=3)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_policy_acts_without_noise(recurrent, tmp_path):
    model = nn.Sequential(3, nn.GRU(8) if recurrent else nn.Dense(8, "tanh"), nn.Dense(1), seed=0)
    policy, env = nn.GaussianPolicy(model), envs.Pendulum(1)
    seen, state, total = env.reset(seed=5)[0], None, 0
    for _ in range(200):
        actions, state = policy.step(seen, state) if recurrent else (policy(seen), None)
        seen, rewards, *_ = env.step(actions)
        total += rewards[0]
    close(experiment.record(env, policy, tmp_path / "swing.mp4", seed=5), [total], 1e-4)
    assert len(frames(tmp_path / "swing.mp4")) == 200


def test_a_policy_keeps_to_the_masks(tmp_path):
    env = envs.ConnectFour(2)
    policy = nn.CategoricalPolicy(nn.MLP(envs.describe(env).observation_dim, [], 7))
    for parameter in policy.parameters().values():
        parameter.value[:] = 0  # so it takes the first column that it may
    assert set(experiment.record(env, policy, tmp_path / "game.mp4", episodes=20)) == {-1, 1}
    with pytest.raises(ValueError, match="step"):
        experiment.record(env, lambda seen: np.zeros(2, int), tmp_path / "game.mp4", episodes=20)


class Strip(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(2, start=1)

    def __init__(self, render_mode="rgb_array"):
        self.render_mode = render_mode

    def reset(self, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        assert action in self.action_space
        self.place += 1
        return self.place, 0.5, False, self.place == 3, {}

    def render(self):
        return np.full((16, 16, 3), 80 * self.place, np.uint8)


@pytest.mark.parametrize("make", [Strip, lambda: gymnasium.vector.SyncVectorEnv([Strip] * 2)])
def test_it_films_gymnasiums_environments(make, tmp_path):
    same(experiment.record(make(), nn.CategoricalPolicy(nn.MLP(4, [], 2)), tmp_path / "a.gif", episodes=2), [1.5, 1.5])
    assert frames(tmp_path / "a.gif")[:, 0, 0, 0].tolist() == [0, 80, 160] * 2


def test_a_failure_leaves_the_earlier_video(tmp_path):
    (path := tmp_path / "a.mp4").write_text("earlier")
    with pytest.raises(ValueError, match="render_mode"):
        experiment.record(Strip(None), abs, path)
    with pytest.raises(ValueError, match=r"\.mp4 or \.gif"):
        experiment.record(Strip(), abs, tmp_path / "a.txt")
    with pytest.raises(TypeError, match="act"):
        experiment.record(Strip(), None, path)
    with pytest.raises(ZeroDivisionError):
        experiment.record(Strip(), lambda place: 2 // (2 - place), path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


@pytest.mark.parametrize(
    ("absent", "call", "extra"),
    [
        ("imageio", "record(envs.Pendulum(1), lambda x: x[:, :1], 'a.gif')", "video"),
        ("imageio_ffmpeg", "record(envs.Pendulum(1), lambda x: x[:, :1], 'a.mp4')", "video"),
        ("joblib", "sweep(print, seeds=1)", "sweep"),
        ("scipy", "iqm([1])", "sweep"),
        ("matplotlib", "Results([]).plot('a.png')", "plot"),
        ("wandb", "Logger(wandb='mine')", "wandb"),
        ("tensorboardX", "Logger(tensorboard='logs')", "tensorboard"),
    ],
)
def test_a_missing_extra_is_named(absent, call, extra, tmp_path):
    code = f"import os, sys; os.chdir(sys.argv[1]); sys.modules[{absent!r}] = None\n"
    done = python(f"{code}from rltools_py import envs, experiment; experiment.{call}", tmp_path, check=False)
    assert f"extra '{extra}'" in done.stderr.splitlines()[-1] and not list(tmp_path.iterdir())
