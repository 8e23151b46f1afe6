"""The one fan-out: do the jobs whose outcome is missing or stale, and store each as it finishes."""

import logging
import multiprocessing
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass

import joblib
from threadpoolctl import threadpool_limits

from handrail.core import progress
from handrail.core.errors import HandrailError
from handrail.experiment.store import Key, Origin, Outcome, Shelf, label

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    key: Key
    work: Callable[[], Outcome]
    origin: Origin


@dataclass(frozen=True)
class Jobs:
    """What a node returns. Its dataset runs them on saving, since only it knows what is already stored."""

    task: str
    jobs: list[Job]
    workers: int | None

    def fill(self, shelf: Shelf) -> None:
        with shelf.lock():
            due = [job for job in self.jobs if job.key not in shelf or shelf[job.key].origin != job.origin]
            name = f"{self.task} {shelf.folder.name}"
            logger.info("%s: %d to do, %d up to date", name, len(due), len(self.jobs) - len(due))
            workers = (self.workers or joblib.cpu_count()) if len(due) > 1 else 1
            parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1, max_nbytes=None)
            failures = []
            calls = (joblib.delayed(_attempt)(job, name, workers) for job in due)
            for key, origin, outcome, seconds in parallel(calls):
                if isinstance(outcome, Outcome):
                    shelf.put(key, outcome, origin, seconds)
                    progress.clear()
                    logger.info("%s: stored %s (%.1f s)", name, label(key), seconds)
                else:
                    failures.append(f"{name} failed for {label(key)}: {outcome}")
        if failures:
            raise HandrailError("\n".join(failures))


def _attempt(job: Job, name: str, workers: int) -> tuple[Key, Origin, Outcome | str, float]:
    """A failure comes back as text, so that the other jobs go on."""
    progress.label.set(f"{name}, {label(job.key)}")
    number = multiprocessing.current_process().name.rpartition("-")[2]  # workers are numbered in a row
    progress.line.set(int(number) % workers if number.isdecimal() else 0)
    start = time.perf_counter()
    outcome: Outcome | str
    try:
        with threadpool_limits(1):
            outcome = job.work()
    except HandrailError as error:
        outcome = str(error)
    except Exception:
        outcome = traceback.format_exc()
    return job.key, job.origin, outcome, time.perf_counter() - start
