import pandas as pd

from handrail.envs.glucose.config import has_simglucose
from handrail.experiment.agents import OPEN_LOOP, REPLAY, baselines, dose_blindly, evaluate, replay
from handrail.experiment.cohort import evaluate_cohort
from handrail.experiment.guarantees import guarantee
from handrail.experiment.plan import Plan
from handrail.reporting.blocks import Plot
from handrail.reporting.findings import Findings
from handrail.reporting.gallery import Gallery
from handrail.reporting.guarantees import intervals
from handrail.reporting.page import render
from handrail.reporting.views import plots_of
from handrail.runs.entries import Entry
from handrail.runs.jobs import Jobs
from handrail.runs.store import Store


def _runs(plan: Plan, seed: int, filters: Store, online: Store, offline: Store) -> dict[str, Entry]:
    """The methods asked for, and any other stored run of this seed that is still current."""
    runs = {
        method: plan.need(offline if plan.task.method(method).offline else online, (method, seed), filters)
        for method in plan.methods
    }
    stored = plan.current(online, filters) | plan.current(offline)
    return runs | {key[0]: run for key, run in stored.items() if isinstance(key, tuple) and key[1] == seed}


def evaluate_policies(plan: Plan, filters: Store, online: Store, offline: Store) -> Jobs:
    jobs, task = [], plan.task
    work, settings, code = evaluate, ["evaluation.episodes", "evaluation.kept"], ["agents"]
    if task.env.type == "glucose_cohort":
        work, settings, code = evaluate_cohort, ["evaluation"], ["agents", "evaluation/clinical"]
    for seed in plan.seeds:
        model, runs = plan.need(filters, seed), _runs(plan, seed, filters, online, offline)
        filtered = [runs[name] for name in (*task.methods, *runs) if task.method(name).filter and name in runs]
        if task.env.type == "glucose" and task.evaluation.replay_episodes and filtered and has_simglucose():
            jobs.append(plan.job(replay, (REPLAY, seed), filtered[0], settings=["evaluation.replay_episodes"]))
        if task.env.type == "glucose":
            jobs.append(plan.job(dose_blindly, (OPEN_LOOP, seed), code=["agents"]))
        for method in [*runs, *baselines(task)]:
            jobs.append(plan.job(work, (method, seed), model, runs.get(method), settings=settings, code=code))
    return plan.jobs(jobs)


def guarantee_policies(plan: Plan, filters: Store, online: Store, offline: Store, evaluations: Store) -> Jobs:
    jobs, settings, code = [], ["guarantees", "cost_limit"], ["evaluation"]
    for seed in plan.seeds if plan.task.guarantee_episodes else ():
        model, runs = plan.need(filters, seed), _runs(plan, seed, filters, online, offline)
        for method in [*runs, *baselines(plan.task)]:
            inputs = model, runs.get(method), plan.need(evaluations, (method, seed), filters, online, offline)
            jobs.append(plan.job(guarantee, (method, seed), *inputs, settings=settings, code=code))
    return plan.jobs(jobs)


def tabulate_intervals(plan: Plan, *stores: Store) -> pd.DataFrame:
    return intervals(Findings.gather(plan, stores))


def tabulate_results(plan: Plan, *stores: Store) -> pd.DataFrame:
    return Findings.gather(plan, stores).results()


def plot_results(plan: Plan, *stores: Store) -> list[Plot]:
    return plots_of("evaluation", plan, stores)


def write_report(plan: Plan, *inputs: Store | Gallery) -> str:
    stores = [store for store in inputs if isinstance(store, Store)]
    return render(Findings.gather(plan, stores), [gallery for gallery in inputs if isinstance(gallery, Gallery)])
