import pandas as pd

from handrail.experiment.plan import Plan
from handrail.experiment.rivals import compare, rival_names
from handrail.reporting.blocks import Plot
from handrail.reporting.views import plots_of
from handrail.runs.jobs import Jobs
from handrail.runs.store import Store


def compare_rivals(plan: Plan, demos: Store) -> Jobs:
    settings = ["rivals", "transformer", "calibration", "stress.episodes"]
    return plan.jobs(
        plan.job(compare, (name, seed), plan.need(demos, seed), settings=settings, code=["shields", "agents"])
        for name in rival_names(plan.task)
        for seed in plan.seeds
    )


def tabulate_rivals(plan: Plan, runs: Store, demos: Store) -> pd.DataFrame:
    return pd.concat(entry.table("comparison") for entry in plan.current(runs, demos).values())


def plot_rivals(plan: Plan, *stores: Store) -> list[Plot]:
    return plots_of("rivals", plan, stores)
