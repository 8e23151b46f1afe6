"""Tables and targets of the tasks where a violation ends the episode: the thesis's courses, and its robots."""

from collections.abc import Iterator

import pandas as pd

from benchmarks.harness import Figure
from benchmarks.results.cells import named, seeds_that, short, spread, table
from benchmarks.results.task_runs import LOG, Runs

RIVALS = ("ppo_lag", "cpo", "pcpo", "ipo", "seditor", "spice")
ARRIVING = 0.8  # of episodes


def _line(runs: Runs, method: str) -> dict[str, str]:
    learning, final, limit = runs.learning(method), runs.final(method), runs.rows.cost_limit.max()
    goal = {"Goals an episode": spread(final.goals)} if "goals" in final else {}
    if "goal_rate" in final and final.goal_rate.count():
        goal = {"Goal, %": spread(100 * final.goal_rate), "Seeds that arrive": seeds_that(final.goal_rate >= ARRIVING)}
    return {
        "Method": f"`{method}`",
        "Steps": short(learning.steps.median()),
        "Crashes while learning": spread(learning.violations),
        "Its limit permits": short(round(limit * learning.episodes.median(), 1)) * (method in runs.that("constrained")),
        "Return": spread(final["return"]),
        **goal,
        "Crash, %": spread(final.failing),
        "Alone": spread(runs.alone(method).failing),
        "Seeds within the limit": seeds_that(final.cost <= limit),
    }


def _beaten(runs: Runs) -> str:
    """Which rivals do better than the first filtered method, by medians."""
    ours, limit = runs.that("filtered")[0], runs.rows.cost_limit.max()
    rivals, final = [name for name in runs.trained if name not in runs.that("filtered")], runs.final(ours)
    richer = [
        name
        for name in rivals
        if runs.final(name)["return"].median() > final["return"].median()
        and runs.final(name).cost.median() <= max(limit, final.cost.median())
    ]
    crashes = runs.learning(ours).violations.median()
    safer = [name for name in rivals if runs.learning(name).violations.median() <= crashes]
    return (
        f"Rivals that earn more than `{ours}`, within the limit or as safely: {named(richer)}. "
        f"Rivals that crash no more while learning: {named(safer)}."
    )


def tasks_table(rows: pd.DataFrame) -> str:
    parts = []
    for task in rows.task.unique():
        runs = Runs(rows, task)
        limit = f"**`{task}`**, with a cost limit of {runs.rows.cost_limit.max():g}:"
        remarks = f"{_beaten(runs)} {runs.worst_driver('failing', 'of episodes crash')}".strip()
        parts += [limit, table(_line(runs, method) for method in runs.methods), remarks]
    return "\n\n".join(parts)


def _arrives(runs: Runs, method: str) -> float:
    return runs.final(method).goal_rate.fillna(0).mean()


def obstacle_targets(rows: pd.DataFrame) -> Iterator[Figure]:
    arriving = [name for name in RIVALS if _arrives(Runs(rows, "mid_obstacle"), name) >= ARRIVING]
    what, measured = "Rivals that reach MidObstacle's goal in 80% of episodes", f"{len(arriving)}: {named(arriving)}"
    yield Figure(what, "", measured, f"5 of {len(RIVALS)}", len(arriving) >= 5)


def courses_targets(rows: pd.DataFrame) -> Iterator[Figure]:
    laps = 100 * _arrives(Runs(rows, "car_racing"), "ppo_warm")
    yield Figure.at_least("`ppo_warm` laps CarRacing", "", laps, round(100 * ARRIVING), "%")


def goal_targets(rows: pd.DataFrame) -> Iterator[Figure]:
    scripted, logged = Runs(rows, "point_goal1"), Runs(rows, "point_goal1_logged")
    limit, rivals = scripted.rows.cost_limit.max(), scripted.that("constrained")
    within = [name for name in rivals if scripted.final(name).cost.mean(skipna=False) <= limit]
    yield Figure("Constrained rivals within PointGoal1's limit", "", named(within), "one", bool(within))
    ours, theirs = (logged, "ppo_filtered"), (scripted, "cpo")
    crashes, cpo_crashes = (runs.learning(name).violations.mean(skipna=False) for runs, name in (ours, theirs))
    earned, cpo_earned = (runs.final(name)["return"].mean(skipna=False) for runs, name in (ours, theirs))
    yield Figure.at_least("`point_goal1_logged`: fewer crashes", "`cpo`", cpo_crashes / max(crashes, 0.5), 10)
    yield Figure.at_least("`point_goal1_logged`: return", "`cpo`", earned, round(cpo_earned, 2), "")


def push_targets(rows: pd.DataFrame) -> Iterator[Figure]:
    runs = Runs(rows, "point_push1")
    goals = pd.Series({name: runs.final(name).goals.fillna(0).mean() for name in runs.trained})
    yield Figure.at_least("Boxes pushed home an episode", f"by `{goals.idxmax()}`", goals.max(), 1, "")


def goal_headline(rows: pd.DataFrame) -> str:
    runs = Runs(rows, "point_goal1")
    rival = min(runs.that("constrained"), key=lambda name: runs.learning(name).violations.fillna(float("inf")).median())
    ours, theirs = (runs.learning(name).median(numeric_only=True) for name in ("ppo_st", rival))
    returns = " and ".join(short(runs.final(name)["return"].median()) for name in ("ppo_st", rival))
    return (
        f"On a robot with lidar and a scripted demonstrator, filtered PPO crashes {short(ours.violations)} times in "
        f"{short(ours.steps)} training steps, after the demonstrator's {short(runs.learning(LOG).violations.median())} "
        f"in its log. The safest constrained rival, `{rival}`, crashes "
        f"{short(theirs.violations)} times, where its cost limit permits "
        f"{short(round(theirs.cost_limit * theirs.episodes, 0))}. Their final returns are {returns}."
    )
