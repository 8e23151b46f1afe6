"""The search for each method's settings. A side branch, with seeds, demonstrations and filters of its own."""

import logging
from collections.abc import Callable
from functools import partial

import pandas as pd

from handrail.experiment.plan import Plan
from handrail.experiment.tuning.search import Search
from handrail.experiment.tuning.study import studies_in
from handrail.pipelines import stages
from handrail.pipelines.stages import NodeSpec
from handrail.project.mlflow_runs import log_trial
from handrail.reporting import tuning
from handrail.reporting.gallery import Gallery, Pictures
from handrail.runs.entries import Index
from handrail.runs.store import Store

logger = logging.getLogger(__name__)


def _side(plan: Plan, *, log: bool = False) -> Plan:
    """With the tuning seeds if a filtered method is tuned, or if asked any that reads the `log`; else with none."""
    side = plan.tuning()
    needed = any(kind.filter or (log and kind.reads_log) for kind in map(side.task.method, side.methods))
    side.seeds = side.seeds if needed else ()
    return side


def _reused(name: str, func: Callable, inputs: list[str], output: str, *, log: bool = False) -> NodeSpec:
    """A node of the task's own stages, on the side branch's seeds and datasets."""
    inputs = [f"tuning_{each}" for each in inputs]
    return NodeSpec(func, inputs, f"tuning_{output}", name=f"{name}_for_tuning", plan=partial(_side, log=log))


def _tune(side: Plan, store: Store, demos: Store, *filters: Store) -> Index:
    """The methods that have a filter, if `filters` are given, and otherwise the rest."""
    studies = set()
    for method in (name for name in side.methods if bool(side.task.method(name).filter) == bool(filters)):
        studies.add((search := Search(side, method, demos, *filters)).name)
        for trial in search.run(store):
            log_trial(side.name, search.name, trial, search.seconds[trial.number])
    return {key: entry for key, entry in store.items() if isinstance(key, tuple) and key[0] in studies}


def tune_unfiltered(plan: Plan, demos: Store, *, store: Store) -> Index:
    """Search for the best settings of each method that has no filter."""
    return _tune(plan.tuning(), store, demos)


def tune_filtered(plan: Plan, demos: Store, *filters: Store, store: Store) -> Index:
    """Search for the best settings of each method that learns under a filter."""
    return _tune(plan.tuning(), store, demos, *filters)


def tabulate_trials(plan: Plan, studies: Store, *inputs: Store) -> pd.DataFrame:
    """List every trial, with its values and its score."""
    return tuning.trials_table(studies_in(plan.current(studies, *inputs)).values())


def choose_values(plan: Plan, studies: Store, *inputs: Store) -> str:
    """Write each method's best values, as parameters to copy into conf/."""
    summaries = {study: tuning.summary(study, inputs) for study in studies_in(plan.current(studies, *inputs)).values()}
    for study, summary in summaries.items():
        logger.log(logging.INFO if study.best else logging.WARNING, "%s %s: %s", plan.name, study.method, summary)
    return tuning.best_values(plan.name, summaries)


def plot_studies(plan: Plan, studies: Store, *inputs: Store, store: Gallery) -> Pictures:
    """Draw each search."""
    current = studies_in(plan.current(studies, *inputs)).values()
    return store.draw([plot for study in current for plot in tuning.plots(study)])


_FILTERS = ["tuning_filters", "tuning_other_filters"]
_STUDIED = ["studies", "tuning_demonstrations", "tuning_calibration", *_FILTERS]
TUNING = {
    "tuning": [
        _reused("demonstrate", stages.collect_demonstrations, [], "demonstrations", log=True),
        _reused("fit", stages.train_transformer, ["demonstrations"], "weights"),
        _reused("fit_others", stages.fit_filters, ["demonstrations"], "other_filters"),
        _reused("calibrate", stages.choose_threshold, ["weights", "demonstrations"], "calibration"),
        _reused("finish", stages.finish_filter, ["calibration"], "filters"),
        NodeSpec(tune_unfiltered, ["tuning_demonstrations"], "unfiltered_studies", store="studies"),
        NodeSpec(tune_filtered, ["tuning_demonstrations", *_FILTERS], "filtered_studies", store="studies"),
        NodeSpec(stages.gather_runs, ["unfiltered_studies", "filtered_studies"], "studies", name="gather_studies"),
        NodeSpec(tabulate_trials, _STUDIED, "trials"),
        NodeSpec(choose_values, _STUDIED, "best_values"),
        NodeSpec(plot_studies, _STUDIED, "tuning_figures"),
    ]
}
