import copy
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from handrail import HandrailError

IDS = ["handrail/Gridworld-v0", "handrail/Glucose-v0", "handrail/GlucoseCohort-v0"]


@pytest.mark.parametrize("name", IDS)
def test_passes_gymnasiums_checker(name):
    check_env(gymnasium.make(name).unwrapped)


@pytest.mark.parametrize("name", IDS)
def test_a_copy_goes_on_as_the_original_does(name):
    env = gymnasium.make(name)
    env.reset(seed=0)
    env.step(2)
    twin = copy.deepcopy(env)
    for _ in range(2):
        (obs, *rest), (twin_obs, *twin_rest) = env.step(2), twin.step(2)
        assert np.array_equal(obs, twin_obs)
        assert rest == twin_rest


@pytest.mark.parametrize("action", [-1, 15, 0.035, "4", np.array([1, 2])])
def test_an_action_outside_the_space_is_refused(action):
    env = gymnasium.make("handrail/Glucose-v0")
    env.reset(seed=0)
    with pytest.raises(HandrailError, match="whole number from 0 to 14"):
        env.unwrapped.step(action)


def test_stepping_past_the_end_is_refused():
    env = gymnasium.make("handrail/Glucose-v0", horizon=1)
    env.reset(seed=0)
    assert env.step(np.array([4]))[3]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(4)


def test_one_seed_repeats_while_other_seeds_and_later_resets_differ():
    env = gymnasium.make("handrail/Glucose-v0")

    def trace(seed):
        env.reset(seed=seed)
        return tuple(env.step(4)[0][0] for _ in range(20))

    assert trace(1) == trace(1)
    assert len({trace(1), trace(None), trace(None), trace(2)}) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"patient": "adolescent#2"}, "Did you mean 'adolescent#002'"),
        ({"sensor_nose": False}, "Did you mean 'sensor_noise'"),
        ({"max_dose_u_per_min": 4.2}, "divide it by 60"),
        ({"meals": [(-1, 20)]}, "meals"),
    ],
)
def test_bad_settings_name_the_fix(settings, message):
    with pytest.raises(HandrailError, match=message):
        gymnasium.make("handrail/Glucose-v0", **settings)


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, handrail; print([m for m in ('torch', 'numba', 'kedro', 'mlflow') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
