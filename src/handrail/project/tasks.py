"""Which tasks there are, and the check of the whole parameter tree."""

import re
from collections.abc import Collection, Iterable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import click
from kedro.io import DataCatalog
from kedro.pipeline import Pipeline

from handrail.core.errors import HandrailError, unknown
from handrail.envs.glucose_logs.config import LogsConfig, studies_logs
from handrail.envs.glucose_logs.plan import LogsPlan
from handrail.experiment.config import RunConfig, TaskConfig
from handrail.experiment.plan import BasePlan, Plan
from handrail.project.folders import conf_of, packaged_conf

session_conf: ContextVar[Path] = ContextVar("session_conf")  # Kedro tells the pipeline registry nothing


class UserError(click.ClickException, HandrailError):
    """A `HandrailError` that the command line prints with no traceback."""


def task_names(*, packaged: bool = True) -> list[str]:
    """The names of the task files. Their contents are left to Kedro's own loader, which knows the environment."""
    conf = session_conf.get(conf_of(Path.cwd()))
    folders = [conf / "base", conf / "local"] + [packaged_conf() / "base"] * packaged
    return sorted({file.stem for folder in folders for file in folder.glob("tasks/[!.]*.y*ml")})


def check_names(names: Iterable[str], pipelines: Iterable[str]) -> None:
    """A task's name becomes a pipeline, a parameter, a folder and part of a model's name."""
    taken = dict.fromkeys(pipelines, "pipeline") | dict.fromkeys(RunConfig.model_fields, "parameter")
    for name in names:
        if name in taken:
            fault = f"a {taken[name]} has that name already"
        elif not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
            fault = "a name starts with a letter, and has at most 64 letters, digits, _ and -"
        else:
            continue
        raise UserError(f"A task cannot be called {name!r}: {fault}. Rename tasks/{name}.yml and its top-level key.")


def plan_of(name: str, settings: Any, run: RunConfig) -> BasePlan:
    if studies_logs(name):
        return LogsPlan(name, LogsConfig.parse(settings, name), run)
    return Plan(name, TaskConfig.parse(settings, name), run)


def plans(parameters: dict[str, Any], wanted: Collection[str]) -> dict[str, BasePlan]:
    """Validate every parameter, and plan the `wanted` tasks."""
    shared, names = list(RunConfig.model_fields), task_names()
    for name in wanted:
        if name not in parameters:
            raise HandrailError(
                f"tasks/{name}.yml must hold the task's settings under the top-level key `{name}:`, "
                "and be in conf/base if the run has an --env."
            )
    for key in parameters:
        if key not in shared + names:
            raise HandrailError(unknown("parameter", key, shared + names))
    run = RunConfig.parse({key: value for key, value in parameters.items() if key in shared})
    for name in sorted(parameters.keys() - shared - set(wanted)):
        plan_of(name, parameters[name], RunConfig())  # the run's methods may be another task's own agents
    return {name: plan_of(name, parameters[name], run) for name in sorted(wanted)}


def running_plans(pipeline: Pipeline, catalog: DataCatalog) -> dict[str, BasePlan]:
    """The plans of the tasks that have a node in `pipeline`."""
    return plans(catalog.load("parameters"), {str(node.namespace) for node in pipeline.nodes})
