"""What a study shows: its trials in order, which settings mattered, and the best values as configuration."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import yaml
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from handrail.experiment.tuning.config import nested
from handrail.experiment.tuning.study import COMPLETE, FAILED, PRUNED, UNTUNED, Study
from handrail.reporting.blocks import TUNING, Plot
from handrail.reporting.canvas import BLUE, GREEN, INK, ORANGE, RED, canvas, heading
from handrail.reporting.wording import name, number, rounded, seed_list
from handrail.runs.store import Store

_COLOURS = {COMPLETE: BLUE, PRUNED: ORANGE, FAILED: INK}
_LINEAR_SPAN = 20  # scores that are more times apart than this get a logarithmic axis


def trials_table(studies: Iterable[Study]) -> pd.DataFrame:
    return pd.concat([study.table() for study in studies] or [pd.DataFrame(columns=["method"])], ignore_index=True)


def summary(study: Study, inputs: Sequence[Store]) -> str:
    """`inputs` hold the demonstrations and filters that the study may have used, whose violations count too."""
    used = [
        entry.metrics for store in inputs for entry in store.values() if entry.name in study.entries[0].origin.inputs
    ]
    preparing = sum(int(metrics.value[metrics.metric == "violations"].sum()) for metrics in used)
    table, best = study.table().set_index("trial"), study.best
    states = ", ".join(f"{count} {state}" for state, count in table.state.value_counts().items())
    text = (
        f"{len(table)} trials ({states}) on seeds {seed_list(study.seeds)}, with {table.violations.sum():,} violations"
    )
    text += f", and {preparing:,} more in demonstrations and calibration." if used else "."
    if best is None:
        return f"{text} None is complete."
    if best.number == UNTUNED:
        return f"{text} The best are the agent's own settings, which score {number(best.final['score'])}."
    text += f" The best is trial {best.number}, which scores {number(best.final['score'])}"
    if table.state.get(UNTUNED) == COMPLETE:
        text += f"; the agent's own settings score {number(table.score[UNTUNED])}"
    return f"{text}."


def best_values(task: str, summaries: Mapping[Study, str]) -> str:
    """A parameters file."""
    notes = "".join(f"# {study.name}: {text}\n" for study, text in summaries.items())
    tuned = {study.method: nested(study.best.values) for study in summaries if study.best}
    return (
        "# To use these values, copy this file into conf/local, or into the folder of the run's --env.\n"
        f"{notes}{yaml.safe_dump({task: {'tuned': tuned}})}"
    )


def plots(study: Study) -> list[Plot]:
    def plot(kind: str, title: str, caption: str, draw: partial[Figure]) -> Plot:
        title = f"{name(study.method)}: {title}"
        return Plot(TUNING, f"{study.method}_{kind}", title, caption, study.entries, draw, seeds=study.seeds)

    if study.best is None:
        return []
    found = [plot("history", "the trials of its study", "Scores are means over the seeds.", partial(history, study))]
    if any(trial.params for trial in study.trials):
        found.append(plot("values", "each setting against the score", "A dot for each trial.", partial(values, study)))
    if shares := study.importances():
        caption = "By PED-ANOVA, over the complete trials."
        found.append(plot("importance", "which settings mattered", caption, partial(importance, shares)))
    return found


def history(study: Study) -> Figure:
    figure, (scores, curves, violations) = canvas(3)
    table = study.table()
    _dots(scores, table, table.trial)
    complete = table[table.state == COMPLETE]
    scores.step(complete.trial, complete.score.cummax(), where="post", color=GREEN, linewidth=1, label="Best so far")
    for trial in study.trials:
        curve = trial.curve.score
        style: dict[str, Any] = {"color": _COLOURS[trial.state], "alpha": 0.45, "linewidth": 0.8}
        if trial is study.best:
            style = {"color": GREEN, "linewidth": 2, "zorder": 3}
        elif trial.number == UNTUNED:
            style = {"color": INK, "linewidth": 1, "linestyle": "--", "zorder": 3}
        curves.plot(curve.index / trial.settings["tuning"]["scores"], curve, marker="." * (len(curve) == 1), **style)
    _scale(curves, pd.concat(trial.curve.score for trial in study.trials))
    curves.set_xlabel("Share of a trial's budget")
    curves.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    violations.bar(table.trial, table.violations, color=RED)
    violations.set_ylim(0, max(1, 1.05 * table.violations.max()))
    violations.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    violations.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    for panel in (scores, violations):
        panel.set_xlabel("Trial")
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    heading(scores, "Final score")
    heading(curves, "Score during training")
    heading(violations, f"Violations: {table.violations.sum():,} in all")
    figure.legend(*scores.get_legend_handles_labels(), frameon=False, fontsize=9, loc="outside right center")
    return figure


def values(study: Study) -> Figure:
    """The counterpart of the thesis's Figures 6.1 and 6.2."""
    distributions, table = study.trials[-1].frozen.distributions, study.table()
    figure, panels = canvas(len(distributions), height=2.6, sharey=True)
    for panel, (key, kind) in zip(panels, distributions.items(), strict=True):
        drawn = [trial.params.get(key) for trial in study.trials]
        _dots(panel, table, pd.Series([np.nan if x is None else kind.to_internal_repr(x) for x in drawn]))
        if isinstance(kind, CategoricalDistribution):
            labels = [str(json.loads(str(choice))) for choice in kind.choices]
            panel.set_xticks(range(len(labels)), labels, parse_math=False)
            panel.set_xlim(-0.5, len(labels) - 0.5)
        elif isinstance(kind, FloatDistribution | IntDistribution) and kind.log:
            panel.set_xscale("log")
            ticks = np.geomspace(kind.low, kind.high, 3)
            panel.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
            panel.minorticks_off()
        panel.set_xlabel(key)
    for panel in panels[::3]:
        panel.set_ylabel("Final score")
    figure.legend(*panels[0].get_legend_handles_labels(), frameon=False, fontsize=9, loc="outside right center")
    return figure


def importance(shares: dict[str, float]) -> Figure:
    figure, (panel,) = canvas(height=0.6 + 0.3 * len(shares))
    bars = panel.barh(list(shares), list(shares.values()), color=BLUE)
    panel.bar_label(bars, fmt=lambda share: f"{rounded(100 * share, 0)}%", padding=3, size=9)
    panel.invert_yaxis()
    panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panel.set_xlabel("Share of the importance, by PED-ANOVA over the complete trials")
    return figure


def _dots(panel: Axes, table: pd.DataFrame, x: pd.Series) -> None:
    """Each drawn trial's final score. A failed one has none, and stands on the axis."""
    drawn = table.trial != UNTUNED
    for state, colour in _COLOURS.items():
        if (rows := drawn & (table.state == state)).any():
            style: dict[str, Any] = {"color": colour, "label": state.capitalize(), "linestyle": "", "clip_on": False}
            if state == FAILED:
                panel.plot(x[rows], np.zeros(rows.sum()), marker="x", transform=panel.get_xaxis_transform(), **style)
            else:
                panel.plot(x[rows], table.score[rows], marker="o", markersize=4.5, **style)
    if (best := drawn & table.best).any():
        panel.plot(x[best], table.score[best], "*", color=GREEN, markersize=13, label="Best", clip_on=False)
    for score in table.score[~drawn & (table.state == COMPLETE)]:
        panel.axhline(score, color=INK, linewidth=1, linestyle="--", label="Untuned")
    _scale(panel, table.score[table.state != FAILED])


def _scale(panel: Axes, scores: pd.Series) -> None:
    """Equation 6.1 multiplies a negative return by the cost over its limit, so scores can span several decades."""
    if scores.max() < 0 and scores.min() < _LINEAR_SPAN * scores.max():
        panel.set_yscale("symlog", linthresh=-scores.max() / 2)
        panel.set_ylim(1.5 * scores.min(), scores.max() / 1.5)
    panel.yaxis.set_major_formatter(StrMethodFormatter("{x:,.7g}"))
