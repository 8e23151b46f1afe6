"""Before a run, try each task's files and code; after it, say where the results are."""

import logging
import os
from pathlib import Path
from typing import Any, cast

import click
from kedro.config import OmegaConfigLoader
from kedro.framework.context import KedroContext
from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Pipeline
from kedro.utils import is_kedro_project

from handrail.core.errors import HandrailError
from handrail.experiment.config import RunConfig
from handrail.experiment.plan import BasePlan
from handrail.project.branches import COMPARISONS
from handrail.project.folders import packaged_conf
from handrail.project.guards import check_writable
from handrail.project.tasks import plans
from handrail.reporting.cautions import cautions
from handrail.runs.jobs import Jobs

logger = logging.getLogger(__name__)


def running_plans(pipeline: Pipeline, catalog: DataCatalog) -> dict[str, BasePlan]:
    """The plans of the tasks that have a node in `pipeline`."""
    return plans(catalog.load("parameters"), {str(node.namespace) for node in pipeline.nodes})


def path_of(catalog: DataCatalog, name: str) -> Path | None:
    path = getattr(catalog.get(name), "_filepath", None)
    return path and Path(path)


class RunHooks:
    @hook_impl
    def after_context_created(self, context: KedroContext) -> None:
        """A dataset that the folder's catalog does not name is kept where the package's catalog.yml says."""
        loader = cast(OmegaConfigLoader, context.config_loader)
        packaged = loader.load_and_merge_dir_config(str(packaged_conf() / "base"), ["catalog.yml"], "catalog", set())
        loader["catalog"] = packaged | loader["catalog"]

    @hook_impl
    def after_catalog_created(self, catalog: DataCatalog) -> None:
        """Every node reads the run's settings, and parameters.yml need not list them all."""
        for name in RunConfig.model_fields.keys() - catalog.load("parameters").keys():
            catalog[f"params:{name}"] = RunConfig.model_fields[name].default

    @hook_impl(tryfirst=True)
    def before_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        self._catalog, self._failures = catalog, list[str]()
        check_writable(*filter(None, (path_of(catalog, name) for name in pipeline.all_outputs())))
        for plan in running_plans(pipeline, catalog).values():
            plan.check()
            plan.check_backend()

    @hook_impl
    def after_dataset_saved(self, dataset_name: str, data: Any) -> None:
        if isinstance(data, Jobs):
            store = self._catalog.load(dataset_name)
            self._failures += data.failures(store)
            made = [store[job.key] for job in data.jobs if job.key not in store.failures]
            for caution in cautions(made):
                logger.warning("%s: %s: %s", data.task, *caution)

    @hook_impl(trylast=True)
    def after_pipeline_run(self, run_params: dict[str, Any], pipeline: Pipeline, catalog: DataCatalog) -> None:
        """Names every results table and report or, if the run made none, its final outputs; then what failed."""
        wanted = {"results", "report", *(name for each in COMPARISONS for name in (each.table, each.figure))}
        shown = {name for name in pipeline.all_outputs() if name.partition(".")[2] in wanted} or pipeline.outputs()
        click.echo("\nDone. The results are in:")
        for path in sorted(filter(None, (path_of(catalog, name) for name in shown))):
            click.echo(f"  {os.path.relpath(path)}")
        env = f" --env {run_params['env']}" if run_params["env"] not in (None, "local") else ""
        first = "" if is_kedro_project(run_params["project_path"]) else ", after `handrail init`"
        click.echo(f"Browse the runs with `kedro mlflow ui{env}` and the lineage with `kedro viz run{env}`{first}.")
        if self._failures:
            lines = dict.fromkeys(self._failures)
            raise HandrailError("\n".join(["The results lack these. A rerun tries them again.", *lines]))
