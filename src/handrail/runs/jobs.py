"""One job: the work that makes one entry, and how a worker does it."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from handrail.core import progress
from handrail.core.files import digest
from handrail.core.state import CannotResume
from handrail.learning import resuming
from handrail.learning.resuming import Checkpoints
from handrail.runs.entries import Key, Origin, Outcome
from handrail.runs.pool import Call, Split

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    task: str
    key: Key
    work: Callable[[], Outcome | Split]
    origin: Origin
    files: tuple[Path, ...] = ()  # the user's, which it reads
    lacks: str | None = None  # an input whose own job failed, so that this one is skipped

    def call(self, title: str, folder: Path, checkpoint_seconds: float | None) -> Call:
        """For the fan-out. It goes on from the checkpoints in `folder`, if they are this very job's."""
        if checkpoint_seconds is None:
            return partial(_do, self.work, title, None)
        identity = digest([self.key, asdict(self.origin), np.__version__, torch.__version__])
        checkpoints = Checkpoints(folder, identity, checkpoint_seconds)
        for file in set(folder.glob("*")) - set(own := checkpoints.files()):
            file.unlink(missing_ok=True)
            if not file.name.startswith("."):
                logger.info("%s: dropped a checkpoint, made with other settings or code", title)
        if own:
            logger.info("%s goes on from a checkpoint", title)
        return partial(_do, self.work, title, checkpoints)


def _do(work: Call, title: str, checkpoints: Checkpoints | None) -> Outcome | Split:
    try:
        result = _titled(title, work, checkpoints)
    except CannotResume as error:
        if not checkpoints:
            raise
        logger.warning("%s: starting afresh, as its checkpoint cannot be used. %s", title, error)
        shutil.rmtree(checkpoints.folder, ignore_errors=True)
        result = _titled(title, work, checkpoints)
    if isinstance(result, Split):
        return replace(result, parts=[partial(_titled, title, part) for part in result.parts])
    return result


def _titled(title: str, work: Call, checkpoints: Checkpoints | None = None) -> Outcome | Split:
    progress.label.set(title)
    resuming.current.set(checkpoints and replace(checkpoints))  # a copy, whose trainings count from 0
    return work()
