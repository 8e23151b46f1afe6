"""From a function to a Kedro node of one task."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial, wraps
from inspect import getdoc, signature
from typing import Any

from kedro.pipeline import Node, Pipeline
from kedro.pipeline.preview_contract import TextPreview
from kedro.utils import KedroExperimentalWarning

from handrail.experiment.config import RunConfig
from handrail.pipelines.stages import NodeSpec
from handrail.project.datasets import STORES
from handrail.project.tasks import plan_of
from handrail.reporting.wording import speak_of


def pipeline_of(task: str, stages: Mapping[str, Sequence[NodeSpec]]) -> Pipeline:
    """Each node is in the task's namespace, and is tagged with its stage."""
    return Pipeline([_node(task, stage, spec) for stage, specs in stages.items() for spec in specs])


def _node(task: str, stage: str, spec: NodeSpec) -> Node:
    func, n_settings = spec.func, len(RunConfig.model_fields)
    stores = "store" in signature(func).parameters

    # It keeps its own annotations, which Kedro matches to the node's inputs.
    @wraps(func, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def call(settings: Any, *values: Any) -> Any:
        run = RunConfig.parse(dict(zip(RunConfig.model_fields, values, strict=False)))
        plan, inputs = plan_of(task, settings, run), values[n_settings:]
        speak_of(plan.task)
        plan = spec.plan(plan) if spec.plan else plan
        if stores:
            return func(plan, *inputs[:-1], store=inputs[-1](task, spec.store or spec.output))
        return func(plan, *inputs)

    inputs = [f"params:{name}" for name in (task, *RunConfig.model_fields)]
    inputs += [f"{task}.{name}" for name in spec.inputs] + [STORES] * stores
    name = spec.name or func.__name__
    about = (getdoc(func) or name).partition("\n\n")[0].replace("\n", " ")  # what kedro-viz says of the node
    preview = partial(TextPreview, f"{about}\n\nStage: {stage}")
    with warnings.catch_warnings(action="ignore", category=KedroExperimentalWarning):
        return Node(call, inputs, f"{task}.{spec.output}", name=name, namespace=task, tags=stage, preview_fn=preview)
