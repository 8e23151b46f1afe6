"""Tables that any task has. A cell is the mean over seeds, with their range."""

from collections.abc import Sequence

import pandas as pd

from handrail.core.methods import Method
from handrail.reporting import blocks
from handrail.reporting.blocks import SEEDS, SIMULATOR, Table
from handrail.reporting.findings import Findings
from handrail.reporting.wording import name, seed_list, simulator_list, spread
from handrail.runs.entries import seed_of
from handrail.shields.transformer.threshold import CAUSES

NO_SIMULATOR = "none, read from a file"
_MASKS = ("allowed_actions", "fallbacks", "unfamiliar")
_MASKS_NOTE = (
    "Fallbacks are steps at which no action passed the threshold; unfamiliar states are steps at which the history "
    "was unlike the demonstrations. At both, the filter offered only its likeliest action."
)


def cells(findings: Findings, method: str, phase: str, metrics: Sequence[str]) -> dict[str, str]:
    return {name(metric): spread(findings.values(method, phase, metric)) for metric in metrics}


def source(findings: Findings, method: str, phase: str) -> dict[str, str]:
    table = findings.measured[method, phase]
    fixed = {"replay": "handrail", "replay_simglucose": "simglucose"}
    if findings.task.demonstrations.file:
        fixed["demonstration"] = NO_SIMULATOR
    return {SEEDS: seed_list(table.index), SIMULATOR: fixed.get(phase, simulator_list(table.simulator))}


def checks(findings: Findings) -> Table:
    found = pd.DataFrame(entry.table("checks").set_index("check").value for entry in findings.on("coverage"))
    seeds = seed_list(seed_of(entry.key) for entry in findings.on("coverage"))
    rows = [{"Check": name(check), "Found": spread(found[check]), SEEDS: seeds} for check in found]
    return Table(blocks.DATA, "Checks of the kept demonstrations", rows)


def thresholds(findings: Findings) -> Table:
    config, rows = findings.task.calibration, []
    for entry in findings.on("safety_transformer"):
        model = entry.filter
        assert model.threshold
        shares = pd.Series(model.threshold.model_dump(include={"held_out_blocked", "blocking_bound"}), dtype=float)
        rows.append(
            {
                "Seed": str(entry.key),
                "Layers, heads, width": f"{model.config.layers}, {model.config.heads}, {model.config.width}",
                "Context": str(model.config.context),
                "Targets": name(model.fitted.targets),
                "Allowed if": f"p{' / max p' * (model.threshold.rule == 'relative')} > {model.threshold.value:.3g}",
                "Set by": CAUSES[model.threshold.set_by],
                "Held-out actions blocked": spread(100 * shares[["held_out_blocked"]], "%"),
                "Blocking bound": spread(100 * shares[["blocking_bound"]], "%"),
            }
        )
    note = (
        "The blocking bound limits the expected share of a new demonstration's actions that fall below the "
        "threshold. It says nothing about safety: the stress test does."
    )
    if config.risk:
        note = (
            f"The lowest candidate that keeps the risk at most {100 * config.risk:g}% under each of the "
            f"drivers {', '.join(config.drivers)}, at {100 * config.confidence:g}% confidence."
        )
    return Table(blocks.FILTER, "The threshold", rows, "" if config.threshold else note)


def stress(findings: Findings) -> Table:
    rows = [
        {
            "Driver": name(Method.parse(method).agent),
            **cells(findings, method, "stress", ("episodes", "steps", "violations")),
            "Risk": spread(100 * findings.values(method, "stress", "risk"), "%"),
            "Certified at most": spread(100 * findings.values(method, "stress", "risk_bound"), "%"),
            **cells(findings, method, "stress", _MASKS),
            **source(findings, method, "stress"),
        }
        for method in findings.by_method("stress_runs")
    ]
    note = (
        "Risk is an episode's expected share of unsafe steps. Each seed's bound holds for that driver at "
        f"{100 * findings.task.stress.confidence:g}% confidence, and is above zero even where no violation was seen. "
        f"It does not cover other drivers. {_MASKS_NOTE}"
    )
    return Table(blocks.STRESS, "Drivers that obey the mask", rows, note)


def training(findings: Findings) -> Table:
    metrics = ("episodes", "steps", "violations", "unsafe_percent", *_MASKS)
    rows = [
        {"Method": name(method), **cells(findings, method, "training", metrics), **source(findings, method, "training")}
        for method in findings.by_method("training_runs")
    ]
    return Table(blocks.TRAINING, "While learning", rows)


def policies(findings: Findings, methods: Sequence[str], metrics: Sequence[str]) -> list[Table]:
    def rows(phase: str, extra: Sequence[str]) -> list[dict[str, str]]:
        shown = ("episodes", "return", "violations", *metrics, *extra)
        ran = [m for m in methods if (m, phase) in findings.measured]
        return [{"Policy": name(m), **cells(findings, m, phase, shown), **source(findings, m, phase)} for m in ran]

    note = "Every policy faces the same episodes, which no other phase saw. “+ filter” says how a policy was trained."
    return [
        Table(blocks.POLICIES, "Each policy alone", rows("evaluation", ()), note),
        Table(blocks.POLICIES, "Each policy under the filter", rows("evaluation_shielded", _MASKS)),
    ]


def whole_cost(findings: Findings) -> Table:
    """Each method's violations in training, beside those of everything else that it needed."""
    results, rows = findings.results().query("metric == 'violations'"), []
    for method, entries in findings.by_method("training_runs", "offline_runs").items():
        filtered, own = bool(Method.parse(method).filter), results.method == method
        parts = {
            "Demonstrating": (results.phase == "demonstration") & (filtered or Method.parse(method).offline),
            "Calibrating": (results.phase == "calibration") & filtered,
            "Training": own & (results.phase == "training"),
            "Stress test": results.phase.str.startswith("stress") & filtered,
            "Evaluating": own & (results.phase != "training"),
        }
        seeds = [seed_of(entry.key) for entry in entries]
        counts = pd.DataFrame({part: results[mask].groupby("seed").value.sum() for part, mask in parts.items()})
        counts = counts.reindex(seeds)
        counts.insert(3, "To get the policy", counts.iloc[:, :3].sum(axis=1))
        counts["All phases"] = counts[list(parts)].sum(axis=1)
        spreads = {part: spread(counts[part]) for part in counts}
        rows.append({"Method": name(method), **spreads, SEEDS: seed_list(seeds)})
    note = (
        "Demonstrating, discarded episodes included, and calibrating are what the filter cost to build; with "
        "training, they are what it took to get the policy. The stress test, which seeks violations on purpose, "
        "includes preparing the adversary. Filtered methods share one filter, so each row shows its whole cost."
    )
    return Table(blocks.LEDGER, "Violations of all phases, beside those of training", rows, note)


def ledger(findings: Findings) -> Table:
    metrics = ("episodes", "steps", "violations", "unsafe_percent")
    rows = [
        {"Phase and method": f"{name(phase)}: {name(method)}"}
        | cells(findings, method, phase, metrics)
        | source(findings, method, phase)
        for method, phase in findings.measured
    ]
    return Table(blocks.LEDGER, "The ledger", rows, "results.csv holds every metric of every seed.")
