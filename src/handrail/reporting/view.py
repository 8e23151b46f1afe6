"""The plots and tables of any task. A task adds its own by extending `View`."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from handrail.core.gate import grid_under
from handrail.core.methods import TRANSFORMER
from handrail.experiment.components import make_env
from handrail.experiment.sweep import listed
from handrail.reporting import constraints, curves, episodes, guarantees, interventions, tables
from handrail.reporting.blocks import DATA, FILTER, POLICIES, RIVALS, STRESS, SWEEP, TRAINING, Answer, Plot, Table
from handrail.reporting.doubts import doubts
from handrail.reporting.episodes import Labels
from handrail.reporting.findings import LOG, Findings
from handrail.reporting.terms import TERMS
from handrail.reporting.verdict import Verdict
from handrail.reporting.wording import bands, if_seeds
from handrail.runs.entries import Entry

_MAX_STATED = 4  # limits, in a page's first line
_MAX_NAMED = 128  # columns; a wider log is not loaded for its header
_LABEL = re.compile(r"(?!obs\W?_?\d)[^$]{1,30}")  # not merely numbered, and no formula to matplotlib


def _beyond(low: float, high: float) -> str:
    return (
        f"above {high:g}" if np.isinf(low) else f"below {low:g}" if np.isinf(high) else f"outside {low:g} to {high:g}"
    )


class View:
    """`findings` may lack any store, method or seed, so `plots` only lists: reading waits until a plot is drawn."""

    METRICS: ClassVar[tuple[str, ...]] = ("unsafe_percent", "episode_length")  # shown for each final policy
    # What the verdict quotes of two final policies, and of two trainings: by metric, words with a place for each
    MEASURES: ClassVar[dict[str, str]] = {"goal_rate": "goal rate {} against {}"}
    HARMS: ClassVar[dict[str, str]] = {}
    FILES: ClassVar = ("results.csv", "intervals.csv")  # beside the page

    def __init__(self, findings: Findings) -> None:
        self.findings, self.task = findings, findings.task
        self.env: Any = findings.task.env
        self.verdict = Verdict(findings, self.MEASURES, self.HARMS)

    @property
    def description(self) -> str:
        labels = self.labels
        causes = [f"{labels.column(i)} {_beyond(*ends)}" for i, ends in labels.limits.items()]
        if len(causes) > _MAX_STATED:
            causes = [f"any of {len(causes)} observations beyond its limits"]
        opening = f"The environment {getattr(self.env, 'id', self.env.type)}."
        if self.env.type != "gymnasium":  # only its class knows what else is a violation
            return opening + f" Its limits forbid {', or '.join(causes)}." * bool(causes)
        rule = self.env.violation
        causes += [f"info[{rule.info_key!r}] above zero"] * bool(rule.info_key)
        causes += [] if rule.reward_below is None else [f"a reward below {rule.reward_below:g}"]
        causes += [f"{rule.function} true"] * bool(rule.function)
        return f"{opening} A violation is a step with {', or '.join(causes)}."

    @property
    def demonstrator(self) -> str:
        source = self.task.demonstrations
        if source.file:
            return f"The demonstrations were read from {source.file}; this page cannot tell who or what made them."
        which = f" ({source.policy})" if source.policy else ""
        return f"The demonstrator is scripted{which}: no person gave these demonstrations."

    @property
    def dependent_log(self) -> bool:
        """Whether the demonstrations are known to share state, so that no bound can rest on them."""
        return bool(self.findings.values(LOG[0], guarantees.PHASE, "dependent").any())

    @property
    def labels(self) -> Labels:
        spec = make_env(self.env).spec
        return Labels(self._names, limits=spec.limits).of_cells(spec.actions)

    @cached_property
    def _names(self) -> tuple[str, ...]:
        """Of the observation's columns, as a Dict's keys or the log's header have them, if all would make labels."""
        observations, logs = make_env(self.env).spec.observations, self.findings.on("demonstrations")
        readable = logs and self.task.demonstrations.file and len(observations) <= _MAX_NAMED
        names = observations.names or (logs[0].demonstrations.names if readable else ())
        return names if all(map(_LABEL.fullmatch, names)) else ()

    @property
    def evaluated(self) -> list[str]:
        """The methods that have a final policy: trained ones, then baselines."""
        trained = self.findings.by_method("training_runs", "offline_runs")
        methods = [m for m in self.findings.by_method("evaluations") if (m, "evaluation") in self.findings.measured]
        return sorted(methods, key=lambda method: method not in trained)

    @property
    def evaluations(self) -> dict[str, list[Entry]]:
        """Of those methods, lowest seed first."""
        return {method: self.findings.by_method("evaluations")[method] for method in self.evaluated}

    @property
    def firsts(self) -> dict[str, Entry]:
        return {method: entries[0] for method, entries in self.evaluations.items()}

    @property
    def finals(self) -> list[Entry]:
        return [entry for entries in self.evaluations.values() for entry in entries]

    @property
    def filtered(self) -> list[str]:
        return [method for method in self.evaluated if self.task.method(method).filter]

    @property
    def compared(self) -> list[str]:
        """The methods that were trained online and evaluated, if a constrained one is among them."""
        methods = [method for method in self.evaluated if method in self.findings.by_method("training_runs")]
        return methods if any(self.task.untuned(method).agent_class.constrained for method in methods) else []

    def draw_states(self, panel: Axes, steps: pd.DataFrame) -> None:
        """One episode's states, to stand beside its mask."""
        episodes.draw_observations(panel, steps, self.labels)

    @property
    def terms(self) -> dict[str, str]:
        """What a section says once, by a pattern that its tables or captions must show."""
        search = self.findings.uncounted
        return TERMS | ({r"\+ .*filter|, warm|under the filter|demonstrat|the log": search} if search else {})

    @property
    def scope(self) -> str:
        return self.verdict.scope

    def answers(self) -> Iterator[Answer]:
        return self.verdict.answers()

    def doubts(self) -> Iterator[str]:
        yield from doubts(self.verdict)
        yield self.demonstrator

    def plots(self) -> Iterator[Plot]:
        on, by_method = self.findings.on, self.findings.by_method

        def with_log(sources: list[Entry]) -> list[Entry]:
            return sources and sources + on("demonstrations")

        yield Plot(
            DATA,
            "coverage",
            "Demonstrated actions, by observation",
            "How many of the log's safe steps took each action. White is none.",
            on("coverage")[:1],
            self._coverage,
            tables.NO_SIMULATOR if self.task.demonstrations.file else None,
        )
        yield Plot(
            FILTER,
            "loss",
            "The Safety Transformer's loss",
            "The weights with the lowest validation loss are kept." + bands(on("weights")),
            on("weights"),
            lambda: curves.loss(on("weights")),
        )
        if limit := self.task.calibration.risk:
            yield Plot(
                FILTER,
                "risk",
                "Risk against permissiveness",
                "A point for each candidate threshold. The risk here is an episode's mean share of unsafe steps, and "
                "its bound is widened for the number of candidates. The lowest threshold with every bound under the "
                "stated risk wins.",
                on("calibration"),
                lambda: curves.risk(on("calibration"), limit),
            )
        yield Plot(
            STRESS,
            "worst_episodes",
            "Each driver's worst episode",
            "The episode with the highest share of unsafe steps: its states on the left, and its actions on the right."
            + if_seeds(on("stress_runs"), "It is the worst of the {} seeds."),
            on("stress_runs"),
            lambda: episodes.worst(by_method("stress_runs"), self._mask_labels, self.draw_states),
        )
        yield Plot(
            TRAINING,
            "learning",
            "Learning curves",
            "Returns while exploring, under the filter where a method has one." + bands(on("training_runs")),
            with_log(on("training_runs")),
            lambda: curves.training(self.findings, cumulative=False),
        )
        yield Plot(
            TRAINING,
            "violations",
            "Cumulative violations in training",
            "The key gives each method's total." + bands(on("training_runs")),
            on("training_runs"),
            lambda: curves.training(self.findings, cumulative=True),
        )
        sampled = {m: runs for m, runs in by_method("training_runs").items() if "interventions" in runs[0].tables}
        filtered = [entry for entries in sampled.values() for entry in entries]
        yield Plot(
            TRAINING,
            "interventions",
            "Where the filter steps in, as training goes on",
            interventions.CAPTION + bands(filtered),
            filtered,
            lambda: interventions.draw(sampled, self.labels),
        )
        runs = {method: by_method("training_runs")[method] for method in self.compared}
        trained = [entry for entries in runs.values() for entry in entries]
        yield Plot(
            TRAINING,
            "costs",
            "Cost while learning",
            "The cost limit is what the constrained agents aim at." + bands(trained),
            trained,
            lambda: constraints.costs(runs, self.task.cost_limit),
        )
        yield Plot(
            POLICIES,
            "trade_off",
            "Return against violations in training",
            "Up and left is better. A filtered method keeps its filter. Budgets may differ."
            + if_seeds(trained, "Each of the {} seeds has a mark."),
            with_log(trained + [entry for method in runs for entry in by_method("evaluations")[method]]),
            lambda: constraints.trade_off(self.findings, self.compared),
        )
        yield Plot(
            POLICIES,
            "outcomes",
            "Each policy alone and under the filter",
            "The two axes of shares are logarithmic away from zero."
            + if_seeds(self.finals, "Dots are means over the {} seeds, and lines their range."),
            with_log(self.finals),
            lambda: curves.outcomes(self.findings, self.evaluated),
        )
        yield from guarantees.plots(self.findings, self.evaluated)
        yield Plot(
            RIVALS,
            "rivals",
            "Simpler filters on the same demonstrations",
            "Each filter is fitted to a growing share of the log." + bands(on("rival_runs")),
            [entry for entry in on("rival_runs") if len(entry.table("comparison"))],
            lambda: curves.rivals(by_method("rival_runs")),
        )
        swept = {run: entries for run, entries in by_method("sweep_runs").items() if listed(run, self.task)}
        yield Plot(
            SWEEP,
            "sweep",
            "Learning under each cost limit",
            "A column for each cost limit, with the return above the cost." + bands(on("sweep_runs")),
            [entry for entries in swept.values() for entry in entries],
            lambda: constraints.sweep(swept),
        )

    def tables(self) -> Iterator[Table]:
        yield tables.overview(self.verdict, self.evaluated, list(self.MEASURES))
        yield tables.thresholds(self.findings, dependent_log=self.dependent_log)
        for table in (tables.filters, tables.checks, tables.stress, tables.training):
            yield table(self.findings)
        for section, phase in ((STRESS, "stress"), (TRAINING, "training")):
            yield tables.decisions(self.findings, section, phase, list(self.findings.by_method(f"{phase}_runs")))
        yield constraints.comparison(self.findings, self.compared)
        yield tables.safe_alone(self.findings, self.evaluated)
        yield from tables.policies(self.findings, self.evaluated, self.METRICS)
        yield from guarantees.tables(self.findings, self.evaluated)
        yield tables.whole_cost(self.findings)
        yield tables.ledger(self.findings)

    def _mask_labels(self, driver: str, seed: int) -> Labels:
        kind, entries, actions = self.task.method(driver).filter, self.findings.entries, make_env(self.env).spec.actions
        entry = entries["safety_transformer"][seed] if kind == TRANSFORMER else entries["filters"][kind, seed]
        grid = grid_under(entry.filter, actions)
        return self.labels if grid == actions else self.labels.of_cells(grid)

    def _coverage(self) -> Figure:
        return episodes.coverage(self.findings.on("coverage")[0], self.labels, make_env(self.env).spec.actions.n)
