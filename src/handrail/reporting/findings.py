"""Everything stored for one task that is still current."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import pandas as pd

from handrail.experiment.config import TaskConfig
from handrail.experiment.plan import Plan
from handrail.experiment.store import RESULT_COLUMNS, Entry, Key, Shelf


@dataclass(frozen=True)
class Findings:
    SHELVES: ClassVar = (
        "demonstrations",
        "coverage",
        "offline_runs",
        "weights",
        "calibration",
        "safety_transformer",
        "stress_runs",
        "training_runs",
        "evaluations",
    )

    name: str
    task: TaskConfig
    entries: dict[str, dict[Key, Entry]]  # by shelf

    @classmethod
    def gather(cls, plan: Plan, shelves: Sequence[Shelf]) -> Self:
        """`shelves` come in the order of `SHELVES`."""
        entries = {name: plan.current(shelf, *shelves) for name, shelf in zip(cls.SHELVES, shelves, strict=True)}
        return cls(plan.name, plan.task, entries)

    def results(self) -> pd.DataFrame:
        tables = [entry.metrics for shelf in self.entries.values() for entry in shelf.values()]
        rows = pd.concat([table for table in tables if len(table)], ignore_index=True)
        return rows.assign(task=self.name)[RESULT_COLUMNS].sort_values("seed", kind="stable", ignore_index=True)
