"""A video of some episodes."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rltools_py import _checks, _seeds, envs
from rltools_py._checks import Array
from rltools_py._devices.residency import host_locks
from rltools_py._files import replacing
from rltools_py._runners.collection import check_parts
from rltools_py._types import EnvLike, PathLike
from rltools_py.envs._spaces import Keys
from rltools_py.nn._policy import Policy

_CALL, _FRAMES_PER_SECOND = "record", 30


def _legal_choice(policy: Any, observations: Array, mask: Array) -> Any:
    return policy.distribution(observations, mask=mask).mode()


class _Player:
    """Plays the first of some environments, or a single one. The others step too, and are not looked at."""

    _state: Any = None  # of a recurrent policy

    def __init__(self, env: Any, act: Any) -> None:
        self._env, self._act, self._is_native = env, act, isinstance(env, envs.NativeEnv)
        self._spec = check_parts(_CALL, env, act, None, Keys()) if isinstance(act, Policy) else envs.describe(env)
        self._is_vector = hasattr(env, "num_envs")
        if not self._is_native and getattr(env, "render_mode", None) != "rgb_array":
            raise ValueError(f"{_CALL}: env gives no pictures. Make it with render_mode='rgb_array'.")
        rate = env._frames_per_second if self._is_native else env.metadata.get("render_fps")
        self.frames_per_second = rate or _FRAMES_PER_SECOND

    def _first(self, batch: Any) -> Array:
        return np.asarray(batch)[0] if self._is_vector else np.asarray(batch)

    def _frame(self, observations: Any) -> Array:
        picture = self._env._frame(0, self._first(observations)) if self._is_native else self._env.render()
        frame = _checks.array(_CALL, "a picture", picture[0] if self._is_vector and not self._is_native else picture)
        if frame.dtype != np.uint8 or frame.ndim not in (2, 3) or frame.shape[2:] not in ((), (3,), (4,)):
            raise ValueError(
                f"{_CALL}: a picture is {frame.dtype} of shape {frame.shape}, expected uint8 of (h, w, 3)."
            )
        return frame

    def _actions(self, observations: Any, infos: dict[str, Any]) -> Any:
        policy = self._act
        if not isinstance(policy, Policy):
            return policy(observations)
        rows = self._spec.flatten(np.asarray(observations) if self._is_native else observations)
        leading, mask = rows.shape[:-1], infos.get("action_mask") if self._is_native else None
        x = rows.reshape(-1, *(policy._backend.image_shape or rows.shape[-1:]))
        if policy._backend.state_dim:
            if mask is not None:
                raise ValueError(f"{_CALL}: a recurrent policy cannot keep to masks here. Pass a function.")
            actions, self._state = policy.step(x, self._state)
        else:
            actions = policy(x) if mask is None else _legal_choice(policy, x, np.asarray(mask).reshape(len(x), -1))
        actions = np.asarray(actions)
        return self._spec.to_env(actions.reshape((*leading, *actions.shape[1:])))

    def play(self, seed: int | None, show: Callable[[Array], None]) -> float:
        """One episode; returns its return."""
        (observations, infos), total, self._state = self._env.reset(seed=seed), 0.0, None
        while True:
            show(self._frame(observations))
            observations, rewards, terminated, truncated, infos = self._env.step(self._actions(observations, infos))
            total += float(self._first(rewards).sum())
            if self._first(terminated) or self._first(truncated):
                return total


@contextlib.contextmanager
def _writing(path: Path, frames_per_second: float) -> Iterator[Callable[[Array], None]]:
    """imageio takes some names for a camera, a URL or an archive, so it writes under a name of ours."""
    imageio, kind = _checks.extra(_CALL, "imageio.v2", "video"), path.suffix.lower()
    if kind == ".mp4":
        _checks.extra(_CALL, "imageio_ffmpeg", "video")
        options = {"fps": frames_per_second, "macro_block_size": 2}
    else:
        options = {"duration": max(1000 / frames_per_second, 20), "loop": 0}  # viewers show shorter frames for longer
    with replacing(path) as file, tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, f"video{kind}")
        with imageio.get_writer(draft, mode="I", **options) as writer:
            yield writer.append_data
        with draft.open("rb") as written:
            shutil.copyfileobj(written, file)


def record(env: EnvLike, act: Any, path: PathLike, *, episodes: int = 1, seed: int | None = 0) -> Array:
    """Plays episodes, and writes a video with a frame before each step. It needs the `video` extra.

    Args:
        env: A native environment, or one of Gymnasium's with `render_mode="rgb_array"`. It is reset. Of several
            environments, the first is filmed.
        act: A policy, which acts without noise and keeps to a native environment's masks. Or a function from what
            `env` gives as its observations to what it takes as its actions, such as an example's `agent.act`.
        path: A file that ends in .mp4 or .gif.
        episodes: How many to play, one after another.
        seed: For the first `reset`.

    Returns:
        The episodes' returns, `[episodes]`. Those of several agents are added up.
    """
    path, episodes = _checks.path(_CALL, "path", path), _checks.size(_CALL, "episodes", episodes)
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise _checks.wrong_value(_CALL, "path", str(path), "a file that ends in .mp4 or .gif")
    if not callable(act):
        raise _checks.wrong_type(_CALL, "act", act, "a policy, or a function of the observations")
    player, first = _Player(env, act), _seeds.resolve(_CALL, seed)
    evaluating = act._backend.evaluating() if isinstance(act, Policy) else contextlib.nullcontext()
    on_the_host = host_locks(_CALL, [], act._state_locks() if isinstance(act, Policy) else [])
    with _writing(path, player.frames_per_second) as show, evaluating, on_the_host:
        return np.array([player.play(None if index else first, show) for index in range(episodes)])
