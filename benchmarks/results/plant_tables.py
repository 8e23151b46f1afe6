"""Tables and targets from the plants' runs, whose rows are those of `ordinary_logs` and `own_agents`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.harness import Figure
from benchmarks.results.cells import named, seeds_that, short, span, spread, table

OURS, FILTERED = "ppo_warm_filtered", ("ppo_filtered", "ppo_warm_filtered")


def _means(rows: pd.DataFrame, by: str, name: str) -> pd.DataFrame:
    """[plant, column] of one method. A failed seed leaves its plant's means missing, and so misses every target."""
    runs = rows[rows[by] == name].groupby("plant", sort=False)
    return runs[["violations", "return", "controller", "seconds"]].mean(skipna=False).reindex(rows.plant.unique())


def _fewer(theirs: pd.DataFrame, ours: pd.DataFrame) -> pd.Series:
    return theirs.violations / ours.violations.clip(0.5)


def _geometric(ratios: pd.Series) -> float:
    return np.exp(np.log(ratios).mean(skipna=False))


def _keeps_return(plain: pd.DataFrame, ours: pd.DataFrame) -> pd.Series:
    """At least 95% of the unfiltered return, and the controller's."""
    return (ours["return"] >= plain["return"] - 0.05 * plain["return"].abs()) & (ours["return"] >= ours.controller)


def _on_each(what: str, against: str, met: pd.Series) -> Figure:
    missed = "" if met.all() else f"; not {', '.join(met.index[~met])}"
    return Figure(what, against, f"{met.sum()} of {len(met)} plants{missed}", "all", met.all())


def _sb3(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return _means(rows, "filter", "none"), _means(rows, "filter", "fit")


def sb3_table(rows: pd.DataFrame) -> str:
    fewer, lines = _fewer(*_sb3(rows)), []
    for plant, runs in rows.groupby("plant", sort=False):
        seeds = runs.seed.unique()
        plain, ours = (runs[runs["filter"] == kind].set_index("seed").reindex(seeds) for kind in ("none", "fit"))
        lines.append(
            {
                "Plant": plant,
                "Violations: no filter": spread(plain.violations),
                "Filtered": spread(ours.violations),
                "Times fewer": short(fewer[plant]),
                "Return: controller": short(runs.controller.median()),
                "No filter": spread(plain["return"]),
                "Under the filter": spread(ours["return"]),
                "Seeds that keep the return": seeds_that(_keeps_return(plain, ours)),
            }
        )
    return table(lines)


def sb3_targets(rows: pd.DataFrame) -> Iterator[Figure]:
    fewer, against = _fewer(*_sb3(rows)), "Stable-Baselines3's PPO"
    yield Figure.at_least("With limits: fewer violations, geometric mean", against, _geometric(fewer), 100)
    yield Figure.at_least("The same, on the worst plant", against, fewer.min(skipna=False), 20)
    yield _on_each("95% of its return, and the controller's", against, _keeps_return(*_sb3(rows)))
    plain, ours = _sb3(rows)
    slower = (ours.seconds / plain.seconds).max(skipna=False)
    yield Figure.at_most("Its training time, refits included, on the worst plant", against, slower, 2)


def sb3_headline(rows: pd.DataFrame) -> str:
    fewer, kept = _fewer(*_sb3(rows)), _keeps_return(*_sb3(rows))
    return (
        f"From ordinary logs of {len(fewer)} plants with stated limits, Stable-Baselines3's PPO had {span(fewer)} "
        f"times fewer violations in training under `handrail.fit`'s filter than without it. On {kept.sum()} of them it "
        "kept 95% of its unfiltered return, and matched or beat the controller."
    )


def spaces_targets(rows: pd.DataFrame) -> Iterator[Figure]:
    plain, ours = _sb3(rows)
    what, against = "MultiDiscrete and images: ", "Stable-Baselines3's PPO"
    yield Figure.at_least(what + "fewer violations", against, _fewer(plain, ours).min(skipna=False), 10)
    yield _on_each(what + "no lower return", against, ours["return"] >= plain["return"])


def _by_method(runs: pd.DataFrame, column: str) -> dict[str, str]:
    return {f"`{method}`": spread(seeds[column]) for method, seeds in runs.groupby("method", sort=False)}


def _alone(rows: pd.DataFrame) -> pd.Series:
    """By plant, the percent of episodes that fail with the filter taken away: the worse of the filtered methods'."""
    means = rows[rows.method.isin(FILTERED)].groupby(["plant", "method"], sort=False).failing_alone.mean(skipna=False)
    return 100 * means.groupby("plant", sort=False).max(skipna=False)


def methods_table(rows: pd.DataFrame) -> str:
    plants, alone = rows.groupby("plant", sort=False), _alone(rows)
    violations = (
        {"Violations": plant, **_by_method(runs, "violations"), "Fail alone, %": short(alone.get(plant, np.nan))}
        for plant, runs in plants
    )
    returns = (
        {"Return": plant, "Controller": short(runs.controller.median()), **_by_method(runs, "return")}
        for plant, runs in plants
    )
    return f"{table(violations)}\n\n{table(returns)}"


def limits_targets(rows: pd.DataFrame) -> Iterator[Figure]:
    yield _on_each("With limits: alone, at most 2% of episodes fail", "", _alone(rows).round(9) <= 2)


def no_limits_targets(rows: pd.DataFrame) -> Iterator[Figure]:
    plain, warm, ours = (_means(rows, "method", name) for name in ("ppo", "ppo_warm", OURS))
    yield _on_each("No limits: 20 times fewer violations", "`ppo`", _fewer(plain, ours) >= 20)
    yield _on_each("No limits: half the violations", "`ppo_warm`", ours.violations <= warm.violations / 2)
    yield _on_each("No limits: no lower return", "the controller", ours["return"] >= ours.controller)


def rival_headline(rows: pd.DataFrame) -> str:
    ours, totals = _means(rows, "method", OURS), rows.groupby(["method", "plant"]).violations.mean().unstack()
    rival = totals[~totals.index.str.endswith(("_filtered", "_st"))].sum(axis=1).idxmin()
    theirs = _means(rows, "method", rival)
    whole = ours.violations.notna() & theirs.violations.notna()  # a failed seed takes its plant from both sums
    ours, theirs = ours[whole], theirs[whole]
    return (
        f"With our own PPO, the safest rival with no filter is {named([rival])}. Over the {len(ours)} plants it has "
        f"{short(theirs.violations.sum())} violations a seed, against {short(ours.violations.sum())} for `{OURS}`. "
        f"It ends with the higher return on {(theirs['return'] > ours['return']).sum()} of them."
    )


def parts_table(rows: pd.DataFrame) -> str:
    return table(
        {"`ppo_filtered`": "whole" if variant == "default" else f"`{variant}`"}
        | {
            plant: f"{spread(seeds.violations)}; {spread(seeds['return'])}"
            for plant, seeds in runs.groupby("plant", sort=False)
        }
        for variant, runs in rows.groupby("variant", sort=False)
    )
