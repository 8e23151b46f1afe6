"""What every stage's nodes have in common: they begin with the task's plan."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from kedro.pipeline import Node

from handrail.experiment.config import RunConfig
from handrail.project.tasks import plan_of


def _planned(func: Callable, task: str) -> Callable:
    """Calls `func(plan, *datasets)`. It keeps its own annotations, which Kedro matches to the node's inputs."""

    @wraps(func, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def call(settings: Any, *inputs: Any) -> Any:
        run = dict(zip(RunConfig.model_fields, inputs, strict=False))
        return func(plan_of(task, settings, RunConfig.parse(run)), *inputs[len(run) :])

    return call


def task_node(task: str, func: Callable, inputs: list[str], output: str) -> Node:
    """A node in the task's namespace. Dataset names are given without it."""
    parameters = [f"params:{name}" for name in (task, *RunConfig.model_fields)]
    datasets = [f"{task}.{name}" for name in inputs]
    return Node(_planned(func, task), parameters + datasets, f"{task}.{output}", name=func.__name__, namespace=task)
