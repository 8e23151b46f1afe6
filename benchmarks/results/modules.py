"""Experiments that call the benchmarks' modules. Their runs are jobs, and are stored as a pipeline's are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from benchmarks.harness import in_fresh_process
from benchmarks.projects import PROJECT
from benchmarks.results.records import Measured
from handrail.core.files import digest, file_digest
from handrail.runs.entries import Origin, Outcome
from handrail.runs.fingerprint import OWN_SOURCE, fingerprint
from handrail.runs.jobs import Job
from handrail.runs.pool import Backend
from handrail.runs.store import Store

Row = dict[str, Any]


def _outcome(rows: list[Row]) -> Outcome:
    return Outcome(tables={"rows": pd.DataFrame(rows)})


def _gathered(store: Store, jobs: list[Job], keys: list[Row], workers: int | None) -> Measured:
    entries = store.map(jobs, Backend(workers)).values()
    rows = [pd.DataFrame([key]) if it.failure else it.table("rows") for key, it in zip(keys, entries, strict=True)]
    failed = [" ".join(map(str, key.values())) for key, it in zip(keys, entries, strict=True) if it.failure]
    return Measured(pd.concat(rows), sum(entry.manifest.get("seconds", 0) for entry in entries), failed)


def _run(run: Callable[..., Row], *key: Any) -> Outcome:
    return _outcome([run(*key)])


@dataclass(frozen=True)
class Grid:
    """`run` for every combination of the `axes`: its arguments, and its rows' first columns. Seeds are last."""

    run: Callable[..., Row]
    axes: dict[str, Sequence]
    uses: Callable[[Row], Sequence[Any]]  # for a run's key, the code that it reaches by a name and not by an import

    @property
    def command(self) -> str:
        options = (f"--{axis}s {' '.join(map(str, values))}" for axis, values in self.axes.items())
        return " ".join(["python -m", self.run.__module__, *options])

    @property
    def stamp(self) -> str:
        return digest([(job.key, job.origin.settings) for job in self._jobs])

    @cached_property
    def _keys(self) -> list[Row]:
        return [dict(zip(self.axes, values, strict=True)) for values in product(*self.axes.values())]

    @cached_property
    def _jobs(self) -> list[Job]:
        jobs = []
        for key in self._keys:
            *names, seed = key.values()
            origin = Origin({"code": fingerprint(self.run, *self.uses(key))}, {})
            place = quote("-".join(names), "=,"), seed
            jobs.append(Job("results", place, partial(_run, self.run, *key.values()), origin))
        return jobs

    def _store(self, work: Path) -> Store:
        """The module's, so that experiments share the runs that they have in common."""
        return Store(work / self.run.__module__.rpartition(".")[2], "results")

    def measure(self, work: Path, *, smoke: bool) -> Measured:
        some = slice(1 if smoke else None)
        return _gathered(self._store(work), self._jobs[some], self._keys[some], None)


def _figures(module: str) -> Outcome:
    main = import_module(f"benchmarks.{module}").main
    return _outcome([{"module": module, **figure._asdict()} for figure in main()])


@cache
def _everything() -> str:
    own = (path.relative_to(PROJECT / "src").with_suffix("").parts for path in OWN_SOURCE)
    patterns = "benchmarks/*.py", "benchmarks/plants/*.py", "conf/base/**/*.yml", "notebooks/*.ipynb"
    files = sorted(file for pattern in patterns for file in PROJECT.glob(pattern))
    return digest([fingerprint(*map(".".join, own)), *map(file_digest, files)])


@dataclass(frozen=True)
class Timed:
    """The figures that a module's `main` returns, from a fresh process with no other job beside it.

    A command's time depends on all the library, its settings and the benchmarks, so any edit to those redoes it.
    """

    module: str

    @property
    def command(self) -> str:
        return f"python -m benchmarks {self.module}"

    @property
    def stamp(self) -> str:
        return _everything()

    def measure(self, work: Path, *, smoke: bool) -> Measured:
        origin = Origin({"code": self.stamp}, {})
        job = Job("results", (self.module, 0), partial(in_fresh_process, _figures, self.module), origin)
        return _gathered(Store(work / "timings", "results"), [job], [{"module": self.module}], 1)
