"""The base of the shields that an agent learns online, and that correct a proposal where others mask it."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from handrail.core.actions import Actions
from handrail.core.gate import grid_under
from handrail.core.protocols import Guard, Moment, Redraw, Shield, TaskSpec, Verdict
from handrail.core.state import Names, Remembering, Stateful


class CorrectingShield(Stateful):
    """Lets everything through until it has learned something. Guards always read its latest state."""

    stateful: Names = ()
    FILE: ClassVar[str]

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec

    def under(self, mask: Shield | None) -> Shield:
        """This shield, with another's mask on top."""
        return _Layers(self, mask)

    def correct(self, moment: Moment, proposed: np.ndarray, redraw: Redraw) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        raise NotImplementedError

    @classmethod
    def load(cls, folder: Path, spec: TaskSpec) -> Self:
        raise NotImplementedError


@dataclass(frozen=True)
class _Layers:
    own: CorrectingShield
    mask: Shield | None

    @property
    def actions(self) -> Actions:
        return grid_under(self.mask, self.own.spec.actions)

    def start(self, n_rows: int) -> Guard:
        everything = Verdict.plain(np.ones((n_rows, self.actions.n), bool))
        return _Guard(self.own, self.mask.start(n_rows) if self.mask else Remembering(lambda moment: everything))


class _Guard(Stateful):
    stateful = ("_mask",)

    def __init__(self, own: CorrectingShield, mask: Guard) -> None:
        self._mask, self.correct = mask, own.correct

    def __call__(self, moment: Moment) -> Verdict:
        return self._mask(moment)
