"""What a Kedro run tells MLflow. kedro-mlflow opens and closes the run; these hooks fill it."""

import os
import socket
from collections.abc import Collection, Generator
from pathlib import Path
from typing import Any

import click
import mlflow
from filelock import FileLock
from kedro.framework.context import KedroContext
from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Node, Pipeline
from mlflow.entities import Run
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NOTE
from omegaconf import OmegaConf
from sqlalchemy import URL

from handrail.core.files import atomic, remove_scratch
from handrail.project import descriptions
from handrail.project.datasets import ShelfDataset
from handrail.project.disk import check_writable
from handrail.project.hooks import command, path_of
from handrail.project.mlflow_runs import TaskRuns
from handrail.project.tasks import running_plans
from handrail.reporting.wording import seed_list


class TrackingHooks:
    def __init__(self) -> None:
        self._tasks: dict[str, TaskRuns] = {}
        self._copied: set[str] = set()  # the parameters that kedro-mlflow has logged to this run

    @hook_impl(wrapper=True)
    def after_context_created(self, context: KedroContext) -> Generator[None, Any, Any]:
        """Fill in what mlflow.yml leaves open, before kedro-mlflow reads it.

        The paths are absolute, or a notebook in another folder would start a second database.
        """
        self._context, loader = context, context.config_loader
        config = OmegaConf.create(loader["mlflow"])
        data_root = context.project_path / loader["globals"]["data_root"]
        folder, self._reporting = data_root / "mlflow", data_root / "08_reporting"
        defaults = {"tracking.experiment.name": "handrail" + f"-{context.env}" * (context.env not in (None, "local"))}
        if local := not OmegaConf.select(config, "server.mlflow_tracking_uri"):
            defaults["server.mlflow_tracking_uri"] = _uri(folder / "mlflow.db")
            defaults["tracking.experiment.create_experiment_kwargs.artifact_location"] = (folder / "artifacts").as_uri()
        for key, value in defaults.items():
            OmegaConf.update(config, key, str(OmegaConf.select(config, key) or value))
        loader["mlflow"] = OmegaConf.to_container(config)
        if (folder / "mlflow.db").exists() and not os.access(folder, os.W_OK):  # a notebook may still read
            return (yield)
        check_writable(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):  # two first runs would both create the tables
            if local and not (folder / "mlflow.db").exists():
                _create(folder / "mlflow.db")
            return (yield)

    @hook_impl(wrapper=True, specname="before_pipeline_run")
    def withhold_from_tags(self, run_params: dict[str, Any]) -> Generator[None, Any, Any]:
        return (yield from _withholding(run_params, ["runtime_params"]))

    @hook_impl(wrapper=True, specname="before_node_run")
    def withhold_from_params(self, inputs: dict[str, Any]) -> Generator[None, Any, Any]:
        """And those that it has logged: it would write each again for every node."""
        names = {name for name in inputs if name.startswith("params:")}
        again, self._copied = names & self._copied, names | self._copied
        return (yield from _withholding(inputs, names, again))

    @hook_impl(trylast=True)
    def before_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        self._catalog, run = catalog, mlflow.active_run()  # none if mlflow.yml turns tracking off
        self._run, self._failed, self._tasks, self._copied = run, False, {}, set()
        if not run:
            return
        if (artifacts := run.info.artifact_uri).startswith(("file:", "/")):
            check_writable(Path(local_file_uri_to_path(artifacts)))
        plans, place = running_plans(pipeline, catalog), f"{socket.gethostname()}:{self._reporting}"
        for name, plan in plans.items():
            runs = self._tasks[name] = TaskRuns(run, plan, place, catalog[f"{name}.demonstrations"].load)
            runs.close_killed_runs()
            runs.log_settings()
        _introduce(run, pipeline, seed_list(seed for plan in plans.values() for seed in plan.seeds))

    @hook_impl
    def after_dataset_saved(self, dataset_name: str, data: Any, node: Node) -> None:
        runs, path = self._tasks.get(str(node.namespace)), path_of(self._catalog, dataset_name)
        if runs and isinstance(self._catalog.get(dataset_name), ShelfDataset):
            for entry in data.values():
                self._failed |= bool(entry.failure)
                (runs.log_failure if entry.failure else runs.log_entry)(entry)
        elif runs and path and path.is_relative_to(self._reporting):
            runs.log_files(path, self._reporting)

    @hook_impl(wrapper=True)
    def after_pipeline_run(self, run_params: dict[str, Any]) -> Generator[None, Any, Any]:
        try:
            return (yield)
        finally:
            if self._run and self._failed and not mlflow.active_run():  # kedro-mlflow has called it finished
                mlflow.MlflowClient().set_terminated(self._run.info.run_id, "FAILED")
            if self._run:
                config, uri = self._context.mlflow, mlflow.get_tracking_uri()  # type: ignore[attr-defined]
                served = uri.startswith("http")
                site = descriptions.public(uri).rstrip("/") if served else f"http://{config.ui.host}:{config.ui.port}"
                start = "" if served else f"run {command('mlflow ui', run_params)}, and "
                click.echo(f"For the runs and models, {start}open")
                click.echo(f"  {site}/{descriptions.runs_page(self._run.info.experiment_id)}")


def _introduce(run: Run, pipeline: Pipeline, seeds: str) -> None:
    """Name and describe the pipeline's run and its experiment, where the user has not."""
    client, experiment = mlflow.MlflowClient(), run.info.experiment_id
    stages: dict[str, dict[str, None]] = {}
    for node in pipeline.nodes:
        stages.setdefault(str(node.namespace), {}).update(dict.fromkeys(node.tags))
    if run.info.run_name == "__default__":
        client.update_run(run.info.run_id, name="+".join(sorted(stages)))
    if MLFLOW_RUN_NOTE not in run.data.tags:
        client.set_tag(run.info.run_id, MLFLOW_RUN_NOTE, descriptions.of_pipeline(stages, seeds, experiment))
    present = client.get_experiment(experiment).tags
    for tag, value in descriptions.of_experiment(experiment).items():
        if tag not in present:
            client.set_experiment_tag(experiment, tag, value)


def _withholding(
    logged: dict[str, Any], keys: Collection[str], wholly: Collection[str] = ()
) -> Generator[None, Any, Any]:
    """Hides the settings of glucose logs, whose files are named after patients, while kedro-mlflow copies them."""

    def without(value: Any) -> Any:
        return {k: without(v) for k, v in value.items() if k != "logs"} if isinstance(value, dict) else value

    whole = {key: logged[key] for key in keys if key in logged}
    logged |= without(whole)
    for key in wholly:
        del logged[key]
    try:
        return (yield)
    finally:
        logged |= whole


def _uri(database: Path) -> str:
    return str(URL.create("sqlite", database=str(database)))


def _create(database: Path) -> None:
    """Aside, since MLflow builds its tables in many steps, and cannot open a database that has had only some."""
    remove_scratch(database.parent)
    with atomic(database) as scratch:
        mlflow.MlflowClient(_uri(scratch), _uri(scratch)).search_registered_models()
