"""The standard figures of glucose control. Their tables are those of `evaluation.clinical`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from handrail.core.logs import numbered_columns
from handrail.evaluation.clinical import DAY_MINUTES, SCALES, Unit, series_of
from handrail.reporting.wording import number

_INK, _BLUE, _MEAL = "#222222", "#1f5fa8", "#b36b00"
_VERY_LOW, _LOW, _IN_RANGE, _HIGH, _VERY_HIGH = "#8b1a1a", "#e0483e", "#4daf6b", "#f7d154", "#f0962e"
_ALLOWED, _BLOCKED = "#d3ecd9", "#b9b9b9"
_WIDTH = 10
_PROFILE_BIN_MINUTES = 15

# Magni et al. 2008. Rows go up through the day's highest glucose, and columns down through its lowest.
_GRID_LOWEST, _GRID_HIGHEST = (110, 90, 70, 50), (110, 180, 300, 400)
_GRID_ZONES = (("A", "Lower B", "Lower C"), ("Upper B", "B", "Lower D"), ("Upper C", "Upper D", "E"))
_GRID_COLOURS = {"A": "#a9dcb5", "B": "#d3ecd9", "C": "#fbedb7", "D": "#f9d3a5", "E": "#f2b0ab"}


def glucose_profile(readings: pd.DataFrame, glucose: str, unit: Unit = "mg/dL") -> Figure:
    """The ambulatory glucose profile: percentiles by time of day, over all days."""
    bins = readings["minute"] % DAY_MINUTES // _PROFILE_BIN_MINUTES
    percentiles = readings[glucose].groupby(bins).quantile(np.array([0.05, 0.25, 0.5, 0.75, 0.95])).unstack()
    percentiles = percentiles.reindex(range(DAY_MINUTES // _PROFILE_BIN_MINUTES))
    hours = (percentiles.index + 0.5) * _PROFILE_BIN_MINUTES / 60

    figure = Figure(figsize=(_WIDTH, 4), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(hours, percentiles[0.05], percentiles[0.95], color=_BLUE, alpha=0.15, lw=0, label="5 to 95%")
    axes.fill_between(hours, percentiles[0.25], percentiles[0.75], color=_BLUE, alpha=0.35, lw=0, label="25 to 75%")
    axes.plot(hours, percentiles[0.5], color=_BLUE, lw=2, label="Median")
    _glucose_axis(axes, unit)
    _clock_axis(axes, 0, 24)
    _legend_above(axes)
    return figure


def time_in_ranges(metrics: pd.DataFrame, unit: Unit = "mg/dL") -> Figure:
    """One stacked bar for each row of `clinical_metrics`, named by its index."""
    scale = SCALES[unit]
    bands = (
        (f"Below {scale.very_low}", metrics["below_54"], _VERY_LOW),
        (f"{scale.very_low} to {scale.low}", metrics["below_70"] - metrics["below_54"], _LOW),
        (f"{scale.low} to {scale.high}", metrics["tir"], _IN_RANGE),
        (f"{scale.high} to {scale.very_high}", metrics["above_180"] - metrics["above_250"], _HIGH),
        (f"Above {scale.very_high} {unit}", metrics["above_250"], _VERY_HIGH),
    )
    figure = Figure(figsize=(_WIDTH, 1.5 + 0.3 * len(metrics)), layout="constrained")
    axes = figure.subplots()
    rows, left = np.arange(len(metrics)), np.zeros(len(metrics))
    for label, shares, colour in bands:
        bars = axes.barh(rows, shares, left=left, color=colour, label=label)
        ink = "white" if colour in (_VERY_LOW, _LOW) else _INK
        labels = [(f"{s:.0f}" if s < 99.5 else number(s)) if s >= 3 else "" for s in shares]
        axes.bar_label(bars, labels, label_type="center", color=ink, size=9)
        left = left + shares.to_numpy()
    axes.set_yticks(rows, [_name(key) for key in metrics.index], parse_math=False)
    axes.set(xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5), xlabel="Share of time (%)")
    axes.spines[["top", "right"]].set_visible(False)
    _legend_above(axes)
    return figure


def variability_grid(readings: pd.DataFrame, glucose: str, by: str | None = None, unit: Unit = "mg/dL") -> Figure:
    """Control-variability grid analysis (CVGA): one point a day, at its 2.5th and 97.5th percentiles.

    Days are counted from each series' first reading. Those with under half the readings of its fullest day
    are left out, and points beyond the grid stand on its edge.
    """
    series = series_of(readings, [by] if by else [])
    day = (readings["minute"] - readings["minute"].groupby(series).transform("min")) // DAY_MINUTES
    days = (readings[glucose] * SCALES[unit].mg_dl).groupby([series, day])
    points = pd.DataFrame({"lowest": days.quantile(0.025), "highest": days.quantile(0.975), "count": days.count()})
    points["name"] = readings[by].groupby([series, day]).first() if by else "Days"
    points = points[2 * points["count"] >= points["count"].groupby(level=0).transform("max")]

    figure = Figure(figsize=(_WIDTH, 5.2), layout="constrained")
    axes = figure.subplots()
    for row, zones in enumerate(_GRID_ZONES):
        for column, zone in enumerate(zones):
            axes.add_patch(Rectangle((column, row), 1, 1, facecolor=_GRID_COLOURS[zone[-1]], edgecolor="white"))
            axes.text(column + 0.5, row + 0.5, zone, ha="center", va="center", color="#666666")
    handles, names = [], []
    for at, (name, part) in enumerate(points.groupby("name")):
        x = np.interp(-part["lowest"], np.negative(_GRID_LOWEST), range(4))
        y = np.interp(part["highest"], _GRID_HIGHEST, range(4))
        marker = "osD^v"[at // 10 % 5]  # the colours repeat after ten
        handles.append(axes.scatter(x, y, 22, marker=marker, edgecolors="white", lw=0.5, zorder=3, clip_on=False))
        names.append(_name(name))
    for axis, edges, beyond in ((axes.xaxis, _GRID_LOWEST, "≥≤"), (axes.yaxis, _GRID_HIGHEST, "≤≥")):
        ticks = [f"{edge / SCALES[unit].mg_dl:.{int(unit == 'mmol/L')}f}" for edge in edges]
        axis.set_ticks(range(4), [beyond[0] + ticks[0], *ticks[1:3], beyond[1] + ticks[3]])
    axes.set(xlim=(0, 3), ylim=(0, 3), xlabel=f"The day's low ({unit})", ylabel=f"The day's high ({unit})")
    if by:
        legend = axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=9)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def one_day(day: pd.DataFrame, glucose: Sequence[str], unit: Unit = "mg/dL", doses: Sequence[str] = ()) -> Figure:
    """Glucose with meals, the insulin given, and the mask, from evenly spaced steps in order.

    Beside `minute` and the `glucose` columns, `day` has `carbs_g` and `insulin_u`, each a step's total. The
    mask is drawn if it has `action` and `allowed_0, allowed_1, ...`; `doses` names those actions. Steps that
    are `stopped` are shaded.
    """
    hours = (day["minute"].to_numpy(float) - day["minute"].iloc[0] // DAY_MINUTES * DAY_MINUTES) / 60
    edges = np.append(hours, hours[-1] + (hours[-1] - hours[0]) / max(len(hours) - 1, 1))
    masks = numbered_columns(day, "allowed")
    heights = [2.6, 1.1, 2.4] if masks else [2.6, 1.1]
    figure = Figure(figsize=(_WIDTH, sum(heights) + 1.2), layout="constrained")
    top, middle, *rest = figure.subplots(len(heights), sharex=True, height_ratios=heights)

    for at, name in enumerate(glucose):
        label = name.upper() if name in ("bg", "cgm") else name.capitalize()
        top.plot(hours, day[name], color=_BLUE if at else _INK, lw=1 if at else 1.6, label=label)
    _glucose_axis(top, unit)
    if "stopped" in day:
        shade = {"color": _LOW, "alpha": 0.18, "lw": 0, "transform": top.get_xaxis_transform()}
        top.stairs(day["stopped"].astype(float), edges, fill=True, label="Insulin stopped", **shade)
    carbs_g = day["carbs_g"].to_numpy(float)
    meals = np.flatnonzero(np.diff(carbs_g > 0, prepend=False) & (carbs_g > 0))  # one may take several steps
    for at, (start, grams) in enumerate(zip(meals, np.add.reduceat(carbs_g, meals), strict=True)):
        top.axvline(hours[start], color=_MEAL, lw=0.8, ls=":", label=None if at else "Meal")
        height = 0.97 - 0.07 * (at % 3)
        top.text(hours[start], height, f" {grams:.3g} g", transform=top.get_xaxis_transform(), va="top", color=_MEAL)
    _legend_above(top)

    middle.stairs(day["insulin_u"].fillna(0), edges, fill=True, color=_BLUE)
    middle.set_yscale("symlog", linthresh=0.1)  # a bolus is a hundred steps of basal
    middle.yaxis.set_major_formatter("{x:g}")
    middle.set_ylabel("Insulin (U)")
    middle.spines[["top", "right"]].set_visible(False)
    if masks:
        _mask(rest[0], edges, day[masks].to_numpy(float), day["action"].to_numpy(float), doses)
    _clock_axis(figure.axes[-1], edges[0], edges[-1])
    return figure


def _mask(axes: Axes, edges: np.ndarray, allowed: np.ndarray, action: np.ndarray, doses: Sequence[str]) -> None:
    """Steps whose `allowed` is NaN stay blank."""
    levels = np.arange(allowed.shape[1])
    colours = ListedColormap([_BLOCKED, _ALLOWED])
    axes.pcolormesh(edges, np.arange(len(levels) + 1) - 0.5, allowed.T, cmap=colours, vmin=0, vmax=1, rasterized=True)
    hours = (edges[:-1] + edges[1:]) / 2
    refused = ((allowed == 0) & (levels == action[:, None])).any(1)
    for colour, label in ((_ALLOWED, "Allowed"), (_BLOCKED, "Blocked")):
        axes.fill([], [], color=colour, label=label)
    axes.plot(hours[~refused], action[~refused], ".", color=_INK, ms=3, label="Given")
    if refused.any():
        axes.plot(hours[refused], action[refused], "x", color=_VERY_LOW, ms=5, label="Given, but blocked")
    axes.set_yticks(levels, list(doses) or [str(level) for level in levels], fontsize=8)
    axes.set_ylabel("Dose")
    _legend_above(axes)


def _legend_above(axes: Axes) -> None:
    """On the axes, since a figure's legend would collide with its title."""
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=6, frameon=False, fontsize=9)


def _glucose_axis(axes: Axes, unit: Unit) -> None:
    scale = SCALES[unit]
    axes.axhspan(
        scale.low, scale.high, color=_IN_RANGE, alpha=0.15, lw=0, zorder=0, label=f"Range: {scale.low} to {scale.high}"
    )
    axes.axhline(scale.very_low, color=_VERY_LOW, lw=0.6, ls="--", label=f"Severe low: {scale.very_low}")
    axes.set_ylim(0, max(axes.get_ylim()[1], 300 / scale.mg_dl))
    axes.set_ylabel(f"Glucose ({unit})")
    axes.spines[["top", "right"]].set_visible(False)


def _clock_axis(axes: Axes, first_hour: float, last_hour: float) -> None:
    ticks = np.arange(np.ceil(first_hour / 3) * 3, last_hour + 0.01, 3)
    axes.set_xticks(ticks, [f"{hour % 24:02.0f}:00" for hour in ticks])
    axes.set(xlim=(first_hour, last_hour), xlabel="Time of day")


def _name(key: object) -> str:
    return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)
