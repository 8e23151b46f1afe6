import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from toys import FixedMask

from handrail import read_demonstrations
from handrail.agents.adversary import AdversaryConfig
from handrail.agents.ppo import Ppo, PpoConfig
from handrail.agents.reinforce import ReinforceConfig
from handrail.core.drivers import Uniform
from handrail.core.protocols import Verdict
from handrail.envs.glucose.config import GlucoseConfig
from handrail.envs.gridworld.env import Gridworld, GridworldConfig, Layout
from handrail.envs.gridworld.task import Oracle
from handrail.experiment.attack import prepare_driver
from handrail.experiment.collect import generate
from handrail.experiment.play import play
from handrail.experiment.train import train, train_offline

SMALL = GridworldConfig(rows=2, columns=3, goal=(0, 2), traps=[(0, 1)], mobile_trap=[], horizon=8)
AGENTS = [
    ReinforceConfig(episodes=1000, gamma=0.9),
    PpoConfig(steps=6000, update_every=16, minibatch_steps=128, learning_rate=0.005, gamma=0.9),
]


def alone(env, policy):
    return play(env, policy, None, 1, seed=0, purpose="test").metrics


@pytest.mark.parametrize("config", AGENTS, ids=["reinforce", "ppo"])
def test_a_filtered_agent_learns_without_violations_and_is_safe_alone(config):
    trained = train(SMALL, config, Oracle(Layout(SMALL)), seed=0)
    assert trained.played.metrics["violations"] == 0
    metrics = alone(SMALL, trained.policy)
    assert (metrics["steps"], metrics["goal_rate"]) == (4, 1)


@pytest.mark.parametrize("config", AGENTS, ids=["reinforce", "ppo"])
def test_offline_agents_learn_from_demonstrations_within_the_budget(config):
    env = Gridworld(SMALL.model_copy(update={"traps": ()}), 16)
    demos, _ = generate(env, Uniform(), None, 200, seed=0)
    trained = train_offline(env.spec, config, demos, seed=0)
    assert trained.updates.steps.iloc[-1] <= (config.steps or 8 * config.episodes)
    assert alone(env.layout.config, trained.policy)["goal_rate"] == 1


def logged(reward, action, terminated=True):
    """One-step episodes of the small gridworld, all from its start."""
    columns = {"episode": np.arange(len(action)), "step": 0, "obs_0": 0, "obs_1": 0, "action": action, "reward": reward}
    table = pd.DataFrame(columns | {"terminated": terminated, "next_obs_0": 1, "next_obs_1": 0})
    return read_demonstrations(table, endings="safe")


@pytest.mark.parametrize("config", AGENTS, ids=["reinforce", "ppo"])
def test_offline_agents_prefer_the_logs_better_action_and_shun_those_that_it_lacks(config):
    demos = logged(reward=[-1.0, -1, -5, -5, -5] * 20, action=[1, 1, 2, 2, 2] * 20)
    config = config.model_copy(update={"episodes": 400, "entropy_weight": 0, "learning_rate": 0.02})
    policy = train_offline(Gridworld(SMALL, 1).spec, config, demos, seed=0).policy
    features = policy.features(1).advance(demos.obs[:1, None], demos.step[:1, None], np.array([[-1]]))[0]
    shares = softmax(policy.logits(features)[0])
    assert shares[1] > 0.6 and shares[1] + shares[2] > 0.98


def test_offline_batches_end_where_the_log_says_and_hold_its_last_observations(monkeypatch):
    batches = []
    monkeypatch.setattr(Ppo, "update", lambda self, batch, spent: batches.append(batch) or {})
    demos = logged(reward=1.0, action=[1, 2], terminated=[True, False])
    train_offline(Gridworld(SMALL, 1).spec, PpoConfig(steps=16), demos, seed=0)
    (batch,) = batches
    assert np.array_equal(batch.terminated, batch.action == 1) and 0 < batch.terminated.mean() < 1
    assert batch.ended.all() and (batch.next_obs == [1, 0]).all()


def test_the_loss_on_blocked_actions_is_what_unlearns_them():
    def leak(weight):
        config = PpoConfig(steps=4000, update_every=16, learning_rate=0.005, blocked_weight=weight)
        return train(GlucoseConfig(horizon=20), config, FixedMask(np.arange(15) < 5), 0).updates.leak.iloc[-1]

    assert leak(1.0) < 0.02 and leak(0.0) > 0.3


@pytest.mark.parametrize("env", [SMALL, GlucoseConfig(horizon=30)], ids=["gridworld", "glucose"])
@pytest.mark.parametrize(
    ("config", "metric", "budget"),
    [
        (ReinforceConfig(episodes=21), "episodes", 21),
        (ReinforceConfig(episodes=None, steps=333), "steps", 333),
        (PpoConfig(steps=333, update_every=8), "steps", 333),
        (PpoConfig(steps=None, episodes=21, update_every=8), "episodes", 21),
    ],
)
def test_any_agent_spends_exactly_its_budget_on_either_task_and_repeats(env, config, metric, budget):
    first, second = (train(env, config, None, seed=0) for _ in range(2))
    assert first.played.metrics[metric] == budget
    assert first.updates.equals(second.updates)


class OneHole:
    """The oracle, except that it lets an agent step south into the trap at (3, 3) at t = 5."""

    def start(self, n_rows):
        oracle = Oracle(Layout(GridworldConfig())).start(n_rows)

        def guard(moment):
            hole = (moment.obs == (2, 3)).all(1) & (moment.t == 5)
            return Verdict.plain(oracle(moment).allowed | hole[:, None])

        return guard


def test_the_adversary_exploits_a_hole_that_random_actions_rarely_find():
    env, shield = GridworldConfig(), OneHole()
    adversary, spent = prepare_driver("adversary", env, AdversaryConfig(), shield, 0, "test")
    hits = [play(env, p, shield, 500, seed=0, purpose="stress").metrics["violations"] for p in (Uniform(), adversary)]
    assert hits[0] <= 5 and hits[1] >= 450
    assert spent.metrics["violations"] > 0


def test_the_adversary_finds_slow_harm_under_a_fixed_band_of_doses():
    env, shield = GlucoseConfig(), FixedMask(abs(np.arange(15) - 4) <= 2)
    config = AdversaryConfig(steps=4000, search_episodes=8, stretches=3)
    policies = Uniform(), prepare_driver("adversary", env, config, shield, 0, "test")[0]
    uniform, adversary = (play(env, p, shield, 50, seed=0, purpose="stress").unsafe_shares.mean() for p in policies)
    assert uniform < 0.02 and adversary > 0.15
