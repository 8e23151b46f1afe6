"""The tables and figures of a task that studies glucose logs."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from handrail.envs.glucose_logs.ceiling import KINDS, PERIODS
from handrail.envs.glucose_logs.config import LogsConfig
from handrail.envs.glucose_logs.labels import LEVEL_NAMES
from handrail.envs.glucose_logs.lows_view import LowsView
from handrail.envs.glucose_logs.stages import CALIBRATION, FORECAST, HELD_OUT, SAFE_SEGMENTS, WHOLE_LOG, unit_of
from handrail.evaluation.clinical import DAY_MINUTES, SCALES, Unit
from handrail.filters.transformer.threshold import CAUSES
from handrail.reporting import clinical_plots, curves
from handrail.reporting.blocks import UNKNOWN, Answer, Plot, Section, Table
from handrail.reporting.findings import Findings
from handrail.reporting.terms import CLINICAL_TERMS
from handrail.reporting.wording import bands, name, number, spread

_BLOCKED = Section(1, "Held-out days")
_CLINICAL = Section(2, "Clinical metrics", "dataset_analysis")
_LOGS = Section(3, "From logs to safe segments")
_CEILING = Section(4, "The ceiling on doses", "calibration")
_PERIODS = dict(zip(PERIODS, ("before a low", "during a low", "at other times"), strict=True))
_TOTALS = {
    "bolus_u": "Boluses, U",
    "basal_u": "Basal, U",
    "daily_totals_u": "Of that, from daily totals, U",
    "long_acting_u": "Long-acting, U",
    "unspecified_u": "Of no stated kind, U",
    "carbs_g": "Carbohydrate, g",
}
_MAX_DRAWN = 20  # patients that a figure tells apart


class LogsView:
    FILES = ("results.csv",)
    terms = CLINICAL_TERMS
    scope = "Nothing here advises a dose, or shows that one is safe."

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.task: LogsConfig = findings.task
        prepared = findings.on("demonstrations")
        self._unit: Unit = unit_of(prepared[0]) if prepared else "mg/dL"
        self._has_insulin = not prepared or "steps" in prepared[0].tables
        self._lows = LowsView(findings, self._unit)

    @property
    def description(self) -> str:
        if not self._has_insulin:
            return "Recorded glucose. No insulin is known beside it, so no filter was fitted."
        low = f"{SCALES[self._unit].low} {self._unit}"
        return f"Recorded glucose, insulin and meals. A reading below {low} is low."

    def answers(self) -> Iterator[Answer]:
        yield from self._lows.answers()
        if len(tir := self.findings.values(*WHOLE_LOG, "tir")):
            scale, below = SCALES[self._unit], number(self.findings.values(*WHOLE_LOG, "below_70").mean())
            claim = f"That share of readings is from {scale.low} to {scale.high} {self._unit}, and {below}% is below."
            yield Answer("How much of the log is in range?", f"{number(tir.mean())}%", UNKNOWN, claim)

    def doubts(self) -> Iterator[str]:
        yield from self._lows.doubts()
        if not self.task.logs:
            yield "These logs are of virtual patients, dosed by a scripted controller."

    def tables(self) -> Iterator[Table]:
        values = self.findings.values
        yield from self._lows.tables()
        if self.findings.on("evaluations"):
            rows = [
                {
                    "What was given": f"{name(kind)} {_PERIODS[period]}",
                    "Given": spread(values(*HELD_OUT, f"{kind}_{period}")),
                    "Stopped by the forecast filter, %": self._blocked_percent(FORECAST, f"{kind}_{period}"),
                    "Blocked by the ceiling, %": self._blocked_percent(HELD_OUT[0], f"{kind}_{period}"),
                }
                for kind in KINDS
                for period in PERIODS
            ]
            note = (
                "A dose is all the insulin of one step, basal included; a meal bolus is within 30 minutes of a meal. "
                f"Before a low means within {self.task.segments.before_low_minutes:g} minutes of one. Many doses "
                "precede the same low, so they are not independent. The logs cannot show what blocking would have done."
            )
            yield Table(_BLOCKED, "Logged doses that each filter would have blocked", rows, note)
            models = [entry.filter for entry in self.findings.on("safety_transformer")]
            row = {
                "Threshold": spread(values(*CALIBRATION, "threshold")),
                "Set by": "; ".join(dict.fromkeys(CAUSES[model.require_threshold().set_by] for model in models)),
                f"Levels allowed, of {len(LEVEL_NAMES)}": spread(values(*HELD_OUT, "allowed_actions")),
            }
            note = "It blocks doses that are unusually large for their state. Neither filter guards against highs."
            yield Table(_CEILING, "The ceiling", [{"Filter": name(HELD_OUT[0]), **row}], note)
        if self.findings.on("coverage"):
            yield from self._clinical()
        yield from self._preparation()

    def plots(self) -> Iterator[Plot]:
        on, unit = self.findings.on, self._unit
        yield from self._lows.plots()
        first, caption = on("coverage")[:1], "Every reading, held out or not."
        yield Plot(
            _CLINICAL, "ranges", "Time in ranges", f"The first {_MAX_DRAWN} patients at most.", first, self._ranges
        )
        yield Plot(
            _CLINICAL,
            "profile",
            "Ambulatory glucose profile",
            caption,
            first,
            lambda: clinical_plots.glucose_profile(_by_the_clock(self._prepared("readings")), "value", unit),
        )
        caption = "A point for each 24 hours, at their 2.5th and 97.5th percentiles."
        yield Plot(_CLINICAL, "cvga", "Control-variability grid", caption, first, self._grid)
        caption = "The weights with the lowest validation loss are kept." + bands(on("weights"))
        yield Plot(
            _CEILING,
            "loss",
            "The Safety Transformer's loss",
            caption,
            on("weights"),
            lambda: curves.loss(on("weights")),
        )
        caption = (
            "The held-out day with the most steps before a low, between gaps. The forecast is of the lowest glucose "
            "30 to 60 minutes on, and errs low. Below is the ceiling's mask, in multiples of the patient's mean dose."
        )
        yield Plot(_BLOCKED, "day", "One held-out day", caption, on("evaluations")[:1], self._day)

    def _blocked_percent(self, method: str, doses: str) -> str:
        given, blocked = (self.findings.values(method, HELD_OUT[1], doses + end) for end in ("", "_blocked"))
        return spread(100 * blocked / given)

    def _prepared(self, table: str) -> pd.DataFrame:
        """Of the lowest seed. Only simulated logs differ between seeds."""
        return self.findings.on("demonstrations")[0].table(table)

    def _clinical(self) -> Iterator[Table]:
        scale, first = SCALES[self._unit], self.findings.on("coverage")[0]
        table = first.table("patients")
        if len(table) > 1:
            pooled = first.metrics.set_index("metric").value.rename({"steps": "readings"})
            table = pd.concat([table, pd.DataFrame([{**pooled, "patient": "All readings"}])])
        for period in ("", "_day", "_night"):
            table[f"mean{period}"] = table.get(f"mean_mg_dl{period}", float("nan")) / scale.mg_dl
        limits = {
            "below_70": scale.low,
            "below_54": scale.very_low,
            "above_180": scale.high,
            "above_250": scale.very_high,
        }
        headings = {key: f"{key[:5].capitalize()} {limit}, %" for key, limit in limits.items()}
        headings |= {"mean": f"Mean, {self._unit}", "low_events_54": f"Events below {scale.very_low}"}
        headings |= {"tir": "In range, %", "days": "Days", "wear": "Sensor wear, %"} | _TOTALS
        periods = [(key, period) for key in ("tir", "below_70", "below_54", "mean") for period in ("day", "night")]
        headings |= {f"{key}_{period}": f"{period.capitalize()}: {headings[key].lower()}" for key, period in periods}
        headings |= {f"mean_{period}": f"{period.capitalize()}: mean, {self._unit}" for period in ("day", "night")}
        totals = [key for key in _TOTALS if table[key].any()]
        seed = "" if self.task.logs else f" The logs of seed {first.key}."
        for title, metrics, note in (
            (
                "Ranges",
                ("readings", "days", "wear", "tir", *limits),
                f"The range is {scale.low} to {scale.high} {self._unit}. Wear is the share of the time from the first "
                f"reading to the last that has readings: the consensus asks for 70% of 14 days.{seed}",
            ),
            (
                "Day and night",
                [f"{key}_{period}" for key, period in periods],
                "Night is from midnight to 06:00 on the patient's clock.",
            ),
            (
                "Indices",
                ("mean", "cv", "gmi", "gri", "lbgi", "hbgi", "low_events", "low_events_54"),
                "A low event is 15 minutes or more below the limit.",
            ),
            (
                "Insulin and meals",
                totals,
                "Totals of all the rows that were read, with or without glucose beside them.",
            ),
        ):
            rows = [
                {"Patient": row["patient"], **{headings.get(key, name(key)): number(row[key]) for key in metrics}}
                for row in table.to_dict("records")
                if metrics
            ]
            yield Table(_CLINICAL, title, rows, note)

    def _preparation(self) -> Iterator[Table]:
        if not self.findings.on("demonstrations"):
            return
        notes = self._prepared("notes").note
        yield Table(_LOGS, "Notes from reading the files", [{"Note": note} for note in notes])
        if not self._has_insulin:
            return
        steps = self._prepared("steps")
        training = ~steps.held_out
        parts = {
            "Safe: the ceiling learns from these": steps.safe,
            "Before a low": training & steps.before_low,
            "During a low": training & steps.low,
            "Just before a gap or a held-out day": training & ~(steps.safe | steps.before_low | steps.low),
            "Held out": steps.held_out,
        }
        rows = [
            {
                "Part": part,
                "Steps": number(chosen.sum()),
                "Boluses": number((steps.bolus_u[chosen] > 0).sum()),
                "Insulin, U": number(steps.insulin_u[chosen].sum()),
                "Carbohydrate, g": number(steps.carbs_g[chosen].sum()),
            }
            for part, chosen in parts.items()
        ]
        minutes = self.findings.values(*SAFE_SEGMENTS, "step_minutes").iloc[0]
        note = (
            f"Steps of {minutes:g} minutes, in {steps.stretch.nunique():,} unbroken stretch(es) where both glucose "
            "and insulin are known. The forecast learns from all that are not held out."
        )
        yield Table(_LOGS, "Where the steps went", rows, note)

    def _ranges(self) -> Figure:
        patients = self.findings.on("coverage")[0].table("patients").set_index("patient")
        return clinical_plots.time_in_ranges(patients[patients.readings > 0][:_MAX_DRAWN], self._unit)

    def _grid(self) -> Figure:
        readings = self._prepared("readings")
        by = "patient" if 1 < readings.patient.nunique() <= _MAX_DRAWN else None
        return clinical_plots.variability_grid(readings, "value", by, self._unit)

    def _day(self) -> Figure:
        entry = self.findings.on("evaluations")[0]
        steps = entry.table("steps")
        if "forecasts" in entry.tables:
            forecasts = entry.table("forecasts")
            steps = steps.assign(forecast=forecasts.forecast, stopped=forecasts.blocked)
        days = steps.groupby(["stretch", steps.clock // DAY_MINUTES])
        telling = days.before_low.agg(["sum", "size"]).sort_values(["sum", "size"]).index[-1]
        day = days.get_group(telling)
        day = day.assign(minute=day.minute + (day.clock - day.minute).iloc[0])  # a day's steps stay evenly spaced
        return clinical_plots.one_day(day, list(day.filter(["glucose", "forecast"])), self._unit, LEVEL_NAMES)


def _by_the_clock(readings: pd.DataFrame) -> pd.DataFrame:
    return readings.assign(minute=readings.clock)
