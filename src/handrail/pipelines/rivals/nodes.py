import pandas as pd

from handrail.experiment.jobs import Jobs
from handrail.experiment.plan import Plan
from handrail.experiment.rivals import compare, rival_names
from handrail.experiment.store import Shelf
from handrail.reporting.blocks import Plot
from handrail.reporting.views import plots_of


def compare_rivals(plan: Plan, demos: Shelf) -> Jobs:
    settings = ["rivals", "transformer", "calibration", "stress.episodes"]
    return plan.jobs(
        plan.job(compare, (name, seed), plan.need(demos, seed), settings=settings, code=["shields", "agents"])
        for name in rival_names(plan.task)
        for seed in plan.seeds
    )


def tabulate_rivals(plan: Plan, runs: Shelf, demos: Shelf) -> pd.DataFrame:
    return pd.concat(entry.table("comparison") for entry in plan.current(runs, demos).values())


def plot_rivals(plan: Plan, *shelves: Shelf) -> list[Plot]:
    return plots_of("rivals", plan, shelves)
