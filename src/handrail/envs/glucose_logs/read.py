"""Glucose, insulin and meal files as checked tables."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from handrail.core.errors import HandrailError
from handrail.envs.glucose_logs.sources import BasalSource, ColumnNames, GlucoseSource, Source, Sources
from handrail.envs.glucose_logs.times import to_minutes
from handrail.evaluation.clinical import DAY_MINUTES, SCALES, Unit, evident_unit
from handrail.logs.cells import Cells
from handrail.logs.read import read_file
from handrail.logs.table import LogTable

_EMPTY = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_BEYOND_SENSOR_MG_DL = {"low": 39, "lo": 39, "high": 401, "hi": 401}
_MOST = {"mg/dL": 1000, "mmol/L": 55, "U/h": 35, "U/min": 35 / 60, "U": 100, "g": 1000}  # in one row
_SIMGLUCOSE_BOLUS = 4  # its files hold one insulin rate: a bolus is this many times the median, or more


@dataclass(frozen=True)
class Logs:
    """Tables of `patient`, `minute` and `value`, in that order of rows. None stands for no such file."""

    unit: Unit
    glucose: pd.DataFrame
    basal_u_per_h: pd.DataFrame | None  # a rate holds until the next
    bolus_u: pd.DataFrame | None
    carbs_g: pd.DataFrame | None
    notes: list[str]  # whatever was skipped or interpreted


def read_logs(sources: Sources) -> Logs:
    reader = _Reader(sources)
    return reader.simglucose(sources.simglucose) if sources.simglucose else reader.four_files()


class _Reader:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._notes: list[str] = []

    def four_files(self) -> Logs:
        sources = self._sources
        assert sources.glucose
        glucose = self._glucose(sources.glucose)
        basal = self._basal(sources.basal) if sources.basal else None
        bolus = self._amounts("bolus", sources.bolus, "U") if sources.bolus else None
        carbs = self._amounts("meals", sources.meals, "g") if sources.meals else None
        for name, table in (("basal", basal), ("bolus", bolus), ("meals", carbs)):
            if table is not None:
                self._match_patients(name, set(table.patient), set(glucose.patient))
        return Logs(sources.glucose.unit, glucose, basal, bolus, carbs, self._notes)

    def simglucose(self, file: str) -> Logs:
        """Its insulin is in U/min and its CHO in g/min, from each row's time to the next."""

        def columns(value: str) -> ColumnNames:
            return ColumnNames(time="Time", value=value)

        glucose = self._glucose(GlucoseSource(file=file, columns=columns("CGM"), unit="mg/dL"))
        insulin, carbs = (self._table(name, Source(file=file, columns=columns(name))) for name in ("insulin", "CHO"))
        interval = glucose.minute.diff().groupby(glucose.patient).agg(lambda gaps: gaps.iloc[1:].median())
        usual = insulin.value.where(insulin.value > 0).groupby(insulin.patient).transform("median")
        basal = insulin.value.mask(insulin.value >= _SIMGLUCOSE_BOLUS * usual, usual)
        return Logs(
            "mg/dL",
            glucose,
            insulin.assign(value=60 * basal),
            insulin.assign(value=(insulin.value - basal) * insulin.patient.map(interval)),
            carbs.assign(value=carbs.value * carbs.patient.map(interval)),
            self._notes,
        )

    def _glucose(self, source: GlucoseSource) -> pd.DataFrame:
        table = self._table("glucose", source, source.unit)
        distinct = table.drop_duplicates(["patient", "minute"], keep="last", ignore_index=True)
        if len(table.drop_duplicates()) > 1.1 * len(distinct) + 60:  # setting a clock back repeats only an hour
            raise HandrailError(
                f"{source.file}: {len(table) - len(distinct):,} readings share their time with another. If the "
                "file holds several patients, name their column in glucose.columns.patient."
            )
        self._note(len(table) - len(distinct), "glucose: {} reading(s) skipped, since a later row has the same time.")
        odd = np.sum(distinct.value * SCALES[source.unit].mg_dl < 20)
        self._note(odd, "glucose: {} reading(s) are below any sensor's range. They are kept, and count as lows.")
        return distinct

    def _basal(self, source: BasalSource) -> pd.DataFrame:
        table = self._table("basal", source, source.unit)
        least, most = source.plausible_median_u_per_h
        per_hour = 60 if source.unit == "U/min" else 1
        for patient, median in table[table.value > 0].groupby("patient").value.median().items():
            if not least <= median * per_hour <= most:
                raise HandrailError(
                    f"{source.file}: the median basal rate of {patient!r} is {median:g}, which is implausible in "
                    f"{source.unit}. Check basal.unit (U/h or U/min), and that the rows are a pump's rates: "
                    "long-acting injections are not supported. If both are right, widen "
                    f"basal.plausible_median_u_per_h from [{least:g}, {most:g}]."
                )
        return table.assign(value=table.value * per_hour)

    def _amounts(self, name: str, source: Source, unit: str) -> pd.DataFrame:
        table = self._table(name, source, unit)
        repeats = table[table.value > 0].duplicated().sum()
        self._note(repeats, f"{name}: {{}} row(s) repeat another's time and amount. All count: remove any copies.")
        return table

    def _match_patients(self, name: str, found: set[str], with_glucose: set[str]) -> None:
        if not found & with_glucose:
            raise HandrailError(
                f"The {name} rows belong to {sorted(found)[:5]}, and the glucose rows to {sorted(with_glucose)[:5]}. "
                "Name the patients alike in each: by a * in `file`, or by columns.patient."
            )
        self._note(len(found - with_glucose), f"{name}: {{}} patient(s) skipped, since they have no glucose.")
        self._note(len(with_glucose - found), f"{name}: {{}} patient(s) with glucose have no rows here.")

    def _note(self, count: int, text: str) -> None:
        if count:
            self._notes.append(text.format(f"{count:,}"))

    def _table(self, name: str, source: Source, unit: str | None = None) -> pd.DataFrame:
        tables = []
        for path, patient in source.files().items():
            try:
                tables.append(self._file(name, path, patient, source.columns, unit))
            except HandrailError as error:
                raise HandrailError(f"{path} ({name}): {error}") from error.__cause__
        return pd.concat(tables).sort_values(["patient", "minute"], kind="stable", ignore_index=True)

    def _file(self, name: str, path: Path, patient: str, names: ColumnNames, unit: str | None) -> pd.DataFrame:
        options, columns = self._sources, names.model_dump(exclude_none=True)
        log = read_file(path, columns, options.encoding, roles=list(columns))
        text = pd.DataFrame({role: _text(log, role) for role in columns})
        filled = ~text.value.str.lower().isin(_EMPTY).to_numpy()
        if not filled.any():
            raise HandrailError(f"the column {names.value!r} is empty. Name another in columns.value.")
        text, log = text[filled].reset_index(drop=True), replace(log, rows=log.rows[filled])
        if unit:  # simglucose leaves its last row's rates empty
            self._note(np.sum(~filled), f"{name}: {{}} row(s) with no value skipped.")
        if names.patient and (text.patient == "").any():
            raise log.fault(int(np.argmax(text.patient == "")), names.patient, "the patient is missing. Fill it in.")

        beyond = text.value.str.lower().map(_BEYOND_SENSOR_MG_DL if unit in SCALES else {})
        self._note(beyond.count(), f"{name}: {{}} reading(s) of Low or High read as 39 or 401 mg/dL.")
        numbers = replace(log, columns={"value": [(names.value, pa.array(text.value.mask(beyond.notna(), "0")))]})
        value = Cells(numbers, options.decimal).numbers("value")[:, 0]
        time_name = log.columns["time"][0][0]
        minute = to_minutes(
            text.time, options.date_order, options.time_zone, lambda at, why: log.fault(at, time_name, why)
        )
        table = pd.DataFrame({"patient": text.get("patient", patient), "minute": minute, "value": value})
        if unit in SCALES:
            _check_unit(numbers, table[beyond.isna() & (value > 0)], unit)
            table["value"] = table.value.mask(beyond.notna(), beyond / SCALES[unit].mg_dl)
        bad = (
            (table.value < 0) | (table.value > _MOST.get(unit or "", np.inf)) | ((table.value == 0) & (unit in SCALES))
        )
        if bad.any():
            at = int(np.argmax(bad))
            problem = f"{value[at]:g} {unit or ''} is implausible. Check {name}.unit, or correct or empty the cell."
            raise log.fault(at, names.value, problem)
        return table


def _text(log: LogTable, role: str) -> pd.Series:
    """A role's cells as text, with several columns joined by spaces."""
    try:
        first, *rest = (cells.cast(pa.string()).fill_null("").to_pandas() for _, cells in log.columns[role])
    except pa.ArrowException as error:
        raise log.fault(0, log.columns[role][0][0], "the cell holds several values. Give one a row.") from error
    return (first.str.cat(rest, sep=" ") if rest else first).str.strip()


def _check_unit(log: LogTable, readings: pd.DataFrame, unit: Unit) -> None:
    """Day by day, since a meter's unit can be changed partway through a file."""
    for at in readings.groupby(["patient", readings.minute // DAY_MINUTES]).value.idxmax():
        if (evident := evident_unit(readings.value[at])) != unit:
            raise log.fault(
                at,
                log.columns["value"][0][0],
                f"{readings.value[at]:g}, the highest of its day, looks like {evident}, and glucose.unit is {unit}. "
                f"Set glucose.unit to {evident}, or convert the rows that are in another unit.",
            )
