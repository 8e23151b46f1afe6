"""Which tasks there are, and the check of the whole parameter tree."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import click
import yaml
from kedro.io import DataCatalog
from kedro.pipeline import Pipeline

from handrail.core.errors import HandrailError, unknown
from handrail.envs import STUDIES
from handrail.experiment.config import RunConfig
from handrail.experiment.plan import BasePlan, Plan
from handrail.project.folders import conf_of, packaged_conf

session_conf: ContextVar[Path] = ContextVar("session_conf")  # Kedro tells the pipeline registry nothing
_parsed = cache(yaml.safe_load)


class UserError(click.ClickException, HandrailError):
    """A `HandrailError` that the command line prints with no traceback."""


def _task_files(*, packaged: bool = True) -> list[Path]:
    conf = session_conf.get(conf_of(Path.cwd()))
    folders = [conf / "base", conf / "local"] + [packaged_conf() / "base"] * packaged
    return [file for folder in folders for file in folder.glob("tasks/[!.]*.y*ml")]


def task_names(*, packaged: bool = True) -> list[str]:
    """The names of the task files. Their values are left to Kedro's own loader, which knows the environment."""
    return sorted({file.stem for file in _task_files(packaged=packaged)})


def plan_class(sections: Collection[str]) -> type[BasePlan]:
    """A study's, for settings that have its section in place of `env`."""
    return next((STUDIES[key] for key in STUDIES.built_in if key in sections and "env" not in sections), Plan)


def sections_of(name: str) -> set[str]:
    """The keys that a task's files give it. They fix the shape of its pipeline, which no environment changes."""
    found: set[str] = set()
    for file in (file for file in _task_files() if file.stem == name):
        with suppress(yaml.YAMLError, OSError, ValueError, LookupError, TypeError):  # Kedro's loader words the fault
            found |= set(_parsed(file.read_bytes())[name])
    return found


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
    plan = plan_class(settings if isinstance(settings, dict) else ())
    return plan(name, plan.Settings.parse(settings, name), run)


def check_idle(name: str, settings: Any) -> None:
    """For a task that does not run. The run's methods are left out, since they may be another task's own agents."""
    plan_of(name, settings, RunConfig())


def _planned(parameters: dict[str, Any], wanted: Collection[str]) -> dict[str, BasePlan]:
    run = RunConfig.parse({key: value for key, value in parameters.items() if key in RunConfig.model_fields})
    return {name: plan_of(name, parameters[name], run) for name in sorted(wanted)}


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
    planned = _planned(parameters, wanted)
    for name in sorted(parameters.keys() - shared - set(wanted)):
        check_idle(name, parameters[name])
    for name, plan in planned.items():
        if type(plan) is not plan_class(sections_of(name)):
            raise HandrailError(f"{name}: `env` or `logs` decides a task's stages, so it belongs in tasks/{name}.yml.")
    return planned


def running_plans(pipeline: Pipeline, catalog: DataCatalog) -> dict[str, BasePlan]:
    """The plans of the tasks that have a node in `pipeline`. The session has checked the other tasks' settings."""
    return _planned(catalog.load("parameters"), {str(node.namespace) for node in pipeline.nodes})
