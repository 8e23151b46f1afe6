"""What every stage's nodes have in common: they begin with the task's plan."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any

from kedro.pipeline import Node

from handrail.experiment.config import RunConfig, TaskConfig
from handrail.experiment.plan import Plan


class _Planned:
    """Calls `func(plan, *datasets)`. A class, since a runner may have to pickle it."""

    def __init__(self, func: Callable, task: str) -> None:
        update_wrapper(self, func, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        self.func, self.task = func, task

    def __call__(self, settings: Any, seeds: Any, methods: Any, workers: Any, *datasets: Any) -> Any:
        run = RunConfig.parse({"seeds": seeds, "methods": methods, "workers": workers})
        return self.func(Plan(self.task, TaskConfig.parse(settings, self.task), run), *datasets)


def task_node(task: str, func: Callable, inputs: list[str], output: str) -> Node:
    """A node in the task's namespace. Dataset names are given without it."""
    parameters = [f"params:{name}" for name in (task, *RunConfig.model_fields)]
    datasets = [f"{task}.{name}" for name in inputs]
    return Node(_Planned(func, task), parameters + datasets, f"{task}.{output}", name=func.__name__, namespace=task)
