from handrail.experiment.filtering import calibrate, finish
from handrail.experiment.plan import Plan
from handrail.reporting.blocks import Plot
from handrail.reporting.gallery import Gallery
from handrail.reporting.views import plots_of
from handrail.runs.jobs import Jobs
from handrail.runs.store import Store


def choose_threshold(plan: Plan, weights: Store, demos: Store) -> Jobs:
    config = plan.task.calibration
    settings = ["calibration"] + ["stress.adversary"] * (bool(config.risk) and "adversary" in config.drivers)
    code = ["agents", "learning", "evaluation/bounds"] if config.risk else []
    return plan.jobs(
        plan.job(
            calibrate,
            seed,
            plan.need(weights, seed, demos),
            plan.need(demos, seed),
            settings=settings,
            code=code,
        )
        for seed in plan.seeds
    )


def finish_filter(plan: Plan, calibration: Store, figures: Gallery) -> Jobs:
    """Fails if no threshold can be certified, so it waits for the rollouts and the `figures` that show why."""
    return plan.jobs(plan.job(finish, seed, plan.need(calibration, seed)) for seed in plan.seeds)


def plot_calibration(plan: Plan, *stores: Store) -> list[Plot]:
    return plots_of("calibration", plan, stores)
