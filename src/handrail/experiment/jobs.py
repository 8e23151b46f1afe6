"""Do the jobs whose outcome is missing or stale, and store each as it finishes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from handrail.core import progress
from handrail.core.errors import HandrailError
from handrail.experiment.parallel import fan_out
from handrail.experiment.pool import Backend, Failure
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
    backend: Backend

    def fill(self, shelf: Shelf) -> None:
        with shelf.lock():
            due = [job for job in self.jobs if job.key not in shelf or shelf[job.key].origin != job.origin]
            name = f"{self.task} {shelf.folder.name}"
            logger.info("%s: %d to do, %d up to date", name, len(due), len(self.jobs) - len(due))
            failures = []
            for number, outcome, seconds in fan_out((partial(_do, job, name) for job in due), self.backend):
                job = due[number]
                if isinstance(outcome, Failure):
                    failures.append(f"{name} failed for {label(job.key)}: {outcome.reason}")
                else:
                    shelf.put(job.key, outcome, job.origin, seconds)
                    progress.clear()
                    logger.info("%s: stored %s (%.1f s)", name, label(job.key), seconds)
        if failures:
            raise HandrailError("\n".join(failures))


def _do(job: Job, name: str) -> Outcome:
    progress.label.set(f"{name}, {label(job.key)}")
    return job.work()
