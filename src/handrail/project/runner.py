"""Kedro's sequential runner, but that a node which waits for the workers lets others go on."""

import logging
from typing import Any

from kedro.pipeline import Node, Pipeline
from kedro.runner import SequentialRunner
from kedro.runner.task import Task

from handrail.runs.turns import take_turns


class OverlappingRunner(SequentialRunner):
    _logger = logging.getLogger("kedro.runner")  # its lines are Kedro's

    def _run(self, pipeline: Pipeline, catalog: Any, hook_manager: Any = None, run_id: str | None = None) -> None:
        def run(node: Node) -> None:
            Task(node, catalog, self._is_async, hook_manager, run_id).execute()

        needs = pipeline.node_dependencies
        take_turns(run, {node: needs[node] for node in pipeline.nodes})
