import pandas as pd

from handrail.experiment.plan import Plan
from handrail.experiment.sweep import runs_of, tabulate, train_under_limit
from handrail.reporting.blocks import Plot
from handrail.reporting.views import plots_of
from handrail.runs.jobs import Jobs
from handrail.runs.store import Store


def sweep_cost_limits(plan: Plan) -> Jobs:
    return plan.jobs(
        plan.job(
            train_under_limit,
            (run, seed),
            settings=[f"agents.{method}", f"tuned.{method}", "sweep.budget_share", "evaluation.episodes"],
            code=["agents", "learning"],
        )
        for run, method in runs_of(plan.task, plan.methods).items()
        for seed in plan.seeds
    )


def tabulate_sweep(plan: Plan, runs: Store) -> pd.DataFrame:
    return tabulate(plan.current(runs).values(), plan.task)


def plot_sweep(plan: Plan, runs: Store) -> list[Plot]:
    return plots_of("sweep", plan, [runs])
