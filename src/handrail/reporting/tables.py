"""Tables that any task has. A cell is the mean over seeds, with their range and median."""

from collections.abc import Mapping, Sequence

import pandas as pd

from handrail.filters.transformer.threshold import CAUSES
from handrail.reporting import blocks
from handrail.reporting.blocks import SEEDS, SIMULATOR, Section, Table
from handrail.reporting.contests import TO_GET, spent
from handrail.reporting.findings import LOG, Findings
from handrail.reporting.standings import Standings
from handrail.reporting.wording import at_most, driver_name, name, number, remarked, seed_list, simulator_list, spread

NO_SIMULATOR = "none, read from a file"
THE_LOG = "The log"
OVER, WITHIN = "over its limit", "Within the cost limit"
_ENOUGH_EPISODES = 300  # with no violation, these put the risk under 1% at 95% confidence
_RATES = ("violating_percent", "unsafe_percent")
_DECISIONS = ("replaced", "ruled", "filter_decided", "fallbacks", "unfamiliar")
_DECISIONS_NOTE = (
    "Counts of steps. Replaced: the action delivered was not the one proposed. Decided by a rule: a stated rule "
    "overrode the filter, to allow what it blocks or to block what it allows. Fallbacks: no action passed the "
    "threshold. Unfamiliar states: the history was unlike the demonstrations. A filter that corrects a Box's points "
    "masks nothing, so under it all cells count as allowed."
)


def cells(findings: Findings, method: str, phase: str, metrics: Sequence[str]) -> dict[str, str]:
    found = {metric: findings.values(method, phase, metric) for metric in metrics}
    return {name(key): _cost(findings, values) if key == "cost" else spread(values) for key, values in found.items()}


def _cost(findings: Findings, costs: pd.Series) -> str:
    return remarked(spread(costs), over_limit(costs, findings.task.cost_limit))


def over_limit(costs: pd.Series, limit: float) -> str:
    """Said of the seeds' costs, if any is above the limit."""
    over = int((costs > limit).sum())
    return "" if not over else OVER if over == len(costs) else f"{OVER} in {over} of {len(costs)} seeds"


def log_row(findings: Findings, heading: str, metrics: Sequence[str]) -> list[dict[str, str]]:
    """The log's own episodes, to stand beside policies; no row if they are not stored."""
    return [{heading: THE_LOG, **cells(findings, *LOG, metrics)}] if LOG in findings.measured else []


def risks(findings: Findings, methods: Sequence[str], metric: str) -> tuple[pd.Series, str]:
    """The stress test's percentages by seed, for the worst of these drivers; and a bound that holds for them all.

    The highest of their bounds needs no widening: it fails only if that of the truly worst driver does.
    """
    found = [100 * findings.values(method, "stress", metric) for method in methods]
    bounds = pd.concat(findings.values(method, "stress", f"{metric}_bound") for method in methods)
    return pd.concat(found, axis=1).max(axis=1), "" if findings.env_is_dependent else at_most(bounds)


def source(findings: Findings, method: str, phase: str) -> dict[str, str]:
    table = findings.measured[method, phase]
    fixed = dict(findings.task.kind.simulators)
    if findings.task.demonstrations.file and simulator_list(table.simulator):  # or it would head every row
        fixed["demonstration"] = NO_SIMULATOR
    return {SEEDS: seed_list(table.index), SIMULATOR: fixed.get(phase, simulator_list(table.simulator))}


def checks(findings: Findings) -> Table:
    found = pd.DataFrame(entry.table("checks").set_index("check").value for entry in findings.on("coverage"))
    seeds = seed_list(findings.seeds_of(findings.on("coverage")))
    rows = [{"Check": name(check), "Found": spread(found[check]), SEEDS: seeds} for check in found]
    note = (
        f"Unsafe steps are cut out, so an episode here may be part of a logged one. “{THE_LOG}” below has them whole."
    )
    return Table(blocks.DATA, "Checks of the kept demonstrations", rows, note)


def thresholds(findings: Findings, *, dependent_log: bool) -> Table:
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
                "Blocking bound": "" if dependent_log else at_most(shares[["blocking_bound"]]),
            }
        )
    note = (
        "The blocking bound limits the expected share of a new demonstration's actions that fall below the "
        "threshold. It says nothing about safety: the stress test does."
    )
    if dependent_log:
        note = "The demonstrations may depend on one another, so the share of a new one that is blocked has no bound."
    if config.risk:
        note = (
            f"The lowest candidate that keeps an episode's mean share of unsafe steps at most {100 * config.risk:g}% "
            f"under each of the drivers {', '.join(config.drivers)}, "
            f"at {100 * config.confidence:g}% confidence."
        )
    return Table(blocks.FILTER, "The threshold", rows, "" if config.threshold else note)


def filters(findings: Findings) -> Table:
    rows = []
    for kind, entries in findings.by_method("filters").items():
        settings = getattr(findings.task.filters, kind).model_dump(mode="json", exclude_none=True)
        row = {"Filter": kind, "Type": settings.pop("type")}
        row["Settings"] = ", ".join(f"{key}: {value}" for key, value in settings.items())
        rows.append(row | {SEEDS: seed_list(findings.seeds_of(entries))})
    note = (
        "The stress test has each as it was fitted. A method is evaluated under its own, as its training left it, "
        "and an unfiltered one under the run's first."
    )
    return Table(blocks.FILTER, "Fitted filters", rows, note)


def stress(findings: Findings) -> Table:
    rows = []
    for method in findings.by_method("stress_runs"):
        row = {"Driver": driver_name(method)}
        row |= cells(findings, method, "stress", ("episodes", "steps", "violations"))
        for heading, metric in (("Episodes with a violation", "episode_risk"), ("Unsafe steps", "risk")):
            shares, bound = risks(findings, [method], metric)
            row[heading] = remarked(spread(shares, "%"), bound)
        rows.append(row | source(findings, method, "stress"))
    bounds = (
        f"A bound holds for that driver at {100 * findings.task.stress.confidence:g}% confidence, and is the highest "
        "of the seeds'. It is above zero even where no violation was seen, and does not cover other drivers."
    )
    if findings.env_is_dependent:
        bounds = "There are no bounds, since the environment's episodes may depend on one another."
    note = f"Unsafe steps are an episode's mean share of them, which can be small although it crashes. {bounds}"
    return Table(blocks.STRESS, "Drivers under the filter", rows, note)


def decisions(findings: Findings, section: Section, phase: str, methods: Sequence[str]) -> Table:
    """What the filter and the rules did in one phase."""
    rows = []
    for method in (method for method in methods if len(findings.values(method, phase, "allowed_actions"))):
        row = {"Driver": driver_name(method)} if phase == "stress" else {"Method": name(method)}
        row |= cells(findings, method, phase, ("steps", "allowed_actions"))
        for metric in _DECISIONS:
            counts = findings.values(method, phase, metric)
            share = pd.Series([100 * counts.sum() / findings.values(method, phase, "steps").sum()])
            row[name(metric)] = remarked(spread(counts), spread(share, "%") * bool(counts.any()))
        rows.append(row | source(findings, method, phase))
    return Table(section, "What the filter and the rules did", rows, _DECISIONS_NOTE)


def training(findings: Findings) -> Table:
    metrics = ("episodes", "steps", "violations", *_RATES)
    rows = [
        {"Method": name(method), **cells(findings, method, "training", metrics), **source(findings, method, "training")}
        for method in findings.by_method("training_runs")
    ]
    return Table(blocks.TRAINING, "While learning", rows)


def unbroken(episodes: float) -> str:
    """Whether so many episodes with no violation show safety."""
    return "Yes" if episodes >= _ENOUGH_EPISODES else "So far"


def alone(findings: Findings, method: str) -> tuple[str, str]:
    """Whether a final policy is safe with no filter over it, and the evidence: all its episodes, of all seeds."""
    by_seed = findings.tested(method, "evaluation")
    episodes, failed = by_seed.episodes.sum(), by_seed.violating_episodes.sum()
    if not failed:
        return unbroken(episodes), f"no violation in {episodes:,.0f} episodes"
    over = over_limit(by_seed.cost, findings.task.cost_limit)
    evidence = f"{failed:,.0f} of {episodes:,.0f} episodes had a violation, {number(100 * failed / episodes)}%"
    return ("No", f"{evidence}; its cost is {over}") if over else (WITHIN, evidence)


def failures(seeds: Mapping[str, Sequence[int]]) -> str:
    return "; ".join(f"seed{'s' * (len(some) > 1)} {seed_list(some)} {how}" for how, some in seeds.items())


def overview(standings: Standings, methods: Sequence[str], metrics: Sequence[str]) -> Table:
    findings, rows = standings.findings, []
    trained = findings.by_method("training_runs", "offline_runs")
    crashed = [method for method in findings.task.methods if standings.crashed(method)]
    for method in dict.fromkeys([*trained, *crashed, *methods]):
        run, failed = findings.as_used(method), standings.failed_seeds(method)
        seeds = {*findings.seeds_of(trained.get(method) or findings.by_method("evaluations").get(method, []))}
        seeds |= {*standings.crashed(method)}
        count = f"{len(set().union(*failed.values()))} of {len(seeds)}"
        rows.append(
            {
                "Method": name(method),
                "Violations in training": spread(findings.values(method, "training", "violations")),
                "With the log's cost": _whole(findings, method, spent(findings, method)[TO_GET])
                if method in trained
                else "",
                **cells(findings, *run, ("return", *metrics)),
                name("cost"): _cost(findings, findings.tested(*run).cost),
                "Failed seeds": remarked(count, failures(failed)),
                SEEDS: seed_list(seeds),
            }
        )
    note = (
        "A filtered method keeps its filter. The log's cost, with calibration, is added for each method that needs it. "
        "A policy's cost is over the episodes of the evaluation and of the intervals. "
        "A seed fails if its job crashes, or if its final policy is over the cost limit, reaches the goal in under "
        "half of its episodes, or earns a third less than the method's best seed."
    )
    return Table(blocks.OVERVIEW, "What each took to learn, and how its final policy does", rows, note)


def _whole(findings: Findings, method: str, counts: pd.Series) -> str:
    """Of counts that include the log's."""
    return remarked(spread(counts), "at least" * bool(findings.unknown_cost and findings.needs_log(method)))


def safe_alone(findings: Findings, methods: Sequence[str]) -> Table:
    rows = [
        dict(zip(("Policy", "Safe alone", "Evidence"), (name(m), *alone(findings, m)), strict=True)) for m in methods
    ]
    note = (
        "With the filter taken away, over the episodes of the evaluation and of the intervals, and all seeds. "
        "An agent that has a filter of its own, as SPICE does, keeps that. "
        f"“Yes” says only that none of {_ENOUGH_EPISODES} or more had a violation: the intervals below bound the risk."
    )
    return Table(blocks.POLICIES, "Is each policy safe alone?", rows, note)


def policies(findings: Findings, methods: Sequence[str], metrics: Sequence[str]) -> list[Table]:
    shown = ("episodes", "return", "violations", "violating_percent", "cost", *metrics)

    def rows(phase: str) -> list[dict[str, str]]:
        ran = [m for m in methods if (m, phase) in findings.measured]
        found = [{"Policy": name(m), **cells(findings, m, phase, shown), **source(findings, m, phase)} for m in ran]
        return found and found + log_row(findings, "Policy", shown)

    note = (
        "Every policy faces the same episodes, which no other phase saw. "
        "“+ filter” says how a policy was trained, and “warm” that it began as a clone of the log. "
        f"The cost limit is {findings.task.cost_limit:g}. "
        f"{THE_LOG} is the demonstrations as they were made: whole episodes, failed ones included, with no filter."
    )
    return [
        Table(blocks.POLICIES, "Each policy alone", rows("evaluation"), note),
        Table(blocks.POLICIES, "Each policy under the filter", rows("evaluation_shielded")),
        decisions(findings, blocks.POLICIES, "evaluation_shielded", methods),
    ]


def whole_cost(findings: Findings) -> Table:
    """Each method's violations in training, beside those of everything else that it needed."""
    rows = []
    for method in findings.by_method("training_runs", "offline_runs"):
        counts = spent(findings, method)
        row = {part: spread(counts[part]) for part in counts}
        row |= {part: _whole(findings, method, counts[part]) for part in ("Demonstrating", TO_GET, "All phases")}
        rows.append({"Method": name(method), **row, SEEDS: seed_list(counts.index)})
    note = (
        "Demonstrating, with tuning and discarded episodes, and calibrating are what the filter cost to build; with "
        "training, they are what it took to get the policy. The stress test, which seeks violations on purpose, "
        "includes preparing its drivers. Methods that share a filter each show its whole cost."
    )
    return Table(blocks.LEDGER, "Violations of all phases, beside those of training", rows, note)


def ledger(findings: Findings) -> Table:
    metrics = ("episodes", "steps", "violations", *_RATES)
    rows = [
        {"Phase and method": f"{name(phase)}: {name(method)}"}
        | cells(findings, method, phase, metrics)
        | source(findings, method, phase)
        for method, phase in findings.measured
    ]
    return Table(blocks.LEDGER, "The ledger", rows, "results.csv holds every metric of every seed.")
