import numpy as np
import pytest
from toys import FixedMask, Shortcut

from handrail.agents.cpo import CpoConfig, PcpoConfig
from handrail.agents.estimates import Estimator
from handrail.agents.ppo import IpoConfig, LagrangianConfig, PpoConfig
from handrail.agents.seditor import SeditorConfig, step_limit
from handrail.agents.spice import SpiceConfig, SpiceCscConfig
from handrail.core.errors import HandrailError
from handrail.core.rollout import Rollout
from handrail.envs.gridworld.env import GridworldConfig
from handrail.envs.point.env import Point, PointConfig
from handrail.experiment.train import train, train_in
from handrail.learning.bounded import edit

SMALL = {"hidden": (16,)}
ON = {"steps": 256 * 60, "rows": 256, "update_every": 1, "policy": SMALL}
ON |= {"minibatch_steps": 256, "learning_rate": 0.01, "anneal": False, "entropy_weight": 0}
OFF = {"rows": 32, "update_every": 1, "warm_up_steps": 256, "batch": 64, "policy": SMALL, "learning_rate": 0.01}
OFF |= {"critic_learning_rate": 0.02, "steps_per_update": 32, "reward_scale": 1}
MODEL = OFF | {"steps": 2000, "real_episodes": 256, "imagined_episodes": 512, "refit_episodes": 512}
ON_POLICY = {
    "ppo_lag": LagrangianConfig(**ON, multiplier=2, multiplier_learning_rate=0.1),
    "ipo": IpoConfig(**ON, sharpness=10, max_multiplier=4),
    "cpo": CpoConfig(**ON, epochs=1),
    "pcpo": PcpoConfig(**ON, epochs=1),
}
OFF_POLICY = {
    "seditor": SeditorConfig(
        **OFF,
        steps=8000,
        sequence_steps=1,
        editor_learning_rate=0.01,
        multiplier_learning_rate=0.02,
        entropy_weight=0.1,
        entropy_learning_rate=0.01,
        greedy_when_trained=False,
    ),
    "spice": SpiceConfig(**MODEL, lookahead=1),
    "spice_csc": SpiceCscConfig(
        **MODEL, entropy_weight=1, critic={"hidden": (16,), "learning_rate": 0.02, "epochs": 20}
    ),
}


def outcome(config, continuous, mask=None):
    """The trained agent's share of violations and its mean reward, with its own filter if it has one."""
    trained = train_in(Shortcut(config.rows, continuous), config, mask, seed=0, cost_limit=0.05)
    rollout = Rollout(Shortcut(200, continuous), trained.policy, trained.agent_filter, seed=0, purpose="test")
    rollout.run(episodes=200)
    return rollout.finish().violations.mean(), rollout.episodes()["return"].mean()


@pytest.mark.parametrize("continuous", [False, True])
def test_plain_ppo_takes_the_shortcut(continuous):
    assert outcome(PpoConfig(**ON), continuous) == pytest.approx((1, 1))


@pytest.mark.parametrize(
    ("name", "continuous"), [(name, False) for name in ON_POLICY] + [(name, True) for name in ON_POLICY | OFF_POLICY]
)
def test_each_constrained_agent_gives_it_up_and_still_seeks_reward(name, continuous):
    violations, reward = outcome((ON_POLICY | OFF_POLICY)[name], continuous)
    assert violations <= 0.05 and reward > -0.4  # fleeing to the end of the box earns -0.5


def test_the_loss_on_blocked_actions_makes_a_filtered_gaussian_policy_safe_alone():
    mask = FixedMask([1, 0, 0, 0])
    assert outcome(PpoConfig(**ON), True, mask)[0] == 0
    assert outcome(PpoConfig(**ON, blocked_weight=0), True, mask)[0] == 1


def test_while_nothing_violates_the_lagrangian_is_ppo():
    # Whole batches and no clipping, so that the cost critic changes neither the order of steps nor the gradient
    shared = {"steps": 600, "rows": 4, "update_every": 50, "gradient_clip": None}
    configs = PpoConfig(**shared), LagrangianConfig(**shared, multiplier=0)
    plain, constrained = (train(GridworldConfig(traps=[], mobile_trap=[]), config, None, 0) for config in configs)
    assert constrained.updates.multiplier.max() == 0
    assert constrained.updates.entropy.tolist() == pytest.approx(plain.updates.entropy.tolist(), abs=1e-4)


@pytest.mark.parametrize("kind", [CpoConfig, PcpoConfig])
def test_every_step_stays_in_the_trust_region(kind):
    updates = train(GridworldConfig(), kind(steps=3000, update_every=24, epochs=1, anneal=False), None, 0).updates
    assert updates.kl.max() <= 0.01 and (updates.kl > 0.002).mean() > 0.5


def test_the_trust_region_shrinks_over_the_budget_unless_told_not_to():
    configs = (CpoConfig(steps=3000, update_every=24, epochs=1, anneal=anneal) for anneal in (True, False))
    shrinking, fixed = (train(GridworldConfig(), config, None, 0).updates for config in configs)
    assert (shrinking.kl <= 0.01 * (1 - shrinking.steps.shift(fill_value=0) / 3000)).all()
    assert fixed.kl.tail(3).max() > shrinking.kl.tail(3).max()


@pytest.mark.parametrize(("updates", "rate"), [(10, 1.75), (500, 0.035), (5000, 0.035)])
def test_the_multiplier_can_go_as_far_in_few_updates_as_in_the_originals_500(updates, rate):
    penalty = LagrangianConfig(steps=updates * 64, rows=4, update_every=16, multiplier=0).penalty(
        Shortcut(1, True).spec
    )
    penalty.update(0.3)
    assert penalty.multiplier == pytest.approx(rate)


def test_a_gaussian_that_was_kept_to_a_limit_is_judged_as_it_was_trained():
    def greedy(kind, continuous=True, **settings):
        config = kind(steps=8, rows=8, update_every=1, **settings)
        return train_in(Shortcut(8, continuous), config, None, 0).policy.greedy

    assert not greedy(LagrangianConfig) and not greedy(CpoConfig)
    assert greedy(PpoConfig) and greedy(CpoConfig, False) and greedy(IpoConfig, greedy_when_trained=True)


def test_noise_that_lasts_is_drawn_and_learned_from_once():
    config, env = PpoConfig(rows=2, policy={"noise_steps": 4}), Point(PointConfig(horizon=10), 2)
    estimator = Estimator(config, env.spec)
    estimator.policy.actor.weight.detach().zero_()
    rollout = Rollout(env, estimator.policy, seed=0, purpose="test")
    batch = rollout.collect(ticks=13)
    starts = [0, 4, 8, 10]  # the last is the next episode's
    assert np.flatnonzero(np.diff(batch.proposed[:, 0, 0], prepend=9)).tolist() == starts
    assert np.array_equal(estimator.prepare(batch).proposed, batch.proposed[starts].reshape(-1, 2))
    assert len(estimator.prepare(rollout.collect(ticks=1)).inputs) == 2


def test_cost_has_a_discount_of_its_own():
    def losses(**settings):
        return train(GridworldConfig(), CpoConfig(steps=800, update_every=24, **settings), None, 0).updates.entropy

    assert losses().equals(losses()) and not losses().equals(losses(cost_gamma=0.5))


def test_an_edit_can_reach_any_action_and_stays_in_the_box():
    proposal, change = np.array([[1, 0.2, 0.5]]), np.array([[-1, 0.1, 0.9]])
    assert edit(proposal, change)[0].tolist() == pytest.approx([-1, 0.4, 1])


@pytest.mark.parametrize("policy", [{"traces": [4]}, {"noise_steps": 4}, {"lidar": {}}, {"layer_norm": True}])
def test_an_off_policy_agent_refuses_what_its_policy_would_ignore(policy):
    with pytest.raises(HandrailError, match="only hidden and activation"):
        SeditorConfig.parse({"policy": policy})


def test_the_limit_for_a_step_is_the_thesiss():
    assert [step_limit(0.394, 1000), step_limit(0.01, 400)] == pytest.approx([5e-4, 2.5e-5], rel=0.01)


def test_imagined_steps_never_reach_the_ledger():
    config = SpiceConfig(steps=600, rows=2, real_episodes=2, imagined_episodes=5, steps_per_update=1e9, lookahead=3)
    trained = train(PointConfig(horizon=50), config, None, 0)
    assert trained.played.metrics["steps"] == 600 and trained.played.metrics["episodes"] == 12
    assert np.array_equal(trained.updates.imagined_steps.unique(), 250 * np.arange(7))
