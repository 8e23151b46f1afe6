from kedro.pipeline import Pipeline

from handrail.pipelines.calibration.nodes import plot_calibration
from handrail.pipelines.dataset_analysis.nodes import plot_coverage
from handrail.pipelines.evaluation.nodes import plot_results, tabulate_results, write_report
from handrail.pipelines.glucose_logs import nodes
from handrail.pipelines.wiring import task_node

_STORES = ["demonstrations", "coverage", "weights", "safety_transformer", "evaluations"]
_GALLERIES = ["coverage_figures", "calibration_figures", "evaluation_figures"]


def create_pipeline(task: str) -> Pipeline:
    stages = {
        "safe_data": [
            task_node(task, nodes.write_simulated_logs, [], "simulated_logs"),
            task_node(task, nodes.read_and_align, ["simulated_logs"], "demonstrations"),
        ],
        "dataset_analysis": [
            task_node(task, nodes.measure_control, ["demonstrations"], "coverage"),
            task_node(task, plot_coverage, ["coverage", "demonstrations"], "coverage_figures"),
        ],
        "transformer_training": [task_node(task, nodes.train_transformer, ["demonstrations"], "weights")],
        "calibration": [
            task_node(task, nodes.choose_threshold, ["weights", "demonstrations"], "safety_transformer"),
            task_node(task, plot_calibration, ["weights"], "calibration_figures"),
        ],
        "evaluation": [
            task_node(task, nodes.replay_held_out_days, ["safety_transformer", "demonstrations"], "evaluations"),
            task_node(task, tabulate_results, _STORES, "results"),
            task_node(task, plot_results, _STORES, "evaluation_figures"),
            task_node(task, write_report, _STORES + _GALLERIES, "report"),
        ],
    }
    return Pipeline([Pipeline(members, tags=stage) for stage, members in stages.items()])
