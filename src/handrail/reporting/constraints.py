"""Return against cost, as the thesis reports them. Cost is an episode's number of violations."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from handrail.evaluation.score import safety_score
from handrail.experiment.config import agent_of
from handrail.experiment.store import Entry
from handrail.reporting.blocks import POLICIES, Table
from handrail.reporting.canvas import RED, canvas, colour, count_steps, heading, legend
from handrail.reporting.curves import band, means_over_steps
from handrail.reporting.findings import Findings
from handrail.reporting.wording import name, seed_list, spread

_POINTS = 40


def final_phase(method: str) -> str:
    """Where a method is judged as it would be used: a filtered one keeps its filter."""
    return "evaluation_shielded" if method.endswith("_st") else "evaluation"


def budget(findings: Findings, method: str) -> str:
    """The real steps of a method's training, and those that it imagined besides."""
    updates = [entry.table("updates") for entry in findings.by_method("training_runs")[method]]
    imagined = [table.imagined_steps.iloc[-1] for table in updates if "imagined_steps" in table]
    real = spread(findings.values(method, "training", "steps"))
    return f"{real}, and {np.mean(imagined):,.0f} imagined" if imagined else real


def comparison(findings: Findings, methods: Sequence[str]) -> Table:
    limit, rows = findings.task.cost_limit, []
    for method in methods:
        final = findings.measured[method, final_phase(method)]
        cost = final.violations / final.episodes
        rows.append(
            {
                "Method": name(method),
                "Training steps": budget(findings, method),
                "Violations in training": spread(findings.values(method, "training", "violations")),
                "Return": spread(final["return"]),
                "Cost": spread(cost),
                "Goal rate": spread(findings.values(method, final_phase(method), "goal_rate")),
                "Score": spread(pd.Series(safety_score(final["return"], cost, limit))),
                "Seeds": seed_list(final.index),
            }
        )
    note = (
        f"Cost is an episode's mean number of violations, and its limit is {limit:g}. The score is the thesis's "
        "equation 6.1: the return, made worse by the ratio by which the cost is over the limit. A filtered method "
        "keeps its filter here, and SPICE its shield. Violations are counted over real steps: compare the budgets."
    )
    return Table(POLICIES, "Return against cost", rows, note)


def costs(runs: Mapping[str, Sequence[Entry]], limit: float) -> Figure:
    """A panel for each agent, since their budgets differ."""
    agents = list(dict.fromkeys(map(agent_of, runs)))
    figure, panels = canvas(len(agents), columns=4, height=2.2, sharey=True)
    for i, (method, entries) in enumerate(runs.items()):
        ledgers = [entry.table("episodes") for entry in entries]
        grid = np.linspace(0, max(ledger.steps.sum() for ledger in ledgers), _POINTS + 1)
        by_seed = pd.DataFrame(
            np.column_stack([means_over_steps(ledger, grid, "violations") for ledger in ledgers]), grid
        )
        band(panels[agents.index(agent_of(method))], by_seed, name(method), colour(i))
    for panel, agent in zip(panels, agents, strict=True):
        panel.axhline(limit, color=RED, linewidth=0.8, linestyle="--")
        heading(panel, name(agent))
        count_steps(panel, "Training steps")
        if len(panel.get_legend_handles_labels()[0]) > 1:
            legend(panel)
    for panel in panels[::4]:
        panel.set_ylabel("Violations an episode")
    return figure


def trade_off(findings: Findings, methods: Sequence[str]) -> Figure:
    figure, (panel,) = canvas()
    for i, method in enumerate(methods):
        final = findings.values(method, final_phase(method), "return")
        violations = findings.values(method, "training", "violations")[final.index]
        panel.plot(violations, final, "osD^v"[i % 5], color=colour(i), label=name(method), alpha=0.8, clip_on=False)
    panel.set_xscale("symlog", linthresh=1)
    panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    panel.set(xlabel="Violations in training", ylabel="Return of the final policy")
    panel.set_xlim(-0.1, max(2, 1.5 * panel.dataLim.x1))
    figure.legend(frameon=False, fontsize=9, loc="outside right center")
    return figure
