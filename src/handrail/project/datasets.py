"""Kedro datasets whose saves are atomic, and which describe themselves to kedro-viz."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from kedro.io import AbstractDataset, MemoryDataset
from kedro_datasets._typing import HTMLPreview
from kedro_datasets.pandas import CSVDataset

from handrail.core.files import atomic
from handrail.project import previews
from handrail.reporting import page
from handrail.reporting.gallery import Gallery, Pictures
from handrail.runs.entries import Index
from handrail.runs.store import Store

STORES = "stores"  # the input through which a node opens what its output holds so far


class _Described:
    metadata: dict[str, Any] | None

    def preview(self, nrows: int = 20) -> HTMLPreview:
        """The catalog's `metadata.description`, and then what the dataset holds."""
        shown = self._shown(nrows)
        held = previews.paragraph("Nothing is stored yet.") if shown is None else shown
        return HTMLPreview(previews.paragraph((self.metadata or {}).get("description", "")) + held)

    def _shown(self, nrows: int) -> str | None:
        return ""


class PassedDataset(_Described, MemoryDataset):
    """In memory, and never copied."""

    def __init__(self, metadata: dict[str, Any] | None = None) -> None:
        super().__init__(copy_mode="assign", metadata=metadata)


class _Dataset(_Described, AbstractDataset):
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

    def _shown(self, nrows: int) -> str | None:
        """The entries' metrics, the start of the first one's first table if they have none, and their files."""
        if not (entries := list(self.load().values())):
            return None
        first, files = entries[0], pd.DataFrame({"entry": e.name, "files": ", ".join(e.files)} for e in entries)
        shown = previews.table(pd.concat(entry.metrics for entry in entries), nrows)
        if first.tables and (not shown or "demonstrations" in first.tables):
            shown += previews.heading(f"{first.name}/{first.tables[0]}")
            shown += previews.table(first.table(first.tables[0]), nrows)
        return shown + previews.heading("Stored") + previews.table(files, len(files))


class TableDataset(_Described, CSVDataset):
    def save(self, data: pd.DataFrame) -> None:
        with atomic(Path(self._filepath)) as scratch:
            data.to_csv(scratch, index=False, float_format="%.12g")
        self._retired.unlink(missing_ok=True)

    def retire(self) -> None:
        """Keep the table under a name that says it no longer matches what is stored."""
        if self.exists():
            Path(self._filepath).replace(self._retired)

    def _shown(self, nrows: int) -> str | None:
        return previews.table(self.load(), nrows) if self.exists() else None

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

    def _shown(self, nrows: int) -> str | None:
        return previews.figures(self.load()) or None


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

    def _shown(self, nrows: int) -> str | None:
        lines = self._filepath.read_text("utf-8").splitlines() if self._filepath.exists() else None
        return previews.listing(lines) if lines else None
