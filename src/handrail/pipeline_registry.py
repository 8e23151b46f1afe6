"""A pipeline for each task, and one for each stage of the default tasks."""

from importlib import import_module

from kedro.pipeline import Pipeline

from handrail.glucose_logs.config import studies_logs
from handrail.pipelines import glucose_logs
from handrail.project.branches import BRANCHES
from handrail.project.tasks import check_names, task_names

STAGES = (
    "safe_data",
    "dataset_analysis",
    "transformer_training",
    "calibration",
    "stress_test",
    "rl_training",
    "evaluation",
)
DEFAULT_TASKS = ("gridworld", "glucose")


def _stages(task: str, *stages: str) -> Pipeline:
    parts = (import_module(f"handrail.pipelines.{stage}").create_pipeline(task).tag(stage) for stage in stages)
    return sum(parts, Pipeline([]))


def register_pipelines() -> dict[str, Pipeline]:
    names = task_names()
    check_names(names, [*STAGES, *(f"{name}_{branch}" for name in names for branch in BRANCHES)])
    tasks = {
        task: glucose_logs.create_pipeline(task) if studies_logs(task) else _stages(task, *STAGES) for task in names
    }
    default = sum((tasks[task] for task in tasks.keys() & DEFAULT_TASKS or tasks), Pipeline([]))
    simulated = [task for task in tasks if not studies_logs(task)]
    return {
        "__default__": default,
        **tasks,
        **{stage: default.only_nodes_with_tags(stage) for stage in STAGES},
        **{f"{task}_{branch}": _stages(task, *stages) for branch, stages in BRANCHES.items() for task in simulated},
    }
