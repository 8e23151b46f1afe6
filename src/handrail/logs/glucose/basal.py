"""The basal rate that a pump delivered, from its schedule, its temporary rates and its suspensions."""

from typing import Any

import numpy as np
import pandas as pd

from handrail.evaluation.clinical import DAY_MINUTES, reading_minutes
from handrail.logs.glucose.export import Notes, Records
from handrail.logs.glucose.times import offsets

_COMPLETE = 0.9  # of a day, or of its total, for its rates to be taken as all there were
_MIXED = (
    "basal: {} day(s) mix the pump's modes. The programmed rates are added to the automatic total for the time in "
    "manual mode, which is inferred from the other rows."
)
_UNTIMED = "basal: on {} day(s) no row shows when the pump was in manual mode, so only its automatic total counts."


def delivered(records: Records, hold_minutes: float, notes: Notes) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Rates that hold until the next, with NaN where they are unknown; and the totals of days that have only those.

    A rate with no duration holds for `hold_minutes` at most, and none holds while nothing at all is recorded.
    """
    spans = _recorded(records, max(hold_minutes, DAY_MINUTES))
    if "schedule" in records and len(spans):
        planned = _planned(records["schedule"], spans, notes)
        records = records | {"basal": pd.concat([planned, records.get("basal")])}
    layers = [_Layer(records.get(kind), hold_minutes) for kind in ("basal", "temp", "suspend", "manual")]
    basal, temp, suspend, manual = layers
    # A pump that starts a temporary rate is running, though its resumption may not be logged.
    running = np.append(temp.start[(temp.value > 0) & (temp.end > temp.start)], np.inf)
    resumed = running[np.searchsorted(running, suspend.start + 1)]
    suspend.end = np.where(suspend.open, np.minimum(suspend.end, resumed), suspend.end)
    daily = records.get("daily_basal", pd.DataFrame(columns=["minute", "clock", "value", "automatic"], dtype=float))
    daily = daily.assign(minute=(daily.minute - daily.clock % DAY_MINUTES).round(3))[daily.value > 0]
    daily = daily.sort_values(["minute", "value"]).drop_duplicates("minute", keep="last")
    midnights = np.column_stack([daily.minute, daily.minute + DAY_MINUTES])

    edges = [edge for layer in layers for edge in (layer.start, layer.end)]
    minute = np.unique(np.concatenate([*edges, spans.ravel(), midnights.ravel()]).round(6))
    minute = minute[np.isfinite(minute)]
    inside = minute + 1e-6
    rate, change = basal.at(inside, basal.value), temp.at(inside, temp.value)
    change = np.where((temp.at(inside, temp.relative) == 1) & (change > 0), change * rate, change)
    rate = np.where(np.isnan(temp.at(inside, temp.value)), rate, change)
    rate[suspend.at(inside, suspend.value) == 1] = 0
    rate[np.searchsorted(spans.ravel(), inside) % 2 == 0] = np.nan

    mode = manual.at(inside, manual.value)
    units, known, manual_u, automatic_minutes = (
        np.diff(total_until(minute, x, midnights))[:, 0]
        for x in (rate / 60, ~np.isnan(rate), mode * rate / 60, mode == 0)
    )
    lacking = (known < _COMPLETE * DAY_MINUTES) & (units < _COMPLETE * daily.value)
    if "long_acting" in records:  # the total may be of those injections
        lacking &= np.diff(np.searchsorted(records["long_acting"].minute, midnights))[:, 0] == 0
    automatic, timed = daily.automatic.to_numpy(bool), automatic_minutes > 0
    used = lacking.to_numpy() | automatic
    daily = daily.assign(value=daily.value + (manual_u := manual_u * automatic * timed))
    for start, end in midnights[used]:
        rate[slice(*np.searchsorted(inside, [start, end]))] = np.nan
    notes.add(used, "basal: {} day(s) have only the pump's total, which counts in the sums but has no times.")
    notes.add(manual_u > 0, _MIXED)
    notes.add(automatic & ~timed & (units > 0), _UNTIMED)
    changes = ~((rate == np.roll(rate, 1)) | (np.isnan(rate) & np.isnan(np.roll(rate, 1))))
    return pd.DataFrame({"minute": minute, "value": rate})[changes], daily[used]


def total_until(minute: np.ndarray, per_minute: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The integral, up to each of `times`, of values that hold from each `minute` to the next. NaN counts as zero."""
    if not len(minute):
        return np.zeros(np.shape(times))
    return np.interp(times, minute, np.append(0, np.cumsum(np.nan_to_num(per_minute[:-1]) * np.diff(minute))))


class _Layer:
    """Rows that each hold until their end or the next row. Of those that start together, the longest counts."""

    def __init__(self, rows: pd.DataFrame | None, hold_minutes: float) -> None:
        rows = pd.DataFrame(rows).reindex(columns=["minute", "minutes", "value", "relative"]).astype(float)
        rows = rows.assign(end=rows.minute + rows.minutes.fillna(hold_minutes))
        rows = rows.iloc[np.lexsort((rows.end.round(3), rows.minute))]
        self.start, self.end, self.value, self.relative = rows[["minute", "end", "value", "relative"]].to_numpy().T
        self.open = rows.minutes.isna().to_numpy()

    def at(self, minute: np.ndarray, values: np.ndarray) -> np.ndarray:
        latest = np.searchsorted(self.start, minute, side="right")
        return np.where(minute < np.append(-np.inf, self.end)[latest], np.append(np.nan, values)[latest], np.nan)


def _recorded(records: Records, silence_minutes: float) -> np.ndarray:
    """[S, 2] the stretches of time in which anything is recorded, with no longer silence than that."""
    starts, ends = [np.zeros(0)], [np.zeros(0)]
    for kind, rows in records.items():
        if kind not in ("schedule", "daily_basal"):
            minute = rows.minute.to_numpy()
            lasts = reading_minutes(minute) if kind == "glucose" else np.nan_to_num(rows.minutes, posinf=0)
            starts.append(minute)
            # A temporary rate may be replaced or cancelled before its time.
            later = np.append(ordered := np.sort(minute), np.inf)[np.searchsorted(ordered, minute, side="right")]
            ends.append(np.minimum(minute + lasts, later) if kind == "temp" else minute + lasts)
    order = np.argsort(start := np.concatenate(starts), kind="stable")
    start, end = start[order], np.maximum.accumulate(np.concatenate(ends)[order])
    breaks = start[1:] - end[:-1] > silence_minutes
    return (
        np.column_stack([start[np.append(True, breaks)], end[np.append(breaks, True)]])
        if len(start)
        else np.zeros((0, 2))
    )


def _planned(rows: pd.DataFrame, spans: np.ndarray, notes: Notes) -> pd.DataFrame:
    """Schedules as basal rows. The latest profile or switch holds, and a switch that is over gives way to the last."""
    rows = rows.sort_values(["minute", "switch"], kind="stable")
    stored: dict[str, Any] = next(iter(rows.plans[~rows.switch.astype(bool)]), {})
    plans = []
    for row in rows.itertuples():
        stored = stored if row.switch else row.plans
        named = row.plans.get("") or stored.get(row.plan)
        notes.add(not named and len(stored) > 1, "basal: {} row(s) name none of the stored profiles. The first counts.")
        rates, zone = named or next(iter(stored.values()), ((), None))
        plans.append((rates, zone or next((zone for _, zone in stored.values()), None), row.value, row.shift))
    times = [int(time + shift) for rates, _, _, shift in set(plans) for time, _ in rates]
    step = np.gcd.reduce([15, *times])  # time zones differ by quarters of an hour
    start, end = rows.minute.to_numpy(), (rows.minute + rows.minutes).to_numpy()
    grid = [step * np.arange(first // step, last // step + 1) for first, last in spans]
    minute = np.unique(np.concatenate([*grid, start, end[np.isfinite(end)]]))

    lasting = np.maximum.accumulate(np.where(np.isinf(end), np.arange(len(rows)), -1))
    latest = np.searchsorted(start, minute, side="right") - 1
    # The first profile stands for the time before it too: uploaders rewrite it, with a later date.
    first = int(np.argmax(np.isinf(end)))
    row = np.where((latest >= 0) & (minute < end[latest]), latest, np.where(latest >= 0, lasting[latest], -1))
    codes, distinct = pd.factorize(pd.Series(plans))
    code, rate = codes[np.where(row < 0, first, row)], np.full(len(minute), np.nan)
    for at, (rates, zone, share, shift) in enumerate(distinct):
        if rates and (chosen := code == at).any():
            clock = (
                minute[chosen] + (offsets(minute[chosen], zone) if zone else rows.clock.iloc[-1] - start[-1]) - shift
            )
            begins, values = np.array(rates).T
            rate[chosen] = share * values[np.searchsorted(begins, clock % DAY_MINUTES + 1e-6) - 1]
    return pd.DataFrame({"minute": minute, "value": rate, "minutes": np.inf})
