"""What a report is made of: answers, and plots and tables, each in a section."""

import io
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

from matplotlib.figure import Figure

from handrail.core.files import digest
from handrail.reporting.wording import origin, provenance
from handrail.runs.entries import Entry
from handrail.runs.fingerprint import fingerprint

STAMP = "Handrail"  # the PNG text field that says what a figure was drawn from
FORMAT_VERSION = 1
SEEDS, SIMULATOR = "Seeds", "Simulator"  # headings that a table states once if its rows agree
GOOD, MIXED, BAD, UNKNOWN = "good", "mixed", "bad", "unknown"


class Answer(NamedTuple):
    """One line of the verdict."""

    question: str
    word: str  # such as Yes
    tone: str
    claim: str  # a sentence or two, with the figures that decide it
    evidence: str = ""  # the rest, which stands below the verdict


@dataclass(frozen=True, order=True)
class Section:
    position: float
    title: str
    stage: str = "evaluation"  # draws the section's plots, from the stores that it reads


OVERVIEW = Section(0, "Every method")
PUBLISHED = Section(1, "Beside the dissertation")
TASK = Section(2, "The task")
DATA = Section(3, "Demonstrations", "dataset_analysis")
FILTER = Section(4, "The filter", "calibration")
STRESS = Section(5, "Stress test", "stress_test")
TRAINING = Section(6, "Training")
POLICIES = Section(7, "Final policies")
LEDGER = Section(8, "Every violation")
RIVALS = Section(9, "Simpler filters", "rivals")
SWEEP = Section(11, "Other cost limits", "sweep")
TUNING = Section(10, "Tuning", "tuning")


@dataclass(frozen=True)
class Table:
    """Rows of text, by column heading. A column that a row lacks is shown as a dash."""

    section: Section
    title: str
    rows: Sequence[dict[str, str]]
    note: str = ""

    @property
    def columns(self) -> list[str]:
        """Those that some row fills, but for the ones that `origin` states."""
        headings = dict.fromkeys(heading for row in self.rows for heading in row)
        return [h for h in headings if any(row.get(h) for row in self.rows) and not self._shared(h)]

    @property
    def origin(self) -> str:
        """The seeds and the simulator, where all rows agree on them."""
        return origin(self._shared(SEEDS), self._shared(SIMULATOR))

    @property
    def words(self) -> list[str]:
        return [self.title, self.note, *self.columns, *(row[self.columns[0]] for row in self.rows)]

    def _shared(self, heading: str) -> str:
        found = {row.get(heading, "") for row in self.rows} - {""}
        return found.pop() if heading in (SEEDS, SIMULATOR) and len(found) == 1 else ""


@dataclass(frozen=True)
class Plot:
    """A figure that is drawn only when needed. `draw` may read `sources`, and the settings that they were made with.

    A plot with no sources is left out.
    """

    section: Section
    name: str  # of the file
    title: str
    caption: str
    sources: Sequence[Entry]
    draw: Callable[[], Figure]
    simulator: str | None = None  # in place of the one that the sources were made on
    seeds: Sequence[int] = ()  # in place of those in the sources' keys
    view: object = None  # that made it. It is drawn again when the code of this, or of `draw`, changes.

    @property
    def stamp(self) -> dict:
        code = fingerprint(self, self.draw, self.view)
        made_of = [code, self.title, [(entry.name, asdict(entry.origin)) for entry in self.sources]]
        return {"version": FORMAT_VERSION, "fingerprint": digest(made_of), "sources": lineage(self.sources)}

    def png(self) -> bytes:
        figure, file = self.draw(), io.BytesIO()
        figure.suptitle(self.title, x=0.008, ha="left", weight="bold", parse_math=False)
        figure.supxlabel(
            provenance(self.sources, self.simulator, self.seeds),
            x=0.992,
            ha="right",
            size=8,
            color="0.4",
            parse_math=False,
        )
        metadata = {"Title": self.title, "Description": self.caption, STAMP: json.dumps(self.stamp)}
        figure.savefig(file, format="png", dpi=110, metadata=metadata, bbox_inches="tight")  # no label clips
        return file.getvalue()


def lineage(entries: Iterable[Entry]) -> dict[str, str]:
    """The digests of these entries and of all that they were made from, by name."""
    return {
        name: digest for entry in entries for name, digest in {**entry.origin.inputs, entry.name: entry.digest}.items()
    }
