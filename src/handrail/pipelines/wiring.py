"""From a function to a Kedro node of one task."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from inspect import signature
from typing import Any, NamedTuple

from kedro.pipeline import Node, Pipeline

from handrail.experiment.config import RunConfig
from handrail.project.datasets import STORES
from handrail.project.tasks import plan_of
from handrail.reporting.wording import speak_of


class Step(NamedTuple):
    """`func(plan, *inputs)`. Datasets are named without the task.

    A node cannot read its own output, and Kedro saves only when it returns. So a function with the keyword `store`
    is handed what its output holds so far, to keep what is current and to store each result as it finishes.
    """

    func: Callable
    inputs: Sequence[str]
    output: str
    store: str | None = None  # in place of the output, where several nodes fill one dataset


def pipeline_of(task: str, stages: Mapping[str, Sequence[Step]]) -> Pipeline:
    """Each node is in the task's namespace, and is tagged with its stage."""
    return Pipeline([_node(task, stage, step) for stage, steps in stages.items() for step in steps])


def _node(task: str, stage: str, step: Step) -> Node:
    func, n_settings = step.func, len(RunConfig.model_fields)
    stores = "store" in signature(func).parameters

    # It keeps its own annotations, which Kedro matches to the node's inputs.
    @wraps(func, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def call(settings: Any, *values: Any) -> Any:
        run = RunConfig.parse(dict(zip(RunConfig.model_fields, values, strict=False)))
        plan, inputs = plan_of(task, settings, run), values[n_settings:]
        speak_of(plan.task)
        if stores:
            return func(plan, *inputs[:-1], store=inputs[-1](task, step.store or step.output))
        return func(plan, *inputs)

    inputs = [f"params:{name}" for name in (task, *RunConfig.model_fields)]
    inputs += [f"{task}.{name}" for name in step.inputs] + [STORES] * stores
    return Node(call, inputs, f"{task}.{step.output}", name=func.__name__, namespace=task, tags=stage)
