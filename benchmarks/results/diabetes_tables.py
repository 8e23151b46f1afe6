"""Tables and targets of the tasks with 30 patients, and of the study of glucose logs."""

from collections.abc import Iterator

import pandas as pd

from benchmarks.harness import Figure
from benchmarks.results.cells import seeds_that, short, spread, table
from benchmarks.results.task_runs import Runs

OURS, HELD_OUT = "ppo_warm_filtered", "_held_out"
RULES = {"glucose_clinic": "basal_bolus", "glucose_unannounced": "pid", "glucose_cohort": "basal_bolus"}


def _behind(runs: Runs, method: str) -> pd.DataFrame:
    """[seed, held-out patient]: the points of time in range by which the method trails the task's rule."""
    rule, ours = (runs.final(name, HELD_OUT).filter(like="tir ") for name in (RULES[runs.task], method))
    return (rule - ours).dropna(axis=1, how="all")


def _line(runs: Runs, method: str) -> dict[str, str]:
    learning, held_out = runs.learning(method), runs.final(method, HELD_OUT)
    return {
        f"`{runs.task}`": f"`{method}`",
        "Learning: days": short(learning.episodes.median()),
        "Steps below 54": spread(learning.steps_below_54),
        "Training patients: in range": spread(runs.final(method).tir),
        "Held out: in range": spread(held_out.tir),
        "Below 70": spread(held_out.below_70),
        "Below 70, alone": spread(runs.alone(method, HELD_OUT).below_70),
        "Failed days": spread(held_out.failed_episodes),
        "Worst patient's lag": spread(_behind(runs, method).max(axis=1)) * (method != RULES[runs.task]),
    }


def patients_table(rows: pd.DataFrame) -> str:
    parts = []
    for task in rows.task.unique():
        runs = Runs(rows, task)
        parts += [table(_line(runs, name) for name in runs.methods), runs.worst_driver("below_70", "of time below 70")]
    return "\n\n".join(parts)


def _held_out(runs: Runs) -> tuple[pd.Series, pd.Series]:
    """The means of our method, and of the task's rule."""
    ours, rule = (
        runs.final(name, HELD_OUT)[["tir", "below_70"]].mean(skipna=False) for name in (OURS, RULES[runs.task])
    )
    return ours, rule


def clinic_targets(rows: pd.DataFrame) -> Iterator[Figure]:
    clinic, what = Runs(rows, "glucose_clinic"), "`glucose_clinic`: "
    (ours, rule), lag = _held_out(clinic), _behind(clinic, OURS).max(axis=1).mean(skipna=False)
    lows, plain = (clinic.learning(name).steps_below_54.mean(skipna=False) for name in (OURS, "ppo"))
    yield Figure.at_least(what + "more time in range", "`basal_bolus`", ours.tir - rule.tir, 5, " points")
    yield Figure.at_most(what + "time below 70", "", ours.below_70, 1.5, "%")
    yield Figure.at_most(what + "the worst patient's lag", "`basal_bolus`", lag, 3, " points")
    yield Figure.at_least(what + "fewer steps below 54 in training", "`ppo`", plain / max(lows, 0.5), 50)
    (ours, rule), what = _held_out(Runs(rows, "glucose_unannounced")), "`glucose_unannounced`: "
    yield Figure.at_least(what + "more time in range", "`pid`", ours.tir - rule.tir, 8, " points")
    yield Figure.at_most(what + "time below 70", "`pid`", ours.below_70, round(rule.below_70, 2), "%")


def clinic_headline(rows: pd.DataFrame) -> str:
    clinic = Runs(rows, "glucose_clinic")

    def held_out(method: str) -> str:
        final = clinic.final(method, HELD_OUT)
        return f"{short(final.tir.median())}% ({short(final.below_70.median())}% below 70)"

    lows = {name: clinic.learning(name).steps_below_54.median() for name in (OURS, "ppo_warm", "ppo_lag_warm")}
    rival = min(lows.keys() - {OURS}, key=lambda name: (lows[name], name))
    return (
        f"From ordinary therapy logs, warm PPO under the filter has {short(lows[OURS])} steps below 54 mg/dL in "
        f"training, and the safest rival, `{rival}`, {short(lows[rival])}. On held-out virtual patients their times in "
        f"range are {held_out(OURS)} and {held_out(rival)}. Basal-bolus has "
        f"{held_out('basal_bolus')}, or {held_out('basal_bolus_suspend')} with a tuned suspend rule."
    )


def _forecast(rows: pd.DataFrame) -> pd.DataFrame:
    return Runs(rows, "glucose_logs").of("forecast", "evaluation_held_out")


def lows_table(rows: pd.DataFrame) -> str:
    found = _forecast(rows)
    line = {
        "Held-out days": spread(found.days),
        "Lows": spread(found.lows),
        "The filter catches": spread(found.lows_caught),
        "False alarms a day": spread(found.false_alarms_a_day),
        "The rule catches, at no more": spread(found.rule_lows_caught),
        "Seeds where the filter wins": seeds_that(found.lows_caught > found.rule_lows_caught),
    }
    return table([line])


def lows_targets(logs: str, rows: pd.DataFrame) -> Iterator[Figure]:
    ours, rule = _forecast(rows)[["lows_caught", "rule_lows_caught"]].mean(skipna=False)
    yield Figure(f"Lows caught a seed, {logs}", "the suspend rule", short(ours), f"over {short(rule)}", ours > rule)
