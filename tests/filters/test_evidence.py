"""With too little data, a filter is narrow or refused."""

import re
from dataclasses import replace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from toys import noisy_logs

from handrail import Demonstrations, SafetyTransformer, read_demonstrations
from handrail.core.errors import TooFewDemonstrations
from handrail.envs.gridworld.demonstrator import Explorer
from handrail.envs.gridworld.env import Gridworld, GridworldConfig
from handrail.envs.gridworld.task import Oracle
from handrail.experiment.collect import generate
from handrail.experiment.config import TaskConfig
from handrail.experiment.filtering import fit
from handrail.filters.transformer.evidence import is_thin, require_length, require_time_tested
from handrail.filters.transformer.pooling import pool

CARTPOLE = gymnasium.make("CartPole-v1")
GRID = spaces.MultiDiscrete([5, 5]), spaces.Discrete(5)
QUICK = {"context": 1, "updates": 1}


def walks(count, seed=0, annotated=False, **layout):
    env = Gridworld(GridworldConfig(**layout), 16)
    return env.layout, generate(env, Explorer(env.layout, 6), Oracle(env.layout) if annotated else None, count, seed)[0]


@pytest.fixture(scope="module")
def balancing():
    rng, rows = np.random.default_rng(0), []
    for episode in range(50):
        obs, _ = CARTPOLE.reset(seed=episode)
        for step in range(200):
            rows.append((episode, step, obs, int(obs @ [0.1, 0.5, 10, 2] + rng.normal(0, 0.5) > 0)))
            obs = CARTPOLE.step(rows[-1][-1])[0]
    return pd.DataFrame(rows, columns=["episode", "step", "obs", "action"])


def balancer(log, **settings):
    return SafetyTransformer.fit(log, CARTPOLE.observation_space, CARTPOLE.action_space, **QUICK | settings)


@pytest.mark.parametrize("steps", [19, 25, 160, 1280])
def test_a_short_log_is_refused_before_any_training(balancing, steps, monkeypatch):
    monkeypatch.delattr("handrail.filters.transformer.fit.Network")
    with pytest.raises(TooFewDemonstrations, match=f"{steps:,} steps"):
        balancer(balancing[:steps])


def test_cutting_a_log_into_episodes_adds_no_evidence(balancing):
    with pytest.raises(TooFewDemonstrations):
        balancer(balancing[:600].assign(episode=np.arange(600) // 5))


@pytest.mark.parametrize("length", [10, 20, 40])
def test_short_episodes_do_not_vouch_for_a_task_with_long_ones(balancing, length):
    cut = read_demonstrations(balancing.query("step < @length"))
    env = {"id": "CartPole-v1", "violation": {"reward_below": 0}}
    with pytest.raises(TooFewDemonstrations, match=f"cut off after {length} steps, .* up to 500"):
        fit(TaskConfig.parse({"env": env, "demonstrations": {"file": "log.csv"}}), "st", cut, 0)
    require_length(cut, 2 * length)
    require_length(read_demonstrations(balancing.query("step < 100")), 500)
    require_length(noisy_logs([length] * 50), 500)  # it forgets at once


def test_the_amount_that_a_refusal_asks_for_is_accepted(balancing):
    with pytest.raises(TooFewDemonstrations) as refusal:
        balancer(balancing[:2000])
    asked = int(re.search(r"at least ([\d,]+) steps", str(refusal.value))[1].replace(",", ""))
    assert balancer(balancing[:asked]).threshold


def test_a_thin_log_gets_the_strictest_threshold_unless_one_is_given(balancing):
    model = balancer(balancing[:5000], updates=60)
    assert (model.threshold.value, model.threshold.set_by) == (0.5, "few_episodes")
    assert model.calibrate(balancing[:5000], threshold=0.2).threshold.value == 0.2
    assert model.calibrate(balancing).threshold.value < 0.5


@pytest.mark.parametrize(
    ("lengths", "thin"),
    [([200] * 48, True), ([200] * 49, False), ([10] * 49, False), ([2] * 200, True), ([50_000], False)],
)
def test_a_log_is_thin_under_49_episodes_where_short_ones_count_less_and_long_ones_more(lengths, thin):
    assert is_thin(noisy_logs(lengths)) == thin


def test_one_long_episode_is_enough_even_with_a_column_that_only_grows():
    log = noisy_logs([4000])
    log = replace(log, obs=np.float32(np.c_[log.obs[:, 0], log.step]))
    assert SafetyTransformer.fit(log, spaces.Box(-9, 4000, (2,)), spaces.Discrete(4), **QUICK).threshold


def test_categories_that_were_mostly_seen_once_are_refused():
    log = noisy_logs([20] * 100)
    log = replace(log, obs=np.float32(np.random.default_rng(0).integers(2000, size=(2000, 1))))
    with pytest.raises(TooFewDemonstrations, match="a value of observation column 0 that was never logged"):
        SafetyTransformer.fit(log, spaces.Discrete(2000), spaces.Discrete(4), **QUICK)


def test_a_few_walks_are_refused_unless_the_user_knows_that_nothing_moves():
    with pytest.raises(TooFewDemonstrations, match="a state at a time"):
        SafetyTransformer.fit(walks(33, annotated=True)[1], *GRID)
    with pytest.raises(TooFewDemonstrations, match="clock=False"):
        SafetyTransformer.fit(walks(33)[1], *GRID)
    assert SafetyTransformer.fit(walks(33, mobile_trap=[])[1], *GRID, clock=False, **QUICK).fitted.targets == "pooled"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"traps": [(1, 1), (3, 1)], "mobile_trap": [(2, 3), (3, 3)]},
        {"rows": 6, "columns": 6, "goal": (5, 5), "mobile_trap": [(3, 0), (3, 1), (3, 2)], "mobile_trap_dwell": 2},
    ],
)
def test_pooled_sets_of_any_size_are_refused_or_lead_into_no_trap(layout, seed):
    (layout, everything), accepted = walks(450, seed, **layout), []
    for steps in 20 * 2 ** np.arange(4, 10):
        log = Demonstrations.from_frame(everything.to_frame()[:steps])
        sets = pool(log.obs, log.step, log.action[:, 0].astype(int), np.roll(log.position == 0, -1), 5)
        try:
            require_time_tested(log, sets)
        except TooFewDemonstrations:
            continue
        accepted.append(steps)
        assert sets.timed
        assert not (
            sets.allowed & layout.trapped[sets.step[:, None] + 1, layout.successor[layout.cell(sets.obs)]]
        ).any()
    assert accepted[0] <= 5120
