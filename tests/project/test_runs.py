import json
import re
import sys

import mlflow
import pandas as pd
import pytest
from sessions import results, run, tracked

import handrail
from handrail.runs.store import Store

ALWAYS = {"steps", "episodes", "violations", "return", "episode_length"}


@pytest.mark.parametrize(("task", "agent"), [("gridworld", "reinforce"), ("glucose", "ppo")])
def test_results_have_the_documented_columns_methods_and_phases(smoke_project, task, agent):
    table = results(smoke_project, task)
    assert list(table) == ["task", "method", "seed", "phase", "metric", "value"]
    assert set(table.task) == {task} and set(table.seed) == {0}
    assert not table.duplicated(["method", "phase", "metric"]).any() and table.value.notna().all()
    metrics = table.groupby(["method", "phase"]).metric.agg(set)
    expected = [("demonstrator", "demonstration"), ("uniform_st", "stress"), ("adversary_st", "stress")]
    expected += [(agent, "training"), (f"{agent}_st", "training")]
    for method in (agent, f"{agent}_st", f"{agent}_offline", "demonstrator"):
        expected += [(method, "evaluation"), (method, "evaluation_shielded")]
    assert set(expected) <= set(metrics.index)
    assert all(names >= ALWAYS for names in metrics)
    assert {"allowed_actions", "fallbacks"} <= metrics["uniform_st", "stress"]
    own = {"goal_rate"} if task == "gridworld" else {"tir", "tior", "below_70", "below_54"}
    assert own <= metrics[f"{agent}_st", "evaluation"]


def test_an_env_writes_under_its_own_data_root_only(smoke_project):
    assert [path.name for path in (smoke_project / "data").iterdir()] == ["smoke"]
    assert not [*smoke_project.glob("ml*")]
    model = handrail.SafetyTransformer.load(smoke_project / "data/smoke/06_models/glucose/safety_transformer/0")
    assert model.threshold is not None


def test_a_rerun_makes_only_what_is_damaged_and_logs_no_entry_again(project, smoke_project):
    before = len(tracked(project))
    manifest = project / "data/smoke/07_model_output/gridworld/stress_runs/uniform_st/0/manifest.json"
    manifest.write_text(re.sub(r'("violations",\s+)[\d.]+', r"\g<1>8.5", manifest.read_text()))
    assert run(project, "gridworld") == {"stress_runs/uniform_st/0"}
    assert len(tracked(project)) == before + 1
    pd.testing.assert_frame_equal(results(project, "gridworld"), results(smoke_project, "gridworld"))


def test_a_changed_setting_redoes_only_what_depends_on_it(project):
    redone = run(project, "gridworld", "gridworld.stress.episodes.uniform=20")
    assert redone == {"stress_runs/uniform_st/0"}
    stress = results(project, "gridworld").query("method == 'uniform_st' and metric == 'episodes'")
    assert stress.value.tolist() == [20]

    redone = run(project, "gridworld", "gridworld.calibration.threshold=0.3")
    assert {"safety_transformer/0", "training_runs/reinforce_st/0", "evaluations/reinforce/0"} <= redone
    assert not {"demonstrations/0", "weights/0", "training_runs/reinforce/0"} & redone


def test_results_that_a_single_stage_outdates_do_not_pass_for_current(project):
    def tables():
        return [path.name for path in project.glob("data/smoke/08_reporting/gridworld/results*.csv")]

    run(project, "gridworld", tags=["stress_test"])
    assert tables() == ["results.csv"]
    run(project, "gridworld", "gridworld.stress.episodes.uniform=21", tags=["stress_test"])
    assert tables() == ["results.outdated.csv"]
    run(project, "gridworld", "gridworld.stress.episodes.uniform=21", tags=["evaluation"])
    assert tables() == ["results.csv"]


def test_results_are_retired_before_an_entry_is_replaced_so_a_kill_leaves_none_that_mislead(project, monkeypatch):
    folder = project / "data/smoke/08_reporting/gridworld"
    monkeypatch.setattr(Store, "put", lambda *_: sys.exit())  # as after a kill, no hook runs
    with pytest.raises(SystemExit):
        run(project, "gridworld", "gridworld.demonstrations.count=101")
    mlflow.end_run()
    assert {path.stem for path in folder.glob("*.csv")} == {"results.outdated", "intervals.outdated"}
    assert 'id="outdated" class="notice warning">' in (folder / "report.html").read_text()
    assert not list(folder.rglob("coverage.png"))


def test_stages_run_one_by_one_in_one_process_give_the_results_of_one_run_with_two_workers(unrun, smoke_project):
    assert run(unrun, "gridworld", tags=["safe_data"]) == {"demonstrations/0"}
    assert run(unrun, "gridworld", tags=["transformer_training"]) == {"weights/0"}
    run(unrun, "gridworld", tags=["calibration"])
    run(unrun, "gridworld", tags=["rl_training"])
    run(unrun, "gridworld", tags=["dataset_analysis", "stress_test", "evaluation"])
    pd.testing.assert_frame_equal(results(unrun, "gridworld"), results(smoke_project, "gridworld"), check_exact=True)


def test_a_stage_pipeline_serves_both_default_tasks(unrun):
    run(unrun, "safe_data", "seeds=3")
    stored = unrun.glob("data/smoke/01_raw/*/demonstrations/*/manifest.json")
    assert {(path.parts[-4], path.parts[-2]) for path in stored} == {("gridworld", "3"), ("glucose", "3")}


def test_other_methods_join_the_stored_ones_in_the_results(project):
    stored = run(project, "gridworld", "methods=ppo_st")
    assert stored == {f"{store}/ppo_st/0" for store in ("training_runs", "evaluations", "guarantees")}
    trained = results(project, "gridworld").query("phase == 'training'")
    assert set(trained.method) == {"ppo_st", "reinforce_st", "reinforce"}


def test_one_stage_runs_on_simglucose_with_inputs_made_on_our_simulator(project):
    episodes = [f"glucose.stress.episodes.{driver}=0" for driver in ("adversary", "lowest", "highest")]
    params = ["glucose.env.simulator=simglucose", "glucose.stress.episodes.uniform=1", *episodes]
    assert run(project, "glucose", *params, tags=["stress_test"]) == {"stress_runs/uniform_st/0"}
    stored = project / "data/smoke/07_model_output/glucose/stress_runs/uniform_st/0"
    assert json.loads((stored / "manifest.json").read_text())["origin"]["simulator"] == "simglucose"
    assert len(pd.read_parquet(stored / "episodes.parquet")) == 1
