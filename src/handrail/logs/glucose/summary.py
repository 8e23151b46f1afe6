"""A row of metrics for each person in a device's export."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from handrail.evaluation.clinical import DAY_MINUTES, clinical_metrics, reading_minutes
from handrail.logs.glucose.read import Logs, read_logs
from handrail.logs.glucose.sources import Sources
from handrail.logs.glucose.times import to_times

NIGHT_MINUTES = 360  # from midnight, as the consensus has it (Battelino et al. 2023)
TOTALS = ("bolus_u", "basal_u", "long_acting_u", "unspecified_u", "daily_totals_u", "carbs_g")
BY_PERIOD = ("tir", "below_70", "below_54", "above_180", "mean_mg_dl")

logger = logging.getLogger(__name__)


def glucose_summary(exports: Any = None, time_zone: str | None = None, **settings: Any) -> pd.DataFrame:
    """Glucose control, sensor wear, insulin and carbohydrate, in a row for each person. See docs/glucose-logs.md.

    Beside `clinical_metrics`, and some of them by `_day` and `_night` (midnight to 06:00), the columns are:
    - `first`, `last` and `days`: the span of the readings. `wear` is the percentage of it that they cover.
    - `bolus_u`, `basal_u`, `long_acting_u`, `unspecified_u` (of no stated kind) and `carbs_g`: totals of all rows,
      with or without glucose beside them. NaN means not recorded.
    - `basal_days`: how long the basal is known for. `daily_totals_u` is the part of it known only as days' totals.

    Args:
        exports: A file, a folder, an archive or a list of them; or a dictionary of those by the patient's name.
        time_zone: The patients' own, such as "Europe/London".
        settings: The others of `logs`, such as `date_order`, or `glucose={"file": ..., "columns": ..., "unit": ...}`.

    What was skipped or interpreted is logged, and kept in the table's `attrs["notes"]`.
    """
    logs = read_logs(Sources.parse({"exports": exports, "time_zone": time_zone, **settings}))
    for note in logs.notes:
        logger.warning("%s", note)
    table = summarise(logs)
    table.attrs["notes"] = logs.notes
    return table


def summarise(logs: Logs) -> pd.DataFrame:
    """A total is NaN where nothing of its kind was recorded, so that it may not be zero."""
    readings = logs.glucose
    sensed = readings if len(readings) else pd.DataFrame({"patient": [""], "minute": 0.0, "clock": 0.0, "value": 100})
    table = glucose_metrics(sensed, logs.unit, ["patient"])[: len(readings)]
    rates = logs.basal_u_per_h
    basal = None if rates is None else rates.assign(value=rates.value * -rates.minute.diff(-1) / 60)
    tables = (logs.bolus_u, basal, logs.long_acting_u, logs.unspecified_u, logs.daily_basal_u, logs.carbs_g)
    parts = dict(zip(TOTALS, tables, strict=True))
    sums = {name: rows.groupby("patient").value.sum() for name, rows in parts.items() if rows is not None}
    totals = pd.DataFrame(sums, columns=list(parts), dtype=float)
    totals["basal_u"] = totals.basal_u.add(totals.daily_totals_u, fill_value=0)
    # Someone who logs insulin took none of the kinds that they do not log, but everyone needs some basal.
    insulin = totals.drop(columns="carbs_g")
    totals = totals.fillna(insulin.drop(columns="basal_u")[insulin.notna().any(axis=1)].fillna(0))
    totals["basal_u"] = totals.basal_u.mask(totals.basal_u.isna() & (totals.long_acting_u > 0), 0)
    if rates is not None:
        known = (-rates.minute.diff(-1) / DAY_MINUTES * rates.value.notna()).groupby(rates.patient).sum()
        days = [] if logs.daily_basal_u is None else logs.daily_basal_u.patient
        totals["basal_days"] = known.add(pd.Series(days).value_counts(), fill_value=0)
    table = table.join(totals.reindex(columns=[*TOTALS, "basal_days"]).round(6), how="outer").rename_axis("patient")
    return table.assign(readings=table.readings.fillna(0).astype(int), unit=logs.unit)


def glucose_metrics(readings: pd.DataFrame, unit: Any, by: list[str]) -> pd.DataFrame:
    """`clinical_metrics`, with sensor wear, and by day and by night. `readings` are as in `Logs`."""
    table = clinical_metrics(readings, "value", by, unit=unit).drop(columns="failed_episodes")
    whole = by or ["all"]
    readings = readings.assign(
        all=0, lasts=reading_minutes(readings.minute.to_numpy(), readings.patient.factorize()[0])
    )
    each = readings.assign(end=readings.minute + readings.lasts).groupby([*dict.fromkeys([*whole, "patient"])])
    span = (each.end.max() - each.minute.min()).groupby(level=whole).sum()
    groups = readings.groupby(whole)
    table["days"] = span / DAY_MINUTES
    table["wear"] = np.minimum(100 * groups.lasts.sum() / span, 100)
    night = readings.clock % DAY_MINUTES < NIGHT_MINUTES
    periods = clinical_metrics(readings.assign(night=night), "value", [*whole, "night"], unit=unit)[list(BY_PERIOD)]
    for period, is_night in (("day", False), ("night", True)):
        chosen = periods[periods.index.get_level_values("night") == is_night].droplevel("night")
        table = table.join(chosen.add_suffix(f"_{period}"))
    ends = {"first": groups.clock.min(), "last": groups.clock.max()}
    return table.assign(**{name: to_times(clock).dt.strftime("%Y-%m-%d %H:%M") for name, clock in ends.items()})
