"""Components that can go to a GPU."""

from typing import Any, TypeVar

from rltools_py._cuda import homes
from rltools_py._cuda.card import Card, card_for, name_of
from rltools_py._saving.component import Component
from rltools_py._trace.trace import refuse_in_a_trace

Self = TypeVar("Self", bound="Movable")


class Movable(Component):
    """Has `to` and `device`."""

    def _spans(self) -> homes.Spans:
        """What moves: the memory of each native component that it has."""
        return homes.spans_of(self._state_locks())

    def _why_not_on_a_gpu(self) -> str | None:
        """What in it cannot run there."""
        return None

    def _require_fit_for_a_gpu(self, call: str) -> None:
        if what := self._why_not_on_a_gpu():
            raise ValueError(f"{call}: {what} cannot run on a GPU.")

    def _moved(self) -> None:
        """Called after `to`."""

    @property
    def _card(self) -> Card | None:
        return (
            homes.common_card(f"{type(self).__name__}.device", {"it": self._state_locks()})
            if homes.history.moves
            else None
        )

    def _refuse_a_gpu(self, call: str) -> None:
        if self._card:
            raise ValueError(f"{call} cannot run on {self.device}. Write the step in rlt.jit, or move it to the cpu.")

    @property
    def device(self) -> str:
        """Where its numbers are: "cpu", or a GPU such as "cuda:0"."""
        return name_of(self._card)

    def to(self: Self, device: Any) -> Self:
        """Move it to "cpu", "cuda" or "cuda:1", in place, and return it. Its optimizers go with it.

        Views from before stay safe, but no longer follow it. If the GPU has no room, that is a `MemoryError`, and
        nothing has moved.
        """
        call = f"{type(self).__name__}.to"
        refuse_in_a_trace(call)
        if str(device) != "cpu":
            self._require_fit_for_a_gpu(call)
        card = card_for(call, device)
        if card or homes.history.moves:
            homes.move(call, self._spans(), card)
            self._moved()
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = Component.__deepcopy__(self, memo)
        return twin.to(self.device) if self._card else twin
