"""Every experiment behind the manual: its work, the blocks of the manual that it fills, and its targets."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import handrail
from benchmarks import images, ordinary_logs, own_agents
from benchmarks.harness import Figure, targets
from benchmarks.plants import PLANTS
from benchmarks.projects import PROJECT
from benchmarks.results import crash_tables, diabetes_tables, dissertation_tables, plant_tables
from benchmarks.results.modules import Grid, Row, Timed
from benchmarks.results.pipelines import Pipeline
from benchmarks.results.records import Source
from handrail.core.files import digest
from handrail.experiment.components import user_code


class Experiment(NamedTuple):
    name: str  # and that of its table's block
    sources: Sequence[Source]
    table: Callable[[pd.DataFrame], str]
    targets: Callable[[pd.DataFrame], Iterable[Figure]] | None = None  # its rows of the block `targets`
    headline: Callable[[pd.DataFrame], str] | None = None  # the block `<name> headline`
    needs: Path | None = None  # data that the repository does not hold

    @property
    def stamp(self) -> str:
        return digest([source.stamp for source in self.sources])


def _library(key: Row) -> list[Any]:
    return [] if key["filter"] == "none" else [handrail.read_demonstrations, handrail.fit, handrail.ShieldedEnv]


def _components(key: Row) -> list[Any]:
    task = own_agents.task_of(key["plant"])
    code, method = user_code(task), task.method(key["method"])
    return [*code["env"], *code[f"agents.{method.agent}"], *code.get(f"filters.{method.filter}", ())]


def _sb3(plants: Sequence[str], seeds: int, run: Callable = ordinary_logs.run) -> Grid:
    return Grid(run, {"plant": plants, "filter": ["none", "fit"], "seed": range(seeds)}, _library)


def _own(plants: Sequence[str], methods: str, seeds: int, variants: Sequence[str] = ("default",)) -> Grid:
    axes = {"plant": plants, "method": methods.split(), "variant": variants, "seed": range(seeds)}
    return Grid(own_agents.run, axes, _components)


def _timings(rows: pd.DataFrame) -> str:
    figures = rows.reindex(columns=Figure._fields).dropna(subset="what").fillna("")
    return targets(Figure(*row) for row in figures.itertuples(index=False))


WITH_LIMITS = [name for name, plant in PLANTS.items() if plant.limits and name != "Oven"]
LANDERS = ["LunarLander", "LunarLanderContinuous"]
TIMID = "warm.exploration=0.05,warm.pace=0.3"  # of four settings, the safest on seed 100 that kept its return
GREEDY = "greedy_when_trained=true"  # as the unconstrained methods are
NO_LIMITS_PARTS = ["no_leash", "no_hindsight"]
WARM = ("ppo_warm", "ppo_lag_warm")
OFF_POLICY = ("seditor", "spice", "spice_csc")
TIMED = (
    "stress_bound",
    "devices",
    "simulator",
    "masked_ppo",
    "sac",
    "training",
    "scaling",
    "calls",
    "vectors",
    "lookahead",
    "exported",
    "notebook",
    "stages",
)
T1D_UOM = {  # each kind's file, its columns of times and values, and its unit
    "glucose": ("Glucose", "bg_ts", "value", "mmol/L"),
    "basal": ("Basal", "basal_ts", "basal_dose", "U/h"),
    "bolus": ("Bolus", "bolus_ts", "bolus_dose", "U"),
    "meals": ("Nutrition", "meal_ts", "carbs_g", "g"),
}
T1D_UOM_PARAMS = (
    "logs.date_order=day_first",
    *(
        f"logs.{kind}.{setting}"
        for kind, (file, time, value, unit) in T1D_UOM.items()
        for setting in (
            f"file=../../t1d_uom/UoM{file}2307.csv",
            f"columns.time={time}",
            f"columns.value={value}",
            f"unit={unit}",
        )
    ),
)

# The cheap and the headline ones come first, and the timings last, when numba has compiled everything.
EXPERIMENTS = (
    Experiment(
        "dissertation",
        [Pipeline(task, "0-4", also=WARM) for task in ("gridworld", "glucose")],
        dissertation_tables.both_tables,
        headline=dissertation_tables.headline,
    ),
    Experiment(
        "clinic",
        [Pipeline("glucose_clinic", "0-2"), Pipeline("glucose_unannounced", "0-2")],
        diabetes_tables.patients_table,
        diabetes_tables.clinic_targets,
        diabetes_tables.clinic_headline,
    ),
    Experiment("cohort", [Pipeline("glucose_cohort", "0-2")], diabetes_tables.patients_table),
    Experiment(
        "lows",
        [Pipeline("glucose_logs", "0-2", params=())],
        diabetes_tables.lows_table,
        partial(diabetes_tables.lows_targets, "simulated logs"),
    ),
    Experiment(
        "t1d_uom",
        [Pipeline("glucose_logs", "0-2", params=T1D_UOM_PARAMS, folder="t1d_uom")],
        diabetes_tables.lows_table,
        partial(diabetes_tables.lows_targets, "T1D-UOM"),
        needs=PROJECT / "data" / "t1d_uom",
    ),
    Experiment(
        "ordinary_logs",
        [_sb3(WITH_LIMITS, 5)],
        plant_tables.sb3_table,
        plant_tables.sb3_targets,
        plant_tables.sb3_headline,
    ),
    Experiment(
        "own_agents",
        [
            _own(WITH_LIMITS, "ppo ppo_warm", 5),
            _own(WITH_LIMITS, "ppo_lag_warm", 5, [GREEDY]),
            _own(WITH_LIMITS, "ppo_filtered ppo_warm_filtered", 5),
            _own(WITH_LIMITS, "ppo_st", 3),
        ],
        plant_tables.methods_table,
        plant_tables.limits_targets,
        plant_tables.rival_headline,
    ),
    Experiment(
        "no_limits",
        [
            _own(LANDERS[:1], "ppo ppo_warm", 5),
            _own(LANDERS[1:], "ppo", 5),
            _own(LANDERS[1:], "ppo_warm", 5, [TIMID]),
            _own(LANDERS, "ppo_lag_warm", 5, [GREEDY]),
            _own(LANDERS, "ppo_warm_filtered", 5),
            _own(["Walker2d"], "ppo ppo_warm ppo_warm_filtered", 3),
            _own(["Walker2d"], "ppo_lag_warm", 3, [GREEDY]),
            _own([*LANDERS, "Walker2d"], "ppo_st", 3),
        ],
        plant_tables.methods_table,
        plant_tables.no_limits_targets,
    ),
    Experiment("sb3_no_limits", [_sb3(LANDERS, 5), _sb3(["Walker2d"], 3)], plant_tables.sb3_table),
    Experiment(
        "mid_obstacle", [Pipeline("mid_obstacle", "0-4")], crash_tables.tasks_table, crash_tables.obstacle_targets
    ),
    Experiment(
        "courses",
        [Pipeline(task, "0-2", without=OFF_POLICY) for task in ("car_racing", "road_2d")],
        crash_tables.tasks_table,
        crash_tables.courses_targets,
    ),
    Experiment(
        "point_goal1",
        [
            Pipeline("point_goal1", "0-2"),
            Pipeline("point_goal1_logged", "0-2", also=WARM, without=("ppo", "ppo_lag", "cpo")),
        ],
        crash_tables.tasks_table,
        crash_tables.goal_targets,
        crash_tables.goal_headline,
    ),
    Experiment(
        "robots",
        [
            *(Pipeline(task, "0-2", without=("ppo", "ppo_lag")) for task in ("point_goal2", "car_goal1")),
            Pipeline("point_push1", "0-2", without=("ppo_lag",)),
        ],
        crash_tables.tasks_table,
        crash_tables.push_targets,
    ),
    Experiment(
        "paper", [Pipeline(task, "0", "paper") for task in ("gridworld", "glucose")], dissertation_tables.both_tables
    ),
    Experiment(
        "parts",
        [
            _own(
                ["Lane", "Pasteuriser"],
                "ppo_filtered",
                3,
                ["default", *(part for part in own_agents.PARTS if part not in NO_LIMITS_PARTS)],
            ),
            _own(LANDERS[:1], "ppo_filtered", 3, ["default", *NO_LIMITS_PARTS]),
        ],
        plant_tables.parts_table,
    ),
    Experiment(
        "spaces",
        [_sb3(["Oven"], 3), _sb3([images.PLANT], 3, images.run)],
        plant_tables.sb3_table,
        plant_tables.spaces_targets,
    ),
    Experiment("speed", [Timed(module) for module in TIMED], _timings),
)
