"""Where a filter steps in, and how that changes as the agent and the filter learn."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from handrail.reporting.canvas import BLUE, RED, canvas, count_steps, heading, key
from handrail.reporting.curves import band
from handrail.reporting.episodes import Labels
from handrail.reporting.wording import name
from handrail.runs.entries import Entry

CAPTION = (
    "From a sample of the training's steps. The maps are over the two quantities that best tell where the filter "
    "steps in, starting with one that has a limit. White was not visited."
)
_WORDS = {"corrected": "Steps corrected, %", "blocked": "Actions blocked, %"}
_BINS, _POINTS = 20, 25


def draw(runs: Mapping[str, Sequence[Entry]], labels: Labels) -> Figure:
    """A row for each method: the course of training, then maps of its first and last third."""
    figure, panels = canvas(3 * len(runs), height=2.7)
    for i, (method, entries) in enumerate(runs.items()):
        course, *maps = panels[3 * i : 3 * i + 3]
        steps = pd.concat([entry.table("interventions").assign(seed=n) for n, entry in enumerate(entries)])
        kind, end = steps.columns[1], steps.steps.max() + 1
        steps = steps.assign(percent=100 * steps[kind], point=(steps.steps * _POINTS // end + 0.5) * end / _POINTS)
        band(course, steps.groupby(["point", "seed"]).percent.mean().unstack(), "", BLUE)
        course.set(ylabel=_WORDS[kind], ylim=(0, None if steps.percent.any() else 1), xlim=(0, end))
        count_steps(course, "Training steps")
        heading(course, name(method))
        edges = {column: _edges(steps[column].to_numpy()) for column in telling_columns(steps, labels)}
        for panel, third, title in zip(maps, (0, 2), ("First third", "Last third"), strict=True):
            image = _map(panel, steps[steps.steps * 3 // end == third], edges, labels)
            heading(panel, title)
        figure.colorbar(image, ax=maps, pad=0.02).set_label(_WORDS[kind], size=9)
    key(figure)
    return figure


def telling_columns(steps: pd.DataFrame, labels: Labels) -> list[str]:
    """The limited column that explains the most of `percent`, and the one that explains the most beside it."""
    columns = [*steps.filter(regex=r"^obs_\d+$"), "step"]
    bins = {column: _edges(steps[column].to_numpy(), 8).searchsorted(steps[column]) for column in columns}

    def explained(*some: str) -> float:
        return steps.percent.groupby([bins[column] for column in some]).transform("mean").to_numpy().var()

    first = max([c for i in labels.limits if (c := f"obs_{i}") in columns] or columns[:-1], key=explained)
    return [first, max((c for c in columns if c != first), key=lambda column: explained(first, column))]


def _edges(values: np.ndarray, most: int = _BINS) -> np.ndarray:
    """A few whole numbers get a bin each."""
    low, high = values.min(), values.max()
    if low == high or (high - low < most and (values == values.round()).all()):
        return np.arange(low - 0.5, high + 1)
    return np.linspace(low, high, most + 1)


def _map(panel: Axes, steps: pd.DataFrame, edges: Mapping[str, np.ndarray], labels: Labels) -> QuadMesh:
    x, y = (steps[column] for column in edges)
    visits, total = (np.histogram2d(x, y, list(edges.values()), weights=w)[0].T for w in (None, steps.percent))
    share = np.where(visits > 0, total / visits.clip(1), np.nan)
    image = panel.pcolormesh(*edges.values(), share, cmap="viridis", norm=Normalize(0, 100))
    for (column, cuts), axis, line in zip(
        edges.items(), (panel.xaxis, panel.yaxis), (panel.axvline, panel.axhline), strict=True
    ):
        index = None if column == "step" else int(column.removeprefix("obs_"))
        axis.set_label_text("Step of the episode" if index is None else labels.column(index), parse_math=False)
        axis.set_major_locator(MaxNLocator(5, integer=bool(cuts[1] - cuts[0] >= 1)))
        for bound in filter(np.isfinite, () if index is None else labels.limits.get(index, ())):
            line(bound, color=RED, linestyle="--", linewidth=1, label="Limit")
    panel.use_sticky_edges = False
    panel.autoscale_view()
    return image
