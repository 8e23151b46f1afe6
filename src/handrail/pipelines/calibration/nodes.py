from handrail.experiment.filtering import calibrate, finish
from handrail.experiment.jobs import Jobs
from handrail.experiment.plan import Plan
from handrail.experiment.store import Shelf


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


def finish_filter(plan: Plan, calibration: Shelf) -> Jobs:
    """Apart from `choose_threshold`, so that its rollouts are kept even if no threshold can be certified."""
    return plan.jobs(plan.job(finish, seed, plan.need(calibration, seed)) for seed in plan.seeds)
