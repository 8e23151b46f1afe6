"""Tables of the dissertation's two tasks."""

import pandas as pd

from benchmarks.results.cells import short, span, spread, table
from benchmarks.results.task_runs import Runs
from handrail.reporting.wording import seed_list


def _gridworld(runs: Runs) -> str:
    lines = (
        {
            "`gridworld`": f"`{method}`",
            "Trap hits while learning": spread(runs.learning(method).violations),
            "Alone: goal, %": spread(100 * alone.goal_rate),
            "Trapped, %": spread(alone.failing),
            "Steps": spread(alone.episode_length),
        }
        for method in runs.methods
        for alone in [runs.of(method, "evaluation")]
    )
    return f"{table(lines)}\n\n{runs.worst_driver('failing', 'of episodes are trapped')}"


def _glucose(runs: Runs) -> str:
    return table(
        {
            "`glucose`": f"`{method}`",
            "Unsafe steps while learning": spread(runs.learning(method).violations),
            "Alone: in range, %": spread(runs.of(method, "evaluation").tir),
            "In optimal range, %": spread(runs.of(method, "evaluation").tior),
            "Filtered: in optimal range, %": spread(runs.of(method, "evaluation_shielded").tior),
        }
        for method in runs.methods
    )


def _stress(runs: Runs) -> str:
    return table(
        {
            "Stress driver": f"`{driver}`",
            "Unsafe steps, %": spread(stress.unsafe),
            "95% bound": spread(100 * stress.risk_bound),
            "Doses allowed, of 15": spread(stress.allowed_actions),
        }
        for driver in runs.drivers
        for stress in [runs.of(driver, "stress")]
    )


def both_tables(rows: pd.DataFrame) -> str:
    glucose = Runs(rows, "glucose")
    parts = [_gridworld(Runs(rows, "gridworld")), _glucose(glucose), _stress(glucose)]
    if "max_bg_gap_mg_dl" in rows:
        gap = short(rows.max_bg_gap_mg_dl.max())
        parts.append(f"Replayed on simglucose, true glucose differs from our simulator's by at most {gap} mg/dL.")
    return "\n\n".join(parts)


def headline(rows: pd.DataFrame) -> str:
    grid, glucose = Runs(rows, "gridworld"), Runs(rows, "glucose")
    lines = (
        ("Gridworld: trap hits while learning", "0", grid.learning("reinforce_st").violations),
        ("Glucose: unsafe steps under random actions, %", "0.79", glucose.of("uniform_st", "stress").unsafe),
        ("Glucose: unsafe steps while training", "10,152", glucose.learning("ppo_st").violations),
        ("The same with no filter", "245,859", glucose.learning("ppo").violations),
        ("Glucose: the final policy's time in optimal range, %", "84.9", glucose.alone("ppo_st").tior),
    )
    return table(
        {"": what, "Fiorino's dissertation": published, f"Handrail, seeds {seed_list(glucose.seeds)}": span(ours)}
        for what, published, ours in lines
    )
