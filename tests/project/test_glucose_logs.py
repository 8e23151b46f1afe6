from pathlib import Path

import pandas as pd
import pytest
from sessions import results, run, tracked

import handrail
from benchmarks.devices import NAME, SERIAL, Diary, carelink
from handrail.core.errors import HandrailError
from handrail.envs.glucose_logs import stages
from handrail.logs.glucose.read import read_logs
from handrail.logs.glucose.sources import Sources
from handrail.reporting.wording import number

TASK = "glucose_logs"


def report(project):
    return (project / "data/smoke/08_reporting" / TASK / "report.html").read_text()


def test_the_task_runs_on_the_logs_that_the_simulator_writes(unrun):
    stores = ("simulated_logs", "demonstrations", "coverage", "weights", "safety_transformer", "evaluations")
    assert run(unrun, TASK) == {f"{store}/0" for store in stores} | {"filters/forecast/0"}

    folder = unrun / "data/smoke/01_raw" / TASK / "simulated_logs/0"
    glucose, bolus, meals = (pd.read_csv(folder / f"{name}.csv") for name in ("glucose", "bolus", "meals"))
    assert 100 < meals.value.sum() / (2 * 4) < 300  # grams a day
    assert bolus.time.tolist() == meals.time.tolist()
    found = results(unrun, TASK).set_index(["method", "phase", "metric"]).value.sort_index()
    assert found["logged", "evaluation", "tir"] == pytest.approx(100 * glucose.value.between(70, 180).mean())
    held_out = found["safety_transformer", "evaluation_held_out"]
    boluses = held_out[["boluses_before_low", "boluses_during_low", "boluses_other"]].sum()
    assert (held_out.steps, boluses) == (2 * 288, (bolus.time >= "2024-01-04").sum())

    own, rule = (found[method, "evaluation_held_out"] for method in ("forecast", "trend_rule"))
    assert own.lows == rule.lows
    assert own.doses_during_low_blocked == own.doses_during_low
    model = handrail.load(unrun / "data/smoke/06_models" / TASK / "filters/forecast/0")
    assert model.threshold_mg_dl == own.threshold_mg_dl == found["forecast", "calibration", "threshold_mg_dl"]
    assert f"{number(own.false_alarms_a_day)} false alarms a day" in report(unrun)

    assert handrail.SafetyTransformer.load(unrun / "data/smoke/06_models" / TASK / "safety_transformer/0").threshold
    assert all(words in report(unrun) for words in ("Doses before a low", "scripted", "not a medical device"))
    assert tracked(unrun, f"tags.task = '{TASK}' and tags.method = 'logged'")[0].data.metrics["evaluation/tir"] > 0
    assert run(unrun, TASK, f"{TASK}.calibration.threshold=0.3", tags=["calibration"]) == {"safety_transformer/0"}


def test_a_glucose_file_alone_gives_metrics_that_follow_the_file(unrun):
    times = pd.date_range("2024-01-20", periods=4, freq="5min").strftime("%d/%m/%Y %H:%M")
    table, file = pd.DataFrame({"who": "<b>", "time": times, "value": [3.8, 3.9, 10.0, 7.0]}), unrun / f"{NAME[1]}.csv"
    source = f"{TASK}.logs.glucose"
    settings = (f"{source}.file={file}", f"{source}.unit=mmol/L", f"{source}.columns.patient=who")
    with pytest.raises(HandrailError, match="There is no file at"):
        run(unrun, TASK, *settings)

    table.to_csv(file)
    assert run(unrun, TASK, *settings) == {"demonstrations/0", "coverage/0"}
    assert results(unrun, TASK).set_index("metric").value["tir"] == 75
    assert all(words in report(unrun) for words in ("no filter was fitted", "Below 3.9", "&lt;b&gt;"))
    kept = filter(Path.is_file, (unrun / "data").rglob("*"))
    assert [file for file in kept if NAME[1].encode() in file.read_bytes()] == []

    table.assign(value=7.0).to_csv(file)
    with pytest.raises(HandrailError, match=f"stale: it was made with other {TASK}.logs"):
        run(unrun, TASK, *settings, tags=["dataset_analysis"])


def test_a_folder_of_exports_is_reported_with_no_name_or_serial_number(unrun):
    folder, diary = unrun / f"{NAME[1]} exports", Diary(3)
    carelink(diary, folder, german=True).rename(folder / f"{NAME[1]} {NAME[0]}.csv")
    settings = (f"{TASK}.logs.exports={folder}", f"{TASK}.segments.before_low_minutes=720")  # no step is clear of lows
    assert run(unrun, TASK, *settings) == {"demonstrations/0", "coverage/0"}
    found = results(unrun, TASK).query("method == 'logged'").set_index("metric").value
    assert found[["wear", "basal_u"]].tolist() == pytest.approx([100, diary.rate.sum() / 60])
    assert all(
        words in report(unrun) for words in ("Sensor wear", "Night: below 3.9", "Boluses, U", "No filter is fitted")
    )
    kept = [file for file in unrun.rglob("*") if file.is_file() and file.parent != folder]
    assert any("mlflow" in str(file) for file in kept)
    assert [file for file in kept if any(word.encode() in file.read_bytes() for word in (*NAME, SERIAL))] == []


def test_the_name_of_an_unreadable_file_stays_out_of_mlflow(unrun, monkeypatch):
    """It is unreadable for one seed only, since a run in which all fail ends before MLflow hears why."""
    (file := unrun / "cgm.csv").write_text("time,glucose\n2024-01-20 00:00,100\n2024-01-20 00:05,110\n")
    (unreadable := unrun / f"{NAME[1]}.csv").write_text("a,b\n1,2\n")
    files = iter([file, unreadable])
    monkeypatch.setattr(stages, "read_logs", lambda *_: read_logs(Sources(exports=next(files))))
    with pytest.raises(HandrailError, match=NAME[1]):
        run(unrun, TASK, f"{TASK}.logs.exports={file}", "seeds=0-1")
    assert "could not be read" in report(unrun)
    assert "could not be read" in str([found.data.tags for found in tracked(unrun, f"tags.task = '{TASK}'")])
    kept = filter(Path.is_file, (unrun / "data/smoke/mlflow").rglob("*"))
    assert [file for file in kept if NAME[1].encode() in file.read_bytes()] == []
