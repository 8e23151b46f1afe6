"""A training that was paused between two updates."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from handrail.learning.snapshot import Snapshot


@dataclass(frozen=True)
class Checkpoint:
    """It can be pickled. It fits only a training with the same settings, seed, shield and source code."""

    state: Snapshot
    steps: int
    spent: float  # the budget's share

    def save(self, path: Path) -> None:
        self.state.save(path, {"steps": self.steps, "spent": self.spent})

    @classmethod
    def load(cls, path: Path) -> Self:
        state, description = Snapshot.load(path)
        return cls(state, description["steps"], description["spent"])
