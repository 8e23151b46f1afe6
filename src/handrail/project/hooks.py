"""Before a run, check everything that can be checked; after it, say where the results are."""

import os
from typing import Any

import click
from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Pipeline

from handrail.core.errors import HandrailError
from handrail.experiment.plan import Plan
from handrail.project.tasks import plans, task_names


class UserError(click.ClickException, HandrailError):
    """A `HandrailError` that the command line prints with no traceback."""


def running_plans(pipeline: Pipeline, catalog: DataCatalog) -> list[Plan]:
    """The plans of the tasks that have a node in `pipeline`."""
    parameters, running = catalog.load("parameters"), {node.namespace for node in pipeline.nodes}
    names = sorted(running | {name for name in task_names() if name in parameters})  # type: ignore[type-var]
    return [plan for name, plan in plans(parameters, names).items() if name in running]  # type: ignore[arg-type]


class RunHooks:
    @hook_impl(tryfirst=True)
    def before_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        try:
            for plan in running_plans(pipeline, catalog):
                plan.check()
        except HandrailError as error:
            raise UserError(str(error)) from None

    @hook_impl(trylast=True)
    def on_pipeline_error(self, error: Exception) -> None:
        cause: BaseException | None = error
        while cause and not isinstance(cause, HandrailError):
            cause = cause.__cause__
        if cause:
            raise UserError(str(cause)) from None

    @hook_impl(trylast=True)
    def after_pipeline_run(self, run_params: dict[str, Any], pipeline: Pipeline, catalog: DataCatalog) -> None:
        """Names the run's final outputs, and every results table and report."""
        final = pipeline.outputs()
        shown = {name for name in pipeline.all_outputs() if name.endswith((".results", ".report", ".rivals"))}
        shown |= {name for name in final if not shown or name.endswith(".rivals_figure")}
        paths = {name: getattr(catalog.get(name), "_filepath", None) for name in sorted(shown)}
        click.echo("\nDone. The results are in:")
        for name, path in paths.items():
            click.echo(f"  {name:<32} {os.path.relpath(path) if path else ''}")
        env = f" --env {run_params['env']}" if run_params["env"] not in (None, "local") else ""
        click.echo(f"Browse them with `kedro mlflow ui{env}` (make mlflow) and `kedro viz run{env}` (make viz).")
