"""Warm starts, and what a filter's corrections teach."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from toys import Corridor, FixedMask, Shortcut

from handrail import HandrailError, read_demonstrations
from handrail.agents import AGENTS
from handrail.core.protocols import Correcting
from handrail.core.rollout import Rollout
from handrail.experiment import interventions
from handrail.experiment.config import TaskConfig
from handrail.experiment.train import train_in
from handrail.learning.determinism import reproducible
from handrail.learning.terms import trespass

SMALL = {"rows": 8, "policy": {"hidden": [16]}, "warm": {"updates": 400}}


def config_of(kind, **values):
    return AGENTS.settings({"type": kind} | SMALL | values)


def log_of(obs, action, length, **columns):
    at = np.arange(len(obs))
    table = {"episode": at // length, "step": at % length, "obs_0": obs, "action": action, "unsafe": False}
    return read_demonstrations(pd.DataFrame(table | columns), margin=0)


def warmed(kind, spec, log, **values):
    with reproducible(0):
        agent = (config := config_of(kind, **values)).agent_class(config, spec)
        agent.warm_start(log)
    return agent


def outputs(agent, *obs):
    with torch.no_grad():
        return agent.policy(agent.policy.normalizer(torch.tensor(obs, dtype=torch.float32)[:, None]))


@pytest.mark.parametrize(("noise", "spread"), [(0.02, 0.15), (0.25, 0.25)])
def test_a_gaussian_clones_the_safe_steps_alone_and_explores_at_least_as_the_log_did(noise, spread):
    rng = np.random.default_rng(0)
    obs, unsafe = rng.uniform(290, 310, 4000), rng.random(4000) < 0.3
    action = np.where(unsafe, 1, ((obs - 300) / 40 + rng.normal(0, noise, 4000)).clip(-1, 1))
    found = outputs(warmed("ppo", Shortcut(1, True).spec, log_of(obs, action, 1, unsafe=unsafe)), 292, 300, 308)[0]
    np.testing.assert_allclose(found[:, 0], [-0.2, 0, 0.2], atol=0.04)
    np.testing.assert_allclose(found[:, 1].exp(), spread, rtol=0.05)


@pytest.mark.parametrize("kind", ["ppo", "cpo", "reinforce"])
def test_a_discrete_clone_leaves_every_action_a_chance(kind):
    t = np.arange(1000) % 10
    agent = warmed(kind, Corridor(1).spec, log_of(t, 2 * (t > 4), 10), warm={"updates": 1500, "exploration": 0.6})
    np.testing.assert_allclose(outputs(agent, 1, 8)[0].softmax(1), [[0.9, 0.05, 0.05], [0.05, 0.05, 0.9]], atol=0.04)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("terminated", [False, True])
def test_the_critic_starts_at_the_logs_values_and_a_time_limit_ends_none(shared, terminated):
    t = np.arange(1000) % 10
    log = log_of(t, t % 2, 10, reward=1.0)
    log = log.recut(replace(log.whole, terminated=(t == 9) & terminated), log.kept)
    agent = warmed("ppo", Corridor(1).spec, log, gamma=0.9, policy={"hidden": [16], "shared": shared})
    value = agent._estimator._returns.restore(outputs(agent, 0, 5, 9)[1].numpy())
    np.testing.assert_allclose(value, 10 * (1 - terminated * 0.9 ** np.array([10, 5, 1])), atol=0.5 + shared / 2)


def test_states_unlike_the_logs_do_not_rescale_the_clone():
    obs = np.random.default_rng(0).normal(5, 0.5, 500)
    agent = warmed("ppo", Corridor(1).spec, log_of(obs, 1, 10), rows=1)
    agent.update(Rollout(Corridor(1), agent.policy, seed=0, purpose="training").collect(ticks=500), 0)
    assert agent.policy.normalizer.scale.item() == pytest.approx(obs.std(), 1e-4)


@pytest.mark.parametrize("kind", ["ppo_lag", "reinforce"])
def test_a_warm_training_under_a_filter_resumes_exactly(kind):
    t = np.arange(100) % 10
    log = log_of(t, t % 2, 10, reward=1.0, unsafe=t == 9)
    config = config_of(kind, steps=400, warm={"updates": 8}, **{"update_every": 7} if kind != "reinforce" else {})

    def trained(**options):
        return train_in(Corridor(8), config, FixedMask([1, 1, 0]), 0, log=log, **options)

    whole, resumed = trained(), trained(resume=trained(until=0.5).checkpoint)
    torch.testing.assert_close(resumed.policy.state_dict(), whole.policy.state_dict(), rtol=0, atol=0)
    pd.testing.assert_frame_equal(resumed.interventions, whole.interventions)


@pytest.mark.parametrize("method", ["seditor_warm", "sb3_ppo_warm_filtered", "controller_warm_st"])
def test_an_agent_that_cannot_start_warm_is_refused(method):
    with pytest.raises(HandrailError, match=f"cannot start warm, as {method} asks. These can: reinforce, ppo, "):
        TaskConfig.parse({"env": {"type": "point"}, "methods": [method]})


def test_it_explores_twice_as_widely_and_reads_five_times_as_far_under_a_filter_with_limits():
    def spread(filter, limits):
        env = Shortcut(8, True)
        env.spec = replace(env.spec, limits=limits)
        trained = train_in(env, config_of("ppo", steps=8), filter, 0, log=log_of(np.arange(50.0), -0.5, 1))
        return trained.policy.actor.log_spread.exp().item(), trained.policy.normalizer.scale.item()

    found = [spread(None, {0: (-1, 0)}), spread(AtMostZero(), {}), spread(AtMostZero(), {0: (-1, 0)})]
    spreads, scales = np.array(found).T
    assert spreads == pytest.approx([0.15, 0.15, 0.3], abs=0.005)
    assert scales == pytest.approx(np.arange(50).std() * np.array([1, 1, 5]))


class AtMostZero:
    def start(self, n_rows):
        return Correcting(lambda moment, points, redraw: (points.clip(None, 0), np.zeros(n_rows, bool)), n_rows)


class Greedy(Shortcut):
    """It pays more right up to the edge."""

    def step(self, action, live):
        return super().step(action, live)._replace(reward=action[:, 0])


@pytest.mark.parametrize("kind", ["ppo", "cpo"])
def test_corrections_teach_a_gaussian_to_stay_on_the_allowed_side(kind):
    def mean(weight):
        config = config_of(kind, steps=4000, update_every=16, learning_rate=0.01, blocked_weight=weight)
        trained = train_in(Greedy(8, True), config, AtMostZero(), 0)
        assert trained.played.metrics["violations"] == 0
        return trained.policy.logits(np.float32([[-1]]))[0, 0]

    assert mean(4.0) < 0 < mean(0.0)


class LearningMask(FixedMask):
    def start(self, n_rows):
        guard = super().start(n_rows)
        guard.learn = lambda *step: None
        return guard


def test_a_mask_that_learns_teaches_harder_and_its_policy_goes_on_sampling():
    def trained(mask, **values):
        config = config_of("ppo", steps=800, update_every=10, learning_rate=0.01, blocked_weight=0.001, **values)
        return train_in(Corridor(8), config, mask([1, 1, 0]), 0)

    fixed, learning = trained(FixedMask), trained(LearningMask)
    assert learning.updates.leak.iloc[-1] < fixed.updates.leak.iloc[-1]
    assert fixed.policy.greedy and not learning.policy.greedy
    assert trained(LearningMask, greedy_when_trained=True).policy.greedy


def test_only_under_a_filter_that_learns_does_the_spread_settle():
    class Learning(AtMostZero):
        def start(self, n_rows):
            guard = super().start(n_rows)
            guard.learn = lambda *step: None
            return guard

    def spread(filter):
        config = config_of("ppo", steps=1280, update_every=16, learning_rate=1e-9, settle=0.2)
        return np.exp(train_in(Greedy(8, True), config, filter, 0).policy.logits(np.float32([[-1]]))[0, 1])

    assert spread(AtMostZero()) == pytest.approx(1, abs=1e-4)
    assert spread(Learning()) == pytest.approx(0.2 ** (0.9**3), abs=1e-4)  # the last update begins at nine tenths


POINTS = arrays(float, (5, 3), elements=st.floats(-0.875, 0.875, width=16))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(POINTS, POINTS, POINTS)
def test_closing_the_gap_puts_the_mean_on_the_allowed_side_of_the_corrected_point(mean, proposed, corrected):
    outputs, move = np.hstack([mean, 0 * mean]), proposed - corrected
    gap = trespass(outputs, proposed, corrected, 0)
    assert (((mean - gap - corrected) * move).sum(1) < 1e-5).all()
    assert not gap[((mean - corrected) * move).sum(1) <= -1e-9].any()
    assert not trespass(outputs, 2 * np.sign(proposed), np.sign(proposed), 1).any()  # clipping teaches nothing


def test_a_trainings_sample_of_interventions_is_even_and_bounded(monkeypatch):
    monkeypatch.setattr(interventions, "MAX_STEPS", 300)
    config = config_of("ppo", steps=4000, epochs=1)
    masked = train_in(Corridor(8), config, FixedMask([1, 1, 0]), 0).interventions
    assert 150 <= len(masked) <= 300 and masked.steps.diff().max() < 40 and masked.step.nunique() == 10
    np.testing.assert_allclose(masked.blocked, 1 / 3)
    corrected = train_in(Greedy(8, True), config, AtMostZero(), 0)
    assert corrected.interventions.corrected.mean() == pytest.approx(
        corrected.played.metrics["replaced"] / 4000, abs=0.1
    )
    assert train_in(Corridor(8), config, None, 0).interventions is None
