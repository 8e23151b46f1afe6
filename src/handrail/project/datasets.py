"""Kedro datasets whose saves are atomic."""

import base64
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from kedro.io import AbstractDataset
from kedro_datasets._typing import ImagePreview, JSONPreview, TablePreview
from kedro_datasets.pandas import CSVDataset

from handrail.core.files import atomic
from handrail.experiment.tuning.search import Searches
from handrail.reporting import page
from handrail.reporting.blocks import Plot
from handrail.reporting.gallery import Gallery
from handrail.runs.jobs import Jobs, SomeFailed
from handrail.runs.store import Store


class ShelfDataset(AbstractDataset[Jobs | Searches, Store]):
    """Saving runs the jobs that are due; loading gives a mapping from `seed` or `method, seed` to an entry."""

    def __init__(self, filepath: str, stage: str, metadata: dict[str, Any] | None = None) -> None:
        self._filepath, self._stage, self.metadata = Path(filepath), stage, metadata

    def load(self) -> Store:
        return Store(self._filepath, self._stage)

    def save(self, data: Jobs | Searches) -> None:
        with suppress(SomeFailed):  # the run goes on with the others, and names these at its end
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
        return TablePreview(json.loads(table.head(nrows).to_json(orient="split", double_precision=15)))


class TableDataset(CSVDataset):
    def save(self, data: pd.DataFrame) -> None:
        with atomic(Path(self._filepath)) as scratch:
            data.to_csv(scratch, index=False, float_format="%.12g")
        self._retired.unlink(missing_ok=True)

    def retire(self) -> None:
        """Keep the table under a name that says it no longer matches what is stored."""
        if self.exists():
            Path(self._filepath).replace(self._retired)

    @property
    def _retired(self) -> Path:
        return Path(self._filepath).with_suffix(".outdated.csv")


class _Derived(AbstractDataset):
    """Made from stores, so never complete for --only-missing-outputs: the stores may have changed."""

    def __init__(self, filepath: str, metadata: dict[str, Any] | None = None) -> None:
        self._filepath, self.metadata = Path(filepath), metadata

    def _exists(self) -> bool:
        return False

    def _describe(self) -> dict[str, Any]:
        return {"filepath": str(self._filepath)}


class GalleryDataset(_Derived):
    """A folder of PNGs. Saving draws the plots that changed; loading gives a mapping from name to path."""

    def load(self) -> Gallery:
        return Gallery(self._filepath)

    def save(self, data: Sequence[Plot]) -> None:
        self.load().hang(data)

    def preview(self) -> ImagePreview:
        return ImagePreview(base64.b64encode(self.load().sheet()).decode())


class ParametersDataset(_Derived):
    """Saving takes YAML text, so that it can hold comments; loading gives its values."""

    def load(self) -> dict[str, Any]:
        return yaml.safe_load(self._filepath.read_bytes())

    def save(self, data: str) -> None:
        with atomic(self._filepath) as scratch:
            scratch.write_text(data, "utf-8")

    def remove(self) -> None:
        self._filepath.unlink(missing_ok=True)

    def preview(self) -> JSONPreview:
        return JSONPreview(json.dumps(self.load()))


class PageDataset(_Derived):
    def load(self) -> str:
        return self._filepath.read_text("utf-8")

    def save(self, data: str) -> None:
        page.save(self._filepath, data)

    def mark_if_outdated(self, stored: Mapping[str, str]) -> bool:
        return self._filepath.is_file() and page.mark_if_outdated(self._filepath, stored)
