from kedro.pipeline import Pipeline

from handrail.pipelines.rivals import nodes
from handrail.pipelines.wiring import task_node


def create_pipeline(task: str) -> Pipeline:
    return Pipeline(
        [
            task_node(task, nodes.compare_rivals, ["demonstrations"], "rival_runs"),
            task_node(task, nodes.tabulate_rivals, ["rival_runs", "demonstrations"], "rivals"),
            task_node(task, nodes.plot_rivals, ["rival_runs", "demonstrations"], "rivals_figure"),
        ]
    )
