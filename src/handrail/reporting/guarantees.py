"""The confidence intervals of the final policies: the counterpart of the thesis's Figure 8.1."""

from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FixedLocator, StrMethodFormatter

from handrail.evaluation.checking import COLUMNS, MEDIAN
from handrail.experiment.guarantees import PHASE
from handrail.experiment.task import HELD_OUT
from handrail.reporting.blocks import SEEDS, Plot, Section, Table
from handrail.reporting.canvas import BLUE, ORANGE, RED, canvas, heading, key, mark_rows
from handrail.reporting.curves import mark_log
from handrail.reporting.findings import LOG, Findings
from handrail.reporting.tables import OVER, THE_LOG, cells
from handrail.reporting.wording import if_seeds, name, number, remarked, rounded
from handrail.runs.entries import seed_of

SECTION = Section(7.5, "Statistical guarantees")
_METRICS = {  # each under the name that `Findings.measured` has for its mean
    "return": "return",
    "episode_risk": "violating_percent",
    "cost": "cost",
    "score": "score",
    "episode_length": "episode_length",
    "goals": "goals",
}
_ENDS = ["mean", "low", "high"]
_NONE = "no interval"
_KINDS = {"": ("Alone", ORANGE), "_shielded": ("Under the filter", BLUE)}
_GROUPS = {"": "", HELD_OUT: ", held-out patients"}
_ONE_POLICY = "Each interval is about one trained policy, not about its method."


def intervals(findings: Findings) -> pd.DataFrame:
    """A row for each method, seed, phase and metric."""
    columns = ["task", "method", "seed", "phase", *COLUMNS]
    found = [
        entry.table("intervals").assign(task=findings.name, method=method, seed=seed_of(entry.key))
        for method, entries in findings.by_method("guarantees").items()
        for entry in entries
    ]
    return pd.concat(found, ignore_index=True).reindex(columns=columns) if found else pd.DataFrame(columns=columns)


def _in_percent(found: pd.DataFrame) -> pd.DataFrame:
    scale = np.where(found.metric == "episode_risk", 100, 1)
    return found.assign(**{column: found[column] * scale for column in _ENDS})


def plots(findings: Findings, methods: Sequence[str]) -> Iterator[Plot]:
    level = f"{100 * findings.task.guarantees.confidence:g}%"
    caption = (
        f"The counterpart of the thesis's Figure 8.1. {_ONE_POLICY} A mark is the mean of the episodes, and its line "
        "the interval. It is hollow where the limit on episodes came before the stated error: that interval holds too, "
        "but is wider. The cost's axis is logarithmic above its limit. So is the score's, far from zero."
    ) + if_seeds(findings.on("guarantees"), "Each of the {} seeds has its own marks, the lowest on top.")
    for group, words in _GROUPS.items():
        if any(phase == PHASE + group for _, phase in findings.measured):
            title, draw = f"{level} confidence intervals{words}", partial(_figure, findings, methods, group)
            yield Plot(SECTION, f"intervals{group}", title, caption, findings.on("guarantees", "demonstrations"), draw)


def tables(findings: Findings, methods: Sequence[str]) -> Iterator[Table]:
    found, limit = _in_percent(intervals(findings)), findings.task.cost_limit
    for group, words in _GROUPS.items():
        for kind, (label, _) in _KINDS.items():
            part = found[found.phase == PHASE + kind + group]
            rows = [
                {"Policy": name(method), SEEDS: str(seed), "Episodes": f"{own.episodes.iloc[0]:,}"}
                | {
                    name(shown): _cell(row, limit)
                    for metric, shown in _METRICS.items()
                    for row in _of(own, metric).itertuples()
                }
                for method in methods
                for seed, own in part[part.method == method].groupby("seed")
            ]
            if rows and _logged(findings, group):
                rows.append({"Policy": THE_LOG, **cells(findings, *LOG, ("episodes", *_METRICS.values()))})
            note = _note(findings, found) if not kind + group else ""
            yield Table(SECTION, f"Intervals: {label.lower()}{words}", rows, note)


def _logged(findings: Findings, group: str) -> bool:
    """The log holds no held-out patient, so it is no measure for them."""
    return LOG in findings.measured and not group


def _of(found: pd.DataFrame, metric: str) -> pd.DataFrame:
    return found[found.metric == metric]


def _note(findings: Findings, found: pd.DataFrame) -> str:
    config = findings.task.guarantees
    errors = [f"{100 * config.relative_error:g}% of its centre"] if config.relative_error else []
    errors += [f"{config.absolute_error:g}"] if config.absolute_error else []
    note = (
        f"{_ONE_POLICY} Each holds its true mean with {100 * config.confidence:g}% confidence. "
        "The score is the thesis's equation 6.1, of the mean return and the mean cost, with a cost limit of "
        f"{findings.task.cost_limit:g}. * The limit of {findings.task.guarantee_episodes:,} episodes came before half "
        f"the width was within {' or '.join(errors) or 'any error'}."
    )
    note += " “Final policies” measures other episodes, so by chance its figures may lie outside these intervals."
    if found.estimator.str.contains("student_t").any():
        note += " † From Student's t, which is approximate and can miss rare outcomes."
    if np.isinf(found[["low", "high"]].to_numpy(float)).any():
        note += (
            " With no bound on a quantity, no sound interval for its mean can be had, since one rare episode could "
            "move it anywhere: state guarantees.return_range and max_goals. The median's interval needs no bounds."
        )
    if found.low.isna().any():
        note += " Episodes that may depend on one another get no interval."
    return note


def _cell(row: pd.Series, limit: float) -> str:
    """The mean, and beneath it all that can be said for sure."""
    width = row.high - row.low
    if np.isfinite(width):
        marks = "*" * row.limit_hit + "†" * (not row.sound)
        text = _with_ends(row.mean, row.low, row.high, marks)
    else:
        one_end = f"at least {rounded(row.low, 2, ROUND_FLOOR)}" if np.isfinite(row.low) else _NONE
        text = remarked(number(row.mean), one_end)
        if np.isfinite(row.median_high - row.median_low):
            middle = _with_ends(row.median, row.median_low, row.median_high)
            text = remarked(text, f"median {middle.replace(' (', ', from ').removesuffix(')')}")
    return remarked(text, OVER if row.metric == "cost" and row.mean > limit else "")


def _with_ends(value: float, low: float, high: float, marks: str = "") -> str:
    """The ends are rounded outwards, to two digits of the width."""
    decimals = max(0, 1 - int(np.floor(np.log10(high - low)))) if low < high else 2
    ends = f"{rounded(low, decimals, ROUND_FLOOR)} to {rounded(high, decimals, ROUND_CEILING)}"
    return f"{rounded(value, decimals)}{marks} ({ends})"


def _figure(findings: Findings, methods: Sequence[str], group: str) -> Figure:
    found, limit = _in_percent(intervals(findings)), findings.task.cost_limit
    found = found[found.phase.isin([PHASE + kind + group for kind in _KINDS]) & found.method.isin(methods)]
    seeds, metrics = sorted(set(found.seed)), [metric for metric in _METRICS if metric in set(found.metric)]
    filtered = found.phase.str.contains("_shielded")
    slot = (filtered * len(seeds) + found.seed.map(seeds.index) + 0.5) / (2 * len(seeds))
    found = found.assign(y=found.method.map(list(methods).index) + 0.8 * (slot - 0.5), filtered=filtered)
    height = 0.7 + len(methods) * min(0.9, 0.22 + 0.1 * len(seeds))
    figure, panels = canvas(len(metrics), 2 if len(metrics) == 4 else 3, height, sharey=True)
    for panel, metric in zip(panels, metrics, strict=True):
        own, title = _of(found, metric), name(_METRICS[metric])
        if not np.isfinite(own.low).any() and np.isfinite(own.median_low).any():
            own = own.assign(**{end: own[column] for end, column in zip(_ENDS, MEDIAN, strict=True)}, limit_hit=False)
            title = f"Median {title.lower()}\n(the mean has {_NONE})"
        elif _logged(findings, group):
            mark_log(panel.axvline, findings, _METRICS[metric])
        _scale(panel, metric, own["mean"].abs(), limit)
        _draw(panel, own, 4.5 if len(seeds) < 3 else 3.5)
        heading(panel, title + "\n(Student's t: approximate)" * bool(own.estimator.str.contains("student_t").any()))
        mark_rows(panel, [name(method) for method in methods])
    key(figure)
    return figure


def _scale(panel: Axes, metric: str, sizes: pd.Series, limit: float) -> None:
    """An unsafe policy's cost and score can be thousands of times the others', and must not flatten them."""
    usual = 10 ** np.round(np.log10(max(sizes.median(), 1)))
    if metric == "cost":
        panel.set_xscale("symlog", linthresh=limit or 0.01, linscale=0.7)
        panel.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        panel.axvline(limit, color=RED, linewidth=0.8, linestyle="--", label="Cost limit")
        panel.update_datalim([(0, 0)])
    elif metric == "score" and sizes.max() > 10 * usual:
        panel.set_xscale("symlog", linthresh=usual)
        decades = usual * 10.0 ** np.arange(0, 20, 1 if sizes.max() < 1000 * usual else 2)
        panel.xaxis.set_major_locator(FixedLocator([*-decades[::-1], 0, *decades]))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    else:
        panel.locator_params("x", nbins=4)


def _draw(panel: Axes, found: pd.DataFrame, size: float) -> None:
    """One infinite end runs off the panel."""
    ends = found[["low", "mean", "high"]].to_numpy()
    panel.update_datalim([(x, 0) for x in ends[np.isfinite(ends)]])
    panel.autoscale_view()
    left, right = panel.set_xlim(panel.get_xlim())
    found = found.assign(bare=~np.isfinite(found.low) & ~np.isfinite(found.high))
    for (filtered, hollow, bare), rows in found.groupby(["filtered", "limit_hit", "bare"]):
        label, tint = _KINDS["_shielded" if filtered else ""]
        label += f",\n{_NONE}" if bare else ",\nepisodes ran out" * bool(hollow)
        if not bare:
            panel.hlines(rows.y, rows.low.clip(left), rows.high.clip(upper=right), color=tint, linewidth=1.8)
        face = "white" if hollow else tint
        panel.plot(
            rows["mean"], rows.y, "x" if bare else "o", color=tint, markersize=size, markerfacecolor=face, label=label
        )
