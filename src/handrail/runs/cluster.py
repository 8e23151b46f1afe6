"""The workers of a Dask scheduler. The run hands each one call at a time, so that it knows where every call is."""

import logging
import pickle
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, Queue

from handrail.core.errors import HandrailError
from handrail.core.files import atomic
from handrail.learning.resuming import Checkpoints
from handrail.runs import remote
from handrail.runs.pool import Backend, Call, WorkerDied

logger = logging.getLogger(__name__)
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class _Assignment:
    worker: str
    future: Future
    checkpoints: Checkpoints | None


class Cluster:
    """A `Pool`. Opening it waits for a worker, and refuses one that would not give the run's results."""

    def __init__(self, backend: Backend) -> None:
        self._backend, belongings = backend, remote.Belongings.of(backend.files, backend.modules)
        self._belongings, self._expected = pickle.dumps(belongings), belongings.expected
        self._busy: dict[int, _Assignment] = {}  # by ticket
        self._workers: set[str] = set()
        try:
            self._client = Client(backend.scheduler, timeout=backend.wait_seconds, set_as_default=False)
        except (OSError, TypeError, ValueError) as error:
            raise HandrailError(
                f"Cannot reach a Dask scheduler at {backend.scheduler} ({error}). Start it, or leave `scheduler` out."
            ) from error
        try:
            with self._connected():
                self._queue = Queue(client=self._client)
                self._muster()
        except BaseException:
            self._client.close()
            raise

    def offer(self, ticket: int, call: Call, waiting: int) -> bool:
        free = self._workers - {assignment.worker for assignment in self._busy.values()}
        if not free or len(self._busy) == self._backend.workers:
            return False
        worker, packer = min(free), remote.Packer(call)
        with self._connected(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # each is sent once, so scattering saves nothing
            arguments = self._queue.name, ticket, packer.packed, self._belongings
            future = self._client.submit(remote.serve, *arguments, workers=[worker], pure=False)
        self._busy[ticket] = _Assignment(worker, future, packer.checkpoints)
        return True

    def finished(self) -> list[tuple[int, Any, float]]:
        with self._connected():
            self._muster()
            # Before the messages are read, so that a result sent just before a death still counts.
            lost = {ticket: fault for ticket, assignment in self._busy.items() if (fault := self._fault(assignment))}
            messages = self._queue.get(batch=True)
        ended = {ticket: (fault, 0.0) for ticket, fault in lost.items()}
        for ticket, kind, *contents in messages:
            if ticket not in self._busy:
                continue
            if kind == remote.RESULT:
                ended[ticket] = pickle.loads(contents[0])
            elif kind == remote.LOG:
                logger.log(contents[0], "%s", contents[1])
            else:
                _keep(self._busy[ticket].checkpoints, *contents)
        for ticket in ended:
            self._busy.pop(ticket).future.release()
        if not ended:
            time.sleep(_POLL_SECONDS)
        return [(ticket, *outcome) for ticket, outcome in ended.items()]

    def close(self) -> None:
        with suppress(OSError):
            self._queue.close()
        self._client.close()

    def _fault(self, assignment: _Assignment) -> HandrailError | None:
        if assignment.worker not in self._workers or assignment.future.status == "cancelled":
            return WorkerDied(f"Its Dask worker, {assignment.worker}, died. Memory may have run out there.")
        if assignment.future.status == "error":
            return HandrailError(f"The worker {assignment.worker} could not run it: {assignment.future.exception()!r}")
        return None

    def _muster(self) -> None:
        """Find out who is there, and check the newcomers."""
        backend, present = self._backend, self._client.nthreads()
        if not present:
            logger.info("Waiting up to %g s for a worker of %s", backend.wait_seconds, backend.scheduler)
            try:
                self._client.wait_for_workers(1, backend.wait_seconds)
            except TimeoutError:
                raise HandrailError(
                    f"The Dask scheduler at {backend.scheduler} has no workers. Start some (`dask worker "
                    f"{backend.scheduler} --nthreads 1`), or raise scheduler_wait_seconds."
                ) from None
            present = self._client.nthreads()
        self._workers &= present.keys()
        if not (new := list(present.keys() - self._workers)):
            return
        answers = self._client.run(remote.objection, remote.SOURCE, self._expected, workers=new, on_error="return")
        for worker, answer in answers.items():
            if isinstance(answer, OSError):  # it has just died
                continue
            if isinstance(answer, Exception):
                answer = f"cannot load this Handrail ({answer!r}). Install the same there"
            if answer:
                raise HandrailError(f"The Dask worker {worker} {answer}.")
            self._workers.add(worker)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except HandrailError:
            raise
        except Exception as error:  # Dask has many for this
            if self._client.status == "running" and not isinstance(error, OSError):
                raise
            raise HandrailError(
                f"Lost the Dask scheduler at {self._backend.scheduler}. What has finished is stored, and a rerun "
                "goes on from there."
            ) from error


def _keep(checkpoints: Checkpoints | None, name: str, data: bytes) -> None:
    assert checkpoints
    try:
        with atomic(checkpoints.folder / name) as scratch:
            scratch.write_bytes(data)
    except OSError as error:
        checkpoints.warn_unsaved(error)
