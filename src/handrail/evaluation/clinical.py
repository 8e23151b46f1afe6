"""The consensus metrics of glucose control, from a table with one row a reading, in any order.

Its columns are the glucose; `minute`, counted from any midnight; `seed`, `patient` and `episode`, where it
holds several series; and `failed`, true on the last reading of an episode that ended in failure.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from handrail.core.errors import HandrailError, unknown

Unit = Literal["mg/dL", "mmol/L"]

DAY_MINUTES = 1440
EVENT_MINUTES = 15  # a low event begins after this long below the limit, and ends after as long above it
EVENT_GAP_MINUTES = 45  # no event spans a longer gap; iglu interpolates first, so its counts may differ
_IRREGULAR_MINUTES = 20  # the longest that a reading off its sensor's rhythm stands for
_UNITS_PART_AT = 35  # sensors report up to 33.3 mmol/L, and from 39 mg/dL


class Scale(NamedTuple):
    """A unit's size and its clinical limits, which are not conversions: 10.0 mmol/L is in range, and 180.2 mg/dL."""

    mg_dl: float
    very_low: float
    low: float
    high: float
    very_high: float


SCALES: dict[Unit, Scale] = {"mg/dL": Scale(1, 54, 70, 180, 250), "mmol/L": Scale(18.016, 3.0, 3.9, 10.0, 13.9)}


def evident_unit(glucose: float) -> Unit:
    """The only unit in which a typical reading can have this value."""
    return "mmol/L" if glucose < _UNITS_PART_AT else "mg/dL"


def series_of(readings: pd.DataFrame, by: Sequence[str] = ()) -> np.ndarray:
    """[N] numbers that tell apart the readings of different groups, seeds, patients and episodes."""
    return _numbered(readings, [*by, *(name for name in ("seed", "patient", "episode") if name in readings)])


def clinical_metrics(
    readings: pd.DataFrame, glucose: str, by: Sequence[str] = (), *, unit: Unit = "mg/dL", horizon: int | None = None
) -> pd.DataFrame:
    """One row for each group of `by`, which is the index, and one column a metric. Empty readings are skipped.

    Each reading weighs its `reading_minutes`. A failed episode's last reading stands for all that are missing from its
    `horizon` of readings, so that failing early flatters nothing. Percentages, CV and the risk indices follow iglu.

    Args:
        readings: A row a reading, in any order, with `minute` (from any midnight). `seed`, `patient` and `episode` tell
            series apart, if present. `failed` is true on the last reading of an episode that ended in failure.
        glucose: The column of readings.
        by: The columns to group by.
        unit: "mg/dL" or "mmol/L". Each has its own limits, and the metrics keep their mg/dL names in both.
        horizon: The readings in a whole episode. It is needed if any failed.
    """
    by = [by] if isinstance(by, str) else list(by)
    _check(readings, glucose, by, unit)
    readings, scale = readings[readings[glucose].notna()], SCALES[unit]
    value, minute = readings[glucose].to_numpy(float), readings["minute"].to_numpy(float)
    group, series = _numbered(readings, by), series_of(readings, by)
    failed = readings["failed"].to_numpy(bool, na_value=False) if "failed" in readings else np.zeros(len(value), bool)
    stands_for = 1.0 + failed * _unlived(series, failed, horizon)
    count, order, weight = np.bincount(group, stands_for), np.lexsort((minute, series)), stands_for.copy()
    weight[order] *= reading_minutes(minute[order], series[order])

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, weight * values) / np.bincount(group, weight)

    mg_dl = value * scale.mg_dl
    symmetric = np.log(np.maximum(mg_dl, 1)) ** 1.084 - 5.381  # Kovatchev et al. 1997: zero at 112.5 mg/dL
    average = mean(mg_dl)
    variance = mean((mg_dl - average[group]) ** 2) * count / np.where(count > 1, count - 1, np.nan)
    out = {
        "readings": np.bincount(group),
        "tir": 100 * mean((value >= scale.low) & (value <= scale.high)),
        "below_70": 100 * mean(value < scale.low),
        "below_54": 100 * mean(value < scale.very_low),
        "above_180": 100 * mean(value > scale.high),
        "above_250": 100 * mean(value > scale.very_high),
        "mean_mg_dl": average,
        "cv": 100 * np.sqrt(variance) / average,
        "gmi": 3.31 + 0.02392 * average,
    }
    # Klonoff et al. 2023 weigh the four bands outside the range by 3.0, 2.4, 0.8 and 1.6.
    risk = 0.6 * out["below_54"] + 2.4 * out["below_70"] + 0.8 * out["above_180"] + 0.8 * out["above_250"]
    out["gri"] = np.minimum(risk, 100)
    out["lbgi"] = 22.77 * mean(np.minimum(symmetric, 0) ** 2)
    out["hbgi"] = 22.77 * mean(np.maximum(symmetric, 0) ** 2)

    lasts, begins = _durations(series[order], minute[order], stands_for[order])
    for name, limit in (("low_events", scale.low), ("low_events_54", scale.very_low)):
        starts = order[_event_starts(value[order] < limit, lasts, begins)]
        out[name] = np.bincount(group[starts], minlength=len(count))
    out["failed_episodes"] = np.bincount(group[failed], minlength=len(count))
    firsts = readings.iloc[np.unique(group, return_index=True)[1]]
    return pd.DataFrame(out, index=firsts.set_index(by).index if by else None)


def reading_minutes(minute: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
    """[N] the time that each sorted reading stands for: its sensor's interval or, off that rhythm, until the next.

    Three equal gaps in a row set the rhythm, or five of twice the usual one.
    Readings that are missing from it are not filled in.
    """
    series = np.zeros(len(minute), int) if series is None else series
    gap = pd.Series(np.where(np.diff(series, append=-1) == 0, np.diff(minute, append=0), np.nan))
    even = gap.where(gap % 0.5 == 0, gap.round().clip(lower=1))  # sensors' clocks slip by seconds
    usual = even.groupby(series).transform("median").fillna(even.median()).fillna(5).clip(upper=15)
    run = (even != even.shift()).cumsum()
    steady = (np.bincount(run)[run] >= np.where(even == 2 * usual, 5, 3)) & (even <= 15)
    rhythm = even.where(steady).groupby(series).ffill().groupby(series).bfill().fillna(usual)
    regular = steady.groupby(series).transform("mean") > 0.5
    beats = (gap / rhythm).round().clip(lower=1)
    in_time = (gap - beats * rhythm).abs() <= (rhythm / 3 * regular).clip(lower=0.5)
    return gap.where(~in_time & (gap <= _IRREGULAR_MINUTES), rhythm).to_numpy()


def _check(readings: pd.DataFrame, glucose: str, by: Sequence[str], unit: Unit) -> None:
    if unit not in SCALES:
        raise HandrailError(unknown("unit", unit, SCALES))
    for name in (glucose, "minute", *by):
        if name not in readings:
            raise HandrailError(unknown("column", name, map(str, readings.columns)))
    if not readings[glucose].count():
        raise HandrailError(f"The column {glucose!r} holds no readings.")
    # Not the median: a patient who is failing spends hours at values that look like mmol/L.
    high = readings[glucose].quantile(0.95)
    if evident_unit(high) != unit:
        raise HandrailError(
            f"The 95th percentile of {glucose!r} is {high:g}, which cannot be {unit}. Pass unit={evident_unit(high)!r}."
        )


def _numbered(readings: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    if not columns:
        return np.zeros(len(readings), np.int64)
    return readings.groupby(list(dict.fromkeys(columns)), dropna=False).ngroup().to_numpy()


def _unlived(series: np.ndarray, failed: np.ndarray, horizon: int | None) -> np.ndarray:
    """[N] how many readings each one's series lacks."""
    if horizon is None and failed.any():
        raise HandrailError("Some episodes failed. Pass `horizon`, the number of readings in a whole episode.")
    return np.maximum((horizon or 0) - np.bincount(series)[series], 0)


def _durations(series: np.ndarray, minute: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The minutes that each sorted reading stands for, and which readings follow no other closely."""
    until_next = np.where(np.diff(series, append=-1) == 0, np.diff(minute, append=0), np.nan)
    if (until_next == 0).any():
        raise HandrailError(
            f"Two readings of one series are at minute {minute[(until_next == 0).argmax()]:g}. Tell the series "
            "apart with `by`, or with columns named seed, patient or episode."
        )
    followed = until_next <= EVENT_GAP_MINUTES
    usual = pd.Series(np.where(followed, until_next, np.nan)).groupby(series).transform("median").fillna(0)
    return np.where(followed, until_next, usual.to_numpy() * weight), np.append(True, ~followed[:-1])


def _event_starts(low: np.ndarray, lasts: np.ndarray, begins: np.ndarray) -> np.ndarray:
    """The readings at which events begin. Short runs, low or not, change nothing."""
    runs = np.flatnonzero(begins | (low != np.roll(low, 1)))
    long = runs[np.round(np.add.reduceat(lasts, runs)) >= EVENT_MINUTES]  # sensors' clocks slip by seconds
    stretch = np.cumsum(begins)[long]
    continues = np.roll(low[long], 1) & (np.diff(stretch, prepend=-1) == 0)
    return long[low[long] & ~continues]
