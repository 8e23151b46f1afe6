"""Training an agent: online through the rollout, or offline on demonstrations."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from handrail.agents.base import Agent, AgentConfig
from handrail.core.demonstrations import Demonstrations
from handrail.core.progress import progress
from handrail.core.protocols import BatchEnv, Shield, TaskSpec
from handrail.core.rollout import UNLIMITED, Rollout
from handrail.core.seeding import derive_seed
from handrail.core.trajectories import Trajectories
from handrail.experiment.components import make_agent, make_env
from handrail.experiment.config import EnvConfig
from handrail.experiment.play import Played
from handrail.learning.determinism import reproducible
from handrail.learning.gaussian import GaussianPolicy
from handrail.learning.policy import StoredPolicy
from handrail.shields.correcting import CorrectingShield


@dataclass(frozen=True)
class Trained:
    policy: StoredPolicy
    updates: pd.DataFrame  # steps so far, and the agent's statistics, at each update
    played: Played | None  # None if offline
    shield: CorrectingShield | None = None  # the agent's own


def train(
    env_config: EnvConfig, config: AgentConfig, shield: Shield | None, seed: int, purpose: str = "training"
) -> Trained:
    return train_in(make_env(env_config, config.rows), config, shield, seed, purpose)


def train_in(
    env: BatchEnv,
    config: AgentConfig,
    shield: Shield | None,
    seed: int,
    purpose: str = "training",
    cost_limit: float = 0.0,
) -> Trained:
    """`env` has `config.rows` rows."""
    with reproducible(derive_seed(seed, purpose)):
        agent = make_agent(config, replace(env.spec, cost_limit=cost_limit))
        shield = agent.shield.under(shield) if agent.shield else shield
        rollout = Rollout(env, agent.policy, shield, seed=seed, purpose=purpose)

        def collect(episodes: int, steps: int) -> Trajectories | None:
            if not (episodes or rollout.under_way):
                return None
            if config.update_every:
                return rollout.collect(episodes=episodes, steps=steps, ticks=config.update_every)
            return rollout.collect(episodes=min(episodes, config.rows), steps=steps)

        updates = _learn(agent, config, collect)
    return Trained(agent.policy, updates, Played.of(rollout.finish(), env.spec, shield), agent.shield)


def train_offline(spec: TaskSpec, config: AgentConfig, demos: Demonstrations, seed: int) -> Trained:
    """The same updates and budget, fed with demonstrations as if they were the agent's own episodes."""
    rng = np.random.default_rng(derive_seed(seed, "offline"))
    assert demos.reward is not None
    action, reward = spec.actions.index(demos.action), demos.reward
    last_action = demos.before(action)

    def collect(episodes: int, steps: int) -> Trajectories | None:
        drawn = rng.integers(demos.n_episodes, size=config.rows)
        length = demos.lengths[drawn] * (np.arange(config.rows) < episodes)
        length = np.minimum(length, (steps - (length.cumsum() - length)).clip(0))
        if not length.any():
            return None
        t = np.arange(length.max())[:, None]
        final = demos.starts[drawn] + demos.lengths[drawn] - 1
        at, live = np.minimum(demos.starts[drawn] + t, final), t < length
        never = np.zeros_like(live)
        return Trajectories(
            live=live,
            episode=demos.episode[at],
            t=demos.step[at],
            obs=demos.obs[at],
            last_action=last_action[at],
            allowed=np.ones((*live.shape, spec.actions.n), bool),
            action=(demos.action if isinstance(agent.policy, GaussianPolicy) else action)[at],
            next_obs=demos.obs[np.minimum(at + 1, final)],  # logs do not hold the last one
            reward=reward[at],
            violated=never,
            terminated=never,
            ended=t == length - 1,
            extras={},
        )

    with reproducible(derive_seed(seed, "training")):
        agent = make_agent(config, spec)
        return Trained(agent.policy, _learn(agent, config, collect), None)


def _learn(agent: Agent, config: AgentConfig, collect: Callable[[int, int], Trajectories | None]) -> pd.DataFrame:
    """Alternate `collect(episodes left, steps left)` with updates until the budget is spent."""
    max_episodes, max_steps = config.episodes or UNLIMITED, config.steps or UNLIMITED
    episodes, steps, spent, updates = 0, 0, 0.0, []
    with progress(100, "%") as bar:
        while steps < max_steps and (batch := collect(max_episodes - episodes, max_steps - steps)):
            statistics = agent.update(batch, spent)
            episodes += int(np.count_nonzero(batch.live & (batch.last_action < 0)))
            steps += int(np.count_nonzero(batch.live))
            spent = max(episodes / max_episodes, steps / max_steps)
            updates.append({"steps": steps, **statistics})
            bar.update(int(100 * spent) - bar.n)
    agent.policy.greedy = config.greedy_when_trained
    return pd.DataFrame(updates)
