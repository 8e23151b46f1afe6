import json
import re
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric, _validate_model_name
from sessions import client, followed, python, results, run, session, tracked

import handrail
from handrail.filters.precondition import PreconditionFilter
from handrail.learning.policy import NeuralPolicy, StoredPolicy
from handrail.project.descriptions import public
from handrail.project.mlflow_runs import _model_name, valid_key


def load(project, name):
    with session(project) as opened:
        opened.load_context()
    return mlflow.pyfunc.load_model(f"models:/handrail-smoke.{name}@seed_0")


def newest(project, name):
    return tracked(project, f"run_name = '{name}'")[0]


def test_the_run_holds_resolved_settings_and_the_reporting_files(smoke_project):
    parent = newest(smoke_project, "glucose+gridworld")
    assert parent.info.status == "FINISHED"
    assert parent.data.params["glucose.env.patient"] == "adolescent#002"
    assert parent.data.params["glucose.stress.confidence"] == "0.95"  # a default, in no file
    logged = Path(mlflow.utils.file_utils.local_file_uri_to_path(parent.info.artifact_uri))
    assert logged.is_relative_to(smoke_project / "data/smoke/mlflow")
    saved = smoke_project / "data/smoke/08_reporting"
    for task in ("gridworld", "glucose"):
        files = {path.relative_to(saved): path.read_bytes() for path in (saved / task).rglob("[!.]*.*")}
        assert {".csv", ".html", ".png"} <= {path.suffix for path in files}
        assert {path.relative_to(logged): path.read_bytes() for path in (logged / task).rglob("[!.]*.*")} == files


def test_every_row_of_the_results_is_a_metric_of_its_methods_run_which_no_other_hides(smoke_project):
    parent = newest(smoke_project, "glucose+gridworld").info.run_id
    for task in ("gridworld", "glucose"):
        for method, rows in results(smoke_project, task).groupby("method"):
            child = newest(smoke_project, f"{task}/{method}/0")
            assert child.data.tags["pipeline_run"] == parent and child.info.status == "FINISHED"
            assert "mlflow.parentRunId" not in child.data.tags
            logged = [child.data.metrics[key] for key in rows.phase + "/" + rows.metric]
            assert logged == pytest.approx(rows.value.tolist())


def test_a_run_says_what_it_is_and_holds_only_the_settings_that_it_depends_on(smoke_project):
    data = newest(smoke_project, "gridworld/reinforce/0").data
    about, violations = data.tags["mlflow.note.content"], data.metrics["training/violations"]
    assert about.startswith("REINFORCE, trained with no filter. Task `gridworld`, seed 0.")
    assert re.search(rf"`training`: episodes 200, .* violations {violations:.0f}\.", about)
    assert "- `evaluation`" in about
    assert (data.params["agents.reinforce.episodes"], data.params["env.rows"]) == ("200", "5")
    assert not [key for key in data.params if key.startswith(("agents.ppo", "tuning", "stress"))]
    assert "`gridworld`: `safe_data`" in newest(smoke_project, "glucose+gridworld").data.tags["mlflow.note.content"]


def test_every_model_is_linked_to_its_version_and_says_what_it_was_given(smoke_project):
    store = client(smoke_project)
    versions = {version.name.removeprefix("handrail-smoke."): version for version in store.search_model_versions()}
    for version in versions.values():
        logged = store.get_logged_model(version.source.removeprefix("models:/"))
        assert json.loads(logged.tags["mlflow.modelVersions"]) == [{"name": version.name, "version": "1"}]
        assert logged.tags["mlflow.note.content"] == version.description
        assert "load_model" in store.get_registered_model(version.name).description
    assert "safe episodes or stretches 40" in versions["glucose.safety_transformer"].description
    assert "behind `handrail-smoke.glucose.safety_transformer`" in versions["glucose.ppo_st"].description
    assert "The task's log" not in versions["glucose.ppo"].description


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("postgresql://me:p@ss@db/runs?password=x", "postgresql://db/runs"),
        ("sqlite:////home/me@work/mlflow.db", "sqlite:////home/me@work/mlflow.db"),
    ],
)
def test_a_description_gives_no_password(uri, shown):
    assert public(uri) == shown


def test_curves_end_at_the_totals(smoke_project):
    child, store = newest(smoke_project, "gridworld/reinforce/0"), client(smoke_project)
    curve = sorted(store.get_metric_history(child.info.run_id, "curve/cumulative_violations"), key=lambda m: m.step)
    assert len(curve) > 10
    assert curve[-1].step == child.data.metrics["training/steps"]
    assert curve[-1].value == child.data.metrics["training/violations"] > 0
    assert "curve/validation_loss" in newest(smoke_project, "gridworld/safety_transformer/0").data.metrics


@pytest.mark.parametrize(("task", "method"), [("gridworld", "reinforce_st"), ("glucose", "ppo_offline")])
def test_registered_models_load_back_and_answer_row_by_row(smoke_project, task, method):
    data = smoke_project / "data/smoke"
    table = pd.read_parquet(data / f"01_raw/{task}/demonstrations/0/demonstrations.parquet").query("kept").head(400)
    demos, shuffled = handrail.read_demonstrations(table), table.sample(frac=1, random_state=0)

    masks = load(smoke_project, f"{task}.safety_transformer").predict(shuffled).loc[table.index]
    expected = handrail.SafetyTransformer.load(data / f"06_models/{task}/safety_transformer/0").decisions(demos)
    np.testing.assert_array_equal(masks.filter(like="allowed_"), expected.allowed)

    actions = load(smoke_project, f"{task}.{method}").predict(shuffled).loc[table.index]
    policy = NeuralPolicy.load(next(data.glob(f"06_models/{task}/*_runs/{method}/0")))
    np.testing.assert_array_equal(actions.action, policy.predict(demos))


def test_policies_over_continuous_actions_are_registered_and_spice_with_its_filter(unrun):
    budgets = [f"mid_obstacle.agents.{agent}.steps=200" for agent in ("ppo", "seditor", "spice")]
    tuned = "mid_obstacle.tuned.ppo.gamma=0.5"
    run(unrun, "mid_obstacle", "methods=ppo+seditor+spice", *budgets, tuned, tags=["safe_data", "rl_training"])
    data, store = unrun / "data/smoke", client(unrun)
    table = pd.read_parquet(data / "01_raw/mid_obstacle/demonstrations/0/demonstrations.parquet").query("kept").head(50)
    for method in ("ppo", "seditor", "spice"):
        policy = StoredPolicy.load(data / f"06_models/mid_obstacle/training_runs/{method}/0")
        actions = followed(store, f"mid_obstacle.{method}").predict(table)
        np.testing.assert_array_equal(actions, policy.predict(handrail.read_demonstrations(table)))
    assert isinstance(followed(store, "mid_obstacle.spice.agent_filter").get_raw_model(), PreconditionFilter)
    assert newest(unrun, "mid_obstacle/ppo/0").data.params["agents.ppo.gamma"] == "0.5"


def test_models_hold_no_pickle_and_ask_no_index_for_handrail(smoke_project):
    folders = [path.parent for path in smoke_project.glob("data/smoke/mlflow/artifacts/**/MLmodel")]
    assert len(folders) >= 8
    for folder in folders:
        assert {path.suffix for path in folder.rglob("*.*")} == {".safetensors", ".txt", ".yaml"}
        requirements = (folder / "requirements.txt").read_text()
        assert "torch==" in requirements and "handrail" not in requirements


def test_a_stage_alone_logs_and_the_alias_follows_the_stored_model(project):
    def threshold():
        return load(project, "gridworld.safety_transformer").get_raw_model().threshold.value

    first = threshold()
    run(project, "gridworld", "gridworld.calibration.threshold=0.3", tags=["calibration"])
    assert threshold() == newest(project, "gridworld/safety_transformer/0").data.metrics["calibration/threshold"] == 0.3
    run(project, "gridworld", tags=["calibration"])
    assert threshold() == first != 0.3
    assert len(client(project).search_model_versions("name = 'handrail-smoke.gridworld.safety_transformer'")) == 2


def test_the_tracking_address_is_a_setting_and_tracking_can_be_turned_off(unrun, tmp_path):
    (unrun / "data/smoke/mlflow").rename(tmp_path / "elsewhere")
    uri = f"sqlite:///{tmp_path}/elsewhere/mlflow.db"
    settings = {"server": {"mlflow_tracking_uri": uri}, "tracking": {"disable_tracking": {"pipelines": ["glucose"]}}}
    (unrun / "conf/smoke/mlflow.yml").write_text(yaml.dump(settings))
    store = mlflow.MlflowClient(uri)
    experiment = [store.get_experiment_by_name("handrail-smoke").experiment_id]
    before = len(store.search_runs(experiment))
    assert run(unrun, "glucose", tags=["safe_data"]) == {"demonstrations/0"}
    assert len(store.search_runs(experiment)) == before
    run(unrun, "gridworld", "seeds=1", tags=["safe_data"])
    assert [new.info.run_name for new in store.search_runs(experiment)[:-before]] == [
        "gridworld/demonstrator/1",
        "gridworld",
    ]
    assert not (unrun / "data/smoke/mlflow/mlflow.db").exists()


def test_the_settings_alone_turn_telemetry_and_web_fonts_off(smoke_project, monkeypatch):
    for name in ("DO_NOT_TRACK", "PYTEST_CURRENT_TEST", "CI"):
        monkeypatch.delenv(name, raising=False)
    probe = (
        "import socket; socket.getaddrinfo = None  # nothing leaves, whatever the outcome\n"
        "from pathlib import Path\n"
        "from kedro_viz.api import apps  # as its server does\n"
        "from kedro.framework.cli.cli import KedroCLI\n"
        "KedroCLI(Path.cwd())\n"
        "from mlflow.telemetry import get_telemetry_client\n"
        "from kedro_telemetry.plugin import _check_for_telemetry_consent\n"
        "from kedro_viz.integrations.pypi import get_latest_version\n"
        "print(get_telemetry_client(), _check_for_telemetry_consent(None), get_latest_version())\n"
        "page = (apps._HTML_DIR / 'index.html').read_text()\n"
        "print('https:' in page, b'https:' in apps.HTMLResponse(page).body)\n"
    )
    assert python(smoke_project, "-c", probe).stdout == "None False None\nTrue False\n"


@given(st.text() | st.text("./a:", max_size=8) | st.text("ab/", min_size=245, max_size=260))
def test_any_name_becomes_one_that_mlflow_takes(name):
    _validate_metric(valid_key(name), 0.0, 0, 0)
    _validate_model_name(_model_name(f"{name}.task"))


def test_a_name_that_no_model_may_have_and_a_long_parameter_are_logged(project):
    (project / "conf/smoke/mlflow.yml").write_text(yaml.dump({"tracking": {"experiment": {"name": "team/a:'b\""}}}))
    run(project, "gridworld", f"gridworld.rivals.shares={[0.123456789] * 600}", tags=["calibration"])
    parent = tracked(project, "run_name = 'gridworld'")[0]
    assert parent.info.status == "FINISHED" and len(parent.data.params["gridworld.rivals.shares"]) == 6000
    assert mlflow.pyfunc.load_model("models:/team_a_'b_.gridworld.safety_transformer@seed_0").get_raw_model().threshold


def test_a_methods_run_lasts_as_long_as_its_jobs_took(smoke_project):
    child = newest(smoke_project, "gridworld/reinforce/0")
    manifests = smoke_project.glob("data/smoke/0*/gridworld/*/reinforce/0/manifest.json")
    took = {f"seconds/{path.parts[-4]}": json.loads(path.read_text())["seconds"] for path in manifests}
    assert len(took) == 3 and took.items() <= child.data.metrics.items()
    assert child.info.end_time - child.info.start_time == round(1000 * sum(took.values())) > 0
