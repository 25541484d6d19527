"""Frames of the native environments, drawn from an observation."""

import numpy as np

from rltools_py._checks import Array

SIZE = 128
_INK, _PAPER = np.array([204, 77, 77], np.uint8), np.array([255, 255, 255], np.uint8)


def frame(name: str, observation: Array) -> Array:
    """`[SIZE, SIZE, 3]`: a pendulum, a cart and its pole, or else a bar for each number, squashed by tanh."""
    up, right = np.meshgrid(np.linspace(1, -1, SIZE), np.linspace(-1, 1, SIZE), indexing="ij")
    if name == "Pendulum":
        tip_up, tip_right = 0.8 * observation[0], -0.8 * observation[1]
        along = np.clip((up * tip_up + right * tip_right) / 0.8**2, 0, 1)
        inked = np.hypot(up - along * tip_up, right - along * tip_right) < 0.07
    elif name == "CartPole":
        right, up = 2.4 * right - observation[0], 2.4 * up + 0.8
        along = np.clip(right * np.sin(observation[2]) + up * np.cos(observation[2]), 0, 1.5)
        pole = np.hypot(right - along * np.sin(observation[2]), up - along * np.cos(observation[2])) < 0.06
        inked = pole | ((np.abs(right) < 0.35) & (np.abs(up + 0.15) < 0.15))
    else:
        heights = np.tanh(observation.ravel())[np.arange(SIZE) * observation.size // SIZE]
        inked = (up * heights > 0) & (np.abs(up) < np.abs(heights))
    return np.where(inked[..., None], _INK, _PAPER)
