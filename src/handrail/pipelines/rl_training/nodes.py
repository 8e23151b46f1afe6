from handrail.experiment.agents import train_online
from handrail.experiment.config import CONSTRAINED, agent_of
from handrail.experiment.jobs import Jobs
from handrail.experiment.plan import Plan
from handrail.experiment.store import Shelf

_OWN_SHIELDS = ["shields/correcting", "shields/precondition", "shields/safety_critic"]


def train_agents(plan: Plan, filters: Shelf) -> Jobs:
    return plan.jobs(
        plan.job(
            train_online,
            (method, seed),
            plan.need(filters, seed) if method.endswith("_st") else None,
            settings=[f"agents.{agent_of(method)}", f"tuned.{method}"]
            + ["cost_limit"] * (agent_of(method) in CONSTRAINED),
            code=["agents", "learning"] + _OWN_SHIELDS * method.startswith("spice"),
        )
        for method in plan.methods
        if not method.endswith("_offline")
        for seed in plan.seeds
    )
