"""Which method a report is about, what it is measured against, and which of a method's seeds failed."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from handrail.core.methods import TRANSFORMER
from handrail.reporting.contests import Learning, Match
from handrail.reporting.findings import LOG, Findings, Run
from handrail.reporting.noise import between_means, sized
from handrail.runs.entries import seed_of

CRASHED, OVER_LIMIT, NO_GOAL, FAR_BEHIND = "crashed", "over the limit", "mostly no goal", "far below its best seed"
_FAR = 1 / 3


@dataclass(frozen=True)
class Standings:
    findings: Findings

    @cached_property
    def learners(self) -> list[str]:
        """The methods that were trained online, filtered ones first."""
        return sorted(self.findings.by_method("training_runs"), key=lambda method: not self.filter_of(method))

    @cached_property
    def subject(self) -> str | None:
        """The task's first filtered method, or else its first: chosen before any result is seen."""
        return next(iter([*self.learners, *self.findings.by_method("offline_runs")]), None)

    def filter_of(self, method: str) -> str | None:
        return self.findings.task.method(method).filter

    def twin_of(self, method: str) -> str:
        return self.findings.task.method(method)._replace(filter=None).name

    def learning(self, method: str, other: str) -> Learning | None:
        contest = Learning(self.findings, (method, "training"), (other, "training"))
        return contest if len(contest.seeds) else None

    def match(self, method: str, other: Run, group: str = "") -> Match | None:
        contest = Match(self.findings, self.findings.as_used(method, group), other)
        return contest if len(contest.seeds) else None

    @property
    def controller(self) -> str:
        """The method that gave the log."""
        task = self.findings.task
        return LOG[0] if task.demonstrations.file or task.demonstrations.policy else task.kind.logged_by or LOG[0]

    def against_the_log(self, method: str) -> Match | None:
        """Its controller on the same episodes, if that can be run; or else the log's own."""
        return self.match(method, (self.controller, "evaluation")) or self.match(method, LOG)

    def strongest_rival(self, method: str, group: str = "") -> Match | None:
        """Of the policies with no filter: one that beats it, else one that it ties with, else the highest return."""
        others = [m for m in self.findings.by_method("evaluations") if not self.filter_of(m)]
        rivals = [m for m in others if m not in (method, self.controller)]
        matches = filter(None, (self.match(method, (rival, f"evaluation{group}"), group) for rival in rivals))
        return max(matches, key=lambda it: (it.behind, it.tied, it.means("return")[1]), default=None)

    def safest_learner(self, method: str) -> Learning | None:
        """Of those with no filter, but for its twin: one that it loses to, else ties with, else the least harmful."""
        rivals = [m for m in self.learners if not self.filter_of(m) and m not in (method, self.twin_of(method))]
        contests = filter(None, (self.learning(method, rival) for rival in rivals))
        return min(contests, key=lambda it: (it.saved(counting_cost=True), it.totals[1].mean()), default=None)

    def failed_seeds(self, method: str) -> dict[str, list[int]]:
        """By how they failed."""
        findings, run = self.findings, self.findings.as_used(method)
        costs = findings.tested(*run).cost
        goals, returns = (findings.values(*run, metric) for metric in ("goal_rate", "return"))

        def far_behind(seed: int) -> bool:
            if not sized(returns[seed], returns.max(), _FAR):
                return False
            own, best = (findings.episodes(*run, pd.Index([one]))["return"] for one in (seed, returns.idxmax()))
            return between_means(own, best) < 0

        found = {
            CRASHED: self.crashed(method),
            OVER_LIMIT: list(costs.index[costs > findings.task.cost_limit]),
            NO_GOAL: list(goals.index[goals < 0.5]),
            FAR_BEHIND: [seed for seed in returns.index if far_behind(seed)],
        }
        return {how: seeds for how, seeds in found.items() if seeds}

    def crashed(self, method: str) -> list[int]:
        """The seeds on which its job failed, or one that it builds on."""
        kind, seeds = self.filter_of(method), set()
        for job in self.findings.failures:
            store = job.name.partition("/")[0]
            if isinstance(job.key, tuple):
                needed = job.key[0] == (kind if store == "filters" else method)
            elif store == "demonstrations":
                needed = self.findings.needs_log(method)
            else:
                needed = kind == TRANSFORMER and store != "coverage"
            seeds |= {seed_of(job.key)} if needed else set()
        return sorted(seeds)
