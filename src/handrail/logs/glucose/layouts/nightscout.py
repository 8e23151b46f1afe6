"""Nightscout's entries, treatments and profile, as its API or a dump of its database gives them."""

import re
from dataclasses import replace
from functools import cache
from typing import Any
from zoneinfo import available_timezones

import numpy as np
from pydantic_core import from_json

from handrail.logs.glucose.export import LONG_ACTING, LONG_BRANDS, LOW_MG_DL, METER, Export
from handrail.logs.glucose.sheets import Sheet, bare

_ENTRY_TIMES = ("date", "dateString", "sysTime", "mills")
_OTHER_TIMES = ("created_at", "timestamp", "mills", "date")
_NOTED = f"long.acting|{LONG_BRANDS}"


def read(sheet: Sheet, export: Export) -> bool:
    header = set(sheet.header)
    if not (header & {"sgv", "eventType", "store"} and header & {*_ENTRY_TIMES, *_OTHER_TIMES, "store"}):
        return False
    export.repeats = True
    sheet = sheet[~sheet.says("isValid", "false")]
    export.notes.add(sheet.filled("mbg"), METER)
    for rows in _dated(sheet[sheet.filled("sgv") & sheet.says("type", "^(sgv)?$")], export, _ENTRY_TIMES):
        value = export.numbers(rows, "sgv")
        # It holds mg/dL whatever it shows, and lower numbers than any reading are error codes.
        export.notes.add(code := value < LOW_MG_DL, "glucose: {} row(s) below 39 mg/dL skipped: they are error codes.")
        export.glucose(rows[~code], "sgv", "mg/dL", "device", value[~code])
    treated = sheet.filled("insulin", "carbs") | sheet.says("eventType", "basal|bolus|pump|profile")
    for rows in _dated(sheet[treated], export, _OTHER_TIMES):
        _treatments(rows, export)
    profiles, times = sheet[sheet.filled("store")], ("startDate", *_OTHER_TIMES)
    if len(profiles) == 1 and not profiles.filled(*times).any():  # it has always held
        _profiles(replace(profiles, minute=(start := np.zeros(profiles.at[0] + 1)), offset=start), export)
    else:
        for rows in _dated(profiles, export, times):
            _profiles(rows[np.argsort(rows.minutes)], export)
    return True


def _dated(sheet: Sheet, export: Export, times: tuple[str, ...]) -> list[Sheet]:
    """Uploaders differ in which of the times they write."""
    parts = []
    for time in times:
        if len(rows := sheet[filled := sheet.filled(time) | (time == times[-1])]):
            offset = export.numbers(rows, "utcOffset")
            if time == "date" and np.isnan(offset).all():
                zone = rows.text("dateString").str.replace(r"^.*?(?:([+-]\d\d):?(\d\d))?$", r"\1:\2", regex=True)
                codes, zones = zone.factorize()
                offset = np.array([60 * int(z[:3]) + int(z[0] + z[4:]) if z != ":" else np.nan for z in zones])[codes]
            parts.append(export.dated(rows, time if time in rows.header else times[0], offset=offset))
        sheet = sheet[~filled]
    return parts


def _treatments(sheet: Sheet, export: Export) -> None:
    def of(pattern: str) -> tuple[Sheet, np.ndarray]:
        rows = sheet[np.isin(events, [event for event in set(events) if re.fullmatch(pattern, event, re.IGNORECASE)])]
        return rows, export.numbers(rows, "duration")

    events = sheet.kinds("eventType")
    doses = sheet[sheet.filled("insulin") & (events != "temp basal")]
    doses = doses[~doses.says("type", "priming")]
    slow = doses.says("isBasalInsulin", "true") | doses.says("eventType", "basal")
    for column in ("insulinType", "insulinInjections", "eventType"):
        slow |= doses.says(column, LONG_ACTING)
    # A bolus's note may speak of another dose, as in "forgot my Lantus".
    slow |= doses.says("notes", rf"^[\W\d]*((u|ie|units?|of|basal)\W+)*({_NOTED})")
    slow |= doses.says("notes", _NOTED) & ~doses.says("eventType", "bolus|smb")
    export.add("long_acting", doses[slow], "insulin")
    doses = doses[~slow]
    spread = np.where(doses.says("eventType", "combo"), np.nan, export.numbers(doses, "duration"))
    export.add("bolus", doses, "insulin", minutes=spread)
    meals = sheet[sheet.filled("carbs")]
    export.notes.add(undone := meals.says("carbs", "^-"), "meals: {} negative row(s) skipped: they correct a loop.")
    export.add("carbs", meals[~undone & ~meals.says("isFPU", "true")], "carbs")  # those stand for fat and protein

    rows, minutes = of("Combo Bolus")  # its `insulin` is the part given at once
    export.add("bolus", rows, "relative", export.numbers(rows, "relative") * minutes / 60, minutes=minutes)

    rows, minutes = of("Temp Basal( Start| End)?")
    absolute, rate, percent = (export.numbers(rows, name) for name in ("absolute", "rate", "percent"))
    relative = np.isnan(absolute) & ~np.isnan(percent)  # a change from the schedule: -100 stops it
    value = np.select([relative, np.isnan(absolute)], [1 + percent / 100, rate], absolute)
    minutes = np.where(np.isnan(value), 0, np.nan_to_num(minutes))  # a row with neither cancels the last
    export.add("temp", rows, "absolute", np.nan_to_num(value), minutes=minutes, relative=relative)
    export.columns["temp"].add("rate")
    rows, minutes = of("(Suspend|Resume) Pump|Pump (Suspend|Resume)")
    stops = rows.says("eventType", "suspend")
    export.add("suspend", rows, "eventType", stops, minutes=np.where(minutes > 0, minutes, np.nan))

    rows, minutes = of("Profile Switch")
    plans = [_plan(rows, at, text, "profileJson") for at, text in enumerate(rows.text("profileJson"))]
    share, hours = export.numbers(rows, "percentage") / 100, export.numbers(rows, "timeshift")
    hours = np.where(np.abs(hours) > 24, hours / 3.6e6, np.nan_to_num(hours))  # AndroidAPS 3 writes milliseconds
    export.add(
        "schedule",
        rows,
        "profile",
        np.nan_to_num(share, nan=1),
        minutes=np.where(minutes > 0, minutes, np.inf),
        plans=plans,
        plan=rows.kinds("profile"),
        shift=60 * hours,
        switch=True,
    )


def _profiles(sheet: Sheet, export: Export) -> None:
    plans = [_plan(sheet, at, text, "store") for at, text in enumerate(sheet.text("store"))]
    names = sheet.kinds("defaultProfile")
    export.add("schedule", sheet, "store", 1, minutes=np.inf, plans=plans, plan=names, shift=0.0, switch=False)
    export.zone = plans[-1].get(names[-1], ((), None))[1]


def _plan(sheet: Sheet, row: int, text: str, column: str) -> dict[str, Any]:
    """By name, each profile's rates as (minute of the day, U/h), and its time zone. One with no name has ""."""

    def start(entry: dict[str, Any]) -> float:
        if "time" not in entry:
            return float(entry["timeAsSeconds"]) / 60
        hour, minute, *_ = entry["time"].split(":")
        return 60 * int(hour) + int(minute)

    try:
        store = from_json(text or "{}")
        return {
            bare(name): (
                tuple(sorted((start(e), float(e["value"])) for e in profile["basal"])),
                _zone(profile.get("timezone")),
            )
            for name, profile in ({"": store} if "basal" in store else store).items()
            if profile and profile.get("basal")
        }
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise sheet.fault(row, column, "its basal rates cannot be read. Give each a time and a value.") from error


def _zone(name: str | None) -> str | None:
    """Loop writes ETC/GMT+5, and AndroidAPS may write GMT+02:00."""
    if found := re.fullmatch(r"GMT([+-])0?(\d+)(:00)?", name or ""):
        name = f"Etc/GMT{'+-'[found[1] == '+']}{found[2]}"
    return _zones().get((name or "").lower())


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}
