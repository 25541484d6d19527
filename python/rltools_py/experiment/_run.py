"""What is around a training's loop: the threads, the device, the checkpoints, the logs and the progress bar."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from tqdm import tqdm

from rltools_py import _checks, _devices, envs
from rltools_py._moving import Movable
from rltools_py._runners.on_policy import OnPolicyRunner
from rltools_py._runners.rollout import Rollout
from rltools_py._runners.runner import Runner
from rltools_py._threads import get_num_threads, set_num_threads
from rltools_py._trace.control import cond, scan
from rltools_py._trace.jit import Jit
from rltools_py._trace.operands import as_traced
from rltools_py.experiment._checkpoints import Saver
from rltools_py.experiment._logger import Logger
from rltools_py.experiment._settings import Settings, settings_of

# It gets the steps before its round, and gives the numbers to log.
Iteration = Callable[[float], Any]
# A native call takes rounds for about this long, so that the bar moves and a checkpoint on Ctrl-C comes soon.
_SECONDS_A_CALL, _MOST_ROUNDS_A_CALL = 0.05, 512


class Callback(Protocol):
    """A function that a training calls after each round. It stops the training by returning True."""

    def __call__(self, agent: Any, steps: int, /) -> object:
        """Is called after a round.

        Args:
            agent: The agent as it is now.
            steps: The environment steps so far.

        Returns:
            True to stop the training.
        """


@contextlib.contextmanager
def _placed(settings: Settings, components: list[Any]) -> Iterator[None]:
    """On those threads and that device meanwhile."""
    with contextlib.ExitStack() as stack:
        if settings.threads is not None:
            stack.callback(set_num_threads, get_num_threads())
            set_num_threads(settings.threads)
        for component in components if settings.device != "cpu" else ():
            stack.callback(component.to(settings.device).to, "cpu")
        yield


def _runs_on_a_gpu(env: Any, moving: list[Any]) -> bool:
    """The components that it reads must go there too."""
    if not isinstance(env, envs.NativeEnv) or not all(map(_devices.ACCELERATORS["cuda"].supports, env._features())):
        return False
    locks = {id(lock) for part in moving if isinstance(part, Movable) for lock, _ in part._host_arrays()}
    return locks.issuperset(map(id, env._own.code.components))


class Run(contextlib.ExitStack):
    """Looks after a training's threads, device, checkpoints, logs and progress bar. Use it in a `with` statement.

    The parts go to the config's device, and so does the environment of their "runner" if it can. At the end they are
    back on the CPU.

    Args:
        config: A dataclass with `total_steps`, and with any fields of `Settings`.
        parts: What a checkpoint holds: a dict of components and plain values. The run keeps the "steps" so far and the
            "curve" in it.
        *names: Of further numbers to log beside the return.
        agent: What the callback gets.
        callback: Is called as `callback(agent, steps)` after each round. It ends the training by returning True.
    """

    def __init__(
        self, config: Any, parts: dict[str, Any], *names: str, agent: Any = None, callback: Callback | None = None
    ) -> None:
        super().__init__()
        if not callable(callback) and callback is not None:
            raise _checks.wrong_type("Run", "callback", callback, "a function of the agent and the steps")
        self._total, self._settings = config.total_steps, settings_of(config)
        self._parts, self._names, self._agent, self._callback = parts, names, agent, callback
        self._steps, self._is_stopped = parts.setdefault("steps", 0), False
        parts.setdefault("curve", [])
        listed = [each for part in parts.values() for each in (part if isinstance(part, list) else [part])]
        moving = [each for each in listed if hasattr(each, "to") and not isinstance(each, envs.NativeEnv)]
        settings, env = self._settings, parts["runner"]._env if "runner" in parts else None
        self._is_hybrid = settings.device != "cpu" and not _runs_on_a_gpu(env, moving)
        with contextlib.ExitStack() as stack:
            stack.enter_context(_placed(settings, moving if self._is_hybrid else [*moving, env]))
            self._saver = stack.enter_context(Saver(config, parts))
            self._log = stack.enter_context(Logger(settings.csv, settings.tensorboard, start=self._steps))
            self._log._declare(["return", *names])
            bar = tqdm(initial=self._steps, unit="step", unit_scale=True, disable=not settings.progress)
            self._bar = stack.enter_context(bar)
            self.push(stack.pop_all())

    def _rounds_left(self, size: int, end: float) -> int:
        return 0 if self._is_stopped else max(math.ceil((end - self._steps) / size), 0)

    def _start(self, call: str, size: int) -> None:
        self._bar.total = self._steps + size * self._rounds_left(_checks.size(call, "size", size), self._total)

    def _finish_rounds(self, steps: int) -> None:
        self._bar.update(steps)
        self._is_stopped = bool(self._callback and self._callback(self._agent, self._steps))
        self._saver.reached(self._steps, self._is_stopped)

    def rounds(self, size: int) -> Iterator[int]:
        """Counts the rounds of a loop that you write in Python.

        Args:
            size: The environment steps in a round.

        Returns:
            An iterator with an item for each round, which is the steps that will have been taken at its end.
        """
        self._start("Run.rounds", size)
        while self._rounds_left(size, self._total):
            self._steps += size
            yield self._steps
            self._finish_rounds(size)

    def repeat(self, iteration: Iteration, size: int, *, until: int | None = None) -> None:
        """Runs the rounds of a training, and records the episodes of the parts' "runner".

        If the runner's parts are native and on the CPU, the iteration is traced, and many rounds are one native call.
        Otherwise it runs as plain Python.

        Args:
            iteration: Called as `iteration(steps)`, with the steps before its round as a float. It returns the numbers
                that `names` lists, or None.
            size: The environment steps in a round.
            until: Takes only the rounds that end by that many steps, as for a warm-up.
        """
        runner = self._parts.get("runner")
        if not isinstance(runner, Runner):
            raise ValueError("Run.repeat: the parts have no 'runner'. Without one, loop over Run.rounds.")
        self._start("Run.repeat", size)
        end = self._total if until is None else min(self._total, until - size + 1)
        runner.episodes()
        if runner._parts_in_python() or self._settings.device != "cpu":
            while self._rounds_left(size, end):
                numbers = self._numbers(iteration(float(self._steps)))
                self._steps += size
                self.record(runner.episodes().returns, *numbers)
                self._finish_rounds(size)
        else:
            self._repeat_natively(iteration, size, end, runner)

    def _numbers(self, result: Any) -> tuple[Any, ...]:
        numbers = (
            (math.nan,) * len(self._names) if result is None else result if isinstance(result, tuple) else (result,)
        )
        if len(numbers) != len(self._names):
            raise ValueError(f"Run: {len(numbers)} numbers were given to log, expected one for each of {self._names}.")
        return numbers

    def _repeat_natively(self, iteration: Iteration, size: int, end: int, runner: Runner) -> None:
        most, logged, ended = 1 if self._callback else _MOST_ROUNDS_A_CALL, self._numbers, runner._log.count

        def take_rounds(first: float, last: float) -> Any:
            """For each round, the numbers to log, and how many episodes have ever ended."""

            def numbers_of(steps: float) -> tuple[Any, ...]:
                return tuple(np.reshape(number, ()) * 1.0 for number in logged(iteration(steps)))

            def body(steps: float, _: None) -> tuple[float, Any]:
                numbers = cond(steps < last, numbers_of, lambda _: logged(None), steps)
                return steps + size, (numbers, as_traced(ended))

            return scan(body, first, length=most)[1]

        traced, wanted = Jit(take_rounds, name=getattr(iteration, "__name__", "iteration")), 1
        while left := self._rounds_left(size, end):
            count = min(wanted, left, max(self._rounds_left(size, self._saver.due_at), 1))
            first, before, start = self._steps, int(ended), time.perf_counter()
            numbers, counts = traced(float(first), float(first + count * size))
            wanted = min(math.ceil(count * _SECONDS_A_CALL / (time.perf_counter() - start + 1e-6)), most)
            returns = runner.episodes().returns
            bounds = np.maximum(np.append(before, counts[:count]) - int(ended) + len(returns), 0)
            for index in np.flatnonzero(np.diff(bounds)).tolist():
                self._steps = first + (index + 1) * size
                self.record(returns[bounds[index] : bounds[index + 1]], *(column[index] for column in numbers))
            self._steps = first + count * size
            self._finish_rounds(count * size)

    def collect(self, runner: OnPolicyRunner) -> Rollout:
        """Calls `runner.collect()`, or `collect_hybrid` if the run is on a GPU and the environment cannot be.

        Args:
            runner: An `OnPolicyRunner`.

        Returns:
            Its `Rollout`.
        """
        return runner.collect_hybrid(self._settings.device) if self._is_hybrid else runner.collect()

    def record(self, returns: Any, *numbers: Any) -> None:
        """Logs a round, if any episodes ended in it.

        Args:
            returns: Those episodes' returns, whose mean is logged.
            *numbers: One for each of the run's `names`.
        """
        if len(returns):
            score = float(np.asarray(returns).mean())
            self._parts["curve"].append((self._steps, score))
            if self._settings.csv or self._settings.tensorboard:
                named = zip(("return", *self._names), (score, *self._numbers(numbers)), strict=True)
                self._log.write(self._steps, **{name: float(number) for name, number in named})
            self._bar.set_postfix_str(f"return {score:.4g}", refresh=False)
