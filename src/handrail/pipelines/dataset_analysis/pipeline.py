from kedro.pipeline import Pipeline

from handrail.pipelines.dataset_analysis import nodes
from handrail.pipelines.wiring import task_node


def create_pipeline(task: str) -> Pipeline:
    return Pipeline(
        [
            task_node(task, nodes.check_demonstrations, ["demonstrations"], "coverage"),
            task_node(task, nodes.plot_coverage, ["coverage", "demonstrations"], "coverage_figures"),
            task_node(task, nodes.train_offline, ["demonstrations"], "offline_runs"),
        ]
    )
