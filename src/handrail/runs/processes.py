"""Workers on this machine. Each has an executor to itself, so that its death takes no other call with it."""

import os
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import Future
from typing import Any

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from handrail.core import threads
from handrail.core.garbage import collect_seldom
from handrail.runs import turns
from handrail.runs.pool import Call, WorkerDied, attempt

_IDLE_SECONDS = 300  # after which a worker gives its memory back
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Kept between fan-outs, since a new worker takes seconds to import torch. A worker starts with the run's
# folder and import path, and is of no use once they change.
_idle: dict[tuple[str, ...], list[ProcessPoolExecutor]] = {}


class Processes:
    """A `Pool`. All that take turns share the workers. With one worker, or a lone call, it is made in this process."""

    def __init__(self, workers: int | None) -> None:
        # Loky replaces a worker that has grown by 300 MB. It does so between two calls, so nothing is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs were given to the executor")
        self._cores = threads.available()
        self._workers = workers or self._cores
        self._busy: dict[Future, tuple[int, int, ProcessPoolExecutor]] = {}  # its ticket, its bar's line
        self._here: tuple[int, Call] | None = None
        place = (os.getcwd(), *sys.path)
        if place not in _idle:
            dismiss_idle()
        self._idle = _idle.setdefault(place, [])
        self._refused = False  # the last call that was offered
        if self._workers > 1:
            turns.pause(self._has_room, self._busy)

    def _has_room(self) -> bool:
        return len(turns.awaited() | self._busy) < self._workers

    def offer(self, ticket: int, call: Call, waiting: int) -> bool:
        self._refused = bool(self._here) or not self._has_room()
        if self._refused:
            return False
        busy = turns.awaited() | self._busy
        at_once = min(self._workers, len(busy) + waiting + turns.idle_others())
        if self._workers == 1 or (at_once == 1 and ticket == 0):
            self._here = ticket, call
            return True
        line = min(set(range(self._workers)) - {line for _, line, _ in busy.values()})
        while True:
            executor = self._idle.pop() if self._idle else _start()
            try:
                future = executor.submit(attempt, call, max(1, self._cores // at_once), line)
                executor.submit(int)  # loky watches a replacement for its death only from the next call on
            except BrokenProcessPool:  # it was killed while idle
                continue
            self._busy[future] = ticket, line, executor
            return True

    def finished(self) -> list[tuple[int, Any, float]]:
        if self._here:
            (ticket, call), self._here = self._here, None
            return [(ticket, *attempt(call, self._cores))]
        ended = []
        turns.pause(lambda: any(map(Future.done, self._busy)) or (self._refused and self._has_room()), self._busy)
        for future in list(filter(Future.done, self._busy)):
            ticket, _, executor = self._busy.pop(future)
            try:
                result, seconds = future.result()
                self._idle.append(executor)
            except BrokenProcessPool:
                result, seconds = WorkerDied("Its worker process died. If memory ran out, lower `workers`."), 0.0
            ended.append((ticket, result, seconds))
        return ended

    def close(self) -> None:
        while self._busy:
            self._busy.popitem()[1][2].shutdown(kill_workers=True)


def dismiss_idle() -> None:
    while _idle:
        executors = _idle.popitem()[1]
        while executors:  # a paused fan-out still holds this list
            executors.pop().shutdown(wait=False)


def _start() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, initializer=_follow, initargs=(os.getpid(),), env=_ONE_THREAD)


def _follow(parent: int) -> None:
    """In a worker: leave Ctrl-C to the run, and end as soon as it does, however it ends."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    collect_seldom()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
