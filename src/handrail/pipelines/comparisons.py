"""Two side branches, which each end in a table and a figure: simpler filters, and other cost limits."""

import pandas as pd

from handrail.experiment import rivals, sweep
from handrail.experiment.plan import Plan
from handrail.pipelines.stages import STAGES, NodeSpec
from handrail.reporting.gallery import Gallery, Pictures
from handrail.reporting.page import plots_of
from handrail.runs.entries import Index
from handrail.runs.store import Store


def compare_rivals(plan: Plan, demos: Store, *, store: Store) -> Index:
    """Fit simpler filters to shares of the demonstrations, and stress-test each."""
    jobs = []
    for name, kind in rivals.rivals_of(plan.task, plan.filters).items():
        settings = ["rivals", "stress.episodes", *(plan.fitting(kind) if kind else ())]
        jobs += plan.per_seed(rivals.compare, demos, method=name, settings=settings)
    return store.map(jobs, plan.backend)


def tabulate_rivals(plan: Plan, runs: Store, demos: Store) -> pd.DataFrame:
    """List each filter's metrics, by driver and number of demonstrations."""
    return pd.concat(entry.table("comparison") for entry in plan.current(runs, demos).values())


def plot_rivals(plan: Plan, *stores: Store, store: Gallery) -> Pictures:
    """Draw each filter's results over the number of demonstrations."""
    return store.draw(plots_of("rivals", plan, stores))


def sweep_cost_limits(plan: Plan, *, store: Store) -> Index:
    """Train and evaluate each constrained method under each cost limit."""
    jobs = []
    for run, method in sweep.runs_of(plan.task, plan.methods).items():
        settings = [f"agents.{method}", f"tuned.{method}", "sweep.budget_share", "evaluation.episodes"]
        jobs += plan.per_seed(sweep.train_under_limit, method=run, settings=settings)
    return store.map(jobs, plan.backend)


def tabulate_sweep(plan: Plan, runs: Store) -> pd.DataFrame:
    """List each method's metrics, by cost limit."""
    return sweep.tabulate(plan.current(runs).values(), plan.task)


def plot_sweep(plan: Plan, runs: Store, *, store: Gallery) -> Pictures:
    """Draw return and cost over training, under each cost limit."""
    return store.draw(plots_of("sweep", plan, [runs]))


RIVALS = {
    "safe_data": STAGES["safe_data"],
    "rivals": [
        NodeSpec(compare_rivals, ["demonstrations"], "rival_runs"),
        NodeSpec(tabulate_rivals, ["rival_runs", "demonstrations"], "rivals"),
        NodeSpec(plot_rivals, ["rival_runs", "demonstrations"], "rivals_figure"),
    ],
}
SWEEP = {
    "sweep": [
        NodeSpec(sweep_cost_limits, [], "sweep_runs"),
        NodeSpec(tabulate_sweep, ["sweep_runs"], "sweep"),
        NodeSpec(plot_sweep, ["sweep_runs"], "sweep_figure"),
    ]
}
