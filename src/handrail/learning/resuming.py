"""Checkpoints that a training keeps as it goes, if it is part of a job. A job's trainings are numbered in turn."""

import logging
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from handrail.core.errors import HandrailError
from handrail.learning.snapshot import CannotResume, Snapshot

logger = logging.getLogger(__name__)
_MAX_SHARE = 0.05  # of a training's time, spent on saving it
_WORTH_KEEPING = 0.1  # of the interval: a finished training that took longer is saved, for a job that goes on


@dataclass
class Checkpoints:
    """Of one job."""

    folder: Path
    fingerprint: str
    seconds: float  # between two saves
    saved: Callable[[Path], None] | None = None  # is told of each
    trainings: int = 0  # that have begun
    warned: bool = False

    def file(self, training: int | str) -> Path:
        return self.folder / f"{self.fingerprint}-{training}.safetensors"

    def files(self) -> list[Path]:
        return sorted(self.folder.glob(self.file("*").name))

    def warn_unsaved(self, error: OSError) -> None:
        if not self.warned:
            logger.warning("Cannot write a checkpoint in %s (%s). Training goes on.", self.folder, error.strerror)
        self.warned = True


current: ContextVar[Checkpoints | None] = ContextVar("checkpoints", default=None)


class Resumable:
    """One training. All that it changes is torch's generator, or reached from `state` and not through `fixed`."""

    def __init__(self, state: Sequence[Any], fixed: Sequence[Any] = ()) -> None:
        self._root, self._fixed = [*state, torch.default_generator], [*fixed, self]
        self._store, self._last, self._cost = current.get(), time.monotonic(), 0.0
        if self._store:
            self._file = self._store.file(self._store.trainings)
            self._store.trainings += 1

    def snapshot(self) -> Snapshot:
        return Snapshot.of(self._root, self._fixed)

    def resume(self, given: Snapshot | None = None) -> bool:
        """Take up `given`, or else the job's checkpoint. False if there is neither."""
        if given is None and self._store and self._file.exists():
            try:
                given, name = Snapshot.load(self._file)
            except HandrailError as error:
                raise CannotResume(str(error)) from error
            if name != self._file.name:
                raise CannotResume(f"{self._file} was saved by another job.")
        if given:
            given.restore(self._root)
        return given is not None

    def keep(self, *, finished: bool = False) -> None:
        """Save the state if that is due. Call it between updates."""
        if not (store := self._store):
            return
        start = time.monotonic()
        if start - self._last < max(store.seconds * (_WORTH_KEEPING if finished else 1), self._cost / _MAX_SHARE):
            return
        try:
            self.snapshot().save(self._file, self._file.name)
        except OSError as error:  # the result may yet find room
            store.warn_unsaved(error)
        else:
            if store.saved:
                store.saved(self._file)
        self._last = time.monotonic()
        self._cost = self._last - start
