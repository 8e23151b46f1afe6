"""Tidepool's data model, as its API's JSON, or as the JSON, workbook or CSV of its export."""

import numpy as np
import pandas as pd

from handrail.logs.glucose.export import LONG_ACTING, METER, Export
from handrail.logs.glucose.sheets import Sheet

_MG_DL = 18.01559  # in one mmol/L, the unit in which it stores every reading
_TYPES = ("cbg", "basal", "bolus", "wizard", "food", "insulin")
_MOST_MINUTES = 7200  # that it allows a segment. The API's durations are milliseconds, and an export's minutes.


def read(sheet: Sheet, export: Export) -> bool:
    find = sheet.find
    kind, time = find("^(tidepool_.*_)?type$"), find("^(zulu_)?time$")
    own = find("^(tidepool_|upload_?id|device_?(id|time)|timezone_?offset|units|delivery_?type|sub_?type|normal)")
    typed = sheet.says(kind, f"^({'|'.join(_TYPES)}|smbg|upload|device.+|pump.+)$").any()
    if not (kind and time and own and (typed or find("^upload_?id"))):
        return False
    if sheet.filled(find("^exporterror$")).any():
        raise sheet.fault(len(sheet) - 1, "exportError", "the export is incomplete. Export a shorter range of dates.")
    export.repeats = True
    kinds = sheet.kinds(kind)
    export.notes.add(kinds == "smbg", METER)
    for name in _TYPES:
        if len(rows := sheet[kinds == name]):
            offset = pd.Series(export.numbers(rows, find("^timezone_?offset"))).ffill().bfill().fillna(0)
            _add(name, export.dated(rows, time, offset=offset.to_numpy()), export)
    return True


def _add(kind: str, rows: Sheet, export: Export) -> None:
    find = rows.find
    if kind == "cbg":
        column = find("^value$")
        mmol_l = export.numbers(rows, column) / np.where(rows.says(find("^units$"), "mg"), _MG_DL, 1)
        # Back in the unit that the sensor showed: 70 mg/dL is stored as 3.886, which is below 3.9.
        if np.all(np.isnan(mmol_l) | (np.abs(mmol_l - mmol_l.round(1)) < 1e-4)):
            export.glucose(rows, column, "mmol/L", find("^device_?id"), mmol_l.round(1))
        else:
            export.glucose(rows, column, "mg/dL", find("^device_?id"), (mmol_l * _MG_DL).round())
    elif kind in ("basal", "bolus"):
        minutes = export.numbers(rows, duration := find("^duration"))
        if duration == "duration" and np.any(minutes > _MOST_MINUTES):
            minutes = minutes / 60_000
        if kind == "basal":
            rate = np.nan_to_num(export.numbers(rows, column := find("^rate$")))  # its CSV leaves out every 0
            export.segments(rows, column, rate if column else rate * np.nan, minutes, find("^delivery_?type"))
        else:
            export.add("bolus", rows, find("^normal$"))
            export.add("bolus", rows, find("^extended$"), minutes=minutes)
    elif kind == "wizard":
        export.add("carbs", rows, find("^carb_?input"))
    elif kind == "food":
        export.add("carbs", rows, find("^nutrition"), _inside(rows, export, "nutrition", "carbohydrate", "net"))
    else:
        slow, dose = rows.says(find("^formulation"), LONG_ACTING), _inside(rows, export, "dose", "total")
        export.add("long_acting", rows[slow], find("^dose"), dose[slow])
        export.add("bolus", rows[~slow], find("^dose"), dose[~slow])


def _inside(rows: Sheet, export: Export, *keys: str) -> np.ndarray:
    """A number within an object, which an export writes as JSON in a cell, or spreads over columns."""
    if spread := rows.find(f"^{'_'.join(keys)}$"):
        return export.numbers(rows, spread)
    column, path = rows.find(f"^{keys[0]}$"), "[^}]*?".join(f'"{key}"' for key in keys[1:])
    return export.numbers(rows, column, rows.text(column).str.extract(rf'{path}: ?"?([-\d.]+)')[0].fillna(""))
