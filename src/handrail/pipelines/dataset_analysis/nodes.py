from handrail.experiment.agents import train_on_demonstrations
from handrail.experiment.data import analyse
from handrail.experiment.plan import Plan
from handrail.reporting.blocks import Plot
from handrail.reporting.views import plots_of
from handrail.runs.jobs import Jobs
from handrail.runs.store import Store


def check_demonstrations(plan: Plan, demos: Store) -> Jobs:
    return plan.jobs(plan.job(analyse, seed, plan.need(demos, seed)) for seed in plan.seeds)


def train_offline(plan: Plan, demos: Store) -> Jobs:
    return plan.jobs(
        plan.job(
            train_on_demonstrations,
            (method, seed),
            plan.need(demos, seed),
            settings=[f"agents.{plan.task.method(method).agent}", f"tuned.{method}"],
            code=["agents", "learning"],
        )
        for method in plan.methods
        if plan.task.method(method).offline
        for seed in plan.seeds
    )


def plot_coverage(plan: Plan, *stores: Store) -> list[Plot]:
    return plots_of("dataset_analysis", plan, stores)
