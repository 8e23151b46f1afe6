import logging

import pandas as pd

from handrail.core.errors import HandrailError
from handrail.experiment.filtering import finish
from handrail.experiment.plan import Plan
from handrail.experiment.tuning.search import Search, Searches
from handrail.experiment.tuning.study import studies_in
from handrail.pipelines.calibration.nodes import choose_threshold
from handrail.pipelines.safe_data.nodes import collect_demonstrations
from handrail.pipelines.transformer_training.nodes import train_transformer
from handrail.reporting import tuning
from handrail.reporting.blocks import Plot
from handrail.runs.jobs import Jobs
from handrail.runs.store import Store

logger = logging.getLogger(__name__)


def _for(plan: Plan, *, offline: bool = False) -> Plan:
    """With the tuning seeds if a filtered method is tuned, or if asked an `offline` one; otherwise with none."""
    side = plan.tuning()
    needed = any(method.filter or (offline and method.offline) for method in map(plan.task.method, side.methods))
    side.seeds = side.seeds if needed else ()
    return side


def demonstrate_for_tuning(plan: Plan) -> Jobs:
    return collect_demonstrations(_for(plan, offline=True))


def fit_for_tuning(plan: Plan, demos: Store) -> Jobs:
    return train_transformer(_for(plan), demos)


def calibrate_for_tuning(plan: Plan, weights: Store, demos: Store) -> Jobs:
    return choose_threshold(_for(plan), weights, demos)


def finish_for_tuning(plan: Plan, calibration: Store) -> Jobs:
    return plan.jobs(plan.job(finish, seed, plan.need(calibration, seed)) for seed in _for(plan).seeds)


def run_studies(plan: Plan, demos: Store, filters: Store) -> Searches:
    side, searches = plan.tuning(), []
    for method in side.methods:
        store = filters if plan.task.method(method).filter else demos if plan.task.method(method).offline else None
        sources = {} if store is None else {seed: side.need(store, seed) for seed in side.seeds}
        if failed := [f"{source.name}: {source.failure}" for source in sources.values() if source.failure]:
            raise HandrailError(f"{plan.name}: tuning {method} needs every one of its seeds. {failed[0]}")
        searches.append(Search.of(side, method, sources))
    return Searches(searches)


def tabulate_trials(plan: Plan, studies: Store, *inputs: Store) -> pd.DataFrame:
    return tuning.trials_table(studies_in(plan.current(studies, *inputs)).values())


def choose_values(plan: Plan, studies: Store, *inputs: Store) -> str:
    summaries = {study: tuning.summary(study, inputs) for study in studies_in(plan.current(studies, *inputs)).values()}
    for study, summary in summaries.items():
        logger.log(logging.INFO if study.best else logging.WARNING, "%s %s: %s", plan.name, study.method, summary)
    return tuning.best_values(plan.name, summaries)


def plot_studies(plan: Plan, studies: Store, *inputs: Store) -> list[Plot]:
    return [plot for study in studies_in(plan.current(studies, *inputs)).values() for plot in tuning.plots(study)]
