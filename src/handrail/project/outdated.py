"""After a run of some stages, or one that failed: nothing drawn from replaced results may pass for current."""

from contextlib import suppress
from typing import cast

from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Pipeline

from handrail.core.errors import HandrailError
from handrail.project.datasets import PageDataset, TableDataset
from handrail.reporting.findings import Findings
from handrail.reporting.gallery import GALLERIES


def retire_outdated(pipeline: Pipeline, catalog: DataCatalog, renewed: set[str]) -> None:
    for task in {node.namespace for node in pipeline.nodes}:
        shelves = [catalog[f"{task}.{name}"].load() for name in (*Findings.SHELVES, "rival_runs", "sweep_runs")]
        stored = {entry.name: entry.digest for shelf in shelves for entry in shelf.values()}
        for name in (*GALLERIES, "rivals_figure", "sweep_figure"):
            catalog[f"{task}.{name}"].load().remove_outdated(stored)
        outdated = cast(PageDataset, catalog[f"{task}.report"]).mark_if_outdated(stored)
        for name in {f"{task}.results", f"{task}.intervals"} - renewed if outdated else ():
            cast(TableDataset, catalog[name]).retire()


class OutdatedHooks:
    @hook_impl
    def after_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        retire_outdated(pipeline, catalog, pipeline.all_outputs())

    @hook_impl
    def on_pipeline_error(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        with suppress(HandrailError, OSError):  # an unreadable shelf or a full disk must not hide the error of the run
            retire_outdated(pipeline, catalog, set())
