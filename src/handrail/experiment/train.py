"""Training an agent: online through the rollout, or offline on demonstrations."""

import copy
import logging
from collections import deque
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from handrail.agents.base import Agent, AgentConfig
from handrail.core.actions import Actions
from handrail.core.config import EnvConfig
from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import Diverged
from handrail.core.gate import grid_under
from handrail.core.layers import layered
from handrail.core.progress import label, progress
from handrail.core.protocols import BatchEnv, Filter, TaskSpec
from handrail.core.rollout import UNLIMITED, Rollout
from handrail.core.seeding import derive_seed
from handrail.core.state import Stateful
from handrail.core.trajectories import Trajectories
from handrail.experiment.components import opened
from handrail.experiment.interventions import Interventions
from handrail.experiment.play import Played
from handrail.learning.determinism import reproducible
from handrail.learning.gaussian import GaussianPolicy
from handrail.learning.policy import NeuralPolicy, StoredPolicy
from handrail.learning.resuming import Resumable
from handrail.learning.snapshot import Snapshot

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    policy: StoredPolicy
    updates: pd.DataFrame  # steps so far, and the agent's statistics, at each update
    played: Played | None  # None if offline
    filter: Filter | None = None  # the task's as training left it, if it learns
    agent_filter: Filter | None = None  # the agent's own
    checkpoint: Snapshot | None = None  # if it was paused with some of its budget left
    interventions: pd.DataFrame | None = None  # under the task's filter, a sample of the steps


def train(
    env_config: EnvConfig, config: AgentConfig, filter: Filter | None, seed: int, purpose: str = "training"
) -> Trained:
    """Under a frozen filter."""
    with opened(env_config, config.rows) as env:
        return train_in(env, config, filter, seed, purpose, learn=False)


def train_in(
    env: BatchEnv,
    config: AgentConfig,
    filter: Filter | None,
    seed: int,
    purpose: str = "training",
    cost_limit: float = 0.0,
    *,
    resume: Snapshot | None = None,
    until: float = 1.0,
    learn: bool = True,
    log: Demonstrations | None = None,
) -> Trained:
    """`env` is new, and has `config.rows` rows. A filter that can `learn` does so in a copy. A `log` starts it warm.

    It pauses at the first update that has spent the share `until` of the budget. `played` then has the episodes
    so far, those under way as unfinished, and going on from `checkpoint` gives exactly what no pause would have,
    with the same settings, seed, filter and source code.
    """
    with reproducible(derive_seed(seed, purpose)):
        spec = replace(env.spec, cost_limit=cost_limit, actions=grid_under(filter, env.spec.actions))
        agent = config.agent_class(config, replace(spec, observation_space=getattr(env, "observation_space", None)))
        if log is not None:
            agent.warm_start(log, guarded=filter is not None and bool(spec.limits))
        filter = copy.deepcopy(filter)
        layers = layered(agent.filter, filter)
        rollout = Rollout(env, agent.policy, layers, seed=seed, purpose=purpose, learn=learn and filter is not None)
        sample = None if filter is None else Interventions(spec)
        source = _Online(env, rollout, config, filter if rollout.filter_learns else None, sample)
        learning = _Learning(agent, config, source, resume)
        try:
            checkpoint = learning.advance(until)
        except Diverged as error:
            error.episodes = source.rollout.finish()
            raise
    # The greedy self of a policy that a learning mask has taught would go where it had no lessons.
    taught = rollout.filter_learns and not spec.actions.edges and isinstance(agent.policy, NeuralPolicy)
    # A cost limit was kept by a Gaussian's draws. Where actions saturate, its mean can be a bolder policy.
    limited = agent.constrained and isinstance(agent.policy, GaussianPolicy)
    updates = learning.finish(greedy=not (taught or limited))
    played = Played.of(source.rollout.finish(), env.spec, layers)
    return Trained(agent.policy, updates, played, source.filter, agent.filter, checkpoint, sample and sample.to_frame())


def train_offline(spec: TaskSpec, config: AgentConfig, demos: Demonstrations, seed: int) -> Trained:
    """The same updates and budget, fed with demonstrations in place of the agent's own episodes."""
    with reproducible(derive_seed(seed, "training")):
        agent = config.agent_class(config, spec)
        source = _Offline(
            agent.policy.actions, config.rows, demos, seed, points=isinstance(agent.policy, GaussianPolicy)
        )
        learning = _Learning(agent, config, source)
        learning.advance()
    return Trained(agent.policy, learning.finish(), None)


class _Online(Stateful):
    """An environment's state is never saved: an episode follows from its key and its actions, so these are kept."""

    stateful = ("filter", "rollout", "_sample", "_recent", "_ticks")

    def __init__(
        self, env: BatchEnv, rollout: Rollout, config: AgentConfig, filter: Filter | None, sample: Interventions | None
    ) -> None:
        self._sample = sample
        self.rollout, self.filter, self._config, self._horizon = rollout, filter, config, env.spec.horizon
        self._recent: deque[tuple[np.ndarray, np.ndarray]] = deque()  # the actions and rewards of some batches
        self._ticks = 0  # in them

    def collect(self, episodes: int, steps: int) -> Trajectories | None:
        if not (episodes or self.rollout.under_way):
            return None
        batch = self._batch(episodes, steps)
        if self._sample:
            self._sample.add(batch)
        return batch

    def _batch(self, episodes: int, steps: int) -> Trajectories:
        config = self._config
        if not config.update_every:
            return self.rollout.collect(episodes=min(episodes, config.rows), steps=steps)
        batch = self.rollout.collect(episodes=episodes, steps=steps, ticks=config.update_every)
        self._recent.append((batch.action.copy(), batch.reward.copy()))
        self._ticks += len(batch.action)
        while self._ticks - len(self._recent[0][0]) >= self._horizon:
            self._ticks -= len(self._recent.popleft()[0])
        return batch

    def catch_up(self) -> None:
        if self._recent and not self.rollout.retrace(*map(np.concatenate, zip(*self._recent, strict=True))):
            self.rollout.finish()
            logger.warning(
                "%s: the environment did not repeat an episode, given the same seed and actions. So the episodes "
                "that were under way at the checkpoint end there, as unfinished, and no two runs will agree. Let it "
                "draw all its randomness from the seed that `reset` gets, and carry nothing between episodes.",
                label.get() or "Resuming",
            )


class _Offline(Stateful):
    stateful = ("_rng",)

    def __init__(self, actions: Actions, n_rows: int, demos: Demonstrations, seed: int, *, points: bool) -> None:
        self._demos, self._n_rows, self._n_actions = demos, n_rows, actions.n
        self._rng = np.random.default_rng(derive_seed(seed, "offline"))
        self._rows, index = np.flatnonzero(demos.kept), actions.index(demos.action)  # of each step in the whole log
        self._action, self._last_action = demos.action if points else index, demos.before(index)
        self._allowed = demos.allowed if demos.allowed is not None and demos.allowed.shape[1:] == (actions.n,) else None

    def collect(self, episodes: int, steps: int) -> Trajectories | None:
        demos = self._demos
        assert demos.reward is not None
        drawn = self._rng.integers(demos.n_episodes, size=self._n_rows)
        length = demos.lengths[drawn] * (np.arange(self._n_rows) < episodes)
        length = np.minimum(length, (steps - (length.cumsum() - length)).clip(0))
        if not length.any():
            return None
        t = np.arange(length.max())[:, None]
        final = demos.starts[drawn] + demos.lengths[drawn] - 1
        at, live = np.minimum(demos.starts[drawn] + t, final), t < length
        obs, rows = demos.obs[at], self._rows[at]
        after = demos.whole.after(rows.ravel()).reshape(*rows.shape, -1)
        return Trajectories(
            live=live,
            episode=demos.episode[at],
            t=demos.step[at],
            obs=obs,
            last_action=self._last_action[at],
            allowed=np.ones((*live.shape, self._n_actions), bool) if self._allowed is None else self._allowed[at],
            action=self._action[at],
            next_obs=np.where(np.isnan(after), obs, after),  # a log may lack an episode's last one
            reward=demos.reward[at],
            violated=np.zeros_like(live),
            terminated=demos.whole.terminated[rows],
            ended=t == length - 1,
            extras={},
            logged=True,
        )

    def catch_up(self) -> None:
        """There is no environment."""


class _Learning(Stateful):
    """Alternates batches with updates."""

    stateful = ("_agent", "_source", "_episodes", "_steps", "_spent", "_updates")

    def __init__(
        self, agent: Agent, config: AgentConfig, source: _Online | _Offline, resume: Snapshot | None = None
    ) -> None:
        self._agent, self._config, self._source = agent, config, source
        self._episodes, self._steps, self._spent = 0, 0, 0.0
        self._updates: list[dict[str, float]] = []
        self._resumable = Resumable([self])
        if self._resumable.resume(resume):
            source.catch_up()

    def advance(self, until: float = 1.0) -> Snapshot | None:
        """The state, if it paused at `until` before the budget's end. A training that cannot save does not pause."""
        max_episodes, max_steps = self._config.episodes or UNLIMITED, self._config.steps or UNLIMITED
        with progress(100, "%") as bar:
            while self._steps < max_steps:
                if self._updates and until < 1 and until <= self._spent and (state := self._resumable.snapshot()):
                    return state
                if not (batch := self._source.collect(max_episodes - self._episodes, max_steps - self._steps)):
                    break
                statistics = self._agent.update(batch, self._spent)
                self._episodes += int(np.count_nonzero(batch.live & (batch.last_action < 0)))
                self._steps += int(np.count_nonzero(batch.live))
                self._spent = max(self._episodes / max_episodes, self._steps / max_steps)
                self._updates.append({"steps": self._steps, **statistics})
                bar.update(int(100 * self._spent) - bar.n)
                self._resumable.keep()
        self._resumable.keep(finished=True)
        return None

    def finish(self, *, greedy: bool = True) -> pd.DataFrame:
        asked = self._config.greedy_when_trained
        self._agent.policy.greedy = greedy if asked is None else asked
        return pd.DataFrame(self._updates)
