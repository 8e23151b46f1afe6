from handrail.core.methods import TRANSFORMER, Method
from handrail.experiment.filtering import stress, stress_episodes
from handrail.experiment.plan import Plan
from handrail.reporting.blocks import Plot
from handrail.reporting.views import plots_of
from handrail.runs.jobs import Jobs
from handrail.runs.store import Store


def stress_filter(plan: Plan, filters: Store) -> Jobs:
    shared = ["stress.confidence", "stress.worst_kept"]
    return plan.jobs(
        plan.job(
            stress,
            (Method(driver, TRANSFORMER).name, seed),
            plan.need(filters, seed),
            settings=[f"stress.episodes.{driver}", *shared]
            + ["stress.episodes.uniform"] * (getattr(plan.task.stress.episodes, driver) is None)
            + ["stress.adversary"] * (driver in ("adversary", "constant")),
            code=["agents", "learning", "evaluation/bounds"],
        )
        for driver in stress_episodes(plan.task)
        for seed in plan.seeds
    )


def plot_worst_episodes(plan: Plan, *stores: Store) -> list[Plot]:
    return plots_of("stress_test", plan, stores)
