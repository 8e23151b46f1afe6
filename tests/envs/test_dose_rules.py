"""No dose in a low and no stop blocked near one, under filters that would do both."""

from functools import cache
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import FixedMask

from handrail import SafetyTransformer, ShieldedEnv
from handrail.core.drivers import DRIVERS, Constant
from handrail.envs.cohort.config import CohortConfig
from handrail.envs.cohort.patients import patient_table
from handrail.envs.glucose.config import GlucoseConfig
from handrail.envs.glucose.dose_rules import recent_readings, steepest_trend
from handrail.experiment.play import play

PATIENTS = tuple(patient_table().index)
BREAKFAST = {"day": [{"hour": 0.1, "hour_sd": 0, "grams": 60, "grams_sd": 0, "chance": 1}]}
ALL_DRIVERS = [*DRIVERS.values(), Constant(np.array(0)), Constant(np.array(14))]


@cache
def released(task):
    return SafetyTransformer.load(Path(__file__).parents[1] / "released" / "3e44700" / task)


def check(steps, cgm, trend=0):
    heading = cgm + 30 * np.minimum(trend, steps.groupby("episode")[cgm.name].diff().fillna(0) / 3)
    assert (steps.action[cgm < 70] == 0).all() and steps.allowed_0[(cgm < 100) | (heading < 70)].all()
    assert not steps.filter(like="allowed_")[cgm < 70].iloc[:, 1:].any(axis=None)


@settings(max_examples=12)
@given(st.floats(40, 100), st.sampled_from([BREAKFAST, {"day": []}, {}]), st.sampled_from(ALL_DRIVERS), st.booleans())
def test_every_patient_of_the_cohort(start, meals, driver, stored):
    env = CohortConfig.parse({"patients": PATIENTS, "held_out": [], "initial_glucose_mg_dl": start, "meals": meals})
    shield = released("glucose_cohort") if stored else FixedMask(np.arange(16) == 15)
    steps = play(env, driver, shield, 128, seed=0, purpose="test", keep=128).steps
    assert len(steps.groupby(["obs_6", "obs_7"])) == 30
    check(steps, steps.obs_0, steps.obs_1)
    assert (steps.insulin_u[steps.obs_0 < 70] == 0).all()


@pytest.mark.parametrize("dose_rules", [True, False])
def test_the_dissertations_task_unless_they_are_off(dose_rules):
    env = GlucoseConfig(meals=((1, 50), (6, 70)), dose_rules=dose_rules)
    played = play(env, DRIVERS["highest"], FixedMask(np.arange(15) > 12), 8, seed=0, purpose="test", keep=8)
    lows = played.steps[played.steps.obs < 70]
    assert len(lows) > 100 and (lows.action == 0).all() == dose_rules
    assert played.metrics["ruled"] == len(lows) * dose_rules


@settings(max_examples=10)
@given(st.sampled_from(PATIENTS), st.floats(40, 100), st.integers(0, 1000), st.booleans())
def test_through_the_wrapper_nobody_under_100_gets_more_than_was_asked(patient, start, seed, cohort):
    if cohort:
        env = gymnasium.make(
            "handrail/GlucoseCohort-v0", patients=[patient], initial_glucose_mg_dl=start, meals=BREAKFAST
        )
    else:
        env = gymnasium.make("handrail/Glucose-v0", patient=patient, meals=[[1, 50], [6, 70]])
    env = ShieldedEnv(env, released("glucose_cohort" if cohort else "glucose"))
    obs, _ = env.reset(seed=seed)
    for asked in np.random.default_rng(seed).integers(15, size=200):
        cgm, allowed = obs[0], np.flatnonzero(env.action_masks())
        obs, _, terminated, _, info = env.step(asked)
        given = info["shield_action"]
        assert abs(given - asked) == abs(allowed - asked).min()
        assert given <= (0 if cgm < 70 else asked if cgm < 100 else 15)
        if terminated:
            break


def test_the_steepest_fall_of_half_an_hour_counts_and_no_earlier_episodes():
    recent = recent_readings(2, step_minutes=15)
    recent[:] = [120, 200, 140], [150, 120, 300]
    latest, trend = steepest_trend(recent, np.array([3, 1]), 15)
    assert latest.tolist() == [120, 120] and trend == pytest.approx([-80 / 30, -30 / 15])
