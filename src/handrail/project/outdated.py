"""Nothing drawn from replaced results may pass for current, wherever a run stops."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, cast

from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Node, Pipeline

from handrail.core.errors import HandrailError
from handrail.project.branches import COMPARISONS
from handrail.project.datasets import PageDataset, TableDataset
from handrail.reporting.findings import Findings
from handrail.reporting.gallery import GALLERIES
from handrail.runs.jobs import Jobs


def _retire(task: str, catalog: DataCatalog, stored: Mapping[str, str], renewed: Collection[str] = ()) -> None:
    """`stored` has entries' digests, by name. A table records no sources, so it goes with its page or its figure."""
    for name in GALLERIES:
        catalog[f"{task}.{name}"].load().remove_outdated(stored)
    tables = [table for _, table, figure in COMPARISONS if catalog[f"{task}.{figure}"].load().remove_outdated(stored)]
    if cast(PageDataset, catalog[f"{task}.report"]).mark_if_outdated(stored):
        tables += ["results", "intervals"]
    for name in {f"{task}.{table}" for table in tables}.difference(renewed):
        cast(TableDataset, catalog[name]).retire()


def _retire_replaced(pipeline: Pipeline, catalog: DataCatalog, renewed: Collection[str] = ()) -> None:
    names = *Findings.STORES, *(comparison.store for comparison in COMPARISONS)
    for task in {str(node.namespace) for node in pipeline.nodes}:
        entries = (entry for name in names for entry in catalog[f"{task}.{name}"].load().values())
        _retire(task, catalog, {entry.name: entry.digest for entry in entries}, renewed)


class OutdatedHooks:
    @hook_impl
    def before_pipeline_run(self, catalog: DataCatalog) -> None:
        self._catalog = catalog

    @hook_impl
    def before_dataset_saved(self, dataset_name: str, data: Any, node: Node) -> None:
        """Before a stale entry is replaced, since a killed run gets no last word."""
        if isinstance(data, Jobs) and (stale := data.stale(self._catalog[dataset_name].load())):
            _retire(str(node.namespace), self._catalog, {entry.name: "stale" for entry in stale})

    @hook_impl
    def after_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        """An entry that was deleted or damaged shows only now whether it was made the same again."""
        _retire_replaced(pipeline, catalog, pipeline.all_outputs())

    @hook_impl
    def on_pipeline_error(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        with suppress(HandrailError, OSError):  # an unreadable store or a full disk must not hide the error of the run
            _retire_replaced(pipeline, catalog)
