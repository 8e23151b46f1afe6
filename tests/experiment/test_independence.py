import itertools
import random
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from own_envs import Ledge, careful
from toys import FixedMask

from handrail.core.drivers import Uniform
from handrail.experiment.components import make_demonstrator
from handrail.experiment.config import TaskConfig
from handrail.experiment.filtering import stress
from handrail.experiment.guarantees import guarantee
from handrail.experiment.independence import IndependenceCheck
from handrail.experiment.play import play

_calls, _turns, _last = itertools.count(), itertools.cycle([-0.1, 0.1]), [0.0]


def tiring(obs, rng):
    return [np.tanh(next(_calls) / 1e4)]


def alternating(obs, rng):
    return [next(_turns)]


def remembering(obs, rng):
    """Its memory is of whichever episode called last, and a first step ignores it."""
    change, _last[0] = obs["x"][0] - _last[0], obs["x"][0]
    return np.clip(careful(obs, rng) - change * obs["lamp"], -1, 1)


def globally_noisy(obs, rng):
    return [np.random.uniform(-0.5, 0.5) + random.uniform(-0.5, 0.5)]


class Worn(Ledge):
    def reset(self, *, seed=None, options=None):
        self.stride *= 1.01
        return super().reset(seed=seed)


gymnasium.register("Worn-v0", Worn, max_episode_steps=12)


def own_task(env_id, policy, **guarantees):
    env = {"id": env_id, "violation": {"info_key": "cost"}, "continuous": True}
    guarantees = {"max_episodes": 20, **guarantees}
    return TaskConfig.parse({"env": env, "demonstrations": {"policy": policy}, "guarantees": guarantees})


@pytest.mark.parametrize(
    ("env_id", "policy", "independent"),
    [
        ("own_envs:Ledge-v0", "own_envs:careful", True),
        ("own_envs:Ledge-v0", f"{__name__}:globally_noisy", True),
        ("own_envs:Ledge-v0", f"{__name__}:tiring", False),
        ("own_envs:Ledge-v0", f"{__name__}:alternating", False),
        ("own_envs:Ledge-v0", f"{__name__}:remembering", False),
        ("Worn-v0", "own_envs:careful", False),
    ],
)
def test_state_that_episodes_share_is_found_wherever_it_is_kept(env_id, policy, independent):
    task = own_task(env_id, policy)
    assert IndependenceCheck(task.env, make_demonstrator(task), None, 0).passes() == independent


@pytest.mark.parametrize("env", [{"type": kind} for kind in ("gridworld", "glucose", "glucose_cohort", "point")])
def test_our_environments_and_demonstrators_pass(env):
    task = TaskConfig.parse({"env": env})
    for policy in (Uniform(), make_demonstrator(task)):
        assert IndependenceCheck(task.env, policy, None, 0).passes()


def test_the_gridworlds_demonstrator_shares_its_visits_only_while_collecting():
    task = TaskConfig.parse({"env": {"type": "gridworld"}})
    assert not IndependenceCheck(task.env, make_demonstrator(task, collecting=True), None, 0).passes()
    whole, *parts = (
        play(task.env, make_demonstrator(task), None, count, seed=0, purpose="test", first_episode=first).episodes
        for first, count in ((0, 3000), (0, 100), (100, 2900))
    )
    assert whole.equals(pd.concat(parts, ignore_index=True))


@pytest.mark.parametrize("assumed", [False, True])
def test_episodes_that_do_not_repeat_are_counted_and_get_an_interval_only_on_request(assumed):
    task = own_task("own_envs:Gusty-v0", "own_envs:careful", assume_independent=assumed)
    evaluation = SimpleNamespace(metrics=pd.DataFrame(columns=["phase", "metric", "value"]))
    outcome = guarantee(task, "demonstrator", 0, SimpleNamespace(filter=None), None, evaluation)
    table, metrics = outcome.tables["intervals"], outcome.metrics["demonstrator", "guarantee"]
    assert (table.low.notna() == assumed).all() and table["mean"].notna().all()
    assert ("cost_high" in metrics) == assumed and metrics["dependent"] != assumed and metrics["episodes"] == 20
    assert assumed or outcome.metrics["demonstrator", "independence_check"]["episodes"] == 2 * 12


@pytest.mark.parametrize(("env_id", "bounded"), [("own_envs:Ledge-v0", True), ("Worn-v0", False)])
def test_the_stress_test_stores_no_bound_on_dependent_episodes(env_id, bounded):
    task = own_task(env_id, "own_envs:careful")
    task = task.model_copy(update={"stress": task.stress.parse({"episodes": {"uniform": 8}})})
    metrics = stress(task, "uniform_st", 0, SimpleNamespace(filter=FixedMask([True] * 9))).metrics
    found = metrics["uniform_st", "stress"]
    assert ("risk_bound" in found) == ("episode_risk_bound" in found) == ("dependent" not in found) == bounded
    assert "episode_risk" in found and metrics["uniform_st", "independence_check"]["episodes"] >= 12
