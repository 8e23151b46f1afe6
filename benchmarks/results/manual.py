"""The generated blocks of the manual. Each lies between `<!-- results: NAME -->` and `<!-- end -->`, on any page."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.harness import targets
from benchmarks.results.cells import named
from benchmarks.results.experiments import Experiment
from benchmarks.results.records import Record
from handrail.core.errors import HandrailError, unknown
from handrail.core.files import atomic
from handrail.reporting.wording import seed_list

BLOCK = re.compile(r"^(<!-- results: (.+) -->)$(?s:.*?)(^<!-- .*-->$|\Z)", re.M)
END = "<!-- end -->"
_DATA = "@data"  # stands for the way from a page to the records


def data_of(root: Path) -> Path:
    return root / "docs" / "results" / "data"


def pages(root: Path) -> list[Path]:
    return sorted([*root.glob("*.md"), *root.glob("docs/**/*.md")])


def cost(record: Record) -> str:
    return f"{record.seconds / 60:,.0f} core-minutes" if record.seconds >= 90 else f"{record.seconds} core-seconds"


def _failures(record: Record) -> str:
    return f"**Failed, and left out of the medians: {named(record.failed)}.**" * bool(record.failed)


def _caption(name: str, record: Record) -> str:
    seeds = (
        f"seed{'s' * (record.rows.seed.nunique() > 1)} {seed_list(record.rows.seed)}, " if "seed" in record.rows else ""
    )
    made = f"`make results ARGS={name}`: {seeds}{cost(record)} on {record.processor}, [runs]({_DATA}/{name}.csv)."
    return f"{made} {_failures(record)}".strip()


def blocks(root: Path, experiments: Iterable[Experiment]) -> dict[str, str]:
    """Each block's text, from the records alone."""
    found, figures, missing = {}, [], []
    for experiment in experiments:
        name, record = experiment.name, Record.load(data_of(root), experiment.name)
        not_run = f"Not run yet: `make results ARGS={name}`."
        found[name] = f"{experiment.table(record.rows)}\n\n{_caption(name, record)}" if record else not_run
        if experiment.headline:
            headline = f"{experiment.headline(record.rows)}\n\n{_failures(record)}" if record else not_run
            found[f"{name} headline"] = headline.strip()
        if experiment.targets:
            figures += experiment.targets(record.rows) if record else ()
            missing += [name] * (not record)
    parts = [targets(figures)] * bool(figures) + [f"Not run yet: {named(missing)}."] * bool(missing)
    return found | {"targets": "\n\n".join(parts)}


def outdated(root: Path, experiments: Iterable[Experiment]) -> Iterator[tuple[Path, str]]:
    """The pages whose blocks differ from what the records give, each with the text that it should have."""
    texts = blocks(root, experiments)
    for page in pages(root):

        def filled(match: re.Match, page: Path = page) -> str:
            if match[2] not in texts:
                raise HandrailError(f"{page}: {unknown('block', match[2], texts)}")
            if match[3] != END:
                raise HandrailError(f"{page}: close the block {match[2]} with {END}.")
            text = texts[match[2]].replace(_DATA, os.path.relpath(data_of(root), page.parent))
            return f"{match[1]}\n{text}\n{END}"

        if (new := BLOCK.sub(filled, old := page.read_text())) != old:
            yield page, new


def write(root: Path, experiments: Iterable[Experiment]) -> None:
    for page, text in outdated(root, experiments):
        with atomic(page) as scratch:
            scratch.write_text(text)
