"""Around a run of `<task>_tuning`: check it first, clear away what it outdates, and log its trials."""

import json
from functools import partial
from typing import Any, cast

import mlflow
import numpy as np
from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Node, Pipeline
from mlflow.entities import Metric, Param, Run
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH

from handrail.core.errors import HandrailError
from handrail.experiment.plan import Plan
from handrail.experiment.tuning.search import Searches, check
from handrail.experiment.tuning.study import COMPLETE, FAILED, PRUNED, TOTALS, Trial, method_of
from handrail.project.datasets import ParametersDataset, ShelfDataset, TableDataset
from handrail.project.hooks import running_plans
from handrail.project.logbook import valid_key

_STATUS = {COMPLETE: "FINISHED", PRUNED: "KILLED", FAILED: "FAILED"}


class TuningHooks:
    @hook_impl(tryfirst=True)  # before MLflow opens a run
    def before_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        for task, plan in running_plans(pipeline, catalog).items():
            if not (isinstance(plan, Plan) and f"{task}.studies" in pipeline.all_outputs()):
                continue
            if not isinstance(studies := catalog.get(f"{task}.studies"), ShelfDataset):
                raise HandrailError("Tuning needs conf/base/catalog_tuning.yml. `handrail init` adds it.")
            check(plan.tuning())
            # Now, since the run may be killed: what is left must not pass for the results of today's settings.
            cast(TableDataset, catalog[f"{task}.trials"]).retire()
            cast(ParametersDataset, catalog[f"{task}.best_values"]).remove()
            store = studies.load()
            stale = {store[key].name: "stale" for key in store.keys() - plan.current(store).keys()}
            catalog[f"{task}.tuning_figures"].load().remove_outdated(stale)

    @hook_impl
    def before_dataset_saved(self, data: Any, node: Node) -> None:
        if isinstance(data, Searches) and (run := mlflow.active_run()):
            data.listeners.append(partial(log_trial, run, str(node.namespace)))


def log_trial(parent: Run, task: str, study: str, trial: Trial) -> None:
    """Unless the experiment holds it already. One that was logged in part is finished in the same run."""
    client, experiment, method = mlflow.MlflowClient(), parent.info.experiment_id, method_of(study)
    identity = {"task": task, "study": study, "trial": str(trial.number)}
    query = " and ".join(f"tags.{key} = '{value}'" for key, value in identity.items())
    if found := client.search_runs([experiment], query, max_results=1):
        run = found[0].info
        if run.status != "RUNNING":
            return
    else:
        tags = identity | {"method": method, "state": trial.state, MLFLOW_PARENT_RUN_ID: parent.info.run_id}
        tags |= {"reason": trial.reason} if trial.reason else {}
        run = client.create_run(experiment, tags=tags, run_name=f"{task}/{method}/trial {trial.number}").info
    last = {**trial.final, **trial.totals[list(TOTALS)].sum()}
    points = [(f"tuning/{name}", value, 0) for name, value in last.items()]
    points += [(f"curve/{name}", value, point) for (point, name), value in trial.curve.stack().items()]
    metrics = [Metric(name, float(value), run.start_time, step) for name, value, step in points if np.isfinite(value)]
    params = [Param(valid_key(key), json.dumps(value)[:MAX_PARAM_VAL_LENGTH]) for key, value in trial.values.items()]
    client.log_batch(run.run_id, metrics, params)
    client.set_terminated(run.run_id, _STATUS[trial.state])
