"""The one fan-out, for seeds, methods, stress shards and trials: make some calls, and yield results as they end."""

import itertools
import logging
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

from handrail.core.errors import HandrailError
from handrail.runs.pool import Backend, Call, Pool, Split, WorkerDied, attempt
from handrail.runs.processes import Processes

logger = logging.getLogger(__name__)
_DEATHS = 3  # of workers under one call, at which the call is taken to be their cause


class Done(NamedTuple):
    number: int  # the call's place among those given
    result: Any  # what it returned, or the exception that it raised
    seconds: float  # of work, its parts' included


@dataclass(eq=False)
class _Task:
    number: int
    call: Call
    whole: "_Task | None" = None  # if this is a part
    parts: list["_Task"] = field(default_factory=list)
    ended: bool = False
    result: Any = None
    seconds: float = 0.0
    deaths: int = 0


def fan_out(calls: Iterable[Call], backend: Backend) -> Generator[Done, None, None]:
    """`calls` take no argument and can be pickled. One that raises gives its exception, and the others go on.

    A call whose worker dies is made again. Calls that are under way when the iterator is closed are abandoned.
    """
    waiting = deque(_Task(number, call) for number, call in enumerate(calls))
    if not waiting:
        return
    running: dict[int, _Task] = {}
    tickets = itertools.count()
    ticket = next(tickets)
    ready: list[Done] = []
    with closing(_open(backend)) as pool:
        while waiting or running or ready:
            while waiting and pool.offer(ticket, waiting[0].call, len(waiting)):
                running[ticket], ticket = waiting.popleft(), next(tickets)
            yield from ready  # only now, so that the workers are busy while the caller stores these
            ready = []
            for ended, result, seconds in pool.finished() if waiting or running else ():
                ready += _settle(running.pop(ended), result, seconds, waiting)


def check_backend(backend: Backend) -> None:
    """Find now a scheduler that does not answer, or a worker that lacks something."""
    _open(backend).close()


def _open(backend: Backend) -> Pool:
    if not backend.scheduler:
        return Processes(backend.workers)
    if not find_spec("distributed"):
        raise HandrailError("`scheduler` needs Dask's `distributed`. Install Handrail with its `dask` extra.")
    from handrail.runs.cluster import Cluster

    return Cluster(backend)


def _settle(task: _Task, result: Any, seconds: float, waiting: deque[_Task]) -> list[Done]:
    """Take in what a task gave. Returns the caller's call if this completes it."""
    task.seconds += seconds
    if isinstance(result, WorkerDied):
        task.deaths += 1
        if task.deaths < _DEATHS:
            logger.warning("A worker died. Its job goes to another.")
            waiting.appendleft(task)
            return []
    task.result = result
    if isinstance(result, Split):
        task.parts = [_Task(task.number, part, task) for part in result.parts]
        waiting.extendleft(reversed(task.parts))  # first, so that few results wait in memory for their siblings
        return _join(task, waiting)
    task.ended = True
    return _join(task.whole, waiting) if task.whole else [Done(task.number, result, task.seconds)]


def _join(task: _Task, waiting: deque[_Task]) -> list[Done]:
    if not all(part.ended for part in task.parts):
        return []
    results, seconds = [part.result for part in task.parts], sum(part.seconds for part in task.parts)
    task.parts = []
    task.deaths = _DEATHS  # a part that kills its workers has had its tries
    error = next((result for result in results if isinstance(result, Exception)), None)
    return _settle(task, error or attempt(partial(task.result.join, results), 1)[0], seconds, waiting)
