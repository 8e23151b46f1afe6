"""Kedro datasets whose saves are atomic."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from kedro.io import AbstractDataset
from kedro_datasets._typing import ImagePreview, JSONPreview, TablePreview
from kedro_datasets.pandas import CSVDataset

from handrail.core.files import atomic
from handrail.reporting import page
from handrail.reporting.gallery import Gallery, Pictures
from handrail.runs.entries import Index
from handrail.runs.store import Store

STORES = "stores"  # the input through which a node opens what its output holds so far


class _Dataset(AbstractDataset):
    def __init__(self, filepath: str, metadata: dict[str, Any] | None = None) -> None:
        self._filepath, self.metadata = Path(filepath), metadata

    def _exists(self) -> bool:
        """Never, so that --only-missing-outputs still runs its node: only that knows what is missing or stale."""
        return False

    def _describe(self) -> dict[str, Any]:
        return {"filepath": str(self._filepath)}


class ShelfDataset(_Dataset):
    """A `Store`: a mapping from `seed` or `method, seed` to an entry. `stage` is the one that fills it."""

    def __init__(self, filepath: str, stage: str, metadata: dict[str, Any] | None = None) -> None:
        super().__init__(filepath, metadata)
        self._stage = stage

    def load(self) -> Store:
        return Store(self._filepath, self._stage)

    def save(self, data: Index) -> None:
        """Nothing is left to write: the node stored each entry as its job finished."""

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


class GalleryDataset(_Dataset):
    """A folder of PNGs. Loading gives a mapping from name to path."""

    def load(self) -> Gallery:
        return Gallery(self._filepath)

    def save(self, data: Pictures) -> None:
        self.load().save(data)

    def retire_if_outdated(self, stored: Mapping[str, str]) -> bool:
        return bool(self.load().remove_outdated(stored))

    def preview(self) -> ImagePreview:
        return ImagePreview(base64.b64encode(self.load().sheet()).decode())


class _Text(_Dataset):
    def save(self, data: str) -> None:
        with atomic(self._filepath) as scratch:
            scratch.write_text(data, "utf-8")


class PageDataset(_Text):
    def load(self) -> str:
        return self._filepath.read_text("utf-8")

    def retire_if_outdated(self, stored: Mapping[str, str]) -> bool:
        if marked := self._filepath.is_file() and page.marked_if_outdated(self.load(), stored):
            self.save(marked)
        return bool(marked)


class ParametersDataset(_Text):
    """Saving takes YAML text, so that it can hold comments; loading gives its values."""

    def load(self) -> dict[str, Any]:
        return yaml.safe_load(self._filepath.read_bytes())

    def retire(self) -> None:
        self._filepath.unlink(missing_ok=True)

    def preview(self) -> JSONPreview:
        return JSONPreview(json.dumps(self.load()))
