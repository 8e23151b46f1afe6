"""What one file records, gathered by its layout's reader and checked."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from handrail.evaluation.clinical import DAY_MINUTES, SCALES, Unit, evident_unit
from handrail.logs.glucose.sheets import Sheet
from handrail.logs.glucose.times import DateOrder, parse_times

# A row has a `minute` and an `offset` (see `Times`), a `value`, and `minutes` that it lasts, or NaN.
Kind = Literal[
    "glucose",  # with its `device`, and `mg_dl` in one of its unit
    "bolus",  # U
    "long_acting",  # U
    "unspecified",  # U of an insulin that the file does not name
    "carbs",  # g
    "basal",  # U/h, until the next or for `minutes`
    "schedule",  # a day's basal rates, as `plan` and `zone`; `value` multiplies them
    "temp",  # U/h in place of the basal rate, until the next or for `minutes`; if `relative`, a multiple of it
    "suspend",  # 1 stops all basal insulin, and 0 resumes it
    "daily_basal",  # U on the row's day: of use where the rates are lacking or, if `automatic`, in their place
    "manual",  # 1 from when the rates are given beside an automatic total, and 0 from when they are not
]
AMOUNTS: tuple[Kind, ...] = ("bolus", "long_acting", "unspecified", "carbs")
RATES: tuple[Kind, ...] = ("basal", "schedule", "temp", "suspend", "daily_basal", "manual")
Records = dict[Kind, pd.DataFrame]

LOW_MG_DL, HIGH_MG_DL = 39, 401
METER = "glucose: {} scan(s), calibration(s) or finger-stick(s) skipped: only the sensor's regular readings count."
PORTIONS = "meals: {} row(s) in servings or exchanges skipped, since the file does not say how many grams those are."
LONG_BRANDS = (
    r"glargin|lantus|toujeo|basaglar|semglee|detemir|levemir|degludec|tresiba|icodec|awiqli|insulatard|protaphane"
    r"|\b(nph|humulin [ni]|novolin n)\b"
)
LONG_ACTING = rf"(^|[\W_]|ultra)(long|lang|lent[aeo]?\b|prolong|larga|depot|intermediate)|{LONG_BRANDS}"
_LOW = "lo|low|niedrig|bas|basse|bajo|baja|basso|baixo|laag|lav|låg|lågt|matala|niski|nízká"
_HIGH = "hi|high|hoch|haut|haute|élevé|élevée|alto|alta|hoog|høy|høj|hög|högt|korkea|wysoki|vysoká"
_RECEIVER_CODES = np.arange(1, 13)  # Dexcom's receivers write their status in place of a reading
_MOST = {"bolus": (100, "U"), "carbs": (1000, "g"), "basal": (35, "U/h"), "temp": (35, "U/h")}
_MOST |= {"long_acting": (1000, "U"), "unspecified": (1000, "U"), "daily_basal": (1000, "U")}
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_MINUTES = {r"ms|milli\w*": 1 / 60_000, r"s|sec\w*": 1 / 60, r"h|hrs?|hours?": 60.0}


class Notes(Counter[str]):
    """How often each thing was skipped or interpreted. They quote no file's name or header."""

    def add(self, count: Any, text: str) -> None:
        if count := int(np.sum(count)):
            self[text] += count

    def worded(self) -> list[str]:
        return [text.format(f"{count:,}") for text, count in self.items()]


def unit_in(text: str | None) -> Unit | None:
    found = re.search(r"(mg)[\W_]*d ?l|mmol", text or "", re.IGNORECASE)
    return None if not found else "mg/dL" if found[1] else "mmol/L"


class Export:
    def __init__(self, order: DateOrder | None, decimal: str | None, patient: str | None = None) -> None:
        self.order, self._decimal, self.patient_column = order, decimal, patient
        self.layout = ""
        self.owner = ""  # the name in the header
        self.code = ""  # a pseudonym there
        self.serials: set[str] = set()  # whatever else may be a device's number
        self.zone: str | None = None
        self.repeats = False  # whether equal rows, seconds apart, are one event that was uploaded twice
        self.parts: dict[Kind, list[pd.DataFrame]] = defaultdict(list)
        self.columns: dict[Kind, set[str | None]] = defaultdict(set)  # that each kind's values come from
        self.notes = Notes()

    def dated(self, sheet: Sheet, *time: str | None, offset: np.ndarray | None = None) -> Sheet:
        """With its times read, and its oldest row first. `offset` is the local clock's, for times in UTC."""
        footer = sheet[-3:].says(time[0], "^(total|sum|summe|gesamt|mean|average)s?:?$")
        sheet = sheet[np.append(np.ones(len(sheet) - len(footer), bool), ~footer)]
        written = sheet.text(time[0])
        if time[1:]:  # a workbook's date has a midnight of its own
            written = written.str.replace(r"[ T]00:00(:00)?$", "", regex=True) + " " + sheet.text(time[1])
        title = " ".join(cell for row in sheet.title for cell in row)
        times = parse_times(written.str.strip(), self.order, lambda row, why: sheet.fault(row, time[0], why), title)
        self.order = self.order or times.order
        minute, offsets = np.full((2, sheet.at.max(initial=-1) + 1), np.nan)
        minute[sheet.at] = times.minute
        offsets[sheet.at] = times.offset if offset is None else np.where(np.isnan(offset), times.offset, offset)
        sheet = replace(sheet, minute=minute, offset=offsets)
        return sheet[::-1] if np.sign(np.diff(times.minute)).sum() < 0 else sheet

    def numbers(self, sheet: Sheet, column: str | None, text: pd.Series | None = None) -> np.ndarray:
        """NaN for an empty cell. No value here runs to thousands, so a comma marks decimals unless told otherwise."""
        codes, words = (sheet.text(column) if text is None else text).factorize()
        words = words.str.normalize("NFKC").str.lower().str.replace("\N{MINUS SIGN}", "-")
        if self._decimal:
            other = ",."[self._decimal == ","]
            words = words.str.replace(rf"^([1-9]\d{{0,2}})[{other}](\d{{3}})\b", r"\1\2", regex=True)
        cells = pa.array(words if self._decimal == "." else words.str.replace(",", "."))
        values = np.asarray(pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, "nan").cast(pa.float64()))
        if (bad := (~np.isfinite(values) & (words != ""))[codes]).any():
            row = int(bad.argmax())
            problem = f"found {sheet.text(column)[row][:60]!r}. Give a number, or empty the cell."
            raise sheet.fault(row, column, problem)
        return values[codes]

    def durations(self, sheet: Sheet, column: str | None) -> np.ndarray:
        """Minutes, from h:mm:ss, or from numbers in the unit that the column's name gives, or else in minutes."""
        text = sheet.text(column)
        if not text.str.contains(":").any():
            words = re.split(r"[\W_]+", (column or "").lower())
            scale = [size for unit, size in _MINUTES.items() if any(re.fullmatch(unit, word) for word in words)]
            return self.numbers(sheet, column, text) * [*scale, 1][0]
        clock = text.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
        minutes = (pd.to_timedelta(clock, errors="coerce") / pd.Timedelta(minutes=1)).to_numpy()
        if (bad := np.isnan(minutes) & (text != "").to_numpy()).any():
            raise sheet.fault(int(bad.argmax()), column, "it is no duration. Write it as 0:30:00, or in minutes.")
        return minutes

    def add(self, kind: Kind, sheet: Sheet, column: str | None, value: Any = None, **more: Any) -> None:
        """The dated rows that have a value: that of `column`, unless it is given. `more` are further columns."""
        value = self.numbers(sheet, column) if value is None else np.broadcast_to(value, len(sheet)).astype(float)
        most, unit = _MOST.get(kind, (np.inf, ""))
        if (bad := (value < 0) | (value > most)).any():
            row = int(bad.argmax())
            problem = f"{value[row]:g} {unit} is implausible. Check the unit, or correct or empty the cell."
            raise sheet.fault(row, column, problem)
        rows = {"minute": sheet.minutes, "offset": sheet.offset[sheet.at], "value": value, "minutes": np.nan} | more
        if (bad := np.broadcast_to(np.less(rows["minutes"], 0), len(sheet))).any():
            raise sheet.fault(int(bad.argmax()), column, "its duration is negative. Correct it, or remove the row.")
        self.columns[kind].add(column)
        if (kept := value > 0 if kind in AMOUNTS and self.layout else ~np.isnan(value)).any():
            if self.patient_column:
                rows["patient"] = patient = sheet.text(self.patient_column)
                if (bad := kept & (patient == "").to_numpy()).any():
                    raise sheet.fault(int(bad.argmax()), self.patient_column, "the patient is missing. Fill it in.")
            self.parts[kind].append(pd.DataFrame(rows)[kept])

    def glucose(
        self, sheet: Sheet, column: str | None, unit: Unit | None = None, device: str | None = None, value: Any = None
    ) -> None:
        """With no `unit`, it is the one in the column's name, or else the one that the values prove."""
        text = sheet.text(column).str.lower()
        low, high = (text.str.fullmatch(words).to_numpy() for words in (_LOW, _HIGH))
        beyond = text.str.match("[>≥]").to_numpy(float) - text.str.match("[<≤]").to_numpy(float)
        if value is None:
            digits = text.mask(low | high, "").str.replace(r"^[<>≤≥]=? ?| ?(mg/dl|mmol/l)$", "", regex=True)
            value = self.numbers(sheet, column, digits)
        measured = value[value > 0]
        unit = unit or unit_in(column) or evident_unit(np.quantile(measured, 0.95) if len(measured) else 100)
        size = SCALES[unit].mg_dl
        # Glooko's marks for the two: 0.1 and 111.1 mmol/L, or their like in mg/dL.
        high = high | (np.abs(value * size - 2001) < 2)
        low = low | ((value * size < 2.5) & (self.layout == "Glooko"))
        code = np.isin(value, _RECEIVER_CODES) & (unit == "mg/dL") & ~low & (measured.max(initial=0) > 12)
        value = np.where(code | low | high, np.nan, value + beyond / size)
        self._check_unit(sheet, column, value, unit)
        if (bad := (value <= 0) | (value * size > 1000)).any():
            row = int(bad.argmax())
            raise sheet.fault(row, column, f"{value[row]:g} {unit} is implausible. Correct or empty the cell.")
        note = self.notes.add
        note(
            low | high | (beyond != 0), "glucose: {} reading(s) of Low or High read as just beyond the sensor's range."
        )
        note(code, "glucose: {} row(s) of 1 to 12 mg/dL skipped: they are a receiver's status codes.")
        note(
            value * size < 20, "glucose: {} reading(s) are below any sensor's range. They are kept, and count as lows."
        )
        value = np.select([low, high], [LOW_MG_DL / size, HIGH_MG_DL / size], value)
        codes, devices = sheet.text(device).factorize()
        self.serials |= {*devices, *(cell for row in sheet.title for cell in row)}
        self.add("glucose", sheet, column, value, mg_dl=size, device=codes)

    def segments(
        self, sheet: Sheet, column: str | None, rate: np.ndarray, minutes: np.ndarray, kind: str | None
    ) -> None:
        """Rates that each last for a time. The column `kind` may call one temporary, or a suspension."""
        add = partial(self._some, sheet, column, minutes)
        stopped = sheet.says(kind, "suspen|unterbr|pause|stop|ausgesetzt|onderbr")
        temporary = sheet.says(kind, "temp|voruber|tijdelijk|tillfallig") & (minutes >= 0)
        add("basal", ~stopped & ~temporary | stopped & np.isnan(minutes), np.where(stopped, 0, rate))
        add("temp", temporary & ~stopped, rate)
        add("suspend", stopped & (minutes > 0), np.ones(len(sheet)))

    def _some(self, sheet: Sheet, column: str | None, minutes: np.ndarray, kind: Kind, rows: Any, value: Any) -> None:
        self.add(kind, sheet[rows], column, value[rows], minutes=minutes[rows])

    def _check_unit(self, sheet: Sheet, column: str | None, value: np.ndarray, unit: Unit) -> None:
        """Day by day, since a meter's unit can be changed partway through a file."""
        days = [sheet.minutes // DAY_MINUTES, sheet.text(self.patient_column)]
        highest = pd.Series(value).where(value > 0).groupby(days).transform("max").to_numpy()
        other: Unit = "mmol/L" if unit == "mg/dL" else "mg/dL"
        odd = [most for most in np.unique(highest[highest > 0]) if evident_unit(most) == other]
        if (bad := np.isin(highest, odd) & (value == highest)).any():
            row = int(bad.argmax())
            raise sheet.fault(
                row,
                column,
                f"{value[row]:g}, the highest of its day, looks like {other}, and the unit is {unit}. "
                f"Set glucose.unit to {other}, or convert the rows that are in another unit.",
            )
