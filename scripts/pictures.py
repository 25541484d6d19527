"""Draw docs/pictures/: python scripts/pictures.py [NAME ...]. The robot trains for minutes, and needs MUJOCO_GL."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import imageio.v3 as imageio
import numpy as np

from rltools_py import envs, experiment
from rltools_py.examples import locomotion, ppo
from rltools_py.integrations.gymnasium import Env

DOCS = Path(__file__).resolve().parents[1] / "docs"
PICTURES = DOCS / "pictures"


@contextlib.contextmanager
def scratch_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        yield
        os.chdir(DOCS)


def curves() -> None:
    def train(seed: int, lr: float) -> ppo.Agent:
        return ppo.train(ppo.Config(seed=seed, lr=lr, progress=False))

    experiment.sweep(train, seeds=10, settings={"lr": [3e-4, 1e-3, 3e-3]}).plot(PICTURES / "curves.png")


def catch() -> None:
    """The guide's own code writes it."""
    snippets = re.findall(r"^```python\n(.*?)^```", (DOCS / "writing-an-environment.md").read_text(), re.M | re.S)
    exec("\n".join(snippets), {})
    frames = imageio.imread("catch.gif")
    imageio.imwrite(PICTURES / "catch.gif", frames, duration=150, loop=0)


def games() -> None:
    """Each after a few random moves, and 160 pixels high."""
    pictures = []
    for name in ("minatar/Breakout", "minatar/Asterix", "doorkey", "connectfour"):
        env, random = Env(envs.make(name, 1), render_mode="rgb_array"), np.random.default_rng(0)
        env.reset(seed=0)
        for _ in range(60 if "Asterix" in name else 4):
            if any(env.step(random.integers(3) if "minatar" in name else random.integers(7))[2:4]):
                env.reset()
        frame = np.asarray(env.render())
        rows, columns = (np.arange(160 * side // len(frame)) * len(frame) // 160 for side in frame.shape[:2])
        pictures += [frame[rows][:, columns], np.full((160, 12, 3), 255, np.uint8)]
    imageio.imwrite(PICTURES / "games.png", np.hstack(pictures[:-1]))


def robot() -> None:
    """Two seconds, at a quarter of the frames."""
    config = locomotion.Config(total_steps=1_000_000)
    experiment.record(locomotion.Task(config, 1.0).make(1), locomotion.train(config).act, "robot.mp4")
    frames = np.array(list(imageio.imiter("robot.mp4")))[52:152:4, 30:210, 40:280]
    imageio.imwrite("robot.gif", frames // 8 * 8, duration=80, loop=0)
    shutil.copy("robot.gif", PICTURES)


if __name__ == "__main__":
    DRAWINGS = {draw.__name__: draw for draw in (curves, catch, games, robot)}
    with scratch_folder():
        for name in sys.argv[1:] or DRAWINGS:
            DRAWINGS[name]()
