from kedro.pipeline import Pipeline

from handrail.pipelines.safe_data import nodes
from handrail.pipelines.wiring import task_node


def create_pipeline(task: str) -> Pipeline:
    return Pipeline([task_node(task, nodes.collect_demonstrations, [], "demonstrations")])
