"""What a folder's conf/ does not define comes from the package's."""

import pytest
from kedro.framework.project import pipelines
from omegaconf import OmegaConf
from sessions import session

from handrail.experiment.config import RunConfig


@pytest.fixture
def loaded(tmp_path):
    def load(files, env=None, params=()):
        for name, text in files.items():
            (path := tmp_path / "conf" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        with session(tmp_path, env, params) as opened:
            return opened._get_config_loader()

    return load


def test_one_task_file_is_a_whole_project_whose_default_run_is_that_task(loaded):
    config = loaded({"base/tasks/mine.yml": "mine: {env: {type: gridworld}}"}, "smoke", ["glucose.env.horizon=7"])
    assert config["parameters"].keys() >= {"mine", *RunConfig.model_fields}
    assert config["parameters"]["glucose"]["env"].items() >= {"horizon": 7, "type": "glucose"}.items()
    assert config["catalog"]["{task}.studies"]["filepath"] == "data/smoke/07_model_output/{task}/studies"
    assert {node.namespace for node in pipelines["__default__"].nodes} == {"mine"} and "glucose" in pipelines


def test_overrides_are_read_in_a_folder_with_no_base(loaded):
    config = loaded({"local/parameters.yml": "gridworld: {env: {horizon: 9}}"})
    assert config["parameters"]["gridworld"]["env"].items() >= {"horizon": 9, "rows": 5}.items()


def test_a_key_of_the_folder_replaces_the_package_s_whole_and_mlflow_s_are_merged(loaded):
    files = {
        "base/tasks/glucose.yml": "glucose: {env: {type: glucose}}",
        "base/catalog.yml": "'{task}.report': {type: MemoryDataset}",
        "base/mlflow.yml": "tracking: {experiment: {name: ours}}",
        "local/parameters.yml": "gridworld: {env: {horizon: 9}}",
    }
    config = loaded(files)
    assert config["parameters"]["glucose"] == {"env": {"type": "glucose"}}
    assert config["parameters"]["gridworld"]["env"].items() >= {"horizon": 9, "rows": 5}.items()
    assert config["catalog"]["{task}.report"] == {"type": "MemoryDataset"} and "{task}.results" in config["catalog"]
    assert config["mlflow"]["tracking"].items() >= {"experiment": {"name": "ours"}, "run": {"nested": False}}.items()


def test_the_lineage_shows_that_only_filtered_training_and_tuning_need_a_filter(loaded):
    loaded({"base/tasks/mine.yml": "mine: {}"})
    for name, verb, weights in (("mine", "train", "mine.weights"), ("mine_tuning", "tune", "mine.tuning_weights")):
        fitted = {node.name for node in pipelines[name].from_inputs(weights).nodes}
        assert f"mine.{verb}_filtered" in fitted and f"mine.{verb}_unfiltered" not in fitted


TUNED = """
mine:
  env: {type: gridworld}
  tuned:
    ppo_st: {gamma: 0.5, policy.hidden: [8], policy: {clock: true}}
    ppo_lag: {gamma: 0.6}
"""
FILTERED, LAGRANGIAN = {"gamma": 0.5, "policy": {"hidden": [8], "clock": True}}, {"ppo_lag": {"gamma": 0.6}}


@pytest.mark.parametrize(
    ("env", "later", "params", "expected"),
    [
        (None, "", ["mine.agents.ppo.gamma=0.9"], {"ppo_st": {"policy": FILTERED["policy"]}} | LAGRANGIAN),
        (
            "local",
            "mine.agents.ppo.policy.clock=false",
            ["mine.tuned.ppo_st.gamma=0.7"],
            {"ppo_st": {"gamma": 0.7, "policy": {"hidden": [8]}}} | LAGRANGIAN,
        ),
        ("local", "mine.tuned.ppo_st={}", [], {"ppo_st": {}} | LAGRANGIAN),
        ("other", "seeds=1", ["mine.agents.ppo.steps=9"], {"ppo_st": FILTERED} | LAGRANGIAN),
        ("other", "mine.agents.cpo.steps=9", [], {}),
    ],
)
def test_the_base_s_tuned_values_give_way_to_later_settings(loaded, env, later, params, expected):
    files = {f"{env}/parameters.yml": OmegaConf.to_yaml(OmegaConf.from_dotlist([later]))} if env else {}
    assert loaded({"base/tasks/mine.yml": TUNED} | files, env, params)["parameters"]["mine"]["tuned"] == expected
