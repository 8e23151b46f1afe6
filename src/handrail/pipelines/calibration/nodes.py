from handrail.experiment.filtering import calibrate, finish
from handrail.experiment.jobs import Jobs
from handrail.experiment.plan import Plan
from handrail.experiment.store import Shelf
from handrail.reporting.blocks import Plot
from handrail.reporting.gallery import Gallery
from handrail.reporting.views import plots_of


def choose_threshold(plan: Plan, weights: Shelf, demos: Shelf) -> Jobs:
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


def finish_filter(plan: Plan, calibration: Shelf, figures: Gallery) -> Jobs:
    """Fails if no threshold can be certified, so it waits for the rollouts and the `figures` that show why."""
    return plan.jobs(plan.job(finish, seed, plan.need(calibration, seed)) for seed in plan.seeds)


def plot_calibration(plan: Plan, *shelves: Shelf) -> list[Plot]:
    return plots_of("calibration", plan, shelves)
