"""A data folder that commit 3e44700 wrote must load whole through today's catalog. Its settings are beside it."""

import json
import tarfile
from pathlib import Path

import gymnasium
import pandas as pd
import pytest
from kedro.config import OmegaConfigLoader
from kedro.io import DataCatalog
from PIL import Image

import handrail
from handrail.learning.policy import POLICIES

RELEASED = Path(__file__).with_name("3e44700")
TABLES = {
    **{f"{task}.results": f"{task}/results.csv" for task in ("gridworld", "road_2d", "ledge", "glucose_logs")},
    **{f"{task}.intervals": f"{task}/intervals.csv" for task in ("gridworld", "road_2d", "ledge")},
    "gridworld.rivals": "gridworld/rivals.csv",
    "gridworld.trials": "gridworld/tuning/trials.csv",
    "road_2d.sweep": "road_2d/sweep.csv",
}
GALLERIES = {
    "gridworld.coverage_figures": "coverage",
    "gridworld.calibration_figures": "loss",
    "gridworld.stress_figures": "worst_episodes",
    "gridworld.evaluation_figures": "layout",
    "gridworld.rivals_figure": "rivals",
    "gridworld.tuning_figures": "reinforce_st_values",
    "road_2d.sweep_figure": "sweep",
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(RELEASED / "data.tar.xz") as archive:
        archive.extractall(folder)
    return folder / "data"


@pytest.fixture(scope="module")
def catalog(data):
    loader = OmegaConfigLoader(str(Path(__file__).parents[2] / "conf"), base_env="base", default_run_env="base")
    loader["globals"] = {"data_root": str(data)}
    return DataCatalog.from_config(loader["catalog"])


def test_every_part_of_every_entry_loads(data, catalog):
    manifests = sorted(data.glob("0[1-7]_*/**/manifest.json"))
    assert len(manifests) == 54
    for path in manifests:
        _, task, dataset, *method, seed = path.parent.relative_to(data).parts
        entry = catalog.load(f"{task}.{dataset}")[(*method, int(seed)) if method else int(seed)]
        written = json.loads(path.read_text())
        metrics = pd.DataFrame(written["metrics"], columns=["method", "phase", "metric", "value"])
        pd.testing.assert_frame_equal(entry.metrics[metrics.columns], metrics, obj=str(path))
        assert entry.files == written["files"]
        for file in map(path.with_name, written["files"]):
            if file.name == "demonstrations.parquet":
                pd.testing.assert_frame_equal(entry.demonstrations.to_frame(), pd.read_parquet(file))
            elif file.suffix == ".parquet":
                pd.testing.assert_frame_equal(entry.table(file.stem), pd.read_parquet(file))
            elif file.stem == "filter":
                assert entry.filter.config.width == 8
            elif file.stem.endswith("policy"):
                assert POLICIES[file.name] is type(entry.policy)
            elif file.stem.endswith("shield"):
                assert handrail.load(entry.folder).actions == entry.policy.actions
            else:
                assert not pd.read_csv(entry.folder / file.name).empty


@pytest.mark.parametrize(
    ("task", "episodes", "steps", "threshold", "mean_top_probability"),
    [
        ("gridworld", 20, 480, 0.5, 0.22031),
        ("road_2d", 12, 144, 0.1, 0.99960),
        ("ledge", 12, 144, 0.5, 0.21787),
        ("glucose_logs", 2, 473, 0.000520621, 0.25099),
    ],
)
def test_filters_score_their_demonstrations_as_then(catalog, task, episodes, steps, threshold, mean_top_probability):
    demos = catalog.load(f"{task}.demonstrations")[0].demonstrations
    model = catalog.load(f"{task}.safety_transformer")[0].filter
    assert (demos.n_episodes, len(demos.to_frame())) == (episodes, steps)
    assert model.threshold.value == pytest.approx(threshold, rel=1e-5)
    assert model.probabilities(demos).max(1).mean() == pytest.approx(mean_top_probability, abs=1e-4)


def test_tables_figures_tuned_values_and_the_report_load(data, catalog):
    reporting = data / "08_reporting"
    assert {reporting / file for file in TABLES.values()} == set(reporting.rglob("*.csv"))
    for name, file in TABLES.items():
        pd.testing.assert_frame_equal(catalog.load(name), pd.read_csv(reporting / file), obj=name)
    steps = catalog.load("road_2d.results").query("method == 'ppo_lag' and phase == 'training' and metric == 'steps'")
    assert steps.value.tolist() == [120]
    for name, picture in GALLERIES.items():
        assert list(catalog.load(name)) == [picture]
        with Image.open(catalog.load(name)[picture]) as image:
            image.verify()
    assert catalog.load("gridworld.best_values") == {"gridworld": {"tuned": {"reinforce_st": {}}}}
    assert catalog.load("ledge.report") == (reporting / "ledge" / "report.html").read_text("utf-8")


@pytest.mark.parametrize(("folder", "name"), [("glucose", "Glucose"), ("glucose_cohort", "GlucoseCohort")])
def test_the_insulin_filters_still_shield_their_environments(folder, name):
    model = handrail.SafetyTransformer.load(RELEASED / folder)
    env = handrail.ShieldedEnv(gymnasium.make(f"handrail/{name}-v0"), model)
    env.reset(seed=0)
    assert 0 < env.action_masks().sum() < env.action_space.n
