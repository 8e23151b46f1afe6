"""The adapter against Stable-Baselines3's own loop."""

from contextlib import nullcontext
from inspect import signature

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv
from toys import FixedMask

from handrail.agents import sb3
from handrail.agents.base import AgentConfig
from handrail.agents.sb3 import Sb3PpoConfig, Sb3SacConfig
from handrail.core.actions import Actions
from handrail.core.errors import Diverged
from handrail.core.protocols import Moment, TaskSpec
from handrail.core.spaces import Observations
from handrail.core.trajectories import Trajectories
from handrail.envs.gridworld.env import GridworldConfig
from handrail.envs.point.env import PointConfig
from handrail.experiment.play import play
from handrail.experiment.train import train
from handrail.learning.policy import StoredPolicy

PPO = Sb3PpoConfig(rows=2, update_every=32, n_epochs=2, batch_size=16)
SAC = Sb3SacConfig(rows=2, update_every=32, gradient_steps=5, learning_starts=0, batch_size=16, net_arch=(16, 16))


@pytest.mark.parametrize(
    ("config", "algorithm", "pace"),
    [(Sb3PpoConfig(), stable_baselines3.PPO, "n_steps"), (Sb3SacConfig(), stable_baselines3.SAC, "train_freq")],
)
def test_the_defaults_are_the_librarys(config, algorithm, pace):
    theirs = {name: parameter.default for name, parameter in signature(algorithm).parameters.items()}
    ours = config.model_dump(exclude={*AgentConfig.model_fields, "net_arch", "activation_fn"})
    assert (ours | {pace: config.update_every}).items() <= theirs.items()
    policy, layers = algorithm("MlpPolicy", "Pendulum-v1").policy, list(config.net_arch)
    assert policy.activation_fn.__name__.lower() == config.activation_fn
    assert policy.net_arch in (layers, {"pi": layers, "vf": layers})


class Recorder(BaseCallback):
    """Keeps what the library's loop collects, and seeds the training that follows."""

    def __init__(self):
        super().__init__()
        self.ticks = []

    def _on_step(self):
        seen, infos = self.locals, self.locals["infos"]
        last = [info.get("terminal_observation", obs) for info, obs in zip(infos, seen["new_obs"], strict=True)]
        before = self.ticks[-1] if self.ticks else {"t": np.zeros(2, int), "ended": np.ones(2, bool)}
        tick = {"obs": self.model._last_obs, "action": seen["actions"], "next_obs": last, "reward": seen["rewards"]}
        tick |= {"t": (before["t"] + 1) * ~before["ended"], "ended": seen["dones"], "live": np.ones(2, bool)}
        tick["terminated"] = seen["dones"] & [not info["TimeLimit.truncated"] for info in infos]
        unread = dict.fromkeys(("episode", "last_action", "allowed", "violated"), 0)
        self.ticks.append({name: np.array(value) for name, value in (tick | unread).items()})
        return True

    def _on_rollout_end(self):
        np.random.seed(1)
        torch.manual_seed(1)


@pytest.mark.parametrize(
    ("config", "env_id"), [(PPO, "CartPole-v1"), (PPO, "FrozenLake-v1"), (PPO, "Pendulum-v1"), (SAC, "Pendulum-v1")]
)
def test_an_update_is_the_one_that_its_own_loop_makes_and_the_stored_policy_acts_as_it_does(
    config, env_id, monkeypatch, tmp_path
):
    envs = DummyVecEnv([lambda: gymnasium.make(env_id, max_episode_steps=13)] * 2)
    actions = Actions.of(envs.action_space)
    spec = TaskSpec(Observations.of(envs.observation_space), actions, 13, continuous=bool(actions.edges))
    if config is PPO:
        theirs = stable_baselines3.PPO("MlpPolicy", envs, n_steps=32, n_epochs=2, batch_size=16, seed=0, device="cpu")
    else:
        options = {"train_freq": 32, "gradient_steps": 5, "learning_starts": 0, "batch_size": 16, "device": "cpu"}
        theirs = stable_baselines3.SAC("MlpPolicy", envs, policy_kwargs={"net_arch": [16, 16]}, seed=0, **options)
    agent, recorder = config.agent_class(config, spec), Recorder()
    agent.model.policy.load_state_dict(theirs.policy.state_dict())
    theirs.learn(64, recorder)

    batch = Trajectories.stack(recorder.ticks, np.zeros((0, 2)))
    batch.obs.shape = batch.next_obs.shape = 32, 2, -1
    monkeypatch.setattr(sb3, "_numpy_seeded_by_torch", nullcontext)
    recorder._on_rollout_end()
    agent.update(batch, 0.0)
    torch.testing.assert_close(agent.model.policy.state_dict(), theirs.policy.state_dict(), rtol=0, atol=2e-6)

    agent.policy.greedy = True
    agent.policy.save(tmp_path)
    moment = Moment.idle(spec.observations, actions, 32)._replace(obs=batch.obs[:, 0].astype(np.float32))
    chosen = StoredPolicy.load(tmp_path).start(32)(moment, np.ones((32, actions.n), bool))
    expected = theirs.predict(batch.obs[:, 0].reshape(32, *envs.observation_space.shape), deterministic=True)[0]
    np.testing.assert_allclose(chosen, expected, atol=1e-4)


def test_under_a_filter_it_learns_from_its_proposals_and_no_blocked_one_is_taken():
    corridor = GridworldConfig(rows=2, columns=4, goal=(0, 3), traps=[(1, 0), (1, 1)], mobile_trap=[], horizon=8)
    config = Sb3PpoConfig(steps=1536, rows=8, update_every=32, learning_rate=0.003, gamma=0.9)
    trained = train(corridor, config, FixedMask(np.arange(5) != 2), seed=0)
    assert trained.played.metrics["violations"] == 0 < trained.played.metrics["replaced"]
    assert play(corridor, trained.policy, None, 1, seed=0, purpose="test").metrics["steps"] == 3


@pytest.mark.parametrize("config", [PPO, SAC])
def test_a_divergence_is_ours_and_keeps_its_ledger(config):
    with pytest.raises(Diverged) as caught:
        train(PointConfig(horizon=20), config.model_copy(update={"learning_rate": 1e30, "steps": 640}), None, 0)
    assert caught.value.episodes.steps.sum() >= 64


def test_what_it_lacks_is_named(monkeypatch):
    spec = TaskSpec(Observations((0,), (0,)), Actions(2), 1)
    assert PPO.unmet(spec) is None and "continuous actions" in SAC.unmet(spec)
    monkeypatch.setattr(sb3, "find_spec", lambda name: None)
    assert 'pip install "handrail[sb3]"' in PPO.unmet(spec)
