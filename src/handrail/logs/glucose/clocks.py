"""One person's times as instants. Where a clock was put back, the hour that it repeats is kept twice."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from handrail.core.errors import HandrailError
from handrail.evaluation.clinical import DAY_MINUTES
from handrail.logs.glucose.export import Notes, Records
from handrail.logs.glucose.times import offsets

_LATE_MINUTES = 14 * DAY_MINUTES  # how long a device's clock may wait to be changed by hand
_DIFFERS = 0.1  # as a share: two uploads of one reading are nearer than this
_ROUNDING = 0.03  # and nearer than this, if only their rounding differs
_MOST_HOURS = 12  # by which a traveller's clock is put back


class Change(NamedTuple):
    """Clock times from `start` to `end` came twice, if `back` is positive. Later ones are `back` minutes behind."""

    start: float
    end: float
    back: float


def on_one_clock(records: Records, zone: str | None, notes: Notes) -> Records:
    """`minute` becomes an instant, and `clock` the local time. With no zone, written times are taken for UTC."""
    if _only_called_utc(records):
        records = {kind: rows.assign(offset=np.nan) for kind, rows in records.items()}
    plain = {kind: rows.offset.isna().to_numpy() for kind, rows in records.items()}
    written = np.concatenate([records[kind].minute[rows] for kind, rows in plain.items()])
    has_instants = not all(rows.all() for rows in plain.values())
    if has_instants and not zone:
        if len(written):
            raise HandrailError(
                "Only some times have a UTC offset. Set time_zone to the patient's own, such as Europe/London."
            )
        in_utc = "glucose" in records and not records["glucose"].offset.any()
        notes.add(in_utc, "time: {} patient(s) have times in UTC, so their days and nights are UTC's. Set time_zone.")
    changes, ahead = [], 0.0
    if len(written):
        readings = records["glucose"][plain["glucose"]] if "glucose" in records else None
        changes = [] if readings is None else _found(readings)
        notes.add(len(changes), "time: a clock was put back {} time(s). The repeated readings are kept, in order.")
        if zone:
            ahead = offsets(np.array([written.min() - DAY_MINUTES]), zone)[0]
            changes += _expected(
                written, np.zeros(0) if readings is None else readings.minute.to_numpy(), changes, zone
            )

    placed = {}
    for kind, rows in records.items():
        minute = rows.minute.to_numpy()
        clock = minute + np.nan_to_num(offsets(minute, zone) * ~plain[kind] if zone and has_instants else rows.offset)
        shift = np.full(len(rows), -ahead)
        for change in changes:
            later = minute >= change.end
            inside = rows.reset_index(drop=True)[(minute >= change.start) & ~later & (change.back > 0)]
            for _, part in inside.groupby(["file", "device"] if kind == "glucose" else "file"):
                later[part.index] = _second_pass(part, rows if kind == "glucose" else None)
            shift += change.back * later
        placed[kind] = rows.assign(minute=minute + shift * plain[kind], clock=clock)
    return placed


def _only_called_utc(records: Records) -> bool:
    """UTC repeats no hour. A table that does so was made from a local clock, as if that were UTC."""
    tables = all((rows.offset == 0).all() and not rows.repeats.any() for rows in records.values())
    return tables and "glucose" in records and bool(_found(records["glucose"]))


def _usual(clock: np.ndarray) -> float:
    gaps = np.diff(np.sort(clock))
    return float(np.median(gaps[gaps > 0.5])) if (gaps > 0.5).any() else 5.0


def _tie(usual: float) -> float:
    """A sensor keeps its rhythm when the clock changes, so the two passes' readings are at most this far apart."""
    return min(usual / 2, max(1, 0.15 * usual))


def _found(readings: pd.DataFrame) -> list[Change]:
    changes: list[Change] = []
    for _, series in readings.groupby(["file", "device"]):
        clock, value = series.minute.to_numpy(), np.log(series.value.to_numpy())
        order, usual = np.argsort(clock, kind="stable"), _usual(clock)
        for change in (*_jumps(clock, value, usual), *_doubled(clock[order], value[order], usual)):
            if all(abs(change.start - known.start) >= 60 for known in changes):
                changes.append(change)
    return changes


def _jumps(clock: np.ndarray, log_value: np.ndarray, usual: float) -> Iterator[Change]:
    """Where a file's times, amid others, go back and come again with other values. A hand may set any time."""
    steps = np.diff(clock)
    runs_on = np.abs(np.diff(log_value)) < 2 * _DIFFERS  # as another patient's rows would not
    jumps = (steps < -25) & ((steps > -60) | (runs_on & (steps > -60 * _MOST_HOURS)))
    for at in np.flatnonzero(jumps) if (steps < 0).sum() <= 1 + len(steps) / 100 else ():
        start, end = clock[at + 1], clock[at]
        rows = np.flatnonzero((clock >= start) & (clock <= end))
        first, second = rows[rows <= at], rows[rows > at]
        back = max(end - start + usual, 60 * max(round((end - start + usual) / 60), 1))
        sides = int(rows[0] > 0) + int(rows[-1] + 1 < len(clock))
        if min(len(first), len(second)) > 1 and sides >= min(round(back / 60), 2):
            away = np.abs(clock[second, None] - clock[first])
            apart = np.abs(log_value[second] - log_value[first[away.argmin(1)]])
            if _no_copies(apart[away.min(1) <= usual / 2], back / 60):
                yield Change(start, end + 0.01, back)


def _doubled(clock: np.ndarray, log_value: np.ndarray, usual: float) -> Iterator[Change]:
    """Whole hours, amid other sorted readings, that have two readings at each time and not always the same."""
    tie = _tie(usual)
    pairs = np.flatnonzero(np.diff(clock) <= tie)
    for run in np.split(pairs, np.flatnonzero(np.diff(clock[pairs]) > 3.5 * usual) + 1):
        if len(run) > 2:
            start, end = clock[run[0]], clock[run[-1] + 1]
            hours = round((end - start + usual) / 60)
            sides = int(run[0] > 0) + int(run[-1] + 2 < len(clock))
            whole = 1 <= hours <= _MOST_HOURS and abs(end - start + usual - 60 * hours) <= 1.5 * usual
            if whole and sides >= min(hours, 2) and _no_copies(np.abs(log_value[run] - log_value[run + 1]), hours):
                yield Change(start - tie, max(end + 0.01, start + 60 * hours - tie), 60 * hours)


def _no_copies(apart: np.ndarray, hours: float) -> bool:
    """Glucose may hardly move in one hour of a night, so there anything beyond rounding tells."""
    return bool((apart > (_ROUNDING if hours < 1.5 else _DIFFERS)).any())


def _expected(written: np.ndarray, sensed: np.ndarray, found: list[Change], zone: str) -> list[Change]:
    """The zone's changes, but for those already found and those that the readings show the device did not make."""
    grid = 30 * np.arange((written.min() - DAY_MINUTES) // 30, (written.max() + DAY_MINUTES) // 30)
    ahead, sensed, changes = offsets(grid, zone), np.unique(sensed), []
    for at in np.flatnonzero(np.diff(ahead)):
        before, after = grid[at + 1] + ahead[at], grid[at + 1] + ahead[at + 1]
        if after > before:  # at the first gap that is long enough
            free = np.maximum(np.append(-np.inf, sensed + 0.01), before)
            begin = free[np.append(sensed, np.inf) - free >= after - before - 0.02][0]
            changes.append(Change(begin, begin + after - before - 0.02, before - after))
        elif not any(-DAY_MINUTES < change.start - after < _LATE_MINUTES for change in found):
            changes.append(Change(after, before, before - after))
    return changes


def _second_pass(inside: pd.DataFrame, readings: pd.DataFrame | None) -> np.ndarray:
    """[len(inside)], for rows in their file's order. If that is by the clock, readings are joined into two lines."""
    clock, value = inside.minute.to_numpy(), inside.value.to_numpy()
    steps = np.diff(clock, prepend=clock[0])
    if (steps < -1).sum() == 1 or readings is None:
        return np.maximum.accumulate(steps < -1)
    order, tie = np.argsort(clock, kind="stable"), _tie(_usual(clock))
    second, last = np.zeros(len(clock), bool), np.full(2, np.nan)
    for group in np.split(order, np.flatnonzero(np.diff(clock[order]) > tie) + 1):
        pair = group[[0, -1]] if len(group) > 1 else group
        lines = min(([0, 1], [1, 0]), key=lambda both: np.nansum(np.abs(value[pair] - last[both[: len(pair)]])))
        second[pair], last[lines[: len(pair)]] = lines[: len(pair)], value[pair]
    one, other = value[order][~second[order]], value[order][second[order]]
    if not (len(one) and len(other)):
        return np.zeros(len(clock), bool)
    around = readings.sort_values("minute").set_index("minute").value
    before = [*around[around.index < clock.min()][-1:], np.nan][0]
    after = [*around[around.index > clock.max()][:1], np.nan][0]

    def jumps(first: np.ndarray, then: np.ndarray) -> float:
        return np.nansum(np.abs([before - first[0], first[-1] - then[0], then[-1] - after]))

    return second ^ (jumps(other, one) < jumps(one, other))
