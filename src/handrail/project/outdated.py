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
        for name in GALLERIES:
            catalog[f"{task}.{name}"].load().remove_outdated(stored)
        # A table records no sources: they are those of its figure, or of the report.
        branches = f"{task}.rivals", f"{task}.sweep"
        tables = {name for name in branches if catalog[f"{name}_figure"].load().remove_outdated(stored)}
        if cast(PageDataset, catalog[f"{task}.report"]).mark_if_outdated(stored):
            tables |= {f"{task}.results", f"{task}.intervals"}
        for name in tables - renewed:
            cast(TableDataset, catalog[name]).retire()


class OutdatedHooks:
    @hook_impl
    def after_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        retire_outdated(pipeline, catalog, pipeline.all_outputs())

    @hook_impl
    def on_pipeline_error(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        with suppress(HandrailError, OSError):  # an unreadable shelf or a full disk must not hide the error of the run
            retire_outdated(pipeline, catalog, set())
