from handrail.experiment.filtering import fit_weights
from handrail.experiment.plan import Plan
from handrail.runs.jobs import Jobs
from handrail.runs.store import Store


def train_transformer(plan: Plan, demos: Store) -> Jobs:
    return plan.jobs(
        plan.job(fit_weights, seed, plan.need(demos, seed), settings=["transformer"], code=["shields/transformer"])
        for seed in plan.seeds
    )
