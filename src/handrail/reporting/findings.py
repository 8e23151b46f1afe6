"""Everything stored for one task that is still current."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import pandas as pd

from handrail.experiment.plan import BasePlan
from handrail.reporting.wording import number, speak_of
from handrail.runs.entries import RESULT_COLUMNS, Entry, Key, seed_of
from handrail.runs.store import Store

LOG = "demonstrator", "demonstration"  # the method and phase of the log's own episodes, failed ones included
Run = tuple[str, str]  # a method and a phase


@dataclass(frozen=True)
class Findings:
    STORES: ClassVar = (
        "demonstrations",
        "coverage",
        "offline_runs",
        "weights",
        "calibration",
        "safety_transformer",
        "filters",
        "stress_runs",
        "training_runs",
        "evaluations",
        "guarantees",
    )

    name: str
    task: Any  # the settings of its plan
    entries: dict[str, dict[Key, Entry]]  # by store
    failures: Sequence[Entry] = ()  # the records of the jobs that made nothing

    def __post_init__(self) -> None:
        speak_of(self.task)

    @classmethod
    def gather(cls, plan: BasePlan, stores: Sequence[Store]) -> Self:
        """From any of the task's stores; the others count as empty."""
        entries = {store.folder.name: plan.current(store, *stores) for store in stores}
        return cls(plan.name, plan.task, entries, list(map(plan.shareable, plan.failed(*stores))))

    def on(self, *stores: str) -> list[Entry]:
        """The entries of these stores, lowest seed first."""
        found = [entry for store in stores for entry in self.entries.get(store, {}).values()]
        return sorted(found, key=lambda entry: seed_of(entry.key))

    def by_method(self, *stores: str) -> dict[str, list[Entry]]:
        """The same by method: the task's own methods first, in its order, and the rest by name."""
        groups: dict[str, list[Entry]] = {method: [] for method in self.task.methods}
        for method, _, entry in sorted((*e.key, e) for e in self.on(*stores) if isinstance(e.key, tuple)):
            groups.setdefault(method, []).append(entry)
        return {method: entries for method, entries in groups.items() if entries}

    @staticmethod
    def seeds_of(entries: Iterable[Entry]) -> list[int]:
        return [seed_of(entry.key) for entry in entries]

    def as_used(self, method: str, group: str = "") -> Run:
        """Where a method is judged as it would be used: a filtered one keeps its filter."""
        return method, "evaluation" + "_shielded" * bool(self.task.method(method).filter) + group

    def needs_log(self, method: str) -> bool:
        return bool((kind := self.task.method(method)).filter or kind.reads_log)

    @property
    def uncounted(self) -> str:
        """What the demonstrator's design took that no ledger holds, if anything."""
        return self._search and f"The demonstrator came from {self._search}, whose violations are in no figure here."

    @property
    def unknown_cost(self) -> str:
        """Why the log's count of violations is not all that it cost, if it is not."""
        if self.values(*LOG, "unchecked").any():
            return "the log's violations are unknown"
        return self._search and f"the log took {self._search}, with violations that nobody counted"

    @property
    def _search(self) -> str:
        episodes = self.values(*LOG, "uncounted_episodes").max()
        return f"a search over about {number(episodes)} simulated episodes" if episodes > 0 else ""

    def episodes(self, method: str, phase: str, seeds: pd.Index) -> pd.DataFrame:
        """The ledger's rows for these seeds, in an order that all methods share. A file's log counts once."""
        if (method, phase) == LOG and self.task.demonstrations.file:
            seeds = seeds[:1]
        found = {}
        for entry in self.on(*self.entries):
            if seed_of(entry.key) in seeds and [method, phase] in (row[:2] for row in entry.manifest["metrics"]):
                for table in {f"{phase}_episodes", "episodes"}.intersection(entry.tables):
                    rows = entry.table(table)
                    found[seed_of(entry.key)] = rows.set_index(list(rows.filter(["episode", "patient"])))
        return (
            pd.concat(found).sort_index()
            if found
            else pd.DataFrame(columns=["steps", "return", "violations"], dtype=float)
        )

    def tested(self, method: str, phase: str) -> pd.DataFrame:
        """By seed, a final policy's counts and cost, over the episodes of an evaluation and of its intervals."""
        runs = ((method, each) for each in (phase, phase.replace("evaluation", "guarantee")))
        counts = pd.concat([self.measured[run] for run in runs if run in self.measured] or [pd.DataFrame()])
        counts = counts.reindex(columns=["episodes", "violating_episodes", "violations"]).dropna()
        return counts.groupby(level=0).sum().assign(cost=lambda total: total.violations / total.episodes)

    def results(self) -> pd.DataFrame:
        tables = [entry.metrics for store in self.entries.values() for entry in store.values()]
        rows = pd.concat([table for table in tables if len(table)], ignore_index=True)
        return rows.assign(task=self.name)[RESULT_COLUMNS].sort_values("seed", kind="stable", ignore_index=True)

    @cached_property
    def measured(self) -> dict[tuple[str, str], pd.DataFrame]:
        """By method and phase, a row for each seed: its metrics, those that follow from them, and `simulator`."""
        rows: dict[tuple[str, str], dict[int, dict]] = {}
        for store in self.entries:
            for entry in self.on(store):
                for method, phase, metric, value in entry.manifest["metrics"]:
                    seeds = rows.setdefault((method, phase), {})
                    seeds.setdefault(seed_of(entry.key), {"simulator": entry.origin.simulator})[metric] = value
        tables = {key: pd.DataFrame.from_dict(seeds, orient="index") for key, seeds in rows.items()}
        return {key: _with_rates(table) for key, table in tables.items()}

    @property
    def env_is_dependent(self) -> bool:
        """Whether episodes shared state even under a policy of ours, which keeps none."""
        return any(self.values(*run, "dependent").any() for run in self.measured if run[0] != LOG[0])

    def values(self, method: str, phase: str, metric: str) -> pd.Series:
        """One metric by seed; empty if it was not measured."""
        table = self.measured.get((method, phase), pd.DataFrame())
        return table[metric].dropna() if metric in table else pd.Series(dtype=float)


def _with_rates(table: pd.DataFrame) -> pd.DataFrame:
    counts = table.reindex(columns=["steps", "episodes", "violations", "violating_episodes", "ruled"])
    return table.assign(
        cost=counts.violations / counts.episodes,
        unsafe_percent=100 * counts.violations / counts.steps,
        violating_percent=100 * counts.violating_episodes / counts.episodes,
        filter_decided=counts.steps - counts.ruled,
    )
