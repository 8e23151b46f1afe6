"""What keeps a project's folder whole: runs of one task take turns, and a full or closed disk is named."""

import errno
import logging
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from handrail.core.errors import HandrailError
from handrail.core.files import remove_scratch

logger = logging.getLogger(__name__)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NEARLY_FULL = 1 << 20  # bytes


def check_writable(*places: Path) -> None:
    """Each file or folder, with the folders in it; or, if it is not there yet, the folder that it would be made in."""
    for place in places:
        folders = [next(filter(os.path.lexists, place.absolute().parents))]
        if os.path.isdir(place):
            folders = [place, *place.glob("*/"), *place.glob("*/*/")]
        elif os.path.lexists(place) and not place.suffix:
            folders = [place]  # a file, or a broken link, in a folder's place
        for folder in folders:
            try:
                tempfile.TemporaryFile(dir=folder).close()
            except OSError as error:
                if error.errno in _NO_ROOM:
                    raise
                raise HandrailError(
                    f"Cannot write in {folder}: {error.strerror}. Make it a folder that you may write in, "
                    "or set another data_root in globals.yml."
                ) from None


@contextmanager
def sole_run(data_root: Path, tasks: Iterable[str]) -> Iterator[None]:
    """Otherwise another run could replace an entry between a job's fingerprint of it and the job's reading it."""
    check_writable(folder := data_root / ".locks", data_root / "mlflow")
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        for task in sorted(tasks):  # in one order, so that no two runs wait for each other
            lock = FileLock(folder / task)
            try:
                held.enter_context(lock.acquire(blocking=False))
            except Timeout:
                logger.info("%s: waiting for another run of it in this folder to end", task)
                held.enter_context(lock)
            remove_scratch(data_root / "08_reporting" / task)
        yield


def explanation(error: BaseException, data_root: Callable[[], Path]) -> str | None:
    """What to tell the user, if it is theirs to mend. Kedro wraps what a dataset raises."""
    if lacked_room(error, data_root):
        return (
            f"The disk, or your quota, is full under {data_root()}. Nothing that was stored is damaged: "
            "make room and run again, and the run goes on from there."
        )
    if isinstance(error, HandrailError):
        return str(error)
    if isinstance(error, PermissionError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}. Change its permissions."
    if "readonly database" in str(error):
        return "MLflow's database is read-only. Change its permissions."
    return explanation(error.__cause__, data_root) if error.__cause__ else None


def lacked_room(error: BaseException | None, data_root: Callable[[], Path]) -> bool:
    """Whether a full disk or quota is behind an error, however it was wrapped since."""
    while error:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            return True
        if isinstance(error, sqlite3.OperationalError):  # it may only say that it cannot open or write a file
            full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
            return full or shutil.disk_usage(data_root()).free < _NEARLY_FULL
        error = error.__cause__ or error.__context__
    return False


@contextmanager
def no_traceback_for_room(data_root: Callable[[], Path]) -> Iterator[None]:
    """MLflow logs pages of one before it raises the error, which would bury the run's own message."""

    def other(record: logging.LogRecord) -> bool:
        return not (record.exc_info and lacked_room(record.exc_info[1], data_root))

    (mlflow_logger := logging.getLogger("mlflow.store.db.utils")).addFilter(other)
    try:
        yield
    finally:
        mlflow_logger.removeFilter(other)
