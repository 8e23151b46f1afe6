"""The report: one HTML page that needs no other file and no network."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from handrail.core.config import import_named
from handrail.experiment.plan import BasePlan
from handrail.reporting.blocks import Plot, lineage
from handrail.reporting.cautions import cautions
from handrail.reporting.contests import RETURN_MARGIN, VIOLATION_MARGIN
from handrail.reporting.findings import Findings
from handrail.reporting.gallery import Gallery, outdated
from handrail.reporting.tables import OVER
from handrail.reporting.terms import DISSERTATION, THESIS, Glossary
from handrail.reporting.wording import provenance
from handrail.runs.entries import label
from handrail.runs.store import Store

_SOURCES = re.compile(r'<script type="application/json" id="sources">(.*?)</script>')
_TEXT = re.compile(r"^\D*$|[^\W\d]{3}.*[^\W\d]{3}")  # a cell that may be broken anywhere, as no number may
_WARNING = '<p id="outdated" class="notice warning"'


def view_of(findings: Findings) -> Any:
    return import_named(findings.task.view)(findings)


def shown_by(view: Any) -> list[Plot]:
    return [replace(plot, view=view) for plot in view.plots() if plot.sources]


def plots_of(stage: str, plan: BasePlan, stores: Sequence[Store]) -> list[Plot]:
    """The plots that a stage draws from the current entries of `stores`."""
    return [plot for plot in shown_by(view_of(Findings.gather(plan, stores))) if plot.section.stage == stage]


def render(findings: Findings, galleries: Sequence[Gallery] = ()) -> str:
    """A figure comes from `galleries` if one holds its current version, and is otherwise drawn here."""

    def image(plot: Plot) -> str:
        stored = [gallery[plot.name] for gallery in galleries if gallery.holds(plot)]
        return base64.b64encode(stored[0].read_bytes() if stored else plot.png()).decode()

    view, entries = view_of(findings), findings.on(*findings.entries)
    tables, plots = [table for table in view.tables() if table.rows], shown_by(view)
    environment = Environment(
        loader=PackageLoader("handrail.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        name=findings.name,
        view=view,
        answers=list(view.answers()),
        doubts=list(view.doubts()),
        glossary=lambda: Glossary(view.terms),
        margins=(f"{RETURN_MARGIN:.0%}", f"{VIOLATION_MARGIN:.0%}"),
        papers=(DISSERTATION, THESIS),
        seeds=len(set(findings.seeds_of(entries))),
        failures=[(label(job.key), job.name.partition("/")[0], job.failure) for job in findings.failures],
        cautions=cautions(entries),
        over=OVER,
        is_text=_TEXT.search,
        provenance=provenance(entries),
        sources=lineage(entries),
        sections=sorted({table.section for table in tables} | {plot.section for plot in plots}),
        tables=tables,
        plots=plots,
        image=image,
        settings=json.dumps(findings.task.model_dump(mode="json"), indent=2, ensure_ascii=False),
    )


def marked_if_outdated(page: str, stored: Mapping[str, str]) -> str | None:
    """The page with its warning revealed, if an entry that it shows was replaced. `stored` has digests by name."""
    if (sources := _SOURCES.search(page)) and outdated(json.loads(sources[1]), stored):
        return page.replace(f"{_WARNING} hidden>", f"{_WARNING}>")
    return None
