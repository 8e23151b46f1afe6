from kedro.pipeline import Pipeline

from handrail.pipelines.sweep import nodes
from handrail.pipelines.wiring import task_node


def create_pipeline(task: str) -> Pipeline:
    return Pipeline(
        [
            task_node(task, nodes.sweep_cost_limits, [], "sweep_runs"),
            task_node(task, nodes.tabulate_sweep, ["sweep_runs"], "sweep"),
            task_node(task, nodes.plot_sweep, ["sweep_runs"], "sweep_figure"),
        ]
    )
