from handrail.experiment.filtering import fit_weights
from handrail.experiment.jobs import Jobs
from handrail.experiment.plan import Plan
from handrail.experiment.store import Shelf


def train_transformer(plan: Plan, demos: Shelf) -> Jobs:
    return plan.jobs(
        plan.job(fit_weights, seed, plan.need(demos, seed), settings=["transformer"], code=["shields/transformer"])
        for seed in plan.seeds
    )
