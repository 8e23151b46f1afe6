"""A warm start: before its first step, an on-policy agent clones the log's safe steps and values all of them."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import nn

from handrail.agents.neural import NeuralConfig, Optimiser, quiet_overflow
from handrail.core.config import Config, Share
from handrail.core.demonstrations import Demonstrations
from handrail.core.sizes import Count
from handrail.learning.advantages import gae
from handrail.learning.backprop import Chain
from handrail.learning.gaussian import GaussianPolicy
from handrail.learning.normalizer import Normalizer
from handrail.learning.policy import NeuralPolicy

MAX_STEPS = 200_000  # of a longer log, a sample of episodes is used
_BATCH, _SWEEPS, _FAR = 256, 4, 5
_FITTING = NeuralConfig(type="", steps=1, learning_rate=3e-3, gradient_clip=1.0)
WARM_SPACE: dict[str, Any] = {"warm.exploration": {"low": 0.02, "high": 0.6, "log": True}}


class WarmConfig(Config):
    """Only `<agent>_warm` methods read these."""

    updates: Count = 1500  # Adam's steps for the clone, and for each critic
    # On a Box, the least spread, in half-widths. Otherwise a quarter of it is the share of random actions.
    # It is doubled where a filter keeps stated limits, since exploring is then safe.
    exploration: float = Field(0.15, gt=0, le=1)
    # In place of the agent's. A critic fitted to a log takes hidden causes for the state's effects, so is trusted less.
    lam: Share = 0.99
    pace: PositiveFloat = 1.0  # times the agent's `learning_rate`
    # Times the log's spread, as the unit of the networks' inputs, which otherwise saturate soon after leaving it.
    # By default it is 5 where a filter keeps stated limits, since the agent then goes far, and 1 elsewhere.
    reach: PositiveFloat | None = None


class Lessons:
    """A log's steps or, of a long one, those of a sample of its episodes."""

    def __init__(self, demos: Demonstrations) -> None:
        log = demos.whole
        rank = torch.rand(log.n_episodes).numpy() - (np.bincount(log.episode, demos.kept) > 0)
        self.rows = rows = np.sort(np.argsort(rank[log.episode], kind="stable")[:MAX_STEPS])
        self.obs, self.action, self.safe = log.obs[rows], log.action[rows], np.flatnonzero(demos.kept[rows])
        self.reward, self.cost = None if log.reward is None else log.reward[rows], log.unsafe[rows] * 1.0
        self.ended = np.diff(log.episode[rows], append=-1) != 0
        self.terminated = self.ended & (log.terminated | log.unsafe)[rows]

    def teach_sums(
        self,
        signal: np.ndarray,
        gamma: float,
        teach: Callable[[np.ndarray, int], np.ndarray],
        updates: int,
        *,
        go_on: bool = True,
    ) -> None:
        """`teach(targets, updates)` fits a critic to discounted sums of `signal`, and returns what it then says.

        Where an episode was cut short the sum may `go_on`: at first at the signal's mean, then by the critic's guess.
        """
        value = np.full(len(signal), signal.mean() / (1 - gamma) if gamma < 1 else 0.0)
        terminated = self.terminated if go_on and gamma < 1 else self.ended
        for sweep in range(_SWEEPS):
            columns = signal, value, np.where(self.ended, value, np.roll(value, -1)), terminated, self.ended
            target = value + gae(*(x[:, None] for x in columns), gamma=gamma, lam=0.95 if sweep else 1.0)[:, 0]
            value = teach(target, -(-updates // _SWEEPS)).astype(float)


class WarmStart(Lessons):
    """Fits an agent's networks to a log, in place. Making one sets the policy's normaliser."""

    def __init__(self, config: WarmConfig, policy: NeuralPolicy, demos: Demonstrations, *, guarded: bool) -> None:
        super().__init__(demos := demos.check(policy.observations, policy.actions, annotations=False))
        self._config, self._policy, step = config, policy, demos.whole.step[self.rows]
        self._exploration = config.exploration * (1 + guarded)
        last_action = np.roll(np.where(self.ended, -1, policy.actions.index(self.action)), 1)
        features = policy.features(1).advance(self.obs[:, None], step[:, None], last_action[:, None])[:, 0]
        policy.normalizer.observe(features[self.safe])
        policy.normalizer.scale[: policy.normalizer.sums.shape[1]] *= config.reach or (_FAR if guarded else 1)
        policy.normalizer.frozen = True  # as it followed a wider spread of states, the clone's gains would fall
        self._inputs = policy.normalizer.standardise(features)

    def clone(self) -> None:
        """By least squares for a Gaussian's mean, whose spread is then the clone's error; else by cross-entropy."""
        policy, exploration = self._policy, self._exploration
        inputs, action, actions = self._inputs[self.safe], self.action[self.safe], self._policy.actions
        actor = nn.Sequential(policy.trunk, policy.actor)
        if not isinstance(policy, GaussianPolicy):
            index, random = actions.index(action), exploration / 4

            def surprise(logits: np.ndarray, rows: np.ndarray) -> np.ndarray:
                gradient = torch.from_numpy(logits).softmax(1).numpy() - random / actions.n
                gradient[np.arange(len(rows)), index[rows]] -= 1 - random
                return gradient

            _fit(actor, inputs, surprise, self._config.updates)
            return
        point = ((action - actions.centre) / actions.half_width).astype(np.float32)

        def miss(outputs: np.ndarray, rows: Any) -> np.ndarray:
            outputs[:, : point.shape[1]] -= point[rows]
            outputs[:, point.shape[1] :] = 0
            return outputs

        _fit(actor, inputs, miss, self._config.updates)
        policy.set_spread(miss(Chain(actor)(inputs), slice(None))[:, : point.shape[1]].std(0).clip(exploration))

    def value(
        self,
        critic: nn.Module,
        signal: np.ndarray | None,
        scale: Normalizer | None,
        gamma: float,
        *,
        go_on: bool = True,
    ) -> None:
        """Teach a critic a signal's discounted sums, if the log has any, in the units of a `scale` that it sets."""
        if signal is None or not signal.any():
            return
        policy, units, unset = self._policy, scale or Normalizer(1, 1), [scale] if scale else []
        inputs = Chain(policy.trunk)(self._inputs) if critic is policy.critic else self._inputs

        def teach(target: np.ndarray, updates: int) -> np.ndarray:
            if unset:
                unset.pop().observe(target[:, None])
            goal = units.standardise(target[:, None]).astype(np.float32)
            _fit(critic, inputs, lambda found, rows: found - goal[rows], updates)
            return units.restore(Chain(critic)(inputs)[:, 0])

        self.teach_sums(signal, gamma, teach, self._config.updates, go_on=go_on)


@quiet_overflow
def _fit(network: nn.Module, inputs: np.ndarray, gradient: Callable[..., np.ndarray], updates: int) -> None:
    """`gradient(outputs, rows)` is that of some rows' losses. It trains a copy, since an `Optimiser` moves weights."""
    pupil = copy.deepcopy(network)
    optimiser = Optimiser(pupil, _FITTING)
    chain = Chain(pupil)
    for update in range(updates):
        rows = torch.randint(len(inputs), (_BATCH,)).numpy()
        trace = chain.trace(inputs[rows])
        chain.backward(trace, gradient(trace[-1], rows) / np.float32(_BATCH))
        optimiser.step(update / updates)
    network.load_state_dict(pupil.state_dict())
