"""Calls for the fan-out's tests. Workers import them from here."""

import logging
import os
import signal
import threading
import time
from functools import partial
from pathlib import Path

from handrail.core import threads
from handrail.core.errors import HandrailError
from handrail.runs.pool import Split

_HOARD = []


def square(x):
    if x < 0:
        raise HandrailError("Give a number from 0 up.")
    return 1 // (x != 13) * x * x


class OddError(Exception):
    def __init__(self, code, held):
        super().__init__("Odd.")
        self.code, self.held = code, held


def fail(lock):
    raise OddError(7, lock and threading.Lock()) from KeyError()


def squares(*xs):
    return Split([partial(square, x) for x in xs], list)


def n_threads():
    return threads.available()


def die(times, tally):
    """Its process is killed, as for lack of memory, the first `times` times."""
    with Path(tally).open("a") as file:
        file.write("x")
    if len(Path(tally).read_text()) <= times:
        os.kill(os.getpid(), signal.SIGKILL)
    return "lived"


def linger(folder):
    Path(folder, str(os.getpid())).touch()
    time.sleep(60)


def look_at(entry):
    logging.getLogger("handrail.test").warning("Looking at %s", entry.name)
    return entry.folder, Path.cwd(), threads.available(), entry.filter.threshold.value


def grow():
    """By more than loky lets a worker, and for long enough that it looks. Returns the process's id."""
    _HOARD.append(b"x" * 350_000_000)
    time.sleep(1.1)
    return os.getpid()


def meet(folder):
    """Returns once another process is here too."""
    folder.mkdir(exist_ok=True)
    (folder / str(os.getpid())).touch()
    deadline = time.monotonic() + 120
    while len(list(folder.iterdir())) < 2 and time.monotonic() < deadline:
        time.sleep(0.02)
    return os.getpid()
