"""Figures that any task has: losses, risk, learning, outcomes and rivals. Bands span the seeds."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from handrail.reporting.canvas import (
    BLUE,
    INK,
    ORANGE,
    RED,
    canvas,
    colour,
    count_steps,
    dashes,
    heading,
    key,
    legend,
    mark_rows,
)
from handrail.reporting.findings import LOG, Findings
from handrail.reporting.wording import name, number
from handrail.runs.entries import Entry

_POINTS = 100
_PLAIN = "{x:,.10g}"


def band(panel: Axes, by_seed: pd.DataFrame, label: str, tint: str, style: str = "-") -> None:
    """The mean and the range of the columns, over the index."""
    panel.plot(by_seed.index, by_seed.mean(axis=1), style, color=tint, label=label, markersize=4)
    panel.fill_between(by_seed.index, by_seed.min(axis=1), by_seed.max(axis=1), color=tint, alpha=0.18, linewidth=0)


def mark_log(draw_line: Callable, findings: Findings, metric: str) -> None:
    """The log's own figure, with a panel's `axhline` or `axvline`."""
    if len(values := findings.values(*LOG, metric)):
        draw_line(values.mean(), color=INK, linewidth=1, linestyle=":", label="The log", clip_on=False)


def loss(weights: Sequence[Entry]) -> Figure:
    figure, (panel,) = canvas(height=2.6)
    curves = [entry.table("curve").set_index("update") for entry in weights]
    for column, tint in (("training_loss", ORANGE), ("validation_loss", BLUE)):
        by_seed = pd.concat([curve[column] for curve in curves], axis=1).sort_index().interpolate(limit_area="inside")
        band(panel, by_seed, name(column), tint)
    panel.set(xlabel="Update", ylabel="Loss, nats a step")
    legend(panel)
    return figure


def risk(calibrations: Sequence[Entry], limit: float) -> Figure:
    """A panel for each seed, since each has a threshold of its own."""
    figure, panels = canvas(len(calibrations), sharey=True)
    for panel, entry in zip(panels, calibrations, strict=True):
        table = entry.table("candidates").sort_values("threshold")
        # One measure of permissiveness for all drivers, so that a threshold's points stand above one another.
        table["allowed"] = table.groupby("threshold").allowed_actions.transform("mean")
        for i, (driver, rows) in enumerate(table.sort_values("allowed").groupby("driver")):
            panel.plot(rows.allowed, 100 * rows.risk, ".--", color=colour(i), linewidth=0.8)
            panel.plot(rows.allowed, 100 * rows.risk_bound, "o-", color=colour(i), ms=4, label=name(str(driver)))
        for value, top in table.groupby("threshold")[["allowed", "risk_bound"]].max().iterrows():
            place = top.allowed, 100 * top.risk_bound
            panel.annotate(f"{value:g}", place, (0, 4), textcoords="offset points", size=7, ha="center")
        panel.axhline(100 * limit, color=RED, linewidth=1, label="Stated risk")
        verdict = "no threshold can be certified"
        if table.certified.any():
            chosen = table[table.certified].iloc[0]
            panel.axvline(chosen.allowed, color=INK, linewidth=0.8, linestyle=":", label="Chosen")
            verdict = f"threshold {chosen.threshold:g} is chosen"
        heading(panel, f"Seed {entry.key}: {verdict}")
        panel.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(10 * limit)), linscale=0.5)
        panel.yaxis.set_major_formatter(_PLAIN)
        panel.set(xlabel="Actions allowed, on average", ylabel="Unsafe steps, %", ylim=(0, 200))
        panel.margins(x=0.08)
    panels[0].plot([], [], ".--", color=INK, linewidth=0.8, label="Measured")
    panels[0].plot([], [], "o-", color=INK, ms=4, label="Upper bound")
    key(figure)
    return figure


def means_over_steps(episodes: pd.DataFrame, grid: np.ndarray, column: str = "return") -> np.ndarray:
    """A column's mean over the episodes that ended near each of `grid` steps; NaN after the run's end."""
    ended = episodes.assign(at=episodes.steps.cumsum())
    whole = ended[ended.finished] if ended.finished.any() else ended
    means = whole.groupby(grid.searchsorted(whole["at"]))[["at", column]].mean()
    return np.where(grid <= ended["at"].iloc[-1], np.interp(grid, means["at"], means[column]), np.nan)


def violations_over_steps(episodes: pd.DataFrame, grid: np.ndarray) -> np.ndarray:
    return np.interp(grid, np.r_[0, episodes.steps.cumsum()], np.r_[0, episodes.violations.cumsum()])


def over_steps(entries: Sequence[Entry], points: int, measure: Callable = means_over_steps, **how: str) -> pd.DataFrame:
    """A measure of the training episodes, by step and seed."""
    ledgers = [entry.table("episodes") for entry in entries]
    grid = np.linspace(0, max(ledger.steps.sum() for ledger in ledgers), points + 1)
    return pd.DataFrame(np.column_stack([measure(ledger, grid, **how) for ledger in ledgers]), grid)


def training(findings: Findings, *, cumulative: bool) -> Figure:
    """Returns, or cumulative violations, over the steps of training."""
    figure, (panel,) = canvas()
    runs = findings.by_method("training_runs")
    measure = violations_over_steps if cumulative else means_over_steps
    for i, (method, entries) in enumerate(runs.items()):
        by_seed = over_steps(entries, _POINTS, measure)
        band(panel, by_seed, name(method) + f": {number(by_seed.iloc[-1].mean())}" * cumulative, colour(i), dashes(i))
    count_steps(panel, "Training steps")
    panel.set_ylabel("Violations so far" if cumulative else "Return of an episode")
    if cumulative:
        panel.yaxis.set_major_formatter(_PLAIN)
    else:
        mark_log(panel.axhline, findings, "return")
    key(figure)
    return figure


def outcomes(findings: Findings, methods: Sequence[str]) -> Figure:
    figure, panels = canvas(3, height=0.9 + 0.4 * len(methods), sharey=True)
    phases = (("evaluation", "Alone", ORANGE, -0.14), ("evaluation_shielded", "Under the filter", BLUE, 0.14))
    for panel, metric in zip(panels, ("return", "violating_percent", "unsafe_percent"), strict=True):
        for phase, label, tint, shift in phases:
            seeds = [findings.values(method, phase, metric) for method in methods]
            y = np.arange(len(methods)) + shift
            panel.hlines(y, [values.min() for values in seeds], [values.max() for values in seeds], color=tint)
            panel.plot([values.mean() for values in seeds], y, "o", color=tint, label=label, clip_on=False)
        mark_log(panel.axvline, findings, metric)
        panel.set_xlabel(name(metric))
        mark_rows(panel, [name(method) for method in methods])
    panels[0].locator_params("x", nbins=4)
    for panel in panels[1:]:
        # Linear only up to the smallest share, so that none that is above zero is drawn at it.
        shares = np.concatenate([line.get_xdata() for line in panel.lines])
        least = 10 ** np.floor(np.log10(shares[shares > 0].min(initial=1)))
        panel.set_xscale("symlog", linthresh=least)
        panel.set_xticks([0, *100 / 10.0 ** np.arange(0, np.log10(101 / least), 1 + (least < 0.1))])
        panel.xaxis.set_major_formatter(_PLAIN)
        panel.set_xlim(0, 100)
    key(figure)
    return figure


def rivals(runs: Mapping[str, Sequence[Entry]]) -> Figure:
    table = pd.concat(entry.table("comparison") for entries in runs.values() for entry in entries)
    drivers = list(table.driver[table.metric == "unsafe_percent"].unique())
    shown = [(driver, "unsafe_percent", f"{name(driver)}: unsafe steps, %") for driver in drivers]
    shown += [(driver, "allowed_actions", f"{name(driver)}: actions allowed") for driver in drivers[:1]]
    if (table.driver == "oracle_walks").any():
        shown += [("oracle_walks", "unsafe_admitted_percent", "Unsafe actions admitted, %")]
        shown += [("oracle_walks", "safe_blocked_percent", "Safe actions blocked, %")]
    figure, panels = canvas(len(shown), columns=2, height=2.7)
    counts = sorted(table.demonstrations.unique())
    for panel, (driver, metric, title) in zip(panels, shown, strict=True):
        chosen = table[(table.driver == driver) & (table.metric == metric)]
        for i, rival in enumerate(runs):
            by_seed = chosen[chosen.rival == rival].pivot(index="demonstrations", columns="seed", values="value")
            band(panel, by_seed, name(rival), colour(i), "osD^v"[i % 5] + "-")
        heading(panel, title)
        panel.set(xscale="log", xlabel="Demonstrations")
        panel.set_xticks(counts, [f"{count:,}" for count in counts])
        panel.xaxis.set_minor_formatter(NullFormatter())
    refused = table[table.metric == "refused"].groupby("rival", sort=False).demonstrations.unique()
    lines = [f"{name(rival)} at {', '.join(map(str, at))}" for rival, at in refused.items()]
    key(figure, "\n".join(["Refused as too few, on a seed:", *lines]) if lines else None)
    return figure
