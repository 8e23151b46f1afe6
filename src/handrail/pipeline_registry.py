"""A pipeline for each task and for each of its side branches, and one for each stage of the default tasks."""

from kedro.pipeline import Pipeline

from handrail.envs.glucose_logs.config import studies_logs
from handrail.envs.glucose_logs.pipeline import LOGS
from handrail.pipelines.comparisons import RIVALS, SWEEP
from handrail.pipelines.stages import STAGES
from handrail.pipelines.tuning import TUNING
from handrail.pipelines.wiring import pipeline_of
from handrail.project.tasks import check_names, task_names

BRANCHES = {"rivals": RIVALS, "sweep": SWEEP, "tuning": TUNING}
DEFAULT_TASKS = {"gridworld", "glucose"}  # or, in a folder that has only others, those


def register_pipelines() -> dict[str, Pipeline]:
    names, own = task_names(), set(task_names(packaged=False))
    check_names(names, [*STAGES, *(f"{name}_{branch}" for name in names for branch in BRANCHES)])
    tasks = {task: pipeline_of(task, LOGS if studies_logs(task) else STAGES) for task in names}
    default = sum((tasks[task] for task in own & DEFAULT_TASKS or own or DEFAULT_TASKS), Pipeline([]))
    simulated = [task for task in tasks if not studies_logs(task)]
    return {
        "__default__": default,
        **tasks,
        **{stage: default.only_nodes_with_tags(stage) for stage in STAGES},
        **{f"{task}_{branch}": pipeline_of(task, stages) for branch, stages in BRANCHES.items() for task in simulated},
    }
