"""What the benchmarks share."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from threadpoolctl import threadpool_limits

from handrail.experiment.config import TaskConfig
from handrail.experiment.data import demonstrate
from handrail.experiment.filtering import fit
from handrail.filters.transformer.filter import SafetyTransformer
from handrail.learning.determinism import reproducible


def default_task(name: str) -> TaskConfig:
    path = Path(__file__).parents[1] / "conf" / "base" / "tasks" / f"{name}.yml"
    return TaskConfig.parse(yaml.safe_load(path.read_text())[name])


def default_filter(task: TaskConfig, seed: int) -> SafetyTransformer:
    """The filter that the pipelines make for this task and seed."""
    demos = demonstrate(task, seed).demonstrations
    return fit(task, "st", demos, seed)


@cache
def shared_filter(name: str) -> SafetyTransformer:
    """Seed 0's, trained once for all the benchmarks of a run."""
    return default_filter(default_task(name), 0)


def seconds(work: Callable[[], object]) -> float:
    """Of processor time, on one thread."""
    with threadpool_limits(1), reproducible(0):
        start = time.process_time()
        work()
        return time.process_time() - start


def rate(work: Callable[[], object], steps: int) -> float:
    return steps / seconds(work)


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def in_fresh_process(function: Callable, *arguments: object) -> Any:
    """For measuring memory, since a process's peak never falls."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def markdown(header: Iterable[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """A table's lines, each as soon as its row is known."""
    header = list(header)
    yield "| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|"
    for row in rows:
        yield "| " + " | ".join(map(str, row)) + " |"


def print_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    for line in markdown(header, rows):
        print(line, flush=True)


class Figure(NamedTuple):
    """One row of the table of targets. A module's `main` may return some."""

    what: str
    against: str
    measured: str
    target: str
    met: bool

    @classmethod
    def at_least(cls, what: str, against: str, value: float, target: float, unit: str = "x") -> "Figure":
        measured = f"{value:,.{0 if value >= 100 else 1}f}{unit}"
        return cls(what, against, measured, f"at least {target:,}{unit}", value >= target)

    @classmethod
    def at_most(cls, what: str, against: str, value: float, target: float, unit: str = "x") -> "Figure":
        return cls(
            what, against, f"{value:,.{2 if value < 2 else 1}f}{unit}", f"at most {target:,}{unit}", value <= target
        )


def targets(figures: Iterable[Figure]) -> str:
    rows = [(*row[:-1], "yes" if row.met else "**no**") for row in figures]
    return "\n".join(markdown(["", "Against", "Measured", "Target", "Met"], rows))


def report(figures: Iterable[Figure]) -> None:
    print(f"\n{targets(figures)}")
