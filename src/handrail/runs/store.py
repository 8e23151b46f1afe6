"""Stored outcomes: a folder for each seed, or each method and seed, that appears whole or not at all."""

import json
import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from handrail.core.errors import HandrailError
from handrail.core.files import atomic, file_digest
from handrail.runs.entries import FORMAT_VERSION, MANIFEST, Entry, Key, Origin, Outcome, seed_of
from handrail.runs.fingerprint import digest

logger = logging.getLogger(__name__)
_NEW, _OLD, _FAILED, _CHECKPOINTS = ".new-", ".old-", ".failed-", ".checkpoints-"  # before a seed, beside its folder


class Store(Mapping[Key, Entry]):
    """The intact entries under one folder, by `seed` or by `method, seed`. `stage` is what fills it."""

    def __init__(self, folder: Path, stage: str) -> None:
        self.folder, self.stage = folder, stage

    @cached_property
    def _entries(self) -> dict[Key, Entry]:
        return self._find("")

    @cached_property
    def failures(self) -> dict[Key, Entry]:
        """For each job whose latest attempt failed, an entry with a `failure` and no files."""
        return self._find(_FAILED)

    def _find(self, prefix: str) -> dict[Key, Entry]:
        entries = {}
        for manifest in self._glob(f"{prefix}[0-9]*/{MANIFEST}"):
            *method, last = manifest.parent.relative_to(self.folder).parts
            if not (seed := last.removeprefix(prefix)).isdecimal():
                continue
            key = (method[0], int(seed)) if method else int(seed)
            try:
                entry = Entry(manifest.parent, "/".join([self.folder.name, *method, seed]), key)
            except HandrailError:
                raise
            except (ValueError, KeyError, TypeError):
                entry = None
            if entry and entry.intact:
                entries[key] = entry
            else:
                _warn_of_damage(manifest.parent, self.stage)
        return entries

    def _glob(self, pattern: str) -> list[Path]:
        return sorted([*self.folder.glob(pattern), *self.folder.glob(f"[!.]*/{pattern}")])

    def __getitem__(self, key: Key) -> Entry:
        return self._entries[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"Store({self.folder.name}: {list(self)})"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Held while filling the store, so that two runs take turns. It first finishes what a killed run left."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            for new in self._glob(f"{_NEW}*"):
                if (new / MANIFEST).exists():  # it is written last
                    _swap_in(new)
            for leftover in self._glob(f"{_NEW}*") + self._glob(f"{_OLD}*"):
                shutil.rmtree(leftover)
            self._changed()
            yield

    def checkpoints(self, key: Key) -> Path:
        """The folder for those of the entry's job. Storing the entry removes it."""
        return self._place(key, _CHECKPOINTS)

    def put(self, key: Key, outcome: Outcome, origin: Origin, seconds: float) -> None:
        """The caller holds the lock."""
        self.forget_failure(key)
        _write(self._place(key), outcome, origin, seconds=round(seconds, 2))
        shutil.rmtree(self.checkpoints(key), ignore_errors=True)
        self._changed()

    def put_failure(self, key: Key, reason: str, origin: Origin, *, skipped: bool = False) -> None:
        """A job is `skipped` if it was an input's job that failed."""
        _write(self._place(key, _FAILED), Outcome(), origin, failure=reason, skipped=skipped)
        self._changed()

    def forget_failure(self, key: Key) -> None:
        shutil.rmtree(self._place(key, _FAILED), ignore_errors=True)
        self.__dict__.pop("failures", None)

    def _place(self, key: Key, prefix: str = "") -> Path:
        return self.folder.joinpath(*([] if isinstance(key, int) else key[:1]), f"{prefix}{seed_of(key)}")

    def _changed(self) -> None:
        for cached in ("_entries", "failures"):
            self.__dict__.pop(cached, None)


@cache
def _warn_of_damage(folder: Path, stage: str) -> None:
    logger.warning("%s is damaged, and counts as missing. The %s stage makes it again.", folder, stage)


def _write(folder: Path, outcome: Outcome, origin: Origin, **facts: Any) -> None:
    """Write beside the entry's place, then swap it in."""
    new = folder.with_name(_NEW + folder.name)
    new.mkdir(parents=True)
    try:
        for name, table in outcome.tables.items():
            with atomic(new / f"{name}.parquet") as scratch:
                table.to_parquet(scratch, index=False)
        for name, table in outcome.csv.items():
            with atomic(new / f"{name}.csv") as scratch:
                table.to_csv(scratch, index=False)
        if outcome.demonstrations:
            outcome.demonstrations.save(new / "demonstrations.parquet")
        for model in (outcome.filter, outcome.policy, outcome.shield):
            if model:
                model.save(new)
        manifest = {
            "version": FORMAT_VERSION,
            "origin": asdict(origin),
            **facts,
            "files": {path.name: file_digest(path) for path in sorted(new.iterdir())},
            "metrics": [[*row, *item] for row, metrics in outcome.metrics.items() for item in metrics.items()],
        }
        with atomic(new / MANIFEST) as scratch:
            scratch.write_text(json.dumps(manifest | {"checksum": digest(manifest)}, indent=1))
    except BaseException:
        shutil.rmtree(new, ignore_errors=True)
        raise
    _swap_in(new)


def _swap_in(new: Path) -> None:
    """A folder cannot replace another in one step. If killed between the two, the next `lock` does this again."""
    name = new.name.removeprefix(_NEW)
    folder, old = new.with_name(name), new.with_name(_OLD + name)
    shutil.rmtree(old, ignore_errors=True)
    if folder.exists():
        folder.rename(old)
    new.rename(folder)
    shutil.rmtree(old, ignore_errors=True)
