"""Our simulator against simglucose, its slow twin. `benchmarks.fidelity` does a whole day for all 30 patients."""

import sys
from importlib.metadata import distribution

import gymnasium
import numpy as np
import pytest
from scipy import stats

from handrail import HandrailError
from handrail.core.drivers import Nearest
from handrail.core.seeding import normals
from handrail.envs.glucose import reference  # noqa: F401  (imports simglucose quietly)
from handrail.envs.glucose.config import GlucoseConfig
from handrail.envs.glucose.env import reward_for
from handrail.envs.glucose.sensor import knots_needed, sensor_noise
from handrail.envs.glucose.tables import FOLDER, lookup
from handrail.experiment.play import play


def trace(simulator, **settings):
    env = gymnasium.make("handrail/Glucose-v0", simulator=simulator, sensor_noise=False, **settings)
    obs, info = env.reset(seed=3)
    steps = [env.step(dose) for dose in np.random.default_rng(0).integers(15, size=settings["horizon"])]
    return np.array([(info["bg"], obs[0])] + [(step[4]["bg"], step[0][0]) for step in steps])


@pytest.mark.parametrize(
    "settings",
    [
        {"patient": "adolescent#002", "meals": [(0.1, 0.5)], "horizon": 40},
        {"patient": "child#007", "meals": [(0.1, 45), (1, 30)], "horizon": 50},  # the sharpest gastric emptying
        {"patient": "adult#006", "meals": [(0, 80), (0, 10)], "horizon": 25, "sensor": "GuardianRT", "pump": "Cozmo"},
        {"patient": "adult#001", "meals": [(0.05, 45)], "horizon": 60, "sensor": "Navigator"},
    ],
)
def test_glucose_follows_simglucose(settings):
    gap = np.abs(trace("handrail", **settings) - trace("simglucose", **settings))
    assert gap[:, 0].max() < 0.01
    assert gap[:, 1].max() <= 1 and gap[:, 1].mean() < 0.05  # whole numbers can fall either side of a step


def simglucose_noise(sensor, seed, n):
    from simglucose.sensor.noise_gen import CGMNoise

    return np.array(list(CGMNoise(lookup("sensor", sensor), n=n, seed=seed)))


@pytest.mark.parametrize("name", ["Dexcom", "GuardianRT", "Navigator"])
def test_the_same_draws_give_simglucoses_noise(name):
    sensor = lookup("sensor", name)
    draws = np.random.RandomState(5).randn(1, knots_needed(sensor, 400))
    assert np.allclose(sensor_noise(sensor, draws)[0, :400], simglucose_noise(name, 5, 400))


def test_our_own_draws_give_its_distribution_and_autocorrelation():
    sensor = lookup("sensor", "Dexcom")
    ours = sensor_noise(sensor, normals(np.arange(300, dtype=np.uint64), knots_needed(sensor, 350)))
    theirs = np.array([simglucose_noise("Dexcom", seed, 350) for seed in range(300)])
    assert stats.ks_2samp(ours[:, ::49].ravel(), theirs[:, ::49].ravel()).pvalue > 0.01
    for lag in (1, 5, 20):
        a, b = (np.corrcoef(noise[:, lag:].ravel(), noise[:, :-lag].ravel())[0, 1] for noise in (ours, theirs))
        assert a == pytest.approx(b, abs=0.03)


@pytest.mark.parametrize(
    ("cgm", "reward"), [(60, -3), (69, -2.1), (70, 0.5), (89, 0.5), (90, 0.8), (150, 0.8), (180, 0.5), (200, -2)]
)
def test_the_published_reward(cgm, reward):
    assert reward_for(cgm) == pytest.approx(reward)


def test_the_rest_of_a_failed_episode_counts_as_low():
    played = play(GlucoseConfig(), Nearest(14), None, 4, seed=0, purpose="test")
    metrics = played.metrics
    assert metrics["failure_rate"] == 1 and metrics["steps"] < 4 * 361
    assert metrics["tir"] == pytest.approx(100 * (metrics["steps"] - metrics["violations"]) / (4 * 361))
    assert metrics["tir"] + metrics["below_70"] + metrics["above_180"] == pytest.approx(100)


def test_our_tables_and_their_licence_are_simglucoses():
    theirs = distribution("simglucose")
    originals = [file.locate() for file in theirs.files if file.suffix == ".csv" or file.name == "LICENSE"]
    ours = {path.name: path.read_text() for path in FOLDER.iterdir() if path.name != "README.md"}
    assert ours == {path.name: path.read_text() for path in originals}


@pytest.mark.parametrize("missing", ["simglucose", "gym", "pkg_resources"])
def test_without_the_extra_only_its_simulator_is_refused(missing, monkeypatch):
    monkeypatch.setitem(sys.modules, missing, None)
    assert trace("handrail", horizon=2).shape == (3, 2)
    with pytest.raises(HandrailError, match=r"pip install .handrail\[simglucose\]"):
        trace("simglucose", horizon=2)
