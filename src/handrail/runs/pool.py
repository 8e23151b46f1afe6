"""What the fan-out asks of a set of workers, and how a worker makes one call."""

import pickle
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from tblib import pickling_support
from threadpoolctl import threadpool_limits

from handrail.core import progress, threads
from handrail.core.errors import HandrailError

Call = Callable[[], Any]


@dataclass(frozen=True)
class Backend:
    """Where calls are made: in `workers` local processes, or by the workers of a Dask `scheduler`."""

    workers: int | None = None  # None: one for each core, or all of the scheduler's
    scheduler: str | None = None
    wait_seconds: float = 20  # for the scheduler to answer, and for it to have a worker
    checkpoint_seconds: float | None = None  # between those of a job; None keeps none
    files: tuple[Path, ...] = ()  # the user's, which the calls read
    modules: Mapping[str, Path] = field(default_factory=dict)  # the user's, which they may import


class WorkerDied(HandrailError):
    """Under a call, which may be tried again."""


@dataclass(frozen=True)
class Split:
    """What a call may return to spread its work. Its result is then `join(the parts' results, in order)`."""

    parts: Sequence[Call]
    join: Callable[[list[Any]], Any]  # called in the run's process, so it should be quick


class Pool(Protocol):
    def offer(self, ticket: int, call: Call, waiting: int) -> bool:
        """Start the call if a worker is free. `waiting` calls are due, this one included."""

    def finished(self) -> list[tuple[int, Any, float]]:
        """The ticket, result and seconds of the calls that have ended. It may wait for one."""

    def close(self) -> None:
        """Abandon the calls that are under way."""


def attempt(call: Call, n_threads: int, line: int = 0) -> tuple[Any, float]:
    """The call's result or its exception, and its seconds. BLAS gets one thread: sums round differently on more."""
    context, start = copy_context(), time.perf_counter()
    context.run(threads.granted.set, n_threads)
    context.run(progress.line.set, line)
    try:
        with threadpool_limits(1):
            result = context.run(call)
    except Exception as error:
        result = _portable(error)
    return result, time.perf_counter() - start


def _portable(error: Exception) -> Exception:
    """So that it reaches another process with its traceback and its causes."""
    traceback.clear_frames(error.__traceback__)
    pickling_support.install(error)
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:  # it holds a lock, say
        kind = HandrailError if isinstance(error, HandrailError) else RuntimeError
        return _portable(kind(f"{type(error).__name__}: {error}").with_traceback(error.__traceback__))
    return error
