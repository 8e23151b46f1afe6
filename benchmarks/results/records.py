"""What an experiment measured, as the repository keeps it: a CSV file with a row for each run, and a JSON record."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import pandas as pd

from handrail.core.files import atomic


class Measured(NamedTuple):
    rows: pd.DataFrame  # a failed run's holds its key alone
    seconds: float  # that its jobs took, in this run or an earlier one
    failed: list[str]  # the names of the jobs that gave nothing


class Source(Protocol):
    """One part of an experiment's work."""

    @property
    def command(self) -> str:
        """What does the same by hand."""

    @property
    def stamp(self) -> str:
        """A digest of the settings and code that decide its rows."""

    def measure(self, work: Path, *, smoke: bool) -> Measured:
        """Do the jobs that the folder lacks, or holds from other settings or code, on every core."""


@dataclass(frozen=True)
class Record:
    rows: pd.DataFrame
    stamp: str
    processor: str
    seconds: int
    failed: list[str]

    def save(self, folder: Path, name: str) -> None:
        with atomic(folder / f"{name}.csv") as scratch:
            self.rows.to_csv(scratch, index=False, float_format="%.8g")
        with atomic(folder / f"{name}.json") as scratch:
            facts = {key: value for key, value in asdict(self).items() if key != "rows"}
            scratch.write_text(json.dumps(facts, indent=1) + "\n")

    @classmethod
    def load(cls, folder: Path, name: str) -> Self | None:
        if not (facts := folder / f"{name}.json").exists():
            return None
        rows = pd.read_csv(folder / f"{name}.csv", keep_default_na=False, na_values=[""])
        return cls(rows, **json.loads(facts.read_text()))
