from kedro.pipeline import Pipeline

from handrail.pipelines.evaluation import nodes
from handrail.pipelines.wiring import task_node
from handrail.reporting.findings import Findings
from handrail.reporting.gallery import GALLERIES


def create_pipeline(task: str) -> Pipeline:
    return Pipeline(
        [
            task_node(
                task,
                nodes.evaluate_policies,
                ["safety_transformer", "training_runs", "offline_runs"],
                "evaluations",
            ),
            task_node(
                task,
                nodes.guarantee_policies,
                ["safety_transformer", "training_runs", "offline_runs", "evaluations"],
                "guarantees",
            ),
            task_node(task, nodes.tabulate_intervals, list(Findings.STORES), "intervals"),
            task_node(task, nodes.tabulate_results, list(Findings.STORES), "results"),
            task_node(task, nodes.plot_results, list(Findings.STORES), "evaluation_figures"),
            task_node(task, nodes.write_report, [*Findings.STORES, *GALLERIES], "report"),
        ]
    )
