from kedro.pipeline import Pipeline

from handrail.pipelines.stress_test import nodes
from handrail.pipelines.wiring import task_node


def create_pipeline(task: str) -> Pipeline:
    return Pipeline(
        [
            task_node(task, nodes.stress_filter, ["safety_transformer"], "stress_runs"),
            task_node(task, nodes.plot_worst_episodes, ["stress_runs", "safety_transformer"], "stress_figures"),
        ]
    )
