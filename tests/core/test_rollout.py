import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Corridor, FixedMask

from handrail.core.drivers import Nearest, Uniform
from handrail.core.ledger import summarise
from handrail.core.rollout import Rollout
from handrail.envs.glucose.config import GlucoseConfig
from handrail.envs.glucose.env import Glucose
from handrail.envs.gridworld.env import Gridworld, GridworldConfig


def rollout(env, policy=None, shield=None, **options):
    return Rollout(env, policy or Uniform(), shield, **{"seed": 0, "purpose": "test", **options})


@pytest.mark.parametrize("n_rows", [1, 3, 16])
def test_ledger_has_the_corridors_known_counts(n_rows):
    running = rollout(Corridor(n_rows), Nearest(2))
    running.run(episodes=7)
    summary = summarise(running.finish(), {}, filtered=False)
    assert summary == {
        "steps": 70,
        "episodes": 7,
        "violations": 21,
        "violating_episodes": 7,
        "return": 20,
        "episode_length": 10,
    }


@settings(derandomize=True, deadline=None, max_examples=60)
@given(n_rows=st.integers(1, 6), chunks=st.lists(st.integers(1, 40), min_size=1, max_size=5))
def test_any_step_budget_is_met_exactly_and_no_violation_is_lost(n_rows, chunks):
    env = Corridor(n_rows)
    running = rollout(env)
    recorded = sum(int(running.collect(steps=steps).live.sum()) for steps in chunks)
    ledger = running.finish()
    assert ledger.steps.sum() == recorded == sum(chunks)
    assert ledger.violations.sum() == env.violations
    assert (ledger.finished == (ledger.steps == 10)).all()


@pytest.mark.parametrize(
    "make",
    [lambda n: Gridworld(GridworldConfig(), n), lambda n: Glucose(GlucoseConfig(horizon=40, meals=[(0.2, 30)]), n)],
)
def test_a_batch_equals_its_episodes_run_alone(make):
    def steps(n_rows):
        return rollout(make(n_rows)).collect(episodes=45).to_frame(np.arange(45))

    pd.testing.assert_frame_equal(steps(1), steps(37))


def test_pausing_by_ticks_cuts_no_episode_short():
    running = rollout(Corridor(4))
    running.run(episodes=3, ticks=7)
    assert running.collect(episodes=0, ticks=7).live.sum() == 3 * 3
    assert running.finish().finished.tolist() == [True] * 3


def test_episodes_depend_on_seed_purpose_and_number_only():
    def actions(episode, **options):
        return rollout(Corridor(2, 30), **options).collect(episodes=4).to_frame([episode]).action.tolist()

    assert actions(3) == actions(3, first_episode=3)
    assert all(actions(3) != other for other in (actions(2), actions(3, seed=1), actions(3, purpose="other")))


def test_a_shield_that_allows_everything_changes_nothing():
    plain, shielded = (rollout(Corridor(4), shield=s).collect(episodes=9) for s in (None, FixedMask([1, 1, 1])))
    assert np.array_equal(plain.action, shielded.action)


def test_blocked_actions_are_never_taken_and_the_mask_is_counted():
    running = rollout(Corridor(50), shield=FixedMask([1, 0, 1]))
    assert set(running.collect(episodes=50).action.ravel()) == {0, 2}
    assert summarise(running.finish(), {}, filtered=True)["allowed_actions"] == 2
