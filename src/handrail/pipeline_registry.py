"""A pipeline for each task and for each of its side branches, and one for each stage of the default tasks."""

from kedro.pipeline import Pipeline

from handrail.pipelines.comparisons import RIVALS, SWEEP
from handrail.pipelines.stages import STAGES
from handrail.pipelines.tuning import TUNING
from handrail.pipelines.wiring import pipeline_of
from handrail.project.tasks import check_names, plan_class, sections_of, task_names

BRANCHES = {"rivals": RIVALS, "sweep": SWEEP, "tuning": TUNING}
DEFAULT_TASKS = {"gridworld", "glucose"}  # or, in a folder that has only others, those


def register_pipelines() -> dict[str, Pipeline]:
    names, own = task_names(), set(task_names(packaged=False))
    check_names(names, [*STAGES, *(f"{name}_{branch}" for name in names for branch in BRANCHES)])
    studies = {task: plan_class(sections_of(task)).stages for task in names}
    tasks = {task: pipeline_of(task, studies[task] or STAGES) for task in names}
    default = sum((tasks[task] for task in own & DEFAULT_TASKS or own or DEFAULT_TASKS), Pipeline([]))
    simulated = [task for task in tasks if not studies[task]]
    return {
        "__default__": default,
        **tasks,
        **{stage: default.only_nodes_with_tags(stage) for stage in STAGES},
        **{f"{task}_{branch}": pipeline_of(task, stages) for branch, stages in BRANCHES.items() for task in simulated},
    }
