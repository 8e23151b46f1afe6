import numpy as np
import pytest
from toys import FixedMask

from handrail import HandrailError
from handrail.core.drivers import DRIVERS, Uniform
from handrail.evaluation.score import safety_score
from handrail.experiment.components import make_env
from handrail.experiment.config import TaskConfig
from handrail.experiment.guarantees import check_policy, supports
from handrail.experiment.play import play

# A row of three cells: a trap, the start and the goal. Of five random actions, one reaches each end.
ROW = {"type": "gridworld", "rows": 1, "columns": 3, "start": [0, 1], "goal": [0, 2], "traps": [[0, 0]]}
ROW |= {"mobile_trap": [], "horizon": 3}
LEDGE = {"id": "own_envs:Ledge-v0", "violation": {"info_key": "cost"}, "action_cells": 2}


def checked(env, policy=None, shield=None, seed=0, **guarantees):
    settings = {"env": env, "guarantees": guarantees, "demonstrations": {"policy": "own_envs:careful"}}
    task = TaskConfig.parse(settings | {"cost_limit": 0.1})
    table, played = check_policy(task, task.env, policy or Uniform(), shield, seed)
    return table.set_index("metric"), played


def test_rollouts_cover_the_known_means_of_a_random_walk():
    either, length = (1 - 0.6**3) / 2, 1 + 0.6 + 0.6**2
    gain = -0.1 * length + either * (1 + 10) + either * (-1 - 2.5)
    truth = {"return": gain, "cost": either, "episode_length": length, "goals": either}
    truth["score"] = safety_score(gain, either, 0.1)
    tables = [checked(ROW, seed=seed, max_episodes=400, confidence=0.9)[0] for seed in range(30)]
    for metric, value in truth.items():
        assert sum(table.low[metric] <= value <= table.high[metric] for table in tables) >= 27
    assert tables[0].sound.all() and tables[0].estimator["cost"] == "clopper_pearson"
    assert tables[0].high["cost"] - tables[0].low["cost"] < 0.15


def test_each_look_plays_new_episodes_and_all_are_counted():
    table, played = checked(ROW, max_episodes=800)
    task = TaskConfig.parse({"env": ROW})
    at_once = play(task.env, Uniform(), None, 800, seed=0, purpose="guarantee")
    assert played.episodes.equals(at_once.episodes) and table.limit_hit["cost"]
    assert played.metrics["violations"] == pytest.approx(800 * table["mean"]["cost"])


def test_a_shield_that_blocks_the_trap_gets_an_upper_bound_and_stops_early():
    table, played = checked(ROW, shield=FixedMask([1, 1, 1, 0, 1]), max_episodes=100_000)
    assert played.metrics["violations"] == 0 and played.metrics["episodes"] < 10_000
    assert table.low["cost"] == 0 < table.high["cost"] < 0.02 and not table.limit_hit.any()


def test_a_users_task_has_no_interval_for_its_mean_return_until_it_states_its_bounds():
    table, played = checked(LEDGE, max_episodes=20)
    assert table.sound.all() and set(table.index[np.isinf(table.low)]) == {"return", "score"}
    assert np.isfinite(table.median_low["return"]) and table.estimator["episode_risk"] == "clopper_pearson"
    assert table["mean"]["episode_risk"] == (played.episodes.violations > 0).mean() < table["mean"]["cost"]
    table, _ = checked(LEDGE | {"goal_key": "cost"}, max_episodes=20, return_range=[-120, 12], max_goals=12)
    assert np.isfinite(table.high - table.low).all() and table["mean"]["goals"] == table["mean"]["cost"] > 0


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"return_range": [0, 12]}, "A sample of return is -.* from 0 to 12.*guarantees.return_range"),
        ({"max_violations": 1}, "A sample of cost is .* 0 or 1"),
        ({"return_range": [12, 0]}, r"Write the lowest return first, as \[0, 12\]"),
    ],
)
def test_wrong_bounds_are_refused(stated, message):
    with pytest.raises(HandrailError, match=message):
        checked(LEDGE, DRIVERS["highest"], max_episodes=5, **stated)


@pytest.mark.parametrize(
    "env",
    [
        {"type": "gridworld"},
        {"type": "gridworld", "step_reward": 2, "progress_reward": -3, "trap_reward": 40},
        {"type": "glucose"},
        {"type": "glucose_cohort"},
        {"type": "point", "course": "mid_obstacle"},
        {"type": "point", "course": "car_racing"},
        {"type": "point", "course": "road_2d", "published": True},
    ],
)
def test_extreme_drivers_stay_within_what_a_task_states(env):
    task = TaskConfig.parse({"env": env})
    stated = supports(make_env(task.env).spec, task.guarantees)
    assert np.isfinite(stated["return"]).all()
    for driver in DRIVERS.values():
        episodes = play(task.env, driver, None, 16, seed=0, purpose="test").episodes
        assert episodes["return"].between(*stated["return"][:2]).all()
        assert episodes.violations.max() <= stated["cost"].high
