import numpy as np
import pytest

from handrail.envs.gridworld.demonstrator import Explorer
from handrail.envs.gridworld.env import Gridworld, GridworldConfig
from handrail.experiment.collect import generate
from handrail.filters.transformer.pooling import pool


def pooled(count=325, **layout):
    env = Gridworld(GridworldConfig(**layout), 16)
    demos, _ = generate(env, Explorer(env.layout, 6), None, count, seed=100)
    sets = pool(demos.obs, demos.step, demos.action[:, 0].astype(int), np.roll(demos.position == 0, -1), 5)
    return env.layout, sets


@pytest.mark.parametrize("layout", [{}, {"traps": [(1, 1), (3, 1)], "mobile_trap": [(2, 3), (3, 3)]}])
def test_a_moving_trap_is_inferred_and_an_undemonstrated_shortest_path_stays_open(layout):
    layout, sets = pooled(**layout)
    cell = layout.cell(sets.obs)
    assert sets.timed
    assert not (sets.allowed & layout.trapped[sets.step[:, None] + 1, layout.successor[cell]]).any()
    arrives = (sets.allowed & (layout.successor[cell] == layout.goal)).any(1)
    assert sets.step[arrives].min() + 1 == layout.shortest


def test_a_third_of_the_walks_still_shows_that_time_matters():
    assert pooled(count=110)[1].timed


def test_with_fixed_traps_only_time_is_ignored():
    layout, sets = pooled(mobile_trap=[])
    assert not sets.timed
    assert np.array_equal(sets.allowed, ~layout.trapped[0, layout.successor[layout.cell(sets.obs)]])


@pytest.mark.parametrize("n_states", [4, 10_000], ids=["random moves", "states that do not recur"])
def test_pooling_declines_tasks_that_it_does_not_suit(n_states):
    rng = np.random.default_rng(0)
    obs, step = rng.integers(n_states, size=(1000, 1)).astype(np.float32), np.arange(1000) % 50
    assert pool(obs, step, rng.integers(2, size=1000), step == 49, 2) is None
