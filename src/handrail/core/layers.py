"""Two filters as one: an agent's own, and the task's over it."""

from dataclasses import dataclass

import numpy as np

from handrail.core.protocols import Filter, Guard, Moment, Redraw, Verdict
from handrail.core.state import Stateful


def layered(inner: Filter | None, outer: Filter | None) -> Filter | None:
    """Either may be missing."""
    return _Layers(inner, outer) if inner and outer else inner or outer


@dataclass(frozen=True)
class _Layers:
    inner: Filter
    outer: Filter

    @property
    def actions(self) -> object:
        return getattr(self.outer, "actions", None)

    def start(self, n_rows: int) -> Guard:
        return _Guards(self.inner.start(n_rows), self.outer.start(n_rows))


class _Guards(Stateful):
    """The outer one has the last word. It alone learns from the gate: the inner one is its agent's to teach."""

    stateful = ("_inner", "_outer")

    def __init__(self, inner: Guard, outer: Guard) -> None:
        self._inner, self._outer = inner, outer
        self.learn = getattr(outer, "learn", None)

    @property
    def scores(self) -> np.ndarray | float:
        return getattr(self._outer, "scores", 0.0)

    def __call__(self, moment: Moment) -> Verdict:
        inner, outer = self._inner(moment), self._outer(moment)
        if inner.allowed.shape[1] == 1:
            return outer
        both = inner.allowed & outer.allowed
        empty = ~both.any(1)
        allowed = np.where(empty[:, None], outer.allowed, both)
        return Verdict(allowed, inner.fallback | outer.fallback | empty, inner.unfamiliar | outer.unfamiliar)

    def correct(self, moment: Moment, proposed: np.ndarray, redraw: Redraw | None) -> tuple[np.ndarray, np.ndarray]:
        fallback = np.zeros(len(proposed), bool)
        for guard in (self._inner, self._outer):
            if hasattr(guard, "correct"):
                proposed, stuck = guard.correct(moment, proposed, redraw)
                fallback |= stuck
        return proposed, fallback
