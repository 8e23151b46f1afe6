"""What the report says of lows caught and false alarms."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from handrail.envs.glucose_logs.alarms import ALARM_MINUTES, COMPARED, HORIZON_MINUTES, LEAD_MINUTES
from handrail.envs.glucose_logs.stages import FORECAST, HELD_OUT, RULE, TRAINING_DAYS
from handrail.evaluation.clinical import SCALES, Unit
from handrail.reporting.blocks import BAD, GOOD, MIXED, UNKNOWN, Answer, Plot, Section, Table
from handrail.reporting.canvas import BLUE, INK, ORANGE, canvas, heading, key
from handrail.reporting.findings import Findings
from handrail.reporting.noise import agreed, between_means, between_seeds
from handrail.reporting.wording import counted, if_seeds, number, seed_list, spread

_LOWS = Section(0, "Lows caught")
_NAMES = {FORECAST: "Forecast filter", RULE: "Trend rule"}
_DAYS = {HELD_OUT[1]: "Held-out days", TRAINING_DAYS: "Training days, cross-validated"}
_FEW_LOWS = 30
_LEADS = {1: ("Yes", GOOD), 0: ("No clear difference", MIXED), -1: ("No", BAD)}


def _lead(lows: pd.Series, caught: pd.Series, rules: pd.Series) -> int:
    """Seeds may share their lows, so one seed's worth is the sample."""
    ours, theirs = (pd.Series(np.arange(round(lows.mean())) < some.mean(), dtype=float) for some in (caught, rules))
    return agreed(between_means(ours, theirs), between_seeds(caught, rules))


class LowsView:
    def __init__(self, findings: Findings, unit: Unit) -> None:
        self._findings, self._unit = findings, unit
        self._entries = [entry for entry in findings.on("evaluations") if "alarms" in entry.tables]

    def answers(self) -> Iterator[Answer]:
        question = "Does the forecast filter see lows coming?"
        if not self._entries:
            if self._findings.on("evaluations"):
                yield Answer(question, "Not shown", UNKNOWN, "The training days are too short for a forecast of lows.")
            return
        lows, caught, rules = (self._held_out(metric) for metric in ("lows", "lows_caught", "rule_lows_caught"))
        if lows.any():
            share = caught.sum() / lows.sum()
            claim = (
                f"It would have stopped insulin {LEAD_MINUTES} minutes or more before {number(caught.mean())} of "
                f"{counted(lows.mean(), 'low')} on the held-out days."
            )
            yield Answer(question, f"{number(100 * share)}% of them", MIXED if share else BAD, claim)
            word, tone = _LEADS[_lead(lows, caught, rules)]
            claim = f"With no more false alarms than the filter, the rule catches {number(rules.mean())}."
            if len(lost := caught.index[caught < rules]) and len(lows) > 1:
                claim += f" The filter catches fewer on seed {seed_list(lost)}."
            yield Answer("Does it beat a trend rule?", word, tone, claim)
        else:
            yield Answer(question, "Not shown", UNKNOWN, "No low begins on the held-out days.")
        ours, rule = (number(self._findings.values(name, HELD_OUT[1], "stopped_percent").mean()) for name in _NAMES)
        claim = f"It stops insulin {ours}% of the time. At its own threshold, the rule stops it {rule}%."
        alarms = f"{number(self._held_out('false_alarms_a_day').mean())} false alarms a day"
        yield Answer("At what cost?", alarms, UNKNOWN, claim)
        word = "One" if len(lows) == 1 else f"{len(lows)} ({seed_list(lows.index)})"
        yield Answer("How many seeds?", word, UNKNOWN, "Figures are means over them." * (len(lows) > 1))

    def doubts(self) -> Iterator[str]:
        if self._entries:
            if 0 < (lows := self._held_out("lows").mean()) < _FEW_LOWS:
                yield f"The held-out days have only {counted(lows, 'low')}, so chance moves these figures a lot."
            yield "The logs cannot show whether stopping insulin would have prevented a low, or caused a high."

    def tables(self) -> Iterator[Table]:
        rows, values = [], self._findings.values
        for phase, days in _DAYS.items() if self._entries else ():
            for method, label in _NAMES.items():
                columns = {
                    f"Stops below, {self._unit}": values(method, phase, "threshold_mg_dl") / SCALES[self._unit].mg_dl,
                    "Lows": values(method, phase, "lows"),
                    "Caught": values(method, phase, "lows_caught"),
                    "False alarms a day": values(method, phase, "false_alarms_a_day"),
                    "The rule catches, at as many": values(method, phase, "rule_lows_caught"),
                    "Time stopped, %": values(method, phase, "stopped_percent"),
                    "Caught along the curve, %": values(method, phase, "mean_caught_percent"),
                }
                rows.append({"Days": days, "Stopped by": label} | {key: spread(x) for key, x in columns.items()})
        note = (
            f"A low begins at a low reading with none in the {HORIZON_MINUTES} minutes before. It is caught if insulin "
            f"is stopped {LEAD_MINUTES} to {HORIZON_MINUTES} minutes earlier. A stop that no low follows within "
            f"{HORIZON_MINUTES} minutes is a false alarm, and counts again every {ALARM_MINUTES} minutes. The rule "
            "extends the last 15 minutes' trend by 30. Each threshold was set on the training days, for at most "
            f"{self._findings.task.forecast.false_alarms_a_day:g} false alarms a day. Time stopped leaves out lows, "
            f"where both stop. The last column is the mean from {COMPARED[0]:g} to {COMPARED[-1]:g} false alarms a "
            "day. The logs cannot show whether stopping would have prevented a low."
        )
        yield Table(_LOWS, "The filter beside a trend rule", rows, note)

    def plots(self) -> Iterator[Plot]:
        caption = "Both thresholds are swept alike. A training day is forecast by a model that did not see it."
        caption += if_seeds(self._entries, "Each of the {} seeds has a line.")
        yield Plot(_LOWS, "lows", "Lows caught against false alarms", caption, self._entries, self._curves)

    def _held_out(self, metric: str) -> pd.Series:
        return self._findings.values(FORECAST, HELD_OUT[1], metric)

    def _curves(self) -> Figure:
        figure, panels = canvas(len(_DAYS), height=3.8, sharey=True)
        sweeps = pd.concat([entry.table("alarms").assign(seed=entry.key) for entry in self._entries])
        sweeps = sweeps.assign(x=sweeps.false_alarms / sweeps.days, y=100 * sweeps.caught / sweeps.lows)
        right = max(COMPARED[-1] + 2, 1.1 * sweeps.x[sweeps.chosen].max())
        for panel, (phase, days) in zip(panels, _DAYS.items(), strict=True):
            for method, colour, dashes in ((FORECAST, BLUE, "-"), (RULE, ORANGE, "--")):
                own = sweeps[(sweeps.phase == phase) & (sweeps.method == method)]
                for at, (_, curve) in enumerate(own.groupby("seed")):
                    label = None if at else _NAMES[method]
                    panel.step(curve.x, curve.y, dashes, where="post", color=colour, lw=1.4, alpha=0.85, label=label)
                panel.plot(own.x[own.chosen], own.y[own.chosen], "o", color=colour, mec="white", ms=8, zorder=3)
            heading(panel, f"{days}: {spread(self._findings.values(FORECAST, phase, 'lows'))} low(s)")
            panel.set(xlim=(0, right), ylim=(-2, 102), xlabel="False alarms a day")
        panels[0].set_ylabel(f"Lows caught {LEAD_MINUTES} minutes ahead (%)")
        panels[0].plot([], [], "o", color=INK, label="Threshold set on\nthe training days")
        key(figure)
        return figure
