"""Kedro datasets whose saves are atomic."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from kedro.io import AbstractDataset
from kedro_datasets._typing import TablePreview
from kedro_datasets.pandas import CSVDataset

from handrail.core.files import atomic
from handrail.experiment.jobs import Jobs
from handrail.experiment.store import Shelf


class ShelfDataset(AbstractDataset[Jobs, Shelf]):
    """Saving runs the jobs that are due; loading gives a mapping from `seed` or `method, seed` to an entry."""

    def __init__(self, filepath: str, stage: str, metadata: dict[str, Any] | None = None) -> None:
        self._filepath, self._stage, self.metadata = Path(filepath), stage, metadata

    def load(self) -> Shelf:
        return Shelf(self._filepath, self._stage)

    def save(self, data: Jobs) -> None:
        data.fill(self.load())

    def _exists(self) -> bool:
        """Never, so that --only-missing-outputs still asks the jobs: only they know what is missing or stale."""
        return False

    def _describe(self) -> dict[str, Any]:
        return {"filepath": str(self._filepath), "stage": self._stage}

    def preview(self, nrows: int = 40) -> TablePreview:
        """The entries' metrics or, where they have none, the start of the first one's first table."""
        entries = list(self.load().values())
        if any(len(entry.metrics) for entry in entries):
            table = pd.concat(entry.metrics for entry in entries)
        elif entries and entries[0].tables:
            table = entries[0].table(entries[0].tables[0])
        else:
            table = pd.DataFrame({"entry": entry.name, "files": ", ".join(entry.files)} for entry in entries)
        return TablePreview(json.loads(table.head(nrows).round(4).to_json(orient="split")))


class TableDataset(CSVDataset):
    def save(self, data: pd.DataFrame) -> None:
        with atomic(Path(self._filepath)) as scratch:
            data.to_csv(scratch, index=False, float_format="%.12g")
