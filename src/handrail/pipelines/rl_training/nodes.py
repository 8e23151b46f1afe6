from handrail.experiment.agents import train_online
from handrail.experiment.plan import Plan
from handrail.runs.jobs import Jobs
from handrail.runs.store import Store

_OWN_SHIELDS = ["shields/correcting", "shields/precondition", "shields/safety_critic"]


def train_agents(plan: Plan, filters: Store) -> Jobs:
    return plan.jobs(
        plan.job(
            train_online,
            (method, seed),
            plan.need(filters, seed) if plan.task.method(method).filter else None,
            settings=[f"agents.{plan.task.method(method).agent}", f"tuned.{method}"]
            + ["cost_limit"] * plan.task.agent(method).agent_class.constrained,
            code=["agents", "learning"] + _OWN_SHIELDS * plan.task.agent(method).agent_class.shielded,
        )
        for method in plan.methods
        if not plan.task.method(method).offline
        for seed in plan.seeds
    )
