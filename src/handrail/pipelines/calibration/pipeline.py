from kedro.pipeline import Pipeline

from handrail.pipelines.calibration import nodes
from handrail.pipelines.wiring import task_node


def create_pipeline(task: str) -> Pipeline:
    return Pipeline(
        [
            task_node(task, nodes.choose_threshold, ["weights", "demonstrations"], "calibration"),
            task_node(task, nodes.plot_calibration, ["weights", "calibration"], "calibration_figures"),
            task_node(task, nodes.finish_filter, ["calibration", "calibration_figures"], "safety_transformer"),
        ]
    )
