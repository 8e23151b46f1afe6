"""Do the jobs whose outcome is missing or stale, and store each as it finishes."""

import hashlib
import logging
import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from handrail.core import progress
from handrail.core.errors import HandrailError
from handrail.core.state import CannotResume
from handrail.learning import resuming
from handrail.learning.resuming import Checkpoints
from handrail.runs.entries import Entry, Key, Origin, Outcome, label
from handrail.runs.parallel import fan_out
from handrail.runs.pool import Backend, Call, Failure, Split
from handrail.runs.store import Store

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    key: Key
    work: Callable[[], Outcome | Split]
    origin: Origin
    sections: tuple[str, ...] = ()  # of the settings: it may read the user's files that they name
    lacks: str | None = None  # an input whose own job failed, so that this one is skipped


class SomeFailed(HandrailError):
    """Some jobs failed, and their store says which. Later stages can go on without them."""


@dataclass(frozen=True)
class Jobs:
    """What a node returns. Its dataset runs them on saving, since only it knows what is already stored."""

    task: str
    jobs: list[Job]
    backend: Backend
    checkpoint_seconds: float | None = None

    def fill(self, store: Store) -> None:
        name = f"{self.task} {store.folder.name}"
        with store.lock():
            due = self._due(store, name)
            calls = [partial(_do, job, name, self._checkpoints(store, job, name)) for job in due]
            with closing(fan_out(calls, self.backend)) as results:
                for number, outcome, seconds in results:
                    job = due[number]
                    progress.clear()
                    if isinstance(outcome, Failure):
                        logger.error("%s: %s failed. %s", name, label(job.key), outcome.reason.splitlines()[-1])
                        store.put_failure(job.key, outcome.reason, job.origin)
                    else:
                        store.put(job.key, outcome, job.origin, seconds)
                        logger.info("%s: stored %s (%.1f s)", name, label(job.key), seconds)
        if failures := self.failures(store):
            # Every method of a seed builds on the entries that are kept by seed alone.
            nothing_left = all(isinstance(job.key, int) and job.key in store.failures for job in self.jobs)
            raise (HandrailError if nothing_left else SomeFailed)("\n".join(failures))

    def failures(self, store: Store) -> list[str]:
        """Once the store is filled: a line for each job that failed, or was skipped, and why."""
        records = [store.failures[job.key] for job in self.jobs if job.key in store.failures]
        return [
            f"{self.task} {store.folder.name} {'was skipped' if record.manifest['skipped'] else 'failed'} for "
            f"{label(record.key)}: {record.failure}"
            for record in records
        ]

    def stale(self, store: Store) -> list[Entry]:
        """The entries that these jobs will replace."""
        return [store[job.key] for job in self.jobs if job.key in store and store[job.key].origin != job.origin]

    def _due(self, store: Store, name: str) -> list[Job]:
        fresh = {job.key for job in self.jobs if job.key in store and store[job.key].origin == job.origin}
        skipped = [job for job in self.jobs if job.lacks]
        due = [job for job in self.jobs if job.key not in fresh and not job.lacks]
        logger.info("%s: %d to do, %d up to date", name, len(due), len(fresh))
        for key in fresh & store.failures.keys():  # of a run with other settings in between
            store.forget_failure(key)
        for job in skipped:
            logger.warning("%s: skipped %s, for want of %s", name, label(job.key), job.lacks)
            store.put_failure(job.key, f"It needs {job.lacks}, which was not made.", job.origin, skipped=True)
        return due

    def _checkpoints(self, store: Store, job: Job, name: str) -> Checkpoints | None:
        if self.checkpoint_seconds is None:
            return None
        made_from = job.key, sorted(job.origin.settings.items()), sorted(job.origin.inputs.items())
        identity = repr([made_from, job.origin.simulator, np.__version__, torch.__version__])
        fingerprint = hashlib.sha256(identity.encode()).hexdigest()[:16]
        found = Checkpoints(store.checkpoints(job.key), fingerprint, self.checkpoint_seconds)
        for file in set(found.folder.glob("*")) - set(own := found.files()):
            file.unlink(missing_ok=True)
            if not file.name.startswith("."):
                logger.info("%s: dropped a checkpoint of %s, made with other settings or code", name, label(job.key))
        if own:
            logger.info("%s: %s goes on from a checkpoint", name, label(job.key))
        return found


def _do(job: Job, name: str, checkpoints: Checkpoints | None) -> Outcome | Split:
    title = f"{name}, {label(job.key)}"
    try:
        result = _titled(title, job.work, checkpoints)
    except CannotResume as error:
        if not checkpoints:
            raise
        logger.warning("%s: starting afresh, as its checkpoint cannot be used. %s", title, error)
        shutil.rmtree(checkpoints.folder, ignore_errors=True)
        result = _titled(title, job.work, checkpoints)
    if isinstance(result, Split):
        return replace(result, parts=[partial(_titled, title, part) for part in result.parts])
    return result


def _titled(title: str, work: Call, checkpoints: Checkpoints | None = None) -> Outcome | Split:
    progress.label.set(title)
    resuming.current.set(checkpoints and replace(checkpoints))  # a copy, whose trainings count from 0
    return work()
