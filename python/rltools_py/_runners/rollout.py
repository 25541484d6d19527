"""What a runner collects."""

import copy
import dataclasses
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from rltools_py import _checks, _devices
from rltools_py._advantages import gae
from rltools_py._checks import Array, ArrayLike
from rltools_py._devices import array as device_array
from rltools_py._devices import residency
from rltools_py._devices.array import DeviceArray
from rltools_py._generator import Generator
from rltools_py._native import core
from rltools_py._runners.shuffling import rows_of, shuffled_batches
from rltools_py._saving.component import Component, Peek, Pieces, Shapes, require_shapes, saveable
from rltools_py._trace.dispatch import run_as_program
from rltools_py._trace.operands import constant
from rltools_py._trace.trace import active
from rltools_py._trace.tracer import Tracer


class Minibatch(SimpleNamespace):
    """Some rows of a rollout. Each extra array that was passed is an attribute too.

    A batch from `sequences` is `[steps, num_envs, ...]`. It also has `policy_state`, `critic_state`, `reset` and
    `valid`.

    Attributes:
        observations: `[batch, observation_dim]`.
        privileged: `[batch, privileged_dim]`, or None.
        actions: `[batch, action_dim]`, or `[batch]` for a choice.
        log_probs: `[batch]`, under the policy that collected.
        values: `[batch]`, or None without a critic.
        indices: `[batch]`: each row's `step * num_envs + environment`.
        masks: `[batch, choices]`: the legal actions, or None.
    """

    observations: Array
    privileged: Array | None
    actions: Array
    log_probs: Array
    values: Array | None
    indices: Array
    masks: Array | None = None


class _Unlisted:
    """Takes the place of a traced rollout's lists of episodes, whose lengths would differ from call to call."""

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("A traced collect does not list its episodes. Call the runner's episodes() outside jit.")

    __array__ = __len__ = __iter__ = __getitem__ = mean = sum = __call__

    def copy(self) -> "_Unlisted":
        return self


UNLISTED: Any = _Unlisted()


def _take(x: Any, indices: Any, axis: int) -> Any:
    """`x.take(indices, axis)`, on either kind of device."""
    if not isinstance(x, DeviceArray):
        return x.take(indices, axis)
    made = device_array.empty(x._device, (*x.shape[:axis], len(indices), *x.shape[axis + 1 :]), x.dtype)
    source, target = (each._viewed(lambda like: like.swapaxes(0, axis)) for each in (x, made))
    x._device.copy(source, target, indices)
    return made


@saveable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Rollout(Component):
    """The steps of one `collect`, as views that the runner's next `collect` overwrites.

    Attributes:
        observations: `[steps, num_envs, observation_dim]`, as the policy saw them.
        privileged: `[steps, num_envs, privileged_dim]`, as the critic saw them, or None.
        actions: `[steps, num_envs, ...]`, as they were drawn, before any clipping.
        action_means: `[steps, num_envs, action_dim]`. For a categorical policy, these are its logits.
        log_probs: `[steps, num_envs]`, of the actions.
        rewards: `[steps, num_envs]`.
        terminated: `[steps, num_envs]`.
        truncated: `[steps, num_envs]`.
        reset: `[steps, num_envs]`: true at an episode's first step.
        final_observations: `[steps, num_envs, ...]`: an episode's last observation where it ended, and else 0.
        valid: `[steps, num_envs]`: false on a row that only reset an environment.
        values: `[steps + 1, num_envs]`, or None without a critic.
        final_values: `[steps, num_envs]`: the values of the final observations, and else 0.
        episode_returns: `[episodes]`, of those that ended.
        episode_lengths: `[episodes]`.
        policy_state: A recurrent policy's state before the first step, `[num_envs, state_dim]`.
        critic_state: The same for a recurrent critic.
        masks: `[steps, num_envs, choices]`: the legal actions, or None. The logits of the others are minus infinity.
        episode_infos: An array of `[episodes]` for each name in the runner's `infos`.
    """

    observations: Array
    privileged: Array | None
    actions: Array
    action_means: Array
    log_probs: Array
    rewards: Array
    terminated: Array
    truncated: Array
    reset: Array
    final_observations: Array
    valid: Array
    values: Array | None
    final_values: Array | None
    episode_returns: Array
    episode_lengths: Array
    policy_state: Array | None
    critic_state: Array | None
    masks: Array | None = None
    episode_infos: dict[str, Array] = dataclasses.field(default_factory=dict)
    _generator: Generator

    def copy(self) -> "Rollout":
        """A rollout with memory of its own."""
        arrays: dict[str, Any] = {name: array.copy() for name, array in self._arrays().items()}
        return dataclasses.replace(self, **arrays, episode_infos=copy.deepcopy(self.episode_infos))

    def gae(self, gamma: float = 0.99, lam: float = 0.95) -> tuple[Array, Array]:
        """Estimates the advantages by `rlt.gae`. A time-out bootstraps from its final value.

        Args:
            gamma: The discount.
            lam: GAE's lambda.

        Returns:
            `(advantages, returns)`, each `[steps, num_envs]`.
        """
        if self.values is None:
            raise ValueError("Rollout.gae: the rollout has no values. Give the runner a critic, or use rlt.gae.")
        return gae(
            self.rewards,
            self.values,
            self.terminated,
            self.truncated,
            final_values=self.final_values,
            mask=None if isinstance(self.valid, DeviceArray) else self.valid,
            gamma=gamma,
            lam=lam,
        )

    def _for_batches(self, call: str, extra: dict[str, ArrayLike], *more: str) -> dict[str, Array | None]:
        names = "observations", "privileged", "actions", "log_probs", *([] if self.masks is None else ["masks"]), *more
        fields = {name: getattr(self, name) for name in names}
        fields["values"] = None if self.values is None else self.values[:-1]
        for name, value in extra.items():
            if name in fields or name == "indices":
                raise ValueError(f"{call}: a batch has its own {name!r}, expected another name for the extra.")
            read = _devices.any_array if isinstance(self.valid, DeviceArray) else _checks.array
            fields[name] = array = constant(active.trace, value) if active.trace else read(call, name, value)
            if array.shape[:2] != self.valid.shape:
                raise ValueError(
                    f"{call}: {name} has shape {array.shape}, expected it to start with {self.valid.shape}."
                )
        return fields

    def sequences(self, num_envs: int, **extra: ArrayLike) -> Iterator[Minibatch]:
        """Shuffles the environments, and cuts them into groups that keep their steps in order, for recurrent models.

        Pass a batch's `policy_state` or `critic_state` to the model, with its `reset`. Leave the rows that are not
        `valid` out of the loss. The numbers are copied at this call.

        Args:
            num_envs: How many environments a batch has.
            **extra: Arrays of `[steps, num_envs, ...]`, which become attributes of the batches.

        Returns:
            An iterator of `Minibatch`es, whose arrays are `[steps, num_envs, ...]`.
        """
        call, states = "Rollout.sequences", ("policy_state", "critic_state")
        size, (steps, count) = _checks.size(call, "num_envs", num_envs), self.valid.shape
        fields: dict[str, Any] = self._for_batches(call, extra, "reset", "valid", *states)
        fields["indices"] = np.arange(steps * count).reshape(steps, count)
        if trace := active.trace:

            def batches(columns: Tracer) -> Minibatch:
                def taken(name: str, x: Any) -> Any:
                    return x[columns] if name in states else x[:, columns].swapaxes(0, 1)

                return Minibatch(**{n: None if x is None else taken(n, constant(trace, x)) for n, x in fields.items()})

            return shuffled_batches(trace, self._generator, count, size, batches)

        def batch(columns: Any) -> Minibatch:
            return Minibatch(
                **{n: None if x is None else _take(x, columns, int(n not in states)) for n, x in fields.items()}
            )

        order = self._order(call, count)
        if isinstance(order, DeviceArray):
            fields = {
                n: x if x is None else device_array.to_device(call, n, x, order._device, x.dtype)
                for n, x in fields.items()
            }
        return iter([batch(order[first : first + size]) for first in range(0, count, size)])

    def _order(self, call: str, count: int) -> Any:
        """The numbers below `count`, shuffled, on the rollout's device."""
        valid: Any = self.valid
        if not isinstance(valid, DeviceArray):
            return self._generator._shuffled(call, np.arange(count))
        if residency.device_of(self._generator._native) is valid._device:
            return run_as_program(Generator._emit_order, call, self._generator, count)
        return device_array.uploaded(valid._device, self._generator._shuffled(call, np.arange(count)))

    def minibatches(self, batch_size: int, **extra: ArrayLike) -> Iterator[Minibatch]:
        """Shuffles the valid rows, and cuts them into batches. Inside `jit`, every row must be valid.

        The rows are copied at this call, so a later `collect` does not change them.

        Args:
            batch_size: The rows in a batch. The last one may have fewer.
            **extra: Arrays of `[steps, num_envs, ...]`, such as advantages, which become attributes of the batches.

        Returns:
            An iterator of `Minibatch`es, whose arrays are `[batch_size, ...]`.
        """
        call = "Rollout.minibatches"
        batch_size = _checks.size(call, "batch_size", batch_size)
        fields = self._for_batches(call, extra)
        absent = {name: None for name, array in fields.items() if array is None}
        present = {name: array for name, array in fields.items() if array is not None}
        if trace := active.trace:

            def batches(indices: Tracer) -> Minibatch:
                rows = {name: rows_of(constant(trace, x), indices) for name, x in present.items()}
                return Minibatch(**absent, **rows, indices=indices)

            return shuffled_batches(trace, self._generator, self.valid.size, batch_size, batches, self.valid)
        order, shuffled = self._shuffled(call, present)
        return (
            Minibatch(**absent, **{name: rows[first : first + batch_size] for name, rows in shuffled.items()})
            for first in range(0, len(order), batch_size)
        )

    def _shuffled(self, call: str, arrays: dict[str, Any]) -> tuple[Array, dict[str, Any]]:
        """The order, and each array's rows in it. On a GPU every row is valid."""
        valid: Any = self.valid
        if isinstance(valid, DeviceArray):
            rows = self._order(call, valid.size)
            dense = {name: device_array.to_device(call, name, x, valid._device, x.dtype) for name, x in arrays.items()}
            taken = [device_array.converted(x.reshape(valid.size, *x.shape[2:]), x.dtype, rows) for x in dense.values()]
            return rows, dict(zip(arrays, taken, strict=True), indices=rows)
        order = self._generator._shuffled(call, np.flatnonzero(valid))
        taken = core.take_rows([np.ascontiguousarray(x, x.dtype.type) for x in arrays.values()], order)
        return order, dict(zip(arrays, taken, strict=True), indices=order)

    def _arrays(self) -> dict[str, Array]:
        return {name: array for name in _FIELDS if (array := getattr(self, name)) is not None}

    def _settings(self) -> dict[str, Any]:
        arrays = {name: (array.shape, array.dtype.name) for name, array in self._arrays().items()}
        infos = {name: each.tolist() if each.dtype == object else each for name, each in self.episode_infos.items()}
        return {"generator": self._generator, "arrays": arrays} | ({"episode_infos": infos} if infos else {})

    def _construct(self, settings: dict[str, Any]) -> None:
        arrays: dict[str, Any] = dict.fromkeys(_FIELDS)
        for name, (shape, dtype) in settings["arrays"].items():
            arrays[name] = np.empty(shape, _checks.choice("Rollout", "a dtype", dtype, _checks.DTYPES))
        if not isinstance(settings["generator"], Generator) or arrays["valid"].ndim != 2:
            raise ValueError("it is not a whole rollout")
        infos = {
            name: each if isinstance(each, np.ndarray) else np.fromiter(each, object, len(each))
            for name, each in settings.get("episode_infos", {}).items()
        }
        Rollout.__init__(self, **arrays, episode_infos=infos, _generator=settings["generator"])

    @staticmethod
    def _check_sizes(settings: dict[str, Any], shapes: Shapes) -> None:
        require_shapes(shapes, {name: shape for name, (shape, _) in settings["arrays"].items()})

    def _members(self) -> dict[str, Component]:
        return {"generator": self._generator}

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        memory: dict[str, Pieces] = {name: x if incoming else np.asarray(x) for name, x in self._arrays().items()}
        for name in _LISTS if incoming else ():  # their lengths differ from one rollout to the next
            memory[name] = np.empty(len(incoming(name)), getattr(self, name).dtype)  # type: ignore[misc]
        return memory

    def _loaded(self, memory: dict[str, Any], linked: bool) -> None:
        vars(self).update({name: memory[name] for name in _LISTS})

    def __repr__(self) -> str:
        return f"Rollout(steps={self.valid.shape[0]}, num_envs={self.valid.shape[1]})"


_FIELDS = [field.name for field in dataclasses.fields(Rollout) if field.name not in ("_generator", "episode_infos")]
_LISTS = ("episode_returns", "episode_lengths")
