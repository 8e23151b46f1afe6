from handrail.experiment.data import demonstrate
from handrail.experiment.jobs import Jobs
from handrail.experiment.plan import Plan


def collect_demonstrations(plan: Plan) -> Jobs:
    return plan.jobs(
        plan.job(demonstrate, seed, settings=["demonstrations"], code=["demos", "shields/simple"])
        for seed in plan.seeds
    )
