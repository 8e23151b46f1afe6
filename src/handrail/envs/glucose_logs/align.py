"""Logs as even steps, in stretches that no gap interrupts."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, model_validator

from handrail.core.config import Config
from handrail.core.errors import HandrailError
from handrail.envs.glucose_logs.read import Logs
from handrail.envs.glucose_logs.times import to_times
from handrail.evaluation.clinical import DAY_MINUTES, SCALES

_SLIP_MINUTES = 0.5  # a reading this late still belongs to its step
_TREND_MINUTES = 15
_MEMORY_MINUTES = {"insulin_u": (60, 180), "carbs_g": (30, 120)}  # time constants of the decaying totals
_WARM_UP_MINUTES = 720


class AlignConfig(Config):
    step_minutes: float | None = Field(None, ge=1, le=60)  # by default, the usual time between readings
    max_gap_minutes: PositiveFloat = 20  # between readings; a longer gap ends the stretch
    basal_holds_hours: PositiveFloat = 24  # an older rate counts as unknown

    @model_validator(mode="after")
    def _steps_within_gaps(self) -> Self:
        if (self.step_minutes or 0) > self.max_gap_minutes:
            raise ValueError("step_minutes must not exceed max_gap_minutes.")
        return self


def align(logs: Logs, config: AlignConfig) -> tuple[pd.DataFrame, float]:
    """One row for each step whose glucose and insulin are both known, and the length of a step in minutes.

    `glucose` (in the recorded unit), `trend` (its change a minute) and the decaying totals are what was known
    when the step began. `insulin_u`, `bolus_u` and `carbs_g` are totals over the step. `to_low` is the time
    until the next low reading, and `to_gap` until the readings break off.
    """
    gaps = logs.glucose.groupby("patient").minute.diff()
    if not (gaps <= config.max_gap_minutes).any():
        raise HandrailError(
            f"No two glucose readings are within {config.max_gap_minutes:g} minutes. Give a continuous "
            "monitor's readings, or raise align.max_gap_minutes."
        )
    step = config.step_minutes or max(1.0, float(np.round(gaps[gaps <= config.max_gap_minutes].median())))
    low, parts = SCALES[logs.unit].low, []
    for patient, readings in logs.glucose.groupby("patient"):
        records = _Records(logs, str(patient), config.basal_holds_hours * 60)
        lows = np.append(readings.minute[readings.value < low], np.inf)  # a dose can precede one across a gap
        for _, unbroken in readings.groupby((gaps[readings.index] > config.max_gap_minutes).cumsum()):
            steps = _steps(unbroken, records, step, low, lows)
            parts.append(steps.assign(patient=patient, begins=~steps.known.shift(fill_value=False))[steps.known])
    steps = pd.concat(parts, ignore_index=True)
    if steps.empty:
        tables = {"glucose": logs.glucose, "basal": logs.basal_u_per_h, "bolus": logs.bolus_u}
        times = {name: to_times(table.minute) for name, table in tables.items() if table is not None}
        spans = "; ".join(f"{name} runs from {time.min()} to {time.max()}" for name, time in times.items())
        raise HandrailError(f"Glucose and insulin are never known together: {spans}. Check the files and date_order.")
    return steps.assign(stretch=steps.begins.cumsum() - 1).drop(columns=["known", "begins"]), step


class _Records:
    """One patient's insulin and meals, as totals between given times."""

    def __init__(self, logs: Logs, patient: str, hold_minutes: float) -> None:
        self._basal, self._bolus, self._carbs = (
            None if table is None else table.loc[table.patient == patient, ["minute", "value"]].to_numpy(float).T
            for table in (logs.basal_u_per_h, logs.bolus_u, logs.carbs_g)
        )
        self._hold_minutes = hold_minutes

    def totals(self, edges: np.ndarray) -> pd.DataFrame:
        known, basal_u = np.ones(len(edges) - 1, bool), np.zeros(len(edges) - 1)
        if self._basal is not None:
            minute, rate = self._basal
            latest = np.append(-np.inf, minute)[np.searchsorted(minute, edges[:-1], side="right")]
            known &= edges[:-1] - latest <= self._hold_minutes
            knots = np.append(minute, max([edges[-1], *minute[-1:]]))
            basal_u = np.diff(np.interp(edges, knots, np.append(0, np.cumsum(rate * np.diff(knots) / 60))))
        if self._bolus is not None:  # outside the days that its file spans, no row does not mean no bolus
            days, day = self._bolus[0] // DAY_MINUTES, edges[:-1] // DAY_MINUTES
            known &= (day >= days.min(initial=np.inf)) & (day <= days.max(initial=-np.inf))
        bolus_u, carbs_g = _binned(self._bolus, edges), _binned(self._carbs, edges)
        return pd.DataFrame({"insulin_u": basal_u + bolus_u, "bolus_u": bolus_u, "carbs_g": carbs_g, "known": known})


def _binned(events: np.ndarray | None, edges: np.ndarray) -> np.ndarray:
    if events is None:
        return np.zeros(len(edges) - 1)
    at = np.searchsorted(edges, events[0], side="right")
    return np.bincount(at, events[1], len(edges) + 1)[1:-1].astype(float)


def _steps(readings: pd.DataFrame, records: _Records, step: float, low: float, lows: np.ndarray) -> pd.DataFrame:
    minute, value = readings.minute.to_numpy(), readings.value.to_numpy()
    earlier = int(_WARM_UP_MINUTES / step)  # insulin given during a gap still acts after it
    edges = minute[0] + step * np.arange(-earlier, (minute[-1] - minute[0] + _SLIP_MINUTES) // step + 2)
    from scipy.signal import lfilter  # slow to import, and every run reads this module's settings

    steps = records.totals(edges)
    for name, spans in _MEMORY_MINUTES.items():
        for span in spans:
            steps[f"{name}_{span}"] = lfilter([0, 1], [1, -np.exp(-step / span)], steps[name])

    def latest(times: np.ndarray) -> np.ndarray:
        return np.maximum(np.searchsorted(minute, times + _SLIP_MINUTES, side="right") - 1, 0)

    start = edges[earlier:-1]
    now, before = latest(start), latest(start - _TREND_MINUTES)
    return steps.iloc[earlier:].assign(
        minute=start,
        glucose=value[now],
        trend=(value[now] - value[before]) / _TREND_MINUTES,
        low=value[now] < low,
        to_low=lows[np.searchsorted(lows, start + _SLIP_MINUTES, side="right")] - start,
        to_gap=minute[-1] - start,
    )
