"""What is around every example's loop: the threads, the device, the checkpoints, the logs and the progress bar."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

import rltools_py as rlt
from rltools_py import _devices, envs
from rltools_py.examples import _checkpoints, _logs


def continuous_spec(config: Any, env: Any) -> envs.Spec:
    spec = envs.describe(env)
    if spec.discrete or spec.num_agents > 1 or not np.isfinite([spec.action_low, spec.action_high]).all():
        raise ValueError(f"Config: env is {config.env!r}, expected one agent with bounded, continuous actions.")
    return spec


def evaluate(config: Any, policy: Any, env: Any = None, **options: Any) -> Any:
    """The returns of new episodes, without noise."""
    env = envs.make(config.env, min(config.eval_episodes, 20)) if env is None else env
    return rlt.evaluate(env, policy, config.eval_episodes, seed=config.seed + 1, **options)


@contextlib.contextmanager
def placed(config: Any, components: list[Any]) -> Iterator[None]:
    """On the config's threads and device meanwhile."""
    with contextlib.ExitStack() as stack:
        if config.threads is not None:
            stack.callback(rlt.set_num_threads, rlt.get_num_threads())
            rlt.set_num_threads(config.threads)
        for component in components if config.device != "cpu" else ():
            stack.callback(component.to(config.device).to, "cpu")
        yield


def _runs_on_a_gpu(env: Any) -> bool:
    return isinstance(env, envs.NativeEnv) and all(map(_devices.ACCELERATORS["cuda"].supports, env._features()))


class Training(contextlib.ExitStack):
    """`parts` is what a checkpoint holds, with the "steps" so far and the "curve". `names` are further numbers to log.

    The parts go to the config's device, and so does their runner's environment if it can. At the end they are back on
    the CPU.
    """

    def __init__(self, config: Any, parts: dict[str, Any], *names: str) -> None:
        super().__init__()
        self._config, self._parts, self._steps = config, parts, parts["steps"]
        listed = [each for part in parts.values() for each in (part if isinstance(part, list) else [part])]
        moving = [each for each in listed if hasattr(each, "to") and not isinstance(each, envs.NativeEnv)]
        env = parts["runner"]._env if "runner" in parts else None
        self._is_hybrid = config.device != "cpu" and not _runs_on_a_gpu(env)
        with contextlib.ExitStack() as stack:
            stack.enter_context(placed(config, moving if self._is_hybrid else [*moving, env]))
            self._saver = stack.enter_context(_checkpoints.Saver(config, parts))
            self._log = stack.enter_context(_logs.Log(config, self._steps, "return", *names))
            self._bar = stack.enter_context(
                tqdm(initial=self._steps, unit="step", unit_scale=True, disable=not config.progress)
            )
            self.push(stack.pop_all())

    def rounds(self, size: int) -> Iterator[int]:
        """For each round of that many steps, the steps that will have been taken at its end."""
        self._bar.total = end = self._steps + math.ceil((self._config.total_steps - self._steps) / size) * size
        for steps in range(self._steps + size, end + 1, size):
            self._steps = steps
            yield steps
            self._bar.update(size)
            self._saver.reached(steps)

    def collect(self, runner: rlt.OnPolicyRunner) -> rlt.Rollout:
        """An environment that cannot go to a GPU is stepped on the CPU."""
        return runner.collect_hybrid(self._config.device) if self._is_hybrid else runner.collect()

    def record(self, returns: Any, *numbers: Any) -> None:
        """The mean of the returns of the episodes that ended in this round, if there are any."""
        if len(returns):
            score = float(np.mean(np.asarray(returns)))
            self._parts["curve"].append((self._steps, score))
            self._log.write(self._steps, score, *map(float, numbers))
            self._bar.set_postfix_str(f"return {score:.4g}", refresh=False)


@dataclasses.dataclass
class Agent:
    """A trained policy. `curve` holds (steps, mean return) for each round in which episodes ended."""

    config: Any
    spec: envs.Spec
    policy: Any
    curve: list[tuple[int, float]] = dataclasses.field(default_factory=list)

    def act(self, observations: Any) -> Any:
        """Noiseless actions for raw observations, in the environment's bounds."""
        return self.spec.to_env(self.policy(self.spec.flatten(observations)))

    def evaluate(self) -> Any:
        """The returns of new episodes, without noise."""
        return evaluate(self.config, self.policy)
