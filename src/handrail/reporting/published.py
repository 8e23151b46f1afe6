"""Our figures beside those of Fiorino's dissertation (2026), and how the settings behind them differ."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from handrail.reporting.blocks import PUBLISHED, SEEDS, SIMULATOR, Table
from handrail.reporting.findings import Findings
from handrail.reporting.wording import at_most, remarked, seed_list, simulator_list, spread


class Claim(NamedTuple):
    """A published value, and where ours is in the results."""

    label: str
    published: str
    method: str
    phase: str
    metric: str


def compare(findings: Findings, title: str, claims: Sequence[Claim], note: str = "") -> Table:
    """Empty if none of the claims' runs is stored."""
    rows = []
    for label, published, method, phase, metric in claims:
        values = findings.values(method, phase, metric)
        ours = spread(values) or "not run"
        if metric == "violations" and len(values) and not values.any():
            bound = at_most(findings.values(method, phase, "episode_risk_bound"))
            ours = remarked(ours, bound and f"in {bound} of episodes")
        simulators = simulator_list(findings.values(method, phase, "simulator"))
        row = {"Measure": label, "Published": published, "Ours": ours}
        rows.append(row | {SEEDS: seed_list(values.index), SIMULATOR: simulators})
    return Table(PUBLISHED, title, rows if any(row[SEEDS] for row in rows) else [], note)


def differences(findings: Findings, method: str, published: Mapping[str, str]) -> Table:
    """Those of the `published` settings that this run does not share. Their names are the ones used below."""
    task, agent = findings.task, findings.task.agent(method)
    model, cut, source = task.transformer, task.calibration, task.demonstrations
    threshold = f"{cut.threshold:g}" if cut.threshold else "a calibrated threshold"
    kind = "from a file" if source.file else f"{source.count:,}, {'annotated' if source.annotated else 'bare'}"
    ours = {
        "Simulator": getattr(task.env, "simulator", ""),
        "Demonstrations": kind,
        "Transformer": f"{model.layers} layers, {model.heads} heads, {model.optimiser}",
        "Allowed if": f"p{' / max p' * (cut.rule == 'relative')} > {threshold}",
        "Unfamiliar states": "narrow the mask" if cut.familiar_share else "not noticed",
        "Stress episodes": f"{task.stress.episodes.uniform:,}",
        "Training budget": " or ".join(
            f"{count:,} {unit}" for unit, count in (("episodes", agent.episodes), ("steps", agent.steps)) if count
        ),
        "Updates": "after each episode"
        if agent.rows == 1 and not agent.update_every
        else f"{agent.rows} episodes at once",
        "The agent sees": "the present" + " and averages of the past" * bool(agent.policy.traces),
        "Loss on blocked actions": "yes" if agent.blocked_weight else "no",
        "Evaluation episodes": f"{task.evaluation.episodes:,}",
    }
    rows = [
        {"Setting": setting, "Published": value, "This run": ours[setting]}
        for setting, value in published.items()
        if ours[setting] != value
    ]
    note = (
        "Counts compare only where the budgets agree. The demonstrations are never the dissertation's own, and it "
        "leaves some settings unstated. --env paper uses those that it gives."
    )
    return Table(PUBLISHED, "Where this run's settings differ", rows, note)


SHARED_SETTINGS = {
    "Unfamiliar states": "not noticed",
    "Updates": "after each episode",
    "The agent sees": "the present",
    "Loss on blocked actions": "no",
}
