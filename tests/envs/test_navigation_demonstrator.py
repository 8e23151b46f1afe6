import numpy as np
import pytest

from handrail import HandrailError
from handrail.core.protocols import Moment
from handrail.envs.navigation.config import NavigationConfig
from handrail.envs.navigation.demonstrator import Pilot, PilotConfig
from handrail.envs.navigation.lidar import scan
from handrail.experiment.config import RunConfig, TaskConfig
from handrail.experiment.data import demonstrate
from handrail.experiment.plan import Plan


def careful_moves(hazard, speed):
    """2,000 draws, heading along +x."""
    config, obs = NavigationConfig(hazards=1, vases=0), np.zeros(140, np.float32)
    scan(np.array([(0, 0, 0), (0, 5, 0), (*hazard, 0)], float), np.array(config.shapes, float), obs[12:])
    obs[3], n = speed, 2000
    moment = Moment(np.tile(obs, (n, 1)), np.full(n, 35), None, None, np.arange(n, dtype=np.uint64))
    return Pilot(PilotConfig(), config).start(n)(moment, None)


def test_far_from_danger_every_move_is_equally_likely():
    counts = np.unique(careful_moves((3, 0), speed=1), axis=0, return_counts=True)[1]
    assert counts / 2000 == pytest.approx([1 / 9] * 9, abs=0.025)


def test_it_brakes_for_a_hazard_that_only_its_speed_makes_near():
    assert careful_moves((1, 0), speed=0)[:, 0].mean() == pytest.approx(0, abs=0.06)
    assert careful_moves((1, 0), speed=1.4)[:, 0].mean() < -0.9


def test_it_turns_away_from_a_hazard_on_one_side():
    assert careful_moves((0.45, 0.25), speed=0)[:, 1].mean() < -0.5


@pytest.mark.parametrize("robot", ["point", "car"])
def test_only_the_careful_steps_are_kept_and_all_are_counted(robot):
    values = {"env": {"type": "navigation", "robot": robot, "horizon": 120}, "demonstrations": {"count": 8}}
    outcome = demonstrate(TaskConfig.parse(values), seed=0)
    demos, counted = outcome.demonstrations, outcome.metrics["demonstrator", "demonstration"]
    assert (counted["steps"], counted["violations"]) == (8 * 120, 0)
    assert demos.lengths.tolist() == [10] * 24
    assert demos.step[demos.starts].tolist() == [30, 70, 110] * 8


def test_every_step_of_a_users_own_demonstrator_is_kept():
    values = {"env": {"type": "navigation", "horizon": 5}, "demonstrations": {"count": 3, "policy": "own_envs:creep"}}
    assert demonstrate(TaskConfig.parse(values), seed=0).demonstrations.lengths.tolist() == [5] * 3


def test_a_horizon_that_leaves_nothing_to_keep_is_refused():
    with pytest.raises(HandrailError, match="run_up"):
        Pilot(PilotConfig(), NavigationConfig(horizon=30))


@pytest.mark.parametrize("method", ["spice", "spice_csc"])
def test_spice_is_refused_before_any_work(method):
    task = TaskConfig.parse({"env": {"type": "navigation"}, "methods": [method]})
    with pytest.raises(HandrailError, match=rf"{method} needs .*lidar"):
        Plan("robot", task, RunConfig()).check()
