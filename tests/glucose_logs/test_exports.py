"""Each device's layout, against a diary that is summed minute by minute."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

from benchmarks import devices
from benchmarks.devices import NAME, SERIAL, ZONE, Diary
from handrail import HandrailError, glucose_summary
from handrail.logs.glucose.read import read_logs
from handrail.logs.glucose.sources import Sources

DIARY = Diary(2)
PUMPS = ("carelink", "glooko", "tidepool", "nightscout", "ohio")
TOTALS = ["readings", "tir", "below_54", "tir_night", "bolus_u", "basal_u", "long_acting_u", "carbs_g"]


def truth(diary, layout, mmol=False):
    value = np.array([value for _, value in diary.readings(mmol)])
    low, high, very_low = (3.9, 10, 3) if mmol else (70, 180, 54)
    in_range, night = (value >= low) & (value <= high), diary.clock[diary.minutes].hour < 6
    shares = [100 * share.mean() for share in (in_range, value < very_low, in_range[night])]
    basal, injected = diary.rate.sum() / 60 * (layout in PUMPS), layout not in ("carelink", "ohio")
    bolus, slow, carbs = (sum(row[1] for row in rows) for rows in (diary.boluses, diary.long_acting, diary.meals))
    return pytest.approx([len(value), *shares, bolus, basal, slow * injected, carbs])


def totals(*files, **settings):
    [row] = glucose_summary(*files, **settings)[TOTALS].to_numpy().tolist()
    return row


def written(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


@pytest.mark.parametrize("write", devices.WRITERS)
def test_totals_are_the_diarys_with_no_setting_and_no_name(tmp_path, write):
    summary = glucose_summary(write(DIARY, tmp_path))
    assert summary[TOTALS].iloc[0].tolist() == truth(DIARY, write.__name__)
    assert not any(word in f"{summary.to_csv()} {summary.attrs}" for word in (*NAME, SERIAL))


@pytest.mark.parametrize("write", devices.WRITERS[:4])
def test_another_language_with_mmol_and_decimal_commas(tmp_path, write):
    assert totals(write(DIARY, tmp_path, german=True)) == truth(DIARY, write.__name__, mmol=True)


@pytest.mark.parametrize("write", devices.WRITERS)
def test_overlapping_uploads_across_a_clock_change_count_once(tmp_path, write):
    diary = Diary(2, "2024-10-26", looping=write is devices.nightscout)
    first, again = (write(diary, tmp_path / name) for name in "ab")
    assert totals({"one": [first, again]}, ZONE) == truth(diary, write.__name__)


@pytest.mark.parametrize("write", [devices.carelink, devices.tidepool, devices.nightscout, devices.ohio])
def test_insulin_is_placed_when_it_was_delivered(tmp_path, write):
    diary = Diary(2, "2024-03-30")  # the clocks go forward
    logs = read_logs(Sources(exports=write(diary, tmp_path), time_zone=ZONE))
    start = diary.clock[0].timestamp() / 60
    rates = logs.basal_u_per_h.set_index("minute").value.asof(start + np.arange(diary.end) + 0.5)
    assert rates.tolist() == pytest.approx(diary.rate.tolist())
    boluses = zip(logs.bolus_u.minute - start, logs.bolus_u.value, logs.bolus_u.minutes.fillna(0), strict=True)
    assert np.allclose(sorted(boluses), diary.boluses)


def test_tidepools_export_counts_in_minutes_and_its_workbook_has_other_headers(tmp_path):
    path = devices.tidepool(DIARY, tmp_path, minute_is=1)
    assert totals(path) == truth(DIARY, "tidepool")
    table = pd.DataFrame(json.loads(path.read_text("utf-8-sig")))
    table = table.map(lambda cell: json.dumps(cell) if isinstance(cell, dict) else cell)
    table["time"] = pd.to_datetime(table.time).dt.tz_localize(None)
    names = {"time": "Zulu Time", "type": "Tidepool Data Type", "duration": "Duration (mins)"}
    with pd.ExcelWriter(tmp_path / "tidepool.xlsx") as book:
        for kind, rows in table.groupby("type"):
            rows = rows.dropna(axis=1, how="all").rename(columns=lambda name: names.get(name, name.title()))
            rows.to_excel(book, sheet_name=kind, index=False)
    summary = glucose_summary(tmp_path / "tidepool.xlsx")
    assert (summary[TOTALS].iloc[0].tolist(), summary["first"].iloc[0]) == (
        truth(DIARY, "tidepool"),
        "2024-05-19 00:00",
    )


def test_the_column_mapping_reads_a_devices_file_by_its_layout(tmp_path):
    def mapped(file, time, **values):
        units = {"glucose": {"unit": "mg/dL"}, "basal": {"unit": "U/h"}}
        return {k: {"file": file, "columns": {"time": time, "value": v}} | units.get(k, {}) for k, v in values.items()}

    clarity = {"glucose": "Glucose Value (mg/dL)", "bolus": "Insulin Value (u)", "meals": "Carb Value (grams)"}
    settings = mapped(devices.clarity(DIARY, tmp_path), "Timestamp (YYYY-MM-DDThh:mm:ss)", **clarity)
    assert totals(**settings) == truth(DIARY, "clarity")
    pump = {"basal": "Basal Rate (U/h)", "bolus": "Bolus Volume Delivered (U)", "meals": "BWZ Carb Input (grams)"}
    settings = mapped(devices.carelink(DIARY, tmp_path), ["Date", "Time"], glucose="Sensor Glucose (mg/dL)", **pump)
    assert totals(**settings) == truth(DIARY, "carelink")


@pytest.mark.parametrize("dividers", [True, False])
def test_carelinks_automatic_insulin_is_no_bolus_and_replaces_the_programmed_rate(tmp_path, dividers):
    header = (
        "Index;Date;Time;Basal Rate (U/h);Bolus Volume Delivered (U);Sensor Glucose (mg/dL);Bolus Source;Event Marker"
    )
    text = f"""{header}
0;2024/05/21;00:10:00;;0,1;;CLOSED_LOOP_AUTO_BASAL;
1;2024/05/21;00:05:02;;0,2;;CLOSED_LOOP_AUTO_BASAL;
2;2024/05/21;00:00:00;0;;;;Insulin: 27,00
3;2024/05/20;00:07:00;;3,5;;BOLUS_WIZARD;
4;2024/05/20;00:00:00;1,0;;;;

-------;Pump X;Pump;SN0;Aggregated Auto Insulin Data
{header}
5;2024/05/21;00:00:00;;0,3;;CLOSED_LOOP_AUTO_INSULIN;
6;2024/05/20;00:00:00;;19,5;;CLOSED_LOOP_AUTO_INSULIN;
-------;Pump X;Sensor;SN0;-------
{header}
7;2024/05/21;00:30:00;;;100;;
"""
    lines = [line for line in text.replace("2024", "1961").splitlines() if dividers or not line.startswith("-")]
    summary = glucose_summary(written(tmp_path / "a.csv", "\n".join(lines)))
    row = summary.iloc[0]
    assert any("on 1 day(s) no row shows" in note for note in summary.attrs["notes"])
    assert row[["bolus_u", "basal_u", "daily_totals_u", "unspecified_u"]].tolist() == [3.5, 19.8, 19.5, 27]


def test_carelinks_rates_count_beside_the_automatic_total_while_the_pump_is_in_manual_mode(tmp_path):
    rows = [
        "20;00:00:00;;;;;",
        "20;00:00:00;1,0;;;;",
        "20;05:59:20;;;;;",  # to automatic, just before the schedule's next rate
        "20;06:00:00;2,0;;;;",
        "20;08:14:31;;;;;",
        "20;08:15:00;2,0;;;;",  # to manual, for 90 minutes that are not suspended
        "20;09:00:00;0;;;;USER_SUSPEND",
        "20;09:30:00;2,0;;;;NORMAL_PUMPING",
        "20;10:15:00;;;;;",
        "20;22:00:00;;;;SMARTGUARD EXIT: tone;",  # for 5 hours, across midnight
        "21;00:00:00;;;;;",
        "21;00:00:00;1,0;;;;",
        "21;03:00:00;;4;CLOSED_LOOP_FOOD_BOLUS;;",
        "21;12:00:00;;1;BOLUS_WIZARD;;",  # for half an hour
        "21;12:30:00;;;;;",
        "21;14:00:00;1,5;;;;",
        "20;00:00:00;;10;CLOSED_LOOP_AUTO_INSULIN;;",
        "21;00:00:00;;20;CLOSED_LOOP_AUTO_INSULIN;;",
    ]
    header = "Index;Date;Time;Basal Rate (U/h);Bolus Volume Delivered (U);Bolus Source;Alert;Suspend"
    text = "\n".join([header, *(f"0;2024/05/{row}" for row in rows[::-1])])
    summary = glucose_summary(written(tmp_path / "a.csv", text))
    assert summary[["bolus_u", "basal_u"]].iloc[0].tolist() == pytest.approx([5, 30 + 3 + (4 + 3) + 0.5])
    assert any("2 day(s) mix" in note for note in summary.attrs["notes"])


def test_tidepools_csv_leaves_a_rate_of_zero_empty(tmp_path):
    rows = [f"2024-05-20T{hour:02}:00:00Z,basal,automated,360,{rate},u" for hour, rate in ((0, 1), (6, ""))]
    written(tmp_path / "Basal.csv", "\n".join(["time,type,deliveryType,duration,rate,uploadId", *rows]))
    written(tmp_path / "BG Targets.csv", "time,type,basal,uploadId\n")
    summary = glucose_summary(tmp_path)
    assert (summary.basal_u.item(), summary.basal_days.item(), summary.attrs["notes"]) == (6, 0.5, [])


def test_nightscouts_notes_and_negative_carbs_spoil_no_total(tmp_path):
    notes = {1: "forgot my Lantus", 2: "more, as Tresiba wore off", 20: "20u Lantus", 10: "Levemir, left leg"}
    rows = [{"eventType": "Correction Bolus", "insulin": units, "notes": text} for units, text in notes.items()]
    rows += [{"eventType": "Note", "insulin": 8, "notes": "evening Lantus"}]
    rows += [{"eventType": "Carb Correction", "carbs": grams} for grams in (40, -10)]
    rows = [row | {"created_at": f"2024-05-20T0{hour}:00:00Z"} for hour, row in enumerate(rows)]
    row = glucose_summary(written(tmp_path / "t.json", rows)).iloc[0]
    assert row[["bolus_u", "long_acting_u", "carbs_g"]].tolist() == [3, 38, 40]


def test_glookos_daily_total_stands_in_where_the_rates_are_lacking(tmp_path):
    zipfile.ZipFile(devices.glooko(DIARY, tmp_path)).extractall(folder := tmp_path / "unpacked")
    (folder / "Manual data/manual_insulin_data_1.csv").unlink()
    (folder / "about.txt").write_text("Glucose, by time\nand much, much, much else")
    lines = (basal := folder / "Insulin data/basal_data_1.csv").read_text().splitlines()
    basal.write_text("\n".join(line for line in lines if not line.startswith("2024-05-20") or "Suspend" in line))
    row = glucose_summary(folder).iloc[0]
    assert [row.basal_u, row.daily_totals_u] == pytest.approx([DIARY.rate.sum() / 60, DIARY.rate[1440:].sum() / 60])


def test_nightscouts_profiles_and_switches_follow_one_another(tmp_path):
    def at(hour):
        return f"2024-05-20T{hour:02}:00:00Z"

    def profile(*rates):
        return {"timezone": "ETC/GMT+5", "basal": [{"timeAsSeconds": 3600 * h, "value": rate} for h, rate in rates]}

    store = {"A": profile((0, 1), (20, 2)), "B": profile((0, 3))}  # 20:00 there is 01:00 in UTC
    profiles = [{"startDate": at(6), "defaultProfile": "B", "store": store}]
    profiles += [{"startDate": "2024-01-01T00:00:00Z", "defaultProfile": "A", "store": store}]
    switch = {"eventType": "Profile Switch", "duration": 60}
    treatments = [switch | {"created_at": at(2), "profile": "b"}]
    treatments += [switch | {"created_at": at(3), "profileJson": json.dumps(profile((0, 4))), "percentage": 150}]
    entries = "\n".join(f'"{at(0)}"\t{1716163200000 + 300000 * n}\t100\t"Flat"\t"share2"' for n in range(84))
    lines = "\n".join(map(json.dumps, treatments))
    files = [written(tmp_path / name, x) for name, x in (("p.json", profiles), ("t.json", lines), ("e.tsv", entries))]
    row = glucose_summary(files).iloc[0]
    assert (row.readings, row["first"], row.basal_u) == (84, "2024-05-19 19:00", 1 + 2 + 3 + 6 + 2 + 1 + 3)
    assert "needs the profile" in glucose_summary([written(files[1], [treatments[0]]), files[2]]).attrs["notes"][-1]


def test_a_file_may_have_sections_with_columns_of_their_own(tmp_path):
    text = (
        "# ENTRIES\nDate,Time,Glucose (mg/dL),Type,ID\n3/31/2026,7:51:03 PM,202,sgv,a\n3/31/2026,7:49:00 PM,99,mbg,b\n"
    )
    text += "\n# TREATMENTS (Insulin, Carbs, Exercise)\nDATE,TIME,Insulin (U),Carbs (g)\n3/31/2026,8:12:21 PM,0.1,20"
    row = glucose_summary(written(tmp_path / "a.csv", text)).iloc[0]
    assert row[["readings", "bolus_u", "carbs_g"]].tolist() == [1, 0.1, 20]


def test_people_are_told_apart_by_their_headers_or_folders(tmp_path):
    devices.carelink(DIARY, tmp_path)
    text = devices.clarity(DIARY, tmp_path).read_text("utf-8-sig")
    written(tmp_path / "Ignatz_Brandl.csv", text.replace(NAME[0], "Ignatz").replace(NAME[1], "Brandl"))
    devices.nightscout(Diary(1, seed=1), tmp_path / "P07")
    summary = glucose_summary(tmp_path, ZONE)
    assert summary.readings.to_dict() == {"P07": 288, "carelink": 576, "patient 1": 576}
    assert summary.bolus_u["carelink"] == summary.bolus_u["patient 1"]  # the pump's boluses, also in the sensor's diary
    assert set(glucose_summary(tmp_path, ZONE, show_names=True).index) == {"P07", "Ignatz Brandl", " ".join(NAME)}


def test_nobody_is_called_by_a_file_that_spells_their_name_plainly_or_holds_a_serial_number(tmp_path):
    text = devices.libreview(DIARY, tmp_path).read_text("utf-8-sig")
    for file, name in (("libreview", "Al Roe"), ("JoseNunez_glucose", "José Núñez"), (SERIAL, "Bo Ek")):
        (tmp_path / f"{file}.csv").write_text(text.replace(" ".join(NAME), name), "utf-8")
    assert set(glucose_summary(tmp_path).index) == {"libreview", "patient 1", "patient 2"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "x,y\n1,2", "its layout is unknown. These exports are read"),
        ("a.csv", "", "its layout is unknown"),
        ("a.json", '[{"sgv": 100, "date": 17', "cannot be read .* Check that it is whole"),
        ("a.json", '[{"sgv": 100, "dateString": "soon"}]', "record 1, column 'dateString': 'soon' is not a date"),
        (
            "a.json",
            '[{"store": {"A": {"basal": [1]}}, "startDate": "1970-01-01T00:00Z"}]',
            "its basal rates cannot be read",
        ),
        ("a.xml", "<patient><glucose_level>", "cannot be read"),
        ("a.zip", "PK", "the archive cannot be read"),
        ("a.xlsx", "PK", "cannot be read"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, name, text, message):
    with pytest.raises(HandrailError, match=f"{name}: .*{message}"):
        glucose_summary(written(tmp_path / name, text))


def test_the_summary_needs_neither_kedro_nor_mlflow_nor_torch(tmp_path):
    code = "import sys, handrail; handrail.glucose_summary(sys.argv[1])"
    code += "; print({'kedro', 'mlflow', 'torch'} & {*sys.modules})"
    done = subprocess.run(
        [sys.executable, "-c", code, devices.ohio(Diary(1), tmp_path)], capture_output=True, check=True
    )
    assert done.stdout.strip() == b"set()"
