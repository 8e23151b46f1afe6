"""Figures of states and actions: what the demonstrations cover, and episodes beside their masks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from handrail.core.actions import Actions
from handrail.core.logs import numbered_columns
from handrail.core.trajectories import PROPOSED
from handrail.reporting.canvas import INK, RED, canvas, colour, heading, key, legend, swatches
from handrail.reporting.wording import driver_name
from handrail.runs.entries import Entry, seed_of

_MASK = {"Blocked": "#e4e6ea", "Allowed": "#8fd3bd"}
_MAX_TICKS = 8
_MAX_LINES = 4
_UNSAFE = "Unsafe step"


@dataclass(frozen=True)
class Labels:
    """What a task calls its observation's columns and its actions."""

    columns: Sequence[str] = ()
    action: str = "Action"
    actions: Sequence[str] = ()
    limits: Mapping[int, tuple[float, float]] = field(default_factory=dict)  # safe bounds, by column

    def of_cells(self, grid: Actions) -> "Labels":
        """With a Box's cells named by their values: the lowest cell may reach far above the lowest action."""
        if not grid.edges:
            return self
        if grid.is_whole_box:
            return replace(self, actions=["Any"])
        if len(grid.edges) == 1 and not grid.lattice:
            return replace(self, actions=[f"{low:.3g} to {high:.3g}" for low, high in pairwise(grid.edges[0])])
        centres = grid.value(np.arange(grid.n)).round(9) + 0.0
        return replace(
            self,
            action=self.action if grid.lattice else "Cell's centre",
            actions=[", ".join(f"{x:.2g}" for x in c) for c in centres],
        )

    def column(self, index: int) -> str:
        return self.columns[index] if index < len(self.columns) else f"Observation {index}"

    def mark_actions(self, panel: Axes, count: int) -> None:
        ticks = range(0, count, -(-count // _MAX_TICKS))
        panel.set_yticks(ticks, [self.actions[tick] if self.actions else str(tick) for tick in ticks])
        panel.set(ylabel=self.action, ylim=(-0.5, count - 0.5))


def coverage(entry: Entry, labels: Labels, n_actions: int) -> Figure:
    table = entry.table("coverage")
    figure, panels = canvas(table.column.nunique(), columns=2, height=2.8)
    scale = LogNorm(1, max(10, table.steps.max()))
    for panel, (column, rows) in zip(panels, table.groupby("column"), strict=True):
        # Values that no step had are not in the table, and must show as gaps.
        values = np.unique(rows.value)
        width = np.diff(values).min() if len(values) > 1 else 1
        at = np.rint((rows.value - values[0]) / width).astype(int)
        counts = np.full((n_actions, at.max() + 1), np.nan)
        counts[rows.action, at] = rows.steps
        extent = (values[0] - width / 2, values[-1] + width / 2, -0.5, n_actions - 0.5)
        image = panel.imshow(counts, "viridis", scale, aspect="auto", origin="lower", extent=extent)
        panel.xaxis.set_major_locator(MaxNLocator(8, integer=bool(width >= 1)))
        panel.set_xlabel(labels.column(int(column)))
        labels.mark_actions(panel, n_actions)
    figure.colorbar(image, ax=panels, label="Demonstrated steps", pad=0.02)
    return figure


def draw_observations(panel: Axes, steps: pd.DataFrame, labels: Labels) -> None:
    """What each step led to: the columns that have safe bounds, or else the first few."""
    columns = numbered_columns(steps, "next_obs")
    shown = list(labels.limits or range(len(columns)))[:_MAX_LINES]
    for i, index in enumerate(shown):
        values = steps[columns[index]]
        panel.plot(steps.step, values, color=colour(i), linewidth=1.2, label=labels.column(index))
        panel.plot(steps.step[steps.unsafe], values[steps.unsafe], ".", color=RED, markersize=4)
        for bound in filter(np.isfinite, labels.limits.get(index, ())):
            panel.axhline(bound, color=RED if len(shown) == 1 else colour(i), linestyle="--", linewidth=0.8)
    if labels.limits:
        panel.plot([], [], "--", color=RED if len(shown) == 1 else INK, linewidth=0.8, label="Limit")
    _key_unsafe(panel, steps)
    panel.set(xlabel="Step", xlim=(steps.step.min() - 0.5, steps.step.max() + 0.5))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if len(shown) == 1:
        panel.set_ylabel(labels.column(shown[0]))
    else:
        legend(panel)


def _key_unsafe(panel: Axes, steps: pd.DataFrame) -> None:
    if steps.unsafe.any():
        panel.plot([], [], ".", color=RED, label=_UNSAFE)


def draw_mask(panel: Axes, steps: pd.DataFrame, labels: Labels) -> None:
    allowed = steps[numbered_columns(steps, "allowed")].to_numpy().T
    extent = (steps.step.min() - 0.5, steps.step.max() + 0.5, -0.5, len(allowed) - 0.5)
    colours = ListedColormap(list(_MASK.values()))
    swatches(panel, _MASK)
    panel.plot([], [], ".", color=INK, label="Action taken")
    _key_unsafe(panel, steps)
    panel.imshow(
        allowed, colours, vmin=0, vmax=1, interpolation="nearest", aspect="auto", origin="lower", extent=extent
    )
    size = np.clip(600 / len(steps), 3, 24)
    panel.scatter(
        steps.step, steps.get("cell", steps.get("action")), size, np.where(steps.unsafe, RED, INK), linewidths=0
    )
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.set_xlabel("Step")
    labels.mark_actions(panel, len(allowed))


def draw_points(panel: Axes, steps: pd.DataFrame) -> None:
    """A Box's first few dimensions: what was taken and, dotted, what was proposed, if that was a point."""
    taken, proposed = (numbered_columns(steps, column) for column in ("action", PROPOSED))
    for i, column in enumerate(taken[:_MAX_LINES]):
        panel.plot(steps.step, steps[column], color=colour(-1 - i), linewidth=1.2, label=f"Action {i}, taken")
        if steps[proposed[0]].dtype.kind == "f":
            panel.plot(steps.step, steps[proposed[i]], ":", color=colour(-1 - i), lw=1, label=f"Action {i}, proposed")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.set(xlabel="Step", ylabel="Action")


def draw_actions(panel: Axes, steps: pd.DataFrame, labels: Labels) -> None:
    if "cell" in steps and steps[numbered_columns(steps, "allowed")].all(axis=None):  # a Box, and no mask to show
        draw_points(panel, steps)
    else:
        draw_mask(panel, steps, labels)
    heading(panel, f"{steps.unsafe.sum():,} of {len(steps):,} steps unsafe")


def worst_of(entries: Sequence[Entry]) -> pd.DataFrame:
    """The steps of the kept episode with the highest share of unsafe ones, over all seeds."""
    steps = pd.concat(entry.table("worst").assign(seed=seed_of(entry.key)) for entry in entries)
    episodes = steps.groupby(["seed", "episode"])
    return episodes.get_group(episodes.unsafe.mean().idxmax())


def worst(
    runs: Mapping[str, Sequence[Entry]],
    labels: Callable[[str, int], Labels],
    draw_states: Callable[[Axes, pd.DataFrame], None],
) -> Figure:
    """`labels` are by driver and seed, since each filter may cut a Box its own way."""
    figure, panels = canvas(2 * len(runs), columns=2, height=2.3)
    for states, mask, (method, entries) in zip(panels[::2], panels[1::2], runs.items(), strict=True):
        steps = worst_of(entries)
        draw_states(states, steps)
        draw_actions(mask, steps, labels(method, steps.seed.iloc[0]))
        heading(states, f"{driver_name(method)}, seed {steps.seed.iloc[0]}")
    key(figure)
    return figure
