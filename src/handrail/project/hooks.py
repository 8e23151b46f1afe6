"""Before a run, try each task's files and code; after it, say where the results are."""

import logging
import os
from functools import partial
from pathlib import Path
from typing import Any

import click
from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Node, Pipeline
from kedro.utils import is_kedro_project

from handrail.experiment.plan import Plan
from handrail.experiment.tuning import search
from handrail.project.datasets import STORES
from handrail.project.disk import check_writable
from handrail.project.outdated import retire
from handrail.project.tasks import running_plans
from handrail.reporting.cautions import cautions
from handrail.reporting.gallery import Gallery
from handrail.runs.entries import Entry
from handrail.runs.store import Store, as_one

logger = logging.getLogger(__name__)
_SHOWN = ("results", "report", "rivals", "rivals_figure", "sweep", "sweep_figure")


def path_of(catalog: DataCatalog, name: str) -> Path | None:
    path = getattr(catalog.get(name), "_filepath", None)
    return path and Path(path)


def command(name: str, run_params: dict[str, Any]) -> str:
    """How to start one of Kedro's commands on the data of this run."""
    env = f" --env {run_params['env']}" if run_params["env"] not in (None, "local") else ""
    return f"`kedro {name}{env}`" + ("" if is_kedro_project(run_params["project_path"]) else " after `handrail init`")


def _open(catalog: DataCatalog, task: str, name: str) -> Store | Gallery:
    opened = catalog[f"{task}.{name}"].load()
    if isinstance(opened, Store):
        opened.before_replacing = partial(retire, catalog, task)
    return opened


class RunHooks:
    @hook_impl
    def after_catalog_created(self, catalog: DataCatalog) -> None:
        catalog[STORES].save(partial(_open, catalog))

    @hook_impl(tryfirst=True)  # before MLflow opens a run
    def before_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        self._seen: dict[Path, Entry] = {}
        check_writable(*filter(None, (path_of(catalog, name) for name in pipeline.all_outputs())))
        for task, plan in running_plans(pipeline, catalog).items():
            plan.check()
            if isinstance(plan, Plan) and f"{task}.studies" in pipeline.all_outputs():
                search.check(plan.tuning())

    @hook_impl
    def after_node_run(self, node: Node, outputs: dict[str, Any]) -> None:
        values = (value for output in outputs.values() if isinstance(output, dict) for value in output.values())
        new = {entry.folder: entry for entry in values if isinstance(entry, Entry) and entry.folder not in self._seen}
        self._seen |= new
        for caution in cautions(new.values()):
            logger.warning("%s: %s", node.namespace, caution)

    @hook_impl(trylast=True)
    def after_pipeline_run(self, run_params: dict[str, Any], pipeline: Pipeline, catalog: DataCatalog) -> None:
        """Names every results table and report or, if the run made none, its final outputs; then what failed."""
        shown = {name for name in pipeline.all_outputs() if name.partition(".")[2] in _SHOWN} or pipeline.outputs()
        click.echo("\nDone. The results are in:")
        for path in sorted(filter(None, (path_of(catalog, name) for name in shown))):
            click.echo(f"  {os.path.relpath(path)}")
        click.echo(f"For the lineage, run {command('viz run', run_params)}.")
        if errors := [entry.error for entry in self._seen.values() if entry.error]:
            raise as_one(errors, "The results lack these. A rerun tries them again.")
