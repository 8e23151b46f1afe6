from kedro.pipeline import Pipeline

from handrail.pipelines.transformer_training import nodes
from handrail.pipelines.wiring import task_node


def create_pipeline(task: str) -> Pipeline:
    return Pipeline([task_node(task, nodes.train_transformer, ["demonstrations"], "weights")])
