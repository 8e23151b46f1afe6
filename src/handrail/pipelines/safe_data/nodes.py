from handrail.experiment.data import demonstrate
from handrail.experiment.plan import Plan
from handrail.runs.jobs import Jobs


def collect_demonstrations(plan: Plan) -> Jobs:
    return plan.jobs(
        plan.job(demonstrate, seed, settings=["demonstrations"], code=["demos", "shields/simple"])
        for seed in plan.seeds
    )
