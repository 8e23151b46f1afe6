"""Checkpoints that a training keeps as it goes, if it is part of a job. A job's trainings are numbered in turn."""

import logging
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from handrail.core.progress import label
from handrail.core.state import CannotResume, CannotSave, restored, state_of
from handrail.learning.snapshot import Snapshot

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
    """One training. All that it changes is in `state`, torch's generator and any further `generators`."""

    def __init__(self, state: list[Any], generators: Sequence[torch.Generator] = ()) -> None:
        self._state, self._generators, self._can_save = state, [torch.default_generator, *generators], True
        self._checkpoints, self._last, self._cost = current.get(), time.monotonic(), 0.0
        if self._checkpoints:
            self._file = self._checkpoints.file(self._checkpoints.trainings)
            self._checkpoints.trainings += 1

    def snapshot(self) -> Snapshot | None:
        """None if some part cannot save."""
        if self._can_save:
            try:
                return Snapshot.of([state_of(self._state), [generator.get_state() for generator in self._generators]])
            except CannotSave as error:
                name, self._can_save = label.get() or "A training", False
                logger.warning("%s keeps no checkpoint, and starts again if it is stopped: %s", name, error)
        return None

    def resume(self, given: Snapshot | None = None) -> bool:
        """Take up `given`, or else the job's checkpoint. False if there is neither."""
        try:
            if given is None and self._checkpoints and self._file.exists():
                given, name = Snapshot.load(self._file)
                if name != self._file.name:
                    raise CannotResume(f"{self._file} was saved by another job.")
            if given:
                state, randomness = given.state()
                restored(self._state, state)
                for generator, saved in zip(self._generators, randomness, strict=True):
                    generator.set_state(saved)
        except Exception as error:  # a user's `load_state_dict` may raise anything
            raise CannotResume(str(error)) from error
        return given is not None

    def keep(self, *, finished: bool = False) -> None:
        """Save the state if that is due. Call it between updates."""
        if not (checkpoints := self._checkpoints):
            return
        start = time.monotonic()
        if start - self._last < max(checkpoints.seconds * (_WORTH_KEEPING if finished else 1), self._cost / _MAX_SHARE):
            return
        if not (snapshot := self.snapshot()):
            return
        try:
            snapshot.save(self._file, self._file.name)
        except OSError as error:  # the result may yet find room
            checkpoints.warn_unsaved(error)
        else:
            if checkpoints.saved:
                checkpoints.saved(self._file)
        self._last = time.monotonic()
        self._cost = self._last - start
