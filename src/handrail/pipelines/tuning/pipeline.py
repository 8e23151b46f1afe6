from kedro.pipeline import Pipeline

from handrail.pipelines.tuning import nodes
from handrail.pipelines.wiring import task_node


def create_pipeline(task: str) -> Pipeline:
    studied = ["studies", "tuning_demonstrations", "tuning_calibration", "tuning_filters"]
    return Pipeline(
        [
            task_node(task, nodes.demonstrate_for_tuning, [], "tuning_demonstrations"),
            task_node(task, nodes.fit_for_tuning, ["tuning_demonstrations"], "tuning_weights"),
            task_node(
                task, nodes.calibrate_for_tuning, ["tuning_weights", "tuning_demonstrations"], "tuning_calibration"
            ),
            task_node(task, nodes.finish_for_tuning, ["tuning_calibration"], "tuning_filters"),
            task_node(task, nodes.run_studies, ["tuning_demonstrations", "tuning_filters"], "studies"),
            task_node(task, nodes.tabulate_trials, studied, "trials"),
            task_node(task, nodes.choose_values, studied, "best_values"),
            task_node(task, nodes.plot_studies, studied, "tuning_figures"),
        ]
    )
