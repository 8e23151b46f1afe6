"""Nothing drawn from replaced results may pass for current, wherever a run stops."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from kedro.framework.hooks import hook_impl
from kedro.pipeline import Pipeline

from handrail.core.errors import HandrailError
from handrail.project.tasks import running_plans
from handrail.reporting.findings import Findings
from handrail.reporting.gallery import GALLERIES

# The datasets that record their sources. A table records none, so it goes with its page or its figure.
_TABLES_OF = dict.fromkeys(GALLERIES, ()) | {
    "report": ("results", "intervals"),
    "rivals_figure": ("rivals",),
    "sweep_figure": ("sweep",),
}


def retire(catalog: Any, task: str, stored: Mapping[str, str], renewed: Collection[str] = ()) -> None:
    """All that shows other entries than the `stored` ones, which are given as digests by name."""
    for name, tables in _TABLES_OF.items():
        if catalog[f"{task}.{name}"].retire_if_outdated(stored):
            for table in {f"{task}.{table}" for table in tables}.difference(renewed):
                catalog[table].retire()


def _retire_replaced(pipeline: Pipeline, catalog: Any, renewed: Collection[str] = ()) -> None:
    for task in {str(node.namespace) for node in pipeline.nodes}:
        stores = (catalog[f"{task}.{name}"].load() for name in (*Findings.STORES, "rival_runs", "sweep_runs"))
        retire(catalog, task, {entry.name: entry.digest for store in stores for entry in store.values()}, renewed)


class OutdatedHooks:
    @hook_impl(trylast=True)
    def before_pipeline_run(self, pipeline: Pipeline, catalog: Any) -> None:
        """A study adds entries and replaces none, so what was drawn from it goes now."""
        for task, plan in running_plans(pipeline, catalog).items():
            if f"{task}.studies" in pipeline.all_outputs():
                catalog[f"{task}.trials"].retire()
                catalog[f"{task}.best_values"].retire()
                studies = catalog[f"{task}.studies"].load()
                stale = studies.keys() - plan.current(studies).keys()
                catalog[f"{task}.tuning_figures"].retire_if_outdated({studies[key].name: "stale" for key in stale})

    @hook_impl
    def after_pipeline_run(self, pipeline: Pipeline, catalog: Any) -> None:
        """An entry that was deleted or damaged shows only now whether it was made the same again."""
        _retire_replaced(pipeline, catalog, pipeline.all_outputs())

    @hook_impl
    def on_pipeline_error(self, pipeline: Pipeline, catalog: Any) -> None:
        with suppress(HandrailError, OSError):  # an unreadable store or a full disk must not hide the error of the run
            _retire_replaced(pipeline, catalog)
