"""The stages of a task that has an environment, from its demonstrations to its report."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import pandas as pd

from handrail.core.methods import TRANSFORMER, Method
from handrail.experiment import agents, data, filtering
from handrail.experiment.guarantees import guarantee
from handrail.experiment.plan import BasePlan, Plan, Work
from handrail.reporting.findings import Findings
from handrail.reporting.gallery import GALLERIES, Gallery, Pictures
from handrail.reporting.guarantees import intervals
from handrail.reporting.page import plots_of, render
from handrail.runs.entries import Entry, Index
from handrail.runs.store import Store


class NodeSpec(NamedTuple):
    """`func(plan, *inputs)`. Datasets are named without the task.

    A node cannot read its own output, and Kedro saves only when it returns. So a function with the keyword `store`
    is handed what its output holds so far, to keep what is current and to store each result as it finishes.
    """

    func: Callable
    inputs: Sequence[str]
    output: str
    store: str | None = None  # in place of the output, where several nodes fill one dataset
    name: str | None = None  # in place of the function's, where it serves several nodes
    plan: Callable[[Any], BasePlan] | None = None  # from the task's plan to the one that the function gets


def collect_demonstrations(plan: Plan, *, store: Store) -> Index:
    """Read the task's log, or record its demonstrator, and mark the safe steps."""
    jobs = plan.per_seed(data.demonstrate, settings=plan.task.kind.demonstration_reads)
    return store.map(jobs, plan.backend)


def check_demonstrations(plan: Plan, demos: Store, *, store: Store) -> Index:
    """Measure which states and actions the demonstrations cover."""
    return store.map(plan.per_seed(data.analyse, demos), plan.backend)


def fit_filters(plan: Plan, demos: Store, *, store: Store) -> Index:
    """Fit each filter that the methods use, but for the Safety Transformer, which has stages of its own."""
    jobs = []
    for name in (name for name in plan.filters if name != TRANSFORMER):
        jobs += plan.per_seed(filtering.fit_filter, demos, method=name, settings=plan.fitting(name))
    return store.map(jobs, plan.backend)


def _for_transformer(plan: Plan, store: Store, work: Work, *inputs: Store, **made_with: Any) -> Index:
    return store.map(plan.per_seed(work, *inputs, **made_with) if TRANSFORMER in plan.filters else [], plan.backend)


def train_transformer(plan: Plan, demos: Store, *, store: Store) -> Index:
    """Train the Safety Transformer on the safe demonstrations."""
    settings = ["transformer", f"filters.{TRANSFORMER}"]
    return _for_transformer(plan, store, filtering.fit_weights, demos, settings=settings)


def choose_threshold(plan: Plan, weights: Store, demos: Store, *, store: Store) -> Index:
    """Choose how likely an action must be for the Safety Transformer to allow it."""
    config = plan.task.calibration
    attacked = bool(config.risk) and "adversary" in config.drivers
    settings, uses = ["calibration"] + ["stress.adversary"] * attacked, [plan.task.stress.adversary] * attacked
    return _for_transformer(plan, store, filtering.calibrate, weights, demos, settings=settings, uses=uses)


def finish_filter(plan: Plan, calibration: Store, figures: Gallery | None = None, *, store: Store) -> Index:
    """Store the Safety Transformer with its threshold.

    Fails if no threshold can be certified, so it waits for the rollouts and the `figures` that show why.
    """
    return _for_transformer(plan, store, filtering.finish, calibration)


def stress_filter(plan: Plan, *filters: Store, store: Store) -> Index:
    """Drive each filter with random, extreme and adversarial policies, and count the violations."""
    jobs = []
    for name, driver in product(plan.filters, filtering.stress_episodes(plan.task)):
        settings = [f"stress.episodes.{driver}", "stress.confidence", "stress.worst_kept"]
        settings += ["guarantees.assume_independent"]
        settings += ["stress.episodes.uniform"] * (getattr(plan.task.stress.episodes, driver) is None)
        settings += ["stress.adversary"] * (driver in ("adversary", "constant"))
        method, uses = Method(driver, name).name, [plan.task.stress.adversary] * (driver == "adversary")
        for seed in plan.seeds:
            model = plan.filter_for(method, seed, *filters)
            jobs.append(plan.job(filtering.stress, (method, seed), model, settings=settings, uses=uses))
    return store.map(jobs, plan.backend)


def _train(plan: Plan, store: Store, demos: Store | None, *filters: Store, **kind: bool) -> Index:
    """The methods of one `kind`. Each gets its filter and the demonstrations, where it uses them."""
    jobs = []
    for name, seed in product(plan.methods_that(**kind), plan.seeds):
        method, constrained = plan.task.method(name), plan.task.agent(name).agent_class.constrained
        settings = [f"agents.{method.agent}", f"tuned.{name}"] + ["cost_limit"] * constrained
        model = plan.filter_for(name, seed, *filters) if method.filter else None
        log = None if demos is None else plan.need(demos, seed)
        if method.offline:
            jobs.append(plan.job(agents.train_on_demonstrations, (name, seed), log, settings=settings))
        else:
            jobs.append(plan.job(agents.train_online, (name, seed), model, log, settings=settings))
    return store.map(jobs, plan.backend)


def train_offline(plan: Plan, demos: Store, *, store: Store) -> Index:
    """Train the offline methods on the demonstrations alone."""
    return _train(plan, store, demos, offline=True)


def train_unfiltered(plan: Plan, *, store: Store) -> Index:
    """Train the methods that use neither a filter nor the demonstrations."""
    return _train(plan, store, None)


def train_filtered(plan: Plan, *filters: Store, store: Store) -> Index:
    """Train the methods that learn under a filter."""
    return _train(plan, store, None, *filters, filtered=True)


def train_warm(plan: Plan, demos: Store, *, store: Store) -> Index:
    """Train the methods that start from a clone of the demonstrations, with no filter."""
    return _train(plan, store, demos, warm=True)


def train_warm_filtered(plan: Plan, demos: Store, *filters: Store, store: Store) -> Index:
    """Train the methods that start from a clone of the demonstrations, under a filter."""
    return _train(plan, store, demos, *filters, filtered=True, warm=True)


def gather_runs(plan: Plan, *parts: Index) -> Index:
    """Join the runs of each kind of method into one dataset."""
    return {key: entry for part in parts for key, entry in part.items()}


def _judged(plan: Plan, seed: int, online: Store, offline: Store, *filters: Store) -> dict[str, tuple[Entry, Any]]:
    """The filter and the run of each method asked for, each other stored run that is current, and each baseline."""
    runs: dict[str, Entry | None] = {
        method: plan.need(offline if plan.task.method(method).offline else online, (method, seed), *filters)
        for method in plan.methods
    }
    stored = plan.current(online, *filters) | plan.current(offline)
    runs |= {key[0]: run for key, run in stored.items() if isinstance(key, tuple) and key[1] == seed}
    runs |= dict.fromkeys(agents.baselines(plan.task))
    taught = [run for run in runs.values() if run and run.has_filter and plan.task.kind.judged_after_learning]
    return {
        method: (
            taught[0] if taught and not plan.task.method(method).filter else plan.filter_for(method, seed, *filters),
            run,
        )
        for method, run in runs.items()
    }


def evaluate_policies(plan: Plan, *trained: Store, store: Store) -> Index:
    """Play each final policy and baseline on fresh episodes, alone and under the filter."""
    jobs, task = [], plan.task
    for seed in plan.seeds:
        judged = _judged(plan, seed, *trained)
        filtered = [judged[name][1] for name in (*task.methods, *judged) if task.method(name).filter and name in judged]
        jobs += task.kind.extra_jobs(plan, seed, filtered)
        for method, inputs in judged.items():
            jobs.append(plan.job(agents.evaluate, (method, seed), *inputs, settings=task.kind.evaluation_reads))
    return store.map(jobs, plan.backend)


def guarantee_policies(plan: Plan, evaluations: Store, *trained: Store, store: Store) -> Index:
    """Play further episodes, for confidence intervals on each policy's return and risk."""
    jobs = []
    for seed in plan.seeds if plan.task.guarantee_episodes else ():
        for method, inputs in _judged(plan, seed, *trained).items():
            evaluation = plan.need(evaluations, (method, seed), *trained)
            jobs.append(plan.job(guarantee, (method, seed), *inputs, evaluation, settings=["guarantees", "cost_limit"]))
    return store.map(jobs, plan.backend)


def plot_coverage(plan: BasePlan, *stores: Store, store: Gallery) -> Pictures:
    """Draw what the demonstrations hold."""
    return store.draw(plots_of("dataset_analysis", plan, stores))


def plot_calibration(plan: BasePlan, *stores: Store, store: Gallery) -> Pictures:
    """Draw how the Safety Transformer was trained, and how its threshold was chosen."""
    return store.draw(plots_of("calibration", plan, stores))


def plot_worst_episodes(plan: BasePlan, *stores: Store, store: Gallery) -> Pictures:
    """Draw the stress test's worst episodes."""
    return store.draw(plots_of("stress_test", plan, stores))


def plot_results(plan: BasePlan, *stores: Store, store: Gallery) -> Pictures:
    """Draw the figures of training and evaluation."""
    return store.draw(plots_of("evaluation", plan, stores))


def tabulate_intervals(plan: Plan, *stores: Store) -> pd.DataFrame:
    """List the confidence intervals in one table."""
    return intervals(Findings.gather(plan, stores))


def tabulate_results(plan: BasePlan, *stores: Store) -> pd.DataFrame:
    """List every metric of every current run in one table."""
    return Findings.gather(plan, stores).results()


def write_report(plan: BasePlan, *inputs: Store | Gallery) -> str:
    """Write the task's report, as one page."""
    stores = [store for store in inputs if isinstance(store, Store)]
    return render(Findings.gather(plan, stores), [gallery for gallery in inputs if isinstance(gallery, Gallery)])


_FILTERS = ["safety_transformer", "filters"]
_TRAINED = ["training_runs", "offline_runs", *_FILTERS]
STAGES = {
    "safe_data": [NodeSpec(collect_demonstrations, [], "demonstrations")],
    "dataset_analysis": [
        NodeSpec(check_demonstrations, ["demonstrations"], "coverage"),
        NodeSpec(plot_coverage, ["coverage", "demonstrations"], "coverage_figures"),
        NodeSpec(train_offline, ["demonstrations"], "offline_runs"),
    ],
    "transformer_training": [
        NodeSpec(train_transformer, ["demonstrations"], "weights"),
        NodeSpec(fit_filters, ["demonstrations"], "filters"),
    ],
    "calibration": [
        NodeSpec(choose_threshold, ["weights", "demonstrations"], "calibration"),
        NodeSpec(plot_calibration, ["weights", "calibration"], "calibration_figures"),
        NodeSpec(finish_filter, ["calibration", "calibration_figures"], "safety_transformer"),
    ],
    "stress_test": [
        NodeSpec(stress_filter, _FILTERS, "stress_runs"),
        NodeSpec(plot_worst_episodes, ["stress_runs", *_FILTERS], "stress_figures"),
    ],
    "rl_training": [
        NodeSpec(train_unfiltered, [], "unfiltered_runs", store="training_runs"),
        NodeSpec(train_filtered, _FILTERS, "filtered_runs", store="training_runs"),
        NodeSpec(train_warm, ["demonstrations"], "warm_runs", store="training_runs"),
        NodeSpec(train_warm_filtered, ["demonstrations", *_FILTERS], "warm_filtered_runs", store="training_runs"),
        NodeSpec(gather_runs, ["unfiltered_runs", "filtered_runs", "warm_runs", "warm_filtered_runs"], "training_runs"),
    ],
    "evaluation": [
        NodeSpec(evaluate_policies, _TRAINED, "evaluations"),
        NodeSpec(guarantee_policies, ["evaluations", *_TRAINED], "guarantees"),
        NodeSpec(tabulate_intervals, Findings.STORES, "intervals"),
        NodeSpec(tabulate_results, Findings.STORES, "results"),
        NodeSpec(plot_results, Findings.STORES, "evaluation_figures"),
        NodeSpec(write_report, [*Findings.STORES, *GALLERIES], "report"),
    ],
}
