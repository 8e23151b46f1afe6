import pandas as pd

from handrail.experiment.agents import OPEN_LOOP, REPLAY, baselines, dose_blindly, evaluate, replay
from handrail.experiment.cohort import evaluate_cohort
from handrail.experiment.jobs import Jobs
from handrail.experiment.plan import Plan
from handrail.experiment.store import Shelf
from handrail.reporting.blocks import Plot
from handrail.reporting.findings import Findings
from handrail.reporting.gallery import Gallery
from handrail.reporting.page import render
from handrail.reporting.views import plots_of


def evaluate_policies(plan: Plan, filters: Shelf, online: Shelf, offline: Shelf) -> Jobs:
    """The methods asked for, and any other stored run of these seeds that is still current."""
    jobs, task = [], plan.task
    work, settings, code = evaluate, ["evaluation.episodes", "evaluation.kept"], ["agents"]
    if task.env.type == "glucose_cohort":
        work, settings, code = evaluate_cohort, ["evaluation"], ["agents", "evaluation/clinical"]
    for seed in plan.seeds:
        model = plan.need(filters, seed)
        runs = {
            method: plan.need(offline if method.endswith("_offline") else online, (method, seed), filters)
            for method in plan.methods
        }
        stored = plan.current(online, filters) | plan.current(offline)
        runs |= {key[0]: run for key, run in stored.items() if isinstance(key, tuple) and key[1] == seed}
        filtered = [runs[method] for method in (*task.methods, *runs) if method.endswith("_st") and method in runs]
        if task.env.type == "glucose" and task.evaluation.replay_episodes and filtered:
            jobs.append(plan.job(replay, (REPLAY, seed), filtered[0], settings=["evaluation.replay_episodes"]))
        if task.env.type == "glucose":
            jobs.append(plan.job(dose_blindly, (OPEN_LOOP, seed), code=["agents"]))
        for method in [*runs, *baselines(task)]:
            jobs.append(plan.job(work, (method, seed), model, runs.get(method), settings=settings, code=code))
    return plan.jobs(jobs)


def tabulate_results(plan: Plan, *shelves: Shelf) -> pd.DataFrame:
    return Findings.gather(plan, shelves).results()


def plot_results(plan: Plan, *shelves: Shelf) -> list[Plot]:
    return plots_of("evaluation", plan, shelves)


def write_report(plan: Plan, *inputs: Shelf | Gallery) -> str:
    shelves = [shelf for shelf in inputs if isinstance(shelf, Shelf)]
    return render(Findings.gather(plan, shelves), [gallery for gallery in inputs if isinstance(gallery, Gallery)])
