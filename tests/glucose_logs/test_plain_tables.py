"""Faults that any table can have: each is tried as a named file, and through the column mapping."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import HandrailError, glucose_summary
from handrail.logs.glucose.basal import delivered
from handrail.logs.glucose.export import Notes

UNITS = {"glucose": "mg/dL", "basal": "U/h", "bolus": "U", "meals": "g"}


def series(values, start="2024-05-20", every="5min", **more):
    return pd.DataFrame({"time": pd.date_range(start, periods=len(values), freq=every), "value": values, **more})


@pytest.fixture(params=["named", "mapped"])
def summary(request, tmp_path):
    def summary(time_zone=None, suffix="csv", **tables):
        files = {role: tmp_path / f"{role}.{suffix}" for role in tables}
        for role, table in tables.items():
            (table.to_excel if suffix == "xlsx" else table.to_csv)(files[role], index=False)
        if request.param == "named":
            return glucose_summary(list(files.values()), time_zone).iloc[0]
        mapping = {role: {"file": file, "unit": UNITS[role]} for role, file in files.items()}
        return glucose_summary(time_zone=time_zone, **mapping).iloc[0]

    return summary


def test_a_temporary_rate_expires_or_gives_way_to_the_next_row(summary):
    basal = series([1, 3, 2, 0.5, 1], every="h", duration=[None, 30, 90, None, None])
    assert summary(glucose=series([110] * 72), basal=basal).basal_u == 1 + (1.5 + 0.5) + 2 + 0.5 + 2


def test_a_rate_is_unknown_after_a_day(summary):
    row = summary(glucose=series([110] * 288, every="15min"), basal=series([1], "2024-05-20 08:00"))
    assert (row.basal_u, row.basal_days, row.days) == (24, 1, 3)


def test_long_acting_insulin_and_daily_totals_are_no_boluses(summary):
    bolus = series([4, 22, 40], kind=["Fast-Acting", "Long-Acting", "Daily total"])
    basal = series([18], "2024-05-20 00:20", insulin_kind="L")
    row = summary(glucose=series([100] * 6), bolus=bolus, basal=basal)
    assert (row.bolus_u, row.basal_u, row.long_acting_u) == (4, 0, 40)


def test_readings_seconds_apart_are_one_and_so_is_an_upload_pasted_twice(summary):
    glucose = pd.concat([series([100] * 12 + [220] * 12), series([221] * 12, "2024-05-20 01:00:03")]).sort_values(
        "time"
    )
    row = summary(glucose=glucose, bolus=pd.concat([series([1, 2, 3]), series([2, 3, 4], "2024-05-20 00:05")]))
    assert (row.readings, row.tir, row.bolus_u) == (24, 50, 10)


@pytest.mark.parametrize("apart", ["00:00", "01:00", "02:30"])
def test_two_interleaved_series_are_refused(summary, apart):
    both = pd.concat([series([170] * 12), series([60] * 12, f"2024-05-20 00:{apart}")])
    with pytest.raises(HandrailError, match="two series of readings overlap"):
        summary(glucose=both.sort_values("time", kind="stable"))


def test_a_second_sensor_only_fills_the_gaps(summary):
    main, second = series([100] * 24, device="a").drop(range(6, 12)), series([110] * 12, "2024-05-20 00:02", device="b")
    row = summary(glucose=pd.concat([main, second]))
    assert (row.readings, row.wear) == (25, 100)


def test_status_codes_are_no_lows_and_bounds_are_readings(summary):
    row = summary(glucose=series([120, 120, 10, 9, 5, 120, "<40", ">400", "LO", 111.1 * 18.016]), suffix="xlsx")
    assert (row.readings, row.wear, row.mean_mg_dl) == pytest.approx((7, 70, (360 + 2 * 39 + 2 * 401) / 7))


@pytest.mark.parametrize("zone", [None, "Europe/London"])
@pytest.mark.parametrize("form", ["utc", "local", "sorted", "newest first"])
@pytest.mark.parametrize("low", [slice(8, 16), slice(25, 33)])
def test_a_low_survives_the_clocks_going_back(summary, zone, form, low):
    value = np.full(48, 120)
    value[low] = 50
    glucose = series(value, pd.Timestamp("2024-10-26 23:00", tz="UTC"))
    if form != "utc":
        glucose["time"] = glucose.time.dt.tz_convert("Europe/London").dt.tz_localize(None)
        glucose = {"local": glucose, "sorted": glucose.sort_values(["time", "value"])}.get(form, glucose[::-1])
    row = summary(zone, glucose=glucose)
    assert (row.readings, row.low_events, row.wear, row.below_54) == pytest.approx((48, 1, 100, 100 / 6))


@pytest.mark.parametrize(
    ("back", "swing", "form"),
    [(58, 8, "as read"), (66, 60, "as read"), (357, 60, "as read"), (60, 8, "sorted"), (60, 60, "called UTC")],
)
def test_a_clock_that_is_put_back_by_hand_or_in_a_calm_night_loses_no_reading(summary, back, swing, form):
    glucose = series((120 + swing * np.sin(np.arange(288) / 12)).round())
    glucose.loc[150:, "time"] -= pd.Timedelta(minutes=back)
    glucose = glucose if form == "as read" else glucose.sort_values("time")
    row = summary(glucose=glucose.assign(time=glucose.time.dt.tz_localize("UTC" if form == "called UTC" else None)))
    assert (row.readings, row.days) == pytest.approx((288, 1), abs=0.005)


@pytest.mark.parametrize("rows", [8, 40])
def test_an_upload_that_is_pasted_on_with_an_overlap_is_no_clock_change(summary, rows):
    glucose = series((120 + 60 * np.sin(np.arange(288) / 30)).round())
    again = glucose[150 - rows :].assign(time=glucose.time + pd.Timedelta(seconds=20))
    row = summary(glucose=pd.concat([glucose[:150], again]))
    assert (row.readings, row.days) == pytest.approx((288, 1), abs=0.005)


def test_a_clock_that_is_put_forward_late_loses_no_reading(summary):
    glucose = pd.concat([series([100] * 48, "2024-03-31"), series([100] * 12, "2024-03-31 05:00")])
    row = summary("Europe/London", glucose=glucose)
    assert (row.readings, row.wear) == (60, 100)


def test_day_and_night_are_the_patients(summary):
    glucose = series([60] * 12 + [100] * 12, pd.Timestamp("2024-07-01 04:00", tz="UTC"))
    row = summary("Europe/London", glucose=glucose.assign(time=glucose.time.map(pd.Timestamp.timestamp) * 1000))
    assert (row.tir_night, row.tir_day, row.below_70_night) == (0, 100, 100)
    with pytest.raises(HandrailError, match="Set time_zone"):
        summary(glucose=glucose, meals=series([40], "2024-07-01 05:00"))


def test_one_files_dates_settle_anothers(summary):
    glucose, meals = series([100] * 48, "2024-03-12", "h"), series([40], "2024-03-12 08:00")
    written = (table.assign(time=table.time.dt.strftime("%m/%d/%Y %H:%M")) for table in (glucose, meals))
    assert summary(**dict(zip(("glucose", "meals"), written, strict=True))).carbs_g == 40


def test_numbered_files_are_one_person_only_if_they_follow_on(tmp_path):
    mapping = {"file": tmp_path / "cgm_*.csv", "unit": "mg/dL"}
    series([100] * 12).to_csv(tmp_path / "cgm_2.csv")
    series([200] * 12, "2024-05-20 01:00").to_csv(tmp_path / "cgm_1.csv")
    assert glucose_summary(glucose=mapping).tir.tolist() == glucose_summary(tmp_path).tir.tolist() == [50]
    series([200] * 12).to_csv(tmp_path / "cgm_1.csv")
    assert glucose_summary(glucose=mapping).tir.to_dict() == {"1": 0, "2": 100}
    with pytest.raises(HandrailError, match="give each patient a folder"):
        glucose_summary(tmp_path)


def test_a_name_is_the_same_whatever_its_spaces_and_each_unit_keeps_its_limits(tmp_path):
    series([100] * 3, patient=["Ann Lee", "Ann\u00a0Lee", "Ann  Lee\u200b"]).to_csv(tmp_path / "cgm a.csv")
    series([3.8, 3.9, 10.0, 10.1], patient="Bo").to_csv(tmp_path / "cgm b.csv")
    assert glucose_summary(tmp_path).tir.to_dict() == {"Ann Lee": 100, "Bo": 50}


def _rows(values, lengths):
    return st.dictionaries(st.integers(0, 200), st.tuples(values, lengths), max_size=6)


@settings(max_examples=40)
@given(
    _rows(st.sampled_from([0, 1, 2]), st.sampled_from([np.nan, 20, 300])),
    _rows(st.sampled_from([0, 0.5, 3]), st.integers(0, 90)),
    _rows(st.sampled_from([0, 1]), st.integers(1, 90)),
    st.booleans(),
)
def test_the_delivered_rate_is_that_of_a_pump_stepped_by_the_minute(basal, temp, suspend, relative):
    layers = {"basal": basal, "temp": temp, "suspend": suspend}
    records = {"glucose": pd.DataFrame({"minute": np.arange(0.0, 600, 5)})}
    for kind, rows in layers.items():
        table = pd.DataFrame(
            [(at, *row) for at, row in rows.items()], columns=["minute", "value", "minutes"], dtype=float
        )
        records[kind] = table.assign(relative=relative)
    expected, state = [], dict.fromkeys(layers, (np.nan, 0))
    for minute in range(600):
        for kind, rows in layers.items():
            if minute in rows:
                state[kind] = (rows[minute][0], minute + np.nan_to_num(rows[minute][1], nan=120))
        rate, change, stopped = (value if minute < end else np.nan for value, end in state.values())
        rate = rate if np.isnan(change) else change * rate if relative and change else change
        expected.append(0 if stopped == 1 else rate)
    rates = delivered(records, 120, Notes())[0]
    found = np.append(np.nan, rates.value)[np.searchsorted(rates.minute, np.arange(600) + 0.5)]
    assert found.tolist() == pytest.approx(expected, nan_ok=True)
