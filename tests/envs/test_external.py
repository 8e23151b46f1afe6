import numpy as np
import own_envs
import pytest
from toys import FixedMask

from handrail import HandrailError
from handrail.core.drivers import DRIVERS, Constant
from handrail.core.rollout import Rollout
from handrail.envs.external import External, ExternalConfig
from handrail.experiment.config import TaskConfig
from handrail.experiment.filtering import filter_spec
from handrail.experiment.play import play

RULES = [
    {"info_key": "cost"},
    {"bounds": {1: [-1, 1]}},
    {"bounds": {1: [None, 1]}},
    {"reward_below": -5},
    {"function": "own_envs:over_the_edge"},
    {"info_key": "cost", "bounds": {1: [-9, 9]}, "reward_below": -99},
]


def episodes(driver="highest", rows=2, count=3, **settings):
    config = ExternalConfig.parse({"id": "own_envs:Ledge-v0", "violation": {"info_key": "cost"}, **settings})
    rollout = Rollout(External(config, rows), DRIVERS[driver], seed=0, purpose="test")
    rollout.run(episodes=count)
    return rollout.finish().sort_values("episode", ignore_index=True)


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_counts_the_steps_beyond_the_edge(rule):
    # Of two cells the higher pushes 0.5, so x starts within 0.1 of 0 and gains 0.3 a step: past 1 from step 4 on.
    played = episodes(violation=rule, action_cells=2, kwargs={"stride": 0.6})
    assert played.steps.tolist() == [12] * 3 and played.violations.tolist() == [9] * 3


def test_a_gymnasium_task_has_defaults_of_its_own_that_its_file_is_laid_over():
    own = {"env": {"id": "CartPole-v1", "violation": {"bounds": {0: [-2, 2]}}}, "demonstrations": {"file": "log.csv"}}
    task, built_in = (
        TaskConfig.parse(own | {"stress": {"episodes": {"uniform": 7}}}),
        TaskConfig.parse({"env": {"type": "point"}}),
    )
    assert task.methods == ("ppo_warm_filtered", "ppo_filtered", "ppo_warm", "ppo")
    assert (task.stress.episodes.uniform, task.stress.episodes.adversary) == (7, 300)
    assert filter_spec(task).limits == {0: (-2, 2)}
    assert TaskConfig.parse(own | {"methods": "cpo+ppo_st"}).methods == ("cpo", "ppo_st")
    assert (built_in.methods, built_in.stress.episodes.adversary) == (("ppo_st", "ppo"), 1000)


def test_the_horizon_replaces_the_registered_limit():
    assert episodes(horizon=15).steps.tolist() == [15] * 3


def test_a_batch_equals_its_rows_run_alone():
    together, alone = (episodes("uniform", rows, count=5)["return"] for rows in (4, 1))
    np.testing.assert_array_equal(together, alone)
    assert together.nunique() == 5


def test_a_discrete_environment_that_ends_by_itself():
    lake = {"id": "FrozenLake-v1", "kwargs": {"desc": ["SFH", "FFG"], "is_slippery": False}}
    played = episodes("uniform", count=40, **lake, violation={"function": "own_envs:in_a_hole"})
    assert (played.violations + played["return"] == 1).all() and 0 < played.violations.sum() < 40


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"violation": {"info_key": "crash"}}, r"info_key is 'crash', but a step's info holds only \['cost'\]"),
        ({"kwargs": {"silent_after": 5}}, "a missing one is never read as safe"),
        ({"violation": {"function": "own_envs:forgets_to_return"}}, "gave None, not a boolean or a number"),
        ({"violation": {"function": "own_envs:absent"}}, "Cannot import 'own_envs:absent'"),
        ({"violation": {"reward_below": -5}, "kwargs": {"fine": "nan"}}, "gave the reward nan"),
        ({"violation": {}}, "Say what a violation is"),
        ({"violation": {"bounds": {2: [0, 1]}}}, "names column 2, but observations have 2 column"),
        ({"violation": {"bounds": {1: [1, 0]}}}, r"must be \[low, high\]"),
        ({"id": "Ledg-v0"}, "Gymnasium cannot make env.id 'Ledg-v0'"),
        ({"id": "no_such_module:Ledge-v0"}, "Gymnasium cannot make"),
        ({"kwargs": {"strid": 1}}, "Gymnasium cannot make.*strid"),
        ({"id": "Blackjack-v1"}, "has no time limit. Set env.horizon"),
    ],
)
def test_faults_are_named(settings, message):
    with pytest.raises(HandrailError, match=message):
        episodes(**settings)


def test_an_own_mask_holds_for_every_policy_a_sixth_value_is_the_cost_and_all_are_closed():
    config = ExternalConfig.parse({"id": "own_envs:Fussy-v0", "violation": {"info_key": "cost"}})
    before = own_envs.Fussy.open
    for policy, shield in ((Constant(np.array(0)), None), (DRIVERS["uniform"], FixedMask([1, 0, 0]))):
        assert play(config, policy, shield, 70, seed=0, purpose="test").episodes.violations.tolist() == [6] * 70
    assert own_envs.Fussy.open == before


def test_a_tasks_rules_hold_under_a_filter():
    rules = [{"when": {1: [0.5, None]}, "only": [[None, -0.1]]}]
    config = ExternalConfig.parse({"id": "own_envs:Ledge-v0", "violation": {"info_key": "cost"}, "rules": rules})
    metrics = play(config, Constant(np.ones(1)), FixedMask([1] * 9), 3, seed=0, purpose="test").metrics
    assert metrics["violations"] == 0 and metrics["ruled"] == metrics["replaced"] > 9
