"""Stored outcomes: a folder for each seed, or each method and seed, that appears whole or not at all."""

import json
import logging
import re
import shutil
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from handrail.core import progress
from handrail.core.errors import HandrailError
from handrail.core.files import atomic, digest, file_digest
from handrail.runs.entries import (
    AGENT_FILTER,
    FORMAT_VERSION,
    MANIFEST,
    Entry,
    Index,
    Key,
    Origin,
    Outcome,
    label,
    seed_of,
)
from handrail.runs.jobs import Job
from handrail.runs.parallel import fan_out
from handrail.runs.pool import Backend

logger = logging.getLogger(__name__)
_NEW, _OLD, _FAILED, _CHECKPOINTS = ".new-", ".old-", ".failed-", ".checkpoints-"  # before a seed, beside its folder


class Store(Mapping[Key, Entry]):
    """The intact entries under one folder, by `seed` or by `method, seed`. `stage` is what fills it."""

    def __init__(self, folder: Path, stage: str) -> None:
        self.folder, self.stage = folder, stage
        self.before_replacing: Callable[[dict[str, str]], None] | None = None  # is told the stale entries' names

    def map(self, jobs: Sequence[Job], backend: Backend) -> Index:
        """Do the jobs whose entry is missing or stale, and store each as it finishes. A failure stops no other."""
        if not jobs:
            return {}
        name, errors = f"{jobs[0].task} {self.folder.name}", {}
        with self.lock():
            due = self._due(jobs, name)
            every = backend.checkpoint_seconds
            calls = [job.call(f"{name}, {label(job.key)}", self._place(job.key, _CHECKPOINTS), every) for job in due]
            backend = replace(backend, files=tuple({*backend.files, *(file for job in due for file in job.files)}))
            with closing(fan_out(calls, backend)) as results:
                for number, outcome, seconds in results:
                    key, origin = due[number].key, due[number].origin
                    progress.clear()
                    if isinstance(outcome, Exception):
                        errors[key], reason = outcome, _reason(outcome)
                        logger.error("%s: %s failed. %s", name, label(key), reason.splitlines()[-1])
                        self._put_failure(key, reason, origin, skipped=False)
                    else:
                        self.put(key, outcome, origin, seconds)
                        logger.info("%s: stored %s (%.1f s)", name, label(key), seconds)
        index = {job.key: self.failures.get(job.key) or self[job.key] for job in jobs}
        for key in index.keys() & self.failures.keys():
            error = index[key].error = HandrailError(
                f"{name} {'failed' if key in errors else 'was skipped'} for {label(key)}: {index[key].failure}"
            )
            error.__cause__ = errors.get(key)
        if all(isinstance(key, int) and entry.error for key, entry in index.items()):  # every method builds on these
            raise as_one([entry.error for entry in index.values() if entry.error])
        return index

    def _due(self, jobs: Sequence[Job], name: str) -> list[Job]:
        fresh = {job.key for job in jobs if job.key in self and self[job.key].origin == job.origin}
        stale = {self[job.key].name: "stale" for job in jobs if job.key in self and job.key not in fresh}
        if stale and self.before_replacing:  # now, since a killed run gets no last word
            self.before_replacing(stale)
        due = [job for job in jobs if job.key not in fresh and not job.lacks]
        logger.info("%s: %d to do, %d up to date", name, len(due), len(fresh))
        for key in fresh & self.failures.keys():  # of a run with other settings in between
            self._forget_failure(key)
        for job in filter(lambda job: job.lacks, jobs):
            logger.warning("%s: skipped %s, for want of %s", name, label(job.key), job.lacks)
            self._put_failure(job.key, f"It needs {job.lacks}, which was not made.", job.origin, skipped=True)
        return due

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
        with FileLock(self.folder / ".lock", is_singleton=True):  # nodes of one run may fill it together
            for new in self._glob(f"{_NEW}*"):
                if (new / MANIFEST).exists():  # it is written last
                    _swap_in(new)
            for leftover in self._glob(f"{_NEW}*") + self._glob(f"{_OLD}*"):
                shutil.rmtree(leftover)
            self._changed()
            yield

    def put(self, key: Key, outcome: Outcome, origin: Origin, seconds: float) -> None:
        """The caller holds the lock."""
        self._forget_failure(key)
        _write(self._place(key), outcome, origin, seconds=round(seconds, 2))
        shutil.rmtree(self._place(key, _CHECKPOINTS), ignore_errors=True)
        self._changed()

    def _put_failure(self, key: Key, reason: str, origin: Origin, *, skipped: bool) -> None:
        """A job is `skipped` if it was an input's job that failed."""
        _write(self._place(key, _FAILED), Outcome(), origin, failure=reason, skipped=skipped)
        self._changed()

    def _forget_failure(self, key: Key) -> None:
        shutil.rmtree(self._place(key, _FAILED), ignore_errors=True)
        self.__dict__.pop("failures", None)

    def _place(self, key: Key, prefix: str = "") -> Path:
        return self.folder.joinpath(*([] if isinstance(key, int) else key[:1]), f"{prefix}{seed_of(key)}")

    def _changed(self) -> None:
        for cached in ("_entries", "failures"):
            self.__dict__.pop(cached, None)


def as_one(errors: Sequence[HandrailError], *heading: str) -> Exception:
    """Of failed jobs. If one met a fault in code, it is that job's own exception, with the others in a note."""
    text = "\n".join([*heading, *map(str, errors)])
    for cause in (error.__cause__ for error in errors):
        if isinstance(cause, Exception) and not isinstance(cause, HandrailError):
            cause.add_note(re.sub(r"Traceback \(most recent call last\):\n(  .*\n)*", "", text))
            return cause
    whole = HandrailError(text)
    whole.__cause__ = errors[0].__cause__
    return whole


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, HandrailError) else "".join(traceback.format_exception(error))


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
        for model, place in ((outcome.filter, new), (outcome.policy, new), (outcome.agent_filter, new / AGENT_FILTER)):
            if model:
                model.save(place)
        files = sorted(filter(Path.is_file, new.rglob("*")))
        manifest = {
            "version": FORMAT_VERSION,
            "origin": asdict(origin),
            **facts,
            "files": {path.relative_to(new).as_posix(): file_digest(path) for path in files},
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
