"""An invented diary, written in each device's layout, and the time that a year of it takes to summarise.

Usage: python -m benchmarks.devices
"""

import json
import logging
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import handrail
from benchmarks.harness import Figure

ZONE, NAME, SERIAL = "Europe/Berlin", ("Ottilie", "Quenstedt"), "SN7741ZX"
SCHEDULE = {0: 0.8, 360: 1.2, 1320: 0.9}  # U/h from each minute of the day
TARGET_SECONDS = 2


class Diary:
    """Events are tuples that begin with a minute from the start. A `looping` pump sets a rate every five minutes."""

    def __init__(self, days: int, start: str = "2024-05-19", seed: int = 0, looping: bool = False) -> None:
        rng, self.end = np.random.default_rng(seed), days * 1440
        self.clock = pd.date_range(start, periods=self.end + 1, freq="min", tz=ZONE)
        self.minutes = np.arange(0, self.end, 5)
        self.mg_dl = (150 + 125 * np.sin(self.minutes / 83) + rng.normal(0, 2, len(self.minutes))).round().clip(39)
        self.scheduled = pd.Series(SCHEDULE).asof(60 * self.clock.hour + self.clock.minute).to_numpy()[:-1]
        days_at = range(0, self.end, 1440)

        def daily(minute: int, low: float, high: float, *rest: float) -> list[tuple]:
            return [(day + minute, round(rng.uniform(low, high), 1), *rest) for day in days_at]

        self.boluses = sorted(daily(430, 2, 6, 0) + daily(740, 1, 3, 0) + daily(740, 4, 5, 60) + daily(1110, 2, 8, 0))
        self.meals = sorted((at, round(grams)) for at, grams in daily(430, 20, 60) + daily(1110, 40, 90))
        self.long_acting = daily(1335, 18, 24)
        self.percents = [(day + 1290, 50, 60) for day in days_at]  # across a change in the schedule
        self.suspensions = [(day + 840, 20) for day in days_at]
        self.temps = daily(540, 1.5, 3, 45)
        if looping:
            free = [at for at in self.minutes.tolist() if not (840 <= at % 1440 < 860 or 1290 <= at % 1440 < 1350)]
            self.temps = [(at, round(rng.uniform(0.1, 3), 2), 5) for at in free]
        self.rate, self.mode = self.scheduled.copy(), np.full(self.end, "scheduled")
        for at, rate, minutes in self.temps:
            self.rate[at : at + minutes], self.mode[at : at + minutes] = rate, "temp"
        for at, percent, minutes in self.percents:
            self.rate[at : at + minutes] *= percent / 100
            self.mode[at : at + minutes] = "temp"
        for at, minutes in self.suspensions:
            self.rate[at : at + minutes], self.mode[at : at + minutes] = 0, "suspend"
        self._local, self._utc = (
            list(c.tz_localize(None).to_pydatetime()) for c in (self.clock, self.clock.tz_convert("UTC"))
        )

    def local(self, minute: int, form: str) -> str:
        return self._local[minute].strftime(form)

    def utc(self, minute: int) -> str:
        return f"{self._utc[minute].isoformat()}.000Z"

    def offset(self, minute: int) -> int:
        return (self._local[minute] - self._utc[minute]).seconds // 60

    def readings(self, mmol: bool = False) -> Iterator[tuple[int, Any]]:
        values = (self.mg_dl / 18.016).round(1) if mmol else self.mg_dl.astype(int)
        return zip(self.minutes.tolist(), values.tolist(), strict=True)

    def segments(self, rate: np.ndarray | None = None) -> Iterator[tuple[int, float, int, str]]:
        """Of even delivery, or of another series of rates."""
        turns = self.mode != np.roll(self.mode, 1) if rate is None else False
        rate = self.rate if rate is None else rate
        starts = np.flatnonzero((np.diff(rate, prepend=-1) != 0) | turns)
        for at, minutes in zip(starts.tolist(), np.diff(starts, append=self.end).tolist(), strict=True):
            yield at, float(rate[at]), minutes, str(self.mode[at])


def _lines(rows: Iterable[dict[int, Any]], width: int, separator: str = ",", comma: bool = False) -> list[str]:
    def cell(value: Any) -> str:
        if not (comma and isinstance(value, float)):
            return str(value)
        return ('"{}"' if separator == "," else "{}").format(str(value).replace(".", ","))

    return [separator.join(cell(row.get(at, "")) for at in range(width)) for row in rows]


def _save(path: Path, *lines: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", "utf-8-sig")
    return path


def clarity(diary: Diary, folder: Path, german: bool = False) -> Path:
    header = (
        "Index;Zeitstempel (JJJJ-MM-TTThh:mm:ss);Ereignisart;Ereignisunterart;Patientendaten;Gerätedaten;Quellgerät;"
        "Glukosewert (mmol/l);Insulinwert (E);Kohlenhydrate (Gramm);Dauer (hh:mm:ss);Änderung (mmol/l/min);Zeit;ID"
        if german
        else "Index,Timestamp (YYYY-MM-DDThh:mm:ss),Event Type,Event Subtype,Patient Info,Device Info,Source Device ID,"
        "Glucose Value (mg/dL),Insulin Value (u),Carb Value (grams),Duration (hh:mm:ss),"
        "Glucose Rate of Change (mg/dL/min),Transmitter Time (Long Integer),Transmitter ID"
    )
    low, fast, slow = (
        ("Niedrig", "Schnell wirkend", "Lang wirkend") if german else ("Low", "Fast-Acting", "Long-Acting")
    )
    events = [
        (at, {2: "EGV", 7: low if x < (2.3 if german else 40) else x, 13: SERIAL}) for at, x in diary.readings(german)
    ]
    for kind, doses in ((fast, diary.boluses), (slow, diary.long_acting)):
        events += [(at, {2: "Insulin", 3: kind, 8: units}) for at, units, *_ in doses]
    events += [(at, {2: "Carbs", 9: grams}) for at, grams in diary.meals]
    events += [(602, {2: "Calibration", 7: 17.0 if german else 300})]
    rows = [
        {2: "FirstName", 4: NAME[0]},
        {2: "LastName", 4: NAME[1]},
        {2: "Alert", 3: "High", 7: 13.3 if german else 240},
    ]
    rows += sorted(({1: diary.local(at, "%Y-%m-%dT%H:%M:%S")} | row for at, row in events), key=lambda row: row[1])
    lines = _lines(({0: at + 1} | row for at, row in enumerate(rows)), 14, ";" if german else ",", german)
    return _save(folder / "clarity.csv", header, *(line.removesuffix(",") for line in lines))


def libreview(diary: Diary, folder: Path, german: bool = False) -> Path:
    header = (
        "Gerät,Seriennummer,Gerätezeitstempel,Aufzeichnungstyp,Verlauf mmol/L,Scan mmol/L,a,Schnell (Einheiten),b,"
        "KH (Gramm),KH (Portionen),c,Depot (Einheiten),Notizen,Teststreifen mmol/L,Keton mmol/L,d,e,f"
        if german
        else "Device,Serial Number,Device Timestamp,Record Type,Historic Glucose mg/dL,Scan Glucose mg/dL,"
        "Non-numeric Rapid-Acting Insulin,Rapid-Acting Insulin (units),Non-numeric Food,Carbohydrates (grams),"
        "Carbohydrates (servings),Non-numeric Long-Acting Insulin,Long-Acting Insulin Value (units),Notes,"
        "Strip Glucose mg/dL,Ketone mmol/L,Meal Insulin (units),Correction Insulin (units),User Change Insulin (units)"
    )
    events = [(at, {3: 0, 4: value}) for at, value in diary.readings(german)]
    events += [(at + 2, {3: 1, 5: 2.5 if german else 45}) for at in range(0, diary.end, 180)]
    events += [(at, {3: 4, 7: units}) for at, units, _ in diary.boluses]
    events += [(at, {3: 4, 12: units}) for at, units in diary.long_acting]
    events += [(at, {3: 5, 9: grams}) for at, grams in diary.meals] + [(9, {3: 6, 13: '"Ran, then\nrested"'})]
    form = "%d-%m-%Y %H:%M" if german else "%m-%d-%Y %I:%M %p"
    rows = ({0: "FreeStyle Libre 3", 1: SERIAL, 2: diary.local(at, form)} | row for at, row in events)
    title = f"Glucose Data,Generated on,{diary.local(diary.end, form)} UTC,Generated by,{' '.join(NAME)}"
    return _save(folder / "libreview.csv", title, header, *_lines(rows, 19, comma=german))


def carelink(diary: Diary, folder: Path, german: bool = False) -> Path:
    separator, unit = (";", "mmol/L") if german else (",", "mg/dL")
    header = (
        f"Index,Date,Time,BG Reading ({unit}),Basal Rate (U/h),Temp Basal Amount,Temp Basal Type,"
        "Temp Basal Duration (h:mm:ss),Bolus Type,Bolus Volume Selected (U),Bolus Volume Delivered (U),"
        "Bolus Duration (h:mm:ss),Prime Volume Delivered (U),Suspend,BWZ Estimate (U),BWZ Carb Input (grams),"
        f"Sensor Glucose ({unit}),ISIG Value,Bolus Number,Bolus Source," + ",".join(f"Other {n}" for n in range(34))
    ).replace(",", separator)

    def lasting(minutes: int) -> str:
        return f"{minutes // 60:02}:{minutes % 60:02}:00" if minutes else ""

    logged = diary.scheduled.copy()
    for at, rate, minutes in diary.temps:
        logged[at : at + minutes] = rate
    pump = [(at, {4: rate}) for at, rate, _, _ in diary.segments(logged)] + [(600, {12: 10.0}), (602, {3: 30})]
    pump += [(at, {5: rate, 6: "Rate", 7: lasting(minutes)}) for at, rate, minutes in diary.temps]
    pump += [(at, {5: percent, 6: "Percent", 7: lasting(minutes)}) for at, percent, minutes in diary.percents]
    for at, minutes in diary.suspensions:
        pump += [(at, {13: "ALARM_SUSPEND"}), (at + minutes, {13: "NORMAL_PUMPING"})]
    for number, (at, units, minutes) in enumerate(diary.boluses):
        asked = {8: "Dual (square part)" if minutes else "Normal", 9: units + 1, 11: lasting(minutes), 18: number % 256}
        pump += [(at, asked | {19: "BOLUS_WIZARD"}), (at + minutes, asked | {10: units})]
    pump += [(at, {14: 9.9, 15: grams}) for at, grams in diary.meals]
    lines = ["Last Name,First Name,Patient ID,System ID,Start Date,End Date,Device,MiniMed 780G MMT-1886"]
    lines += [f'"{NAME[1]}","{NAME[0]}","","","19.05.2024 00:00:00","20.05.2024 00:00:00","Serial Number",{SERIAL}', ""]
    lines = [line.replace(",", separator) for line in lines]
    for name, events in (("Pump", pump), ("Sensor", [(at, {16: x, 17: 21.5}) for at, x in diary.readings(german)])):
        events = sorted(events, key=lambda event: event[0])[::-1]
        rows = ({0: 0.0, 1: diary.local(at, "%Y/%m/%d"), 2: diary.local(at, "%H:%M:%S")} | row for at, row in events)
        divider = separator.join(["-------", "MiniMed 780G MMT-1886", name, SERIAL, "------- "])
        lines += [divider, header, *_lines(rows, 54, separator, german), ""]
    return _save(folder / "carelink.csv", *lines)


def glooko(diary: Diary, folder: Path, german: bool = False) -> Path:
    """An archive, whose readings spill into a second file."""
    form, unit = ("%d.%m.%Y %H:%M", "mmol/l") if german else ("%Y-%m-%d %H:%M", "mg/dl")
    kinds = {"scheduled": "Scheduled", "temp": "Temporary", "suspend": "Suspend"}
    readings = [(at, 0.1 if german and x < 2.3 else x, SERIAL) for at, x in diary.readings(german)]
    days = [(at + 1439, 20.0, 45.0, diary.rate[at : at + 1440].sum() / 60, SERIAL) for at in range(0, diary.end, 1440)]
    cgm = f"{'CGM-Glukosewert' if german else 'CGM Glucose Value'} ({unit}),Serial Number"
    tables = {
        "cgm_data_1": (cgm, readings[len(readings) // 2 :]),
        "cgm_data_2": (cgm, readings[: len(readings) // 2]),
        "bg_data_1": (f"Glucose Value ({unit}),Manual Reading,Serial Number", [(602, 30.0, "M", SERIAL)]),
        "alarms_data_1": ("Alarm/Event,Serial Number", [(600, "Cartridge Loaded", SERIAL)]),
        "Insulin data/basal_data_1": (
            "Insulin-Typ,Dauer (Minuten),Prozentsatz (%),Rate,Abgegebenes Insulin (E),Seriennummer"
            if german
            else "Insulin Type,Duration (minutes),Percentage (%),Rate,Insulin Delivered (U),Serial Number",
            [(at, kinds[mode], minutes, "", rate, "", SERIAL) for at, rate, minutes, mode in diary.segments()],
        ),
        "Insulin data/bolus_data_1": (
            f"Insulin Type,Blood Glucose Input ({unit}),Carbs Input (g),Carbs Ratio,Insulin Delivered (U),"
            "Initial Delivery (U),Extended Delivery (U),Serial Number",
            [(at, "Normal", 0.0, dict(diary.meals).get(at, 0), "", x, "", "", SERIAL) for at, x, _ in diary.boluses],
        ),
        "Insulin data/insulin_data_1": ("Total Bolus (U),Total Insulin (U),Total Basal (U),Serial Number", days),
        "Manual data/manual_insulin_data_1": (
            "Name,Value,Insulin Type",
            [(at, "Tresiba", units, "") for at, units in diary.long_acting],
        ),
        "Manual data/notes_data_1": ("Value", []),
    }
    dates = " - ".join(diary.local(at, form)[:10] for at in (0, diary.end))
    banner = f"\ufeffName:{' '.join(NAME)},Date Range:{dates}"
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / "glooko.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, (header, events) in tables.items():
            rows = (dict(enumerate((diary.local(at, form), *rest))) for at, *rest in events[::-1])
            lines = _lines(rows, header.count(",") + 2, comma=german)
            archive.writestr(
                f"{name}.csv", "\n".join([banner, f"{'Zeitstempel' if german else 'Timestamp'},{header}", *lines])
            )
    return path


def tidepool(diary: Diary, folder: Path, minute_is: int = 60_000) -> Path:
    """`minute_is` 60,000 in the API's durations, and 1 in an export's."""
    events = [(at, {"type": "cbg", "units": "mmol/L", "value": x / 18.01559}) for at, x in diary.readings()]
    for at, rate, minutes, mode in diary.segments():
        delivery = {"deliveryType": mode, "duration": minutes * minute_is} | (
            {} if mode == "suspend" else {"rate": rate}
        )
        events.append((at, {"type": "basal"} | delivery))
    for at, units, minutes in diary.boluses:
        square = {"subType": "square", "extended": units, "expectedExtended": 9, "duration": minutes * minute_is}
        events.append((at, {"type": "bolus"} | (square if minutes else {"subType": "normal", "normal": units})))
    events += [(at, {"type": "wizard", "carbInput": grams, "units": "mmol/L"}) for at, grams in diary.meals[::2]]
    events += [(at, {"type": "food", "nutrition": {"carbohydrate": {"net": grams}}}) for at, grams in diary.meals[1::2]]
    pen = {"type": "insulin", "formulation": {"simple": {"actingType": "long"}}}
    events += [(at, pen | {"dose": {"total": units, "units": "Units"}}) for at, units in diary.long_acting]
    events += [(602, {"type": "smbg", "units": "mmol/L", "value": 20}), (0, {"type": "upload", "byUser": NAME[1]})]
    shared = {"deviceId": SERIAL, "uploadId": "upid_1"}
    records = [row | shared | {"time": diary.utc(at), "timezoneOffset": diary.offset(at)} for at, row in events]
    return _save(folder / "tidepool.json", json.dumps(records))


def nightscout(diary: Diary, folder: Path) -> Path:
    start = int(diary.clock[0].timestamp())
    entries = [
        {"type": "sgv", "sgv": x, "date": 1000 * (start + 60 * at), "dateString": diary.utc(at), "device": SERIAL}
        for at, x in diary.readings()
    ]
    entries += [entries[9] | {"type": "mbg", "mbg": 300, "sgv": None}, entries[9] | {"sgv": 5}, entries[9]]
    events: list[tuple[int, dict[str, Any]]] = []
    for at, rate, minutes in diary.temps:  # each is set for longer, and then replaced or cancelled
        events += [(at, {"eventType": "Temp Basal", "absolute": rate, "rate": rate, "duration": minutes + 25})]
    ends = {at + minutes for at, _, minutes in diary.temps} - {at for at, *_ in diary.temps + diary.percents}
    events += [(at, {"eventType": "Temp Basal", "duration": 0}) for at in ends]
    events += [(at, {"eventType": "Temp Basal", "percent": x - 100, "duration": m}) for at, x, m in diary.percents]
    for at, minutes in diary.suspensions:
        events += [(at, {"eventType": "Suspend Pump"}), (at + minutes, {"eventType": "Resume Pump"})]
    for at, units, minutes in diary.boluses * 2:  # uploaded twice
        combo = {"eventType": "Combo Bolus", "relative": 60 * units / (minutes or 1), "duration": minutes}
        events.append((at, combo if minutes else {"eventType": "Correction Bolus", "insulin": units}))
    events += [(at, {"eventType": "Carb Correction", "carbs": grams}) for at, grams in diary.meals]
    events += [(at, {"eventType": "Note", "insulin": units, "notes": "Lantus"}) for at, units in diary.long_acting]
    events += [(700, {"eventType": "Meal Bolus", "insulin": 9, "isValid": False})]
    events.sort(key=lambda event: -event[0])
    treatments = [{"insulin": None, "created_at": diary.utc(at), "enteredBy": NAME[0]} | row for at, row in events]
    basal = [{"time": f"{at // 60:02}:{at % 60:02}", "value": str(rate)} for at, rate in SCHEDULE.items()]
    store = {"Other": {"basal": [{"time": "00:00", "value": 3}]}, "Usual": {"timezone": ZONE, "basal": basal}}
    profile = [{"defaultProfile": "Usual", "startDate": "2020-01-01T00:00:00.000Z", "store": store}]
    for name, records in (("entries", entries[::-1]), ("treatments", treatments), ("profile", profile)):
        _save(folder / "nightscout" / f"{name}.json", json.dumps(records))
    return folder / "nightscout"


def ohio(diary: Diary, folder: Path) -> Path:
    def element(tag: str, rows: Iterable[tuple[int, int | None, str]]) -> str:
        def times(at: int, minutes: int | None) -> str:
            start, end = (diary.local(minute, "%d-%m-%Y %H:%M:%S") for minute in (at, at + (minutes or 0)))
            return f'ts="{start}"' if minutes is None else f'ts_begin="{start}" ts_end="{end}"'

        return "\n".join([f"<{tag}>", *(f"<event {times(at, m)} {rest}/>" for at, m, rest in rows), f"</{tag}>"])

    temps = [(at, minutes, f'value="{rate}"') for at, rate, minutes, mode in diary.segments() if mode != "scheduled"]
    return _save(
        folder / "ohio.xml",
        '<patient id="901" weight="99" insulin_type="Novalog">',
        element("glucose_level", ((at, None, f'value="{value}"') for at, value in diary.readings())),
        element("finger_stick", [(602, None, 'value="300"')]),
        element("basal", ((at, None, f'value="{rate}"') for at, rate, _, _ in diary.segments(diary.scheduled))),
        element("temp_basal", temps),
        element("bolus", ((at, minutes, f'dose="{units}" bwz_carb_input="9"') for at, units, minutes in diary.boluses)),
        element("meal", ((at, None, f'type="Snack" carbs="{grams}"') for at, grams in diary.meals)),
        "<sleep/></patient>",
    )


WRITERS: tuple[Callable[..., Path], ...] = (clarity, libreview, carelink, glooko, tidepool, nightscout, ohio)


def main() -> list[Figure]:
    logging.getLogger("handrail.logs").setLevel(logging.ERROR)
    pump, looping = (Diary(365, "2024-01-01", looping=looping) for looping in (False, True))
    print(f"| Layout | MB | Readings | Seconds (target: {TARGET_SECONDS}) |\n|---|---|---|---|")
    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        handrail.glucose_summary(clarity(Diary(1), Path(scratch)))  # for the imports
        for write in WRITERS:
            path = write(looping if write in (glooko, tidepool, nightscout) else pump, Path(scratch))
            size = sum(file.stat().st_size for file in (path, *path.glob("*")))
            start = time.process_time()
            readings = handrail.glucose_summary(path, ZONE).readings.sum()
            seconds.append(time.process_time() - start)
            print(f"| {write.__name__} | {size / 1e6:.1f} | {readings:,} | {seconds[-1]:.2f} |")
    return [Figure.at_most("Summarising a year's export", "the slowest layout", max(seconds), TARGET_SECONDS, " s")]


if __name__ == "__main__":
    main()
