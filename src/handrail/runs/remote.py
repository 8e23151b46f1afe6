"""A call's way to a Dask worker that shares no folder with the run: what is packed, and what the worker does."""

import io
import logging
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import chdir, closing, contextmanager
from dataclasses import dataclass, field, replace
from importlib import invalidate_caches
from logging.handlers import QueueHandler
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Queue, get_worker

from handrail.core.errors import HandrailError
from handrail.core.files import digest, file_digest
from handrail.learning.resuming import Checkpoints
from handrail.runs.entries import Entry
from handrail.runs.fingerprint import OWN_SOURCE, installed, locate
from handrail.runs.pool import Call, attempt

RESULT, CHECKPOINT, LOG = "result", "checkpoint", "log"  # the kinds of message to the run
SOURCE = digest(list(OWN_SOURCE.values()))
_ONE_AT_A_TIME = threading.Lock()  # torch's generator and the working folder are the whole process's


@dataclass
class Belongings:
    """The user's files that calls need. Those that are sent are laid out as in the run, under a scratch folder."""

    folder: Path  # the run's working folder
    import_path: dict[Path, None] = field(default_factory=dict)
    sent: dict[Path, bytes] = field(default_factory=dict)
    # Digests of what a worker must have itself: installed modules by name, and files by their absolute path
    expected: dict[str | Path, str] = field(default_factory=dict)

    @classmethod
    def of(cls, files: Iterable[Path], modules: Mapping[str, Path]) -> "Belongings":
        found = cls(Path.cwd())
        for path in files:
            if path.is_absolute():
                found.expected[path] = file_digest(path)
            else:
                found.sent[Path(os.path.abspath(path))] = path.read_bytes()
        for name, path in modules.items():
            if (package := name.partition(".")[0]) in ("handrail", "__main__"):
                continue
            if not installed(path):
                found.import_path[_root(path, name)] = None
                found.sent[path] = path.read_bytes()
            elif package in sys.modules and path.suffix == ".py":  # a worker may lack what is only an option
                found.expected[name] = file_digest(path)
        return found

    @contextmanager
    def laid_out(self, scratch: Path) -> Iterator[None]:
        def moved(path: Path) -> Path:
            return scratch.joinpath(*path.parts[1:])

        moved(self.folder).mkdir(parents=True)
        _write({moved(path): data for path, data in self.sent.items()})
        before = sys.path.copy()
        sys.path[:0] = [str(moved(path)) for path in self.import_path]
        invalidate_caches()
        try:
            with chdir(moved(self.folder)):
                yield
        finally:
            sys.path[:] = before
            for name, module in sys.modules.copy().items():  # the next call may bring another version
                if _file(module).startswith(str(scratch)):
                    del sys.modules[name]


def _file(module: Any) -> str:
    return getattr(module, "__dict__", {}).get("__file__") or ""


def _root(path: Path, module: str) -> Path:
    """The folder on the import path that holds a module."""
    depth = module.count(".") + (path.stem == "__init__")
    return path.parents[min(depth, len(path.parents) - 1)]


def _write(files: dict[Path, bytes]) -> None:
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def objection(source: str, expected: dict[str | Path, str]) -> str | None:
    """On a worker: why its results could not be trusted to be the run's, if so. It may have outlived an edit."""
    if not source == SOURCE == digest([path.read_bytes() for path in OWN_SOURCE]):
        return "has other Handrail source code than this run. Install the same there, and start the worker again"
    for thing, wanted in expected.items():
        path = thing if isinstance(thing, Path) else locate(thing)
        if path and path.is_file() and file_digest(path) == wanted:
            continue
        if isinstance(thing, Path):
            return f"lacks {thing}, or has another version. A file is sent only if named by a relative path"
        return f"lacks the module {thing}, or has another version. Install the same there"
    return None


class Packer(cloudpickle.Pickler):
    """Entries and checkpoints hold only paths, so their files go with them."""

    def __init__(self, call: Call) -> None:
        buffer = io.BytesIO()
        super().__init__(buffer)
        self.checkpoints: Checkpoints | None = None  # the run's, where the worker's are to be kept
        self.dump(call)
        self.packed = buffer.getvalue()

    def persistent_id(self, thing: Any) -> tuple | None:
        if isinstance(thing, Entry):
            return vars(thing), _read(thing.folder, thing.files)
        if isinstance(thing, Checkpoints):
            self.checkpoints = thing
            return vars(thing), _read(thing.folder, (file.name for file in thing.files()))
        return None


def _read(folder: Path, names: Iterable[str]) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in names}


class _Unpacker(pickle.Unpickler):
    def __init__(self, packed: bytes, scratch: Path, saved: Callable[[Path], None]) -> None:
        super().__init__(io.BytesIO(packed))
        self._scratch, self._saved = scratch, saved

    def persistent_load(self, packed: tuple) -> Entry | Checkpoints:
        attributes, files = packed
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        _write({folder / name: data for name, data in files.items()})
        if "fingerprint" in attributes:
            return replace(Checkpoints(**attributes), folder=folder, saved=self._saved)
        entry = Entry.__new__(Entry)
        vars(entry).update(attributes, folder=folder)
        return entry


class _Forward(QueueHandler):
    def __init__(self, send: Callable[..., None]) -> None:
        super().__init__(None)  # type: ignore[arg-type]
        self._send = send

    def enqueue(self, record: logging.LogRecord) -> None:
        self._send(LOG, record.levelno, record.getMessage())


def serve(queue_name: str, ticket: int, packed: bytes, belongings: bytes) -> None:
    """On a worker: make a call, and send its checkpoints, its warnings and its result to the run."""
    worker = get_worker()
    task, package = worker.state.tasks[worker.get_current_task()], logging.getLogger("handrail")

    def send(*message: Any) -> None:
        if task.state != "cancelled":
            queue.put((ticket, *message))

    def saved(file: Path) -> None:
        if task.state == "cancelled":  # Dask cannot stop a thread, so the work stops itself
            raise HandrailError("The run that asked for this has ended.")
        send(CHECKPOINT, file.name, file.read_bytes())

    with (
        _ONE_AT_A_TIME,
        closing(Queue(queue_name)) as queue,
        tempfile.TemporaryDirectory(dir=worker.local_directory) as scratch,
        pickle.loads(belongings).laid_out(Path(scratch).absolute()),
    ):
        package.addHandler(forward := _Forward(send))
        try:
            outcome = attempt(lambda: _Unpacker(packed, Path(scratch), saved).load()(), n_threads=1)
            send(RESULT, cloudpickle.dumps(outcome))
        finally:
            package.removeHandler(forward)
