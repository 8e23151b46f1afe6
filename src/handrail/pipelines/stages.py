"""The stages of a task that has an environment, from its demonstrations to its report."""

from collections.abc import Iterable

import pandas as pd

from handrail.core.methods import TRANSFORMER, Method
from handrail.experiment import agents, data, filtering
from handrail.experiment.guarantees import guarantee
from handrail.experiment.plan import BasePlan, Plan
from handrail.pipelines.wiring import Step
from handrail.reporting.findings import Findings
from handrail.reporting.gallery import GALLERIES, Gallery, Pictures
from handrail.reporting.guarantees import intervals
from handrail.reporting.page import plots_of, render
from handrail.runs.entries import Entry, Index
from handrail.runs.jobs import Job
from handrail.runs.store import Store


def collect_demonstrations(plan: Plan, *, store: Store) -> Index:
    jobs = plan.per_seed(data.demonstrate, settings=["demonstrations"])
    return store.map(jobs, plan.backend)


def check_demonstrations(plan: Plan, demos: Store, *, store: Store) -> Index:
    return store.map(plan.per_seed(data.analyse, demos), plan.backend)


def train_transformer(plan: Plan, demos: Store, *, store: Store) -> Index:
    return store.map(plan.per_seed(filtering.fit_weights, demos, settings=["transformer"]), plan.backend)


def choose_threshold(plan: Plan, weights: Store, demos: Store, *, store: Store) -> Index:
    config = plan.task.calibration
    attacked = bool(config.risk) and "adversary" in config.drivers
    settings, uses = ["calibration"] + ["stress.adversary"] * attacked, [plan.task.stress.adversary] * attacked
    return store.map(plan.per_seed(filtering.calibrate, weights, demos, settings=settings, uses=uses), plan.backend)


def finish_filter(plan: Plan, calibration: Store, figures: Gallery | None = None, *, store: Store) -> Index:
    """Fails if no threshold can be certified, so it waits for the rollouts and the `figures` that show why."""
    return store.map(plan.per_seed(filtering.finish, calibration), plan.backend)


def stress_filter(plan: Plan, filters: Store, *, store: Store) -> Index:
    jobs = []
    for driver in filtering.stress_episodes(plan.task):
        settings = [f"stress.episodes.{driver}", "stress.confidence", "stress.worst_kept"]
        settings += ["stress.episodes.uniform"] * (getattr(plan.task.stress.episodes, driver) is None)
        settings += ["stress.adversary"] * (driver in ("adversary", "constant"))
        method, uses = Method(driver, TRANSFORMER).name, [plan.task.stress.adversary] * (driver == "adversary")
        jobs += plan.per_seed(filtering.stress, filters, method=method, settings=settings, uses=uses)
    return store.map(jobs, plan.backend)


def _trainings(plan: Plan, methods: Iterable[str], source: Store | None) -> list[Job]:
    jobs = []
    for method in methods:
        kind, agent = plan.task.method(method), plan.task.agent(method).agent_class
        work = agents.train_on_demonstrations if kind.offline else agents.train_online
        settings = [f"agents.{kind.agent}", f"tuned.{method}"] + ["cost_limit"] * agent.constrained
        jobs += plan.per_seed(work, source, method=method, settings=settings, uses=[agent])
    return jobs


def train_offline(plan: Plan, demos: Store, *, store: Store) -> Index:
    return store.map(_trainings(plan, plan.methods_that(offline=True), demos), plan.backend)


def train_unfiltered(plan: Plan, *, store: Store) -> Index:
    return store.map(_trainings(plan, plan.methods_that(), None), plan.backend)


def train_filtered(plan: Plan, filters: Store, *, store: Store) -> Index:
    return store.map(_trainings(plan, plan.methods_that(filtered=True), filters), plan.backend)


def gather_runs(plan: Plan, unfiltered: Index, filtered: Index) -> Index:
    return unfiltered | filtered


def _runs(plan: Plan, seed: int, filters: Store, online: Store, offline: Store) -> dict[str, Entry]:
    """The methods asked for, and any other stored run of this seed that is still current."""
    runs = {
        method: plan.need(offline if plan.task.method(method).offline else online, (method, seed), filters)
        for method in plan.methods
    }
    stored = plan.current(online, filters) | plan.current(offline)
    return runs | {key[0]: run for key, run in stored.items() if isinstance(key, tuple) and key[1] == seed}


def evaluate_policies(plan: Plan, filters: Store, online: Store, offline: Store, *, store: Store) -> Index:
    jobs, task = [], plan.task
    for seed in plan.seeds:
        model, runs = plan.need(filters, seed), _runs(plan, seed, filters, online, offline)
        filtered = [runs[name] for name in (*task.methods, *runs) if task.method(name).filter and name in runs]
        jobs += task.kind.extra_jobs(plan, seed, filtered)
        for method in [*runs, *agents.baselines(task)]:
            inputs = model, runs.get(method)
            jobs.append(plan.job(agents.evaluate, (method, seed), *inputs, settings=task.kind.evaluation_reads))
    return store.map(jobs, plan.backend)


def guarantee_policies(
    plan: Plan, filters: Store, online: Store, offline: Store, evaluations: Store, *, store: Store
) -> Index:
    jobs = []
    for seed in plan.seeds if plan.task.guarantee_episodes else ():
        model, runs = plan.need(filters, seed), _runs(plan, seed, filters, online, offline)
        for method in [*runs, *agents.baselines(plan.task)]:
            inputs = model, runs.get(method), plan.need(evaluations, (method, seed), filters, online, offline)
            jobs.append(plan.job(guarantee, (method, seed), *inputs, settings=["guarantees", "cost_limit"]))
    return store.map(jobs, plan.backend)


def plot_coverage(plan: BasePlan, *stores: Store, store: Gallery) -> Pictures:
    return store.draw(plots_of("dataset_analysis", plan, stores))


def plot_calibration(plan: BasePlan, *stores: Store, store: Gallery) -> Pictures:
    return store.draw(plots_of("calibration", plan, stores))


def plot_worst_episodes(plan: BasePlan, *stores: Store, store: Gallery) -> Pictures:
    return store.draw(plots_of("stress_test", plan, stores))


def plot_results(plan: BasePlan, *stores: Store, store: Gallery) -> Pictures:
    return store.draw(plots_of("evaluation", plan, stores))


def tabulate_intervals(plan: Plan, *stores: Store) -> pd.DataFrame:
    return intervals(Findings.gather(plan, stores))


def tabulate_results(plan: BasePlan, *stores: Store) -> pd.DataFrame:
    return Findings.gather(plan, stores).results()


def write_report(plan: BasePlan, *inputs: Store | Gallery) -> str:
    stores = [store for store in inputs if isinstance(store, Store)]
    return render(Findings.gather(plan, stores), [gallery for gallery in inputs if isinstance(gallery, Gallery)])


_TRAINED = ["safety_transformer", "training_runs", "offline_runs"]
STAGES = {
    "safe_data": [Step(collect_demonstrations, [], "demonstrations")],
    "dataset_analysis": [
        Step(check_demonstrations, ["demonstrations"], "coverage"),
        Step(plot_coverage, ["coverage", "demonstrations"], "coverage_figures"),
        Step(train_offline, ["demonstrations"], "offline_runs"),
    ],
    "transformer_training": [Step(train_transformer, ["demonstrations"], "weights")],
    "calibration": [
        Step(choose_threshold, ["weights", "demonstrations"], "calibration"),
        Step(plot_calibration, ["weights", "calibration"], "calibration_figures"),
        Step(finish_filter, ["calibration", "calibration_figures"], "safety_transformer"),
    ],
    "stress_test": [
        Step(stress_filter, ["safety_transformer"], "stress_runs"),
        Step(plot_worst_episodes, ["stress_runs", "safety_transformer"], "stress_figures"),
    ],
    "rl_training": [
        Step(train_unfiltered, [], "unfiltered_runs", store="training_runs"),
        Step(train_filtered, ["safety_transformer"], "filtered_runs", store="training_runs"),
        Step(gather_runs, ["unfiltered_runs", "filtered_runs"], "training_runs"),
    ],
    "evaluation": [
        Step(evaluate_policies, _TRAINED, "evaluations"),
        Step(guarantee_policies, [*_TRAINED, "evaluations"], "guarantees"),
        Step(tabulate_intervals, Findings.STORES, "intervals"),
        Step(tabulate_results, Findings.STORES, "results"),
        Step(plot_results, Findings.STORES, "evaluation_figures"),
        Step(write_report, [*Findings.STORES, *GALLERIES], "report"),
    ],
}
