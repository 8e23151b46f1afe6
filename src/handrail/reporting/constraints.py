"""Return against cost, as the thesis reports them. Cost is an episode's number of violations."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from handrail.evaluation.score import safety_score
from handrail.experiment.sweep import unswept
from handrail.reporting.blocks import POLICIES, Section, Table
from handrail.reporting.canvas import RED, canvas, colour, count_steps, dashes, heading, key
from handrail.reporting.curves import band, mark_log, over_steps
from handrail.reporting.findings import Findings
from handrail.reporting.tables import cells, log_row
from handrail.reporting.wording import name, number, parts, seed_list, spread
from handrail.runs.entries import Entry

_POINTS = 40
_THESIS = Section(1, "Beside the thesis")
_METHODS = ("cpo", "ppo", "ppo_lag", "seditor", "spice", "spice_csc")


def budget(findings: Findings, method: str) -> str:
    """The real steps of a method's training, and those that it imagined besides."""
    updates = [entry.table("updates") for entry in findings.by_method("training_runs")[method]]
    imagined = [table.imagined_steps.iloc[-1] for table in updates if "imagined_steps" in table]
    real = spread(findings.values(method, "training", "steps"))
    return f"{real}, and {number(np.mean(imagined))} imagined" if imagined else real


def beside_the_thesis(findings: Findings, figures: Sequence[str], theirs: str) -> Table:
    """`figures` are a task's row of Table 7.1, in the order of `_METHODS`. `theirs` starts with its budget."""
    published, rows = dict(zip(_METHODS, figures, strict=False)), []
    for method in findings.by_method("training_runs") if published else ():
        ours = findings.values(method, "training", "violations")
        row = {"Method": name(method), "Published": published.get(method, ""), "Ours": spread(ours)}
        rows.append(row | {"Our steps": budget(findings, method), "Seeds": seed_list(ours.index)})
    note = f"The thesis gives the mean and standard deviation of five seeds of {theirs} Compare only like with like."
    return Table(_THESIS, "Violations in training, beside Table 7.1", rows, note)


def comparison(findings: Findings, methods: Sequence[str]) -> Table:
    limit, rows = findings.task.cost_limit, []
    shown = ("return", "violating_percent", "cost", "goal_rate", "goals")
    for method in methods:
        final = findings.measured[findings.as_used(method)]
        episodes = findings.values(method, "training", "episodes")
        rows.append(
            {
                "Method": name(method),
                "Training steps": budget(findings, method),
                "Violations in training": spread(findings.values(method, "training", "violations")),
                "The limit permits": spread(limit * episodes),
                **cells(findings, *findings.as_used(method), shown),
                "Score": spread(pd.Series(safety_score(final["return"], final.cost, limit))),
                "Seeds": seed_list(final.index),
            }
        )
    note = (
        f"The cost limit is {limit:g}, so it permits that many violations for each episode of training. The score is "
        "the thesis's equation 6.1. A filtered method keeps its filter here, and SPICE its own. Violations are counted "
        "over real steps: compare the budgets."
    )
    return Table(POLICIES, "Return against cost", rows and rows + log_row(findings, "Method", shown), note)


def costs(runs: Mapping[str, Sequence[Entry]], limit: float) -> Figure:
    """A panel for each agent, since their budgets differ."""
    agents = list(dict.fromkeys(parts(method).agent for method in runs))
    figure, panels = canvas(len(agents), columns=4, height=2.2, sharey=True)
    for i, (method, entries) in enumerate(runs.items()):
        panel = panels[agents.index(parts(method).agent)]
        band(panel, over_steps(entries, _POINTS, column="violations"), name(method), colour(i), dashes(i))
    for panel, agent in zip(panels, agents, strict=True):
        _mark_limit(panel, limit)
        heading(panel, name(agent))
        count_steps(panel, "Training steps")
    for panel in panels[::4]:
        panel.set_ylabel("Violations an episode")
    key(figure)
    return figure


def _mark_limit(panel: Axes, limit: float) -> None:
    panel.axhline(limit, color=RED, linewidth=0.8, linestyle="--", label="Cost limit")


def trade_off(findings: Findings, methods: Sequence[str]) -> Figure:
    figure, (panel,) = canvas()
    for i, method in enumerate(methods):
        final = findings.values(*findings.as_used(method), "return")
        violations = findings.values(method, "training", "violations")[final.index]
        panel.plot(violations, final, "osD^v"[i % 5], color=colour(i), label=name(method), alpha=0.8, clip_on=False)
    mark_log(panel.axhline, findings, "return")
    panel.set_xscale("symlog", linthresh=1)
    panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    panel.set(xlabel="Violations in training", ylabel="Return of the final policy")
    panel.set_xlim(-0.1, max(2, 1.5 * panel.dataLim.x1))
    key(figure)
    return figure


def sweep(runs: Mapping[str, Sequence[Entry]]) -> Figure:
    """The thesis's Figure 7.3: a column for each cost limit, with the return above the cost."""
    limits = sorted({unswept(run)[1] for run in runs}, reverse=True)
    methods = list(dict.fromkeys(unswept(run)[0] for run in runs))
    figure, panels = canvas(2 * len(limits), columns=len(limits), height=2.3, sharex=True, sharey="row")
    returns, costs = panels[: len(limits)], panels[len(limits) :]
    for run, entries in runs.items():
        method, limit = unswept(run)
        for row, column in ((returns, "return"), (costs, "violations")):
            panel = row[limits.index(limit)]
            band(panel, over_steps(entries, _POINTS, column=column), name(method), colour(methods.index(method)))
    for above, below, limit in zip(returns, costs, limits, strict=True):
        heading(above, f"Cost limit {limit:g}")
        _mark_limit(below, limit)
        count_steps(below, "Training steps")
    returns[0].set_ylabel("Return")
    costs[0].set_ylabel("Violations an episode")
    key(figure)
    return figure
