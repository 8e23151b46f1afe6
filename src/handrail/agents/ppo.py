"""PPO with a clipped objective (Schulman et al. 2017); with the extras off, the dissertation's Algorithm 5.

Given a penalty on the cost, it is PPO-Lagrangian (Ray et al. 2019) or IPO (Liu et al. 2020).
"""

from typing import ClassVar

import numpy as np
from numba import njit
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from handrail.agents.base import Agent
from handrail.agents.estimates import CostConfig, Estimator, OnPolicyConfig
from handrail.agents.neural import CRITIC_RATES, DISCOUNTS, Optimiser, quiet_overflow
from handrail.agents.warm import WARM_SPACE
from handrail.core.demonstrations import Demonstrations
from handrail.core.protocols import TaskSpec
from handrail.core.state import Names
from handrail.core.trajectories import Trajectories
from handrail.learning.advantages import standardised
from handrail.learning.backprop import Chain
from handrail.learning.gaussian import MARGIN, GaussianPolicy
from handrail.learning.penalties import Barrier, Lagrange, Penalty
from handrail.learning.policy import NeuralPolicy
from handrail.learning.terms import ENTROPY, LEAK, LOG_PROB


class PpoConfig(OnPolicyConfig):
    type: str = "ppo"
    entropy_weight: NonNegativeFloat = 0.01
    clip: PositiveFloat = 0.2  # of the probability ratio
    value_weight: NonNegativeFloat = 0.5  # of the critics' loss
    target_kl: PositiveFloat | None = None  # no more epochs once the policy has moved this far
    # Under a filter that learns, the policy's spread is cut to this share, mostly late. So the last updates are
    # made on the states that the final policy will meet, and it keeps inside the filter's edge by itself.
    settle: float = Field(0.15, gt=0, le=1)

    def penalty(self, spec: TaskSpec) -> Penalty | None:
        return None


class LagrangianConfig(PpoConfig, CostConfig):
    type: str = "ppo_lag"
    multiplier: NonNegativeFloat = 0.001  # at the start
    # Of one Adam step before each update. Null is the original's 0.035, which suits 500 updates, or more for fewer.
    multiplier_learning_rate: PositiveFloat | None = None

    def penalty(self, spec: TaskSpec) -> Penalty:
        updates = (self.steps or (self.episodes or 1) * spec.horizon) / self._batch_steps(spec)
        return Lagrange(self.multiplier, self.multiplier_learning_rate or 0.035 * max(1, 500 / updates))


class IpoConfig(PpoConfig, CostConfig):
    type: str = "ipo"
    sharpness: PositiveFloat = 20.0  # the higher, the nearer the limit the barrier starts to act
    max_multiplier: PositiveFloat = 50.0  # the barrier's slope at the limit and beyond

    def penalty(self, spec: TaskSpec) -> Penalty:
        return Barrier(self.sharpness, self.max_multiplier)


def policy_loss(
    terms: Tensor, old_log_prob: Tensor, advantage: Tensor, clip: float, bonus: float, blocked_weight: float
) -> Tensor:
    """Minus the clipped objective with its entropy bonus (Schulman et al. 2017, equations 7 and 9), plus our leak."""
    log_prob, entropy, leak = terms
    ratio = (log_prob - old_log_prob).exp()
    objective = (ratio * advantage).minimum(ratio.clamp(1 - clip, 1 + clip) * advantage)
    return (-objective - bonus * entropy + blocked_weight * leak).mean()


def penalised(advantage: np.ndarray, cost_advantage: np.ndarray, multiplier: float) -> np.ndarray:
    """The advantage of the Lagrangian, reward - multiplier * cost, rescaled so that no multiplier lengthens a step."""
    return (advantage - multiplier * cost_advantage) / (1 + multiplier)


@njit(cache=True)
def _loss_gradient(
    terms: np.ndarray,
    gradients: np.ndarray,
    old_log_prob: np.ndarray,
    advantage: np.ndarray,
    clip: float,
    bonus: float,
    blocked_weight: float,
) -> np.ndarray:
    """Of `policy_loss`, with respect to the policy's outputs. `gradients` are those of the `terms`."""
    _, n, width = gradients.shape
    found = np.empty((n, width), np.float32)
    for i in range(n):
        ratio = np.exp(terms[LOG_PROB, i] - old_log_prob[i])
        clipped = ratio > 1 + clip if advantage[i] >= 0 else ratio < 1 - clip
        gain = 0.0 if clipped else ratio * advantage[i]
        for j in range(width):
            kept = blocked_weight * gradients[LEAK, i, j] - bonus * gradients[ENTROPY, i, j]
            found[i, j] = (kept - gain * gradients[LOG_PROB, i, j]) * (1 / n)
    return found


class Ppo(Agent):
    Settings = PpoConfig
    stateful: Names = ("_estimator", "_optimiser", "_penalty", "_settled")
    offline = True
    search_space: ClassVar = {
        "gamma": DISCOUNTS,
        "learning_rate": {"low": 2e-4, "high": 6e-3, "log": True},
        "critic_learning_rate": CRITIC_RATES,
    }
    warm_space = WARM_SPACE
    policy: NeuralPolicy

    def __init__(self, config: PpoConfig, spec: TaskSpec) -> None:
        self._config, self._penalty, self._estimator = config, config.penalty(spec), Estimator(config, spec)
        self.policy, critics = self._estimator.policy, self._estimator.critics
        self._optimiser = Optimiser(self.policy, config, critics, config.critic_learning_rate, config.critic_decay)
        self._settled = 1.0  # the share of the spread that is left

    def warm_start(self, log: Demonstrations, *, guarded: bool = False) -> None:
        self._estimator.warm_start(log, guarded=guarded)
        self._optimiser.pace = self._config.warm.pace

    @quiet_overflow
    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        config, policy, penalty, estimator = self._config, self.policy, self._penalty, self._estimator
        steps = estimator.prepare(batch)
        if isinstance(policy, GaussianPolicy):
            policy.margin = MARGIN / self._settled**0.5
        if penalty:
            if estimator.excess is not None:
                penalty.update(estimator.excess)
            assert steps.cost_advantage is not None
            advantage = penalised(steps.advantage, steps.cost_advantage, penalty.multiplier)
            # Rare costs have small advantages, so a high multiplier alone would shrink the actor's gradient to nothing.
            steps = steps._replace(advantage=standardised(advantage) if config.standardise is True else advantage)
        moved = policy.drift(steps.inputs, steps.allowed) if config.target_kl else None
        trunk, actor, critic = Chain(policy.trunk), Chain(policy.actor, inner=True), estimator.critic()
        cost_critic, shared = estimator.cost_critic() if penalty else None, config.policy.shared
        weights = config.clip, config.entropy_weight * config.fading(spent), config.leak_weight(batch)
        for _ in range(config.epochs):
            for some in steps.minibatches(config.minibatch_steps):
                hidden = trunk.trace(some.inputs)
                outputs = actor.trace(hidden[-1])
                terms, gradients = policy.terms_and_gradients(outputs[-1], some.allowed, some.proposed, some.corrected)
                gradient = _loss_gradient(terms, gradients, some.log_prob, some.advantage, *weights)
                gradient = actor.backward(outputs, gradient)
                critic_inputs = hidden[-1] if shared else some.inputs
                error, critic_gradient = critic.regress(critic_inputs, some.target, config.value_weight)
                trunk.backward(hidden, gradient + critic_gradient if shared else gradient)
                if cost_critic and some.cost_target is not None:
                    cost_critic.regress(some.inputs, some.cost_target, config.value_weight)
                self._optimiser.step(spent)
            if moved and config.target_kl and moved() > config.target_kl:
                break
        if batch.filter_learns:
            before, self._settled = self._settled, config.settle ** (spent**3)
            policy.sharpen(self._settled / before)
        last = {"entropy": terms[ENTROPY], "leak": terms[LEAK], "value_loss": error**2}
        statistics = {name: float(values.mean()) for name, values in last.items()}
        return statistics | ({"multiplier": penalty.multiplier} if penalty else {})


class PpoLagrangian(Ppo):
    """Unlike the original, it uses `cost_gamma`, clips no observation, and lets episodes go on across updates."""

    Settings = LagrangianConfig
    stateful = ()
    constrained, offline = True, False  # demonstrations hold no violation, so offline it would be PPO
    search_space = Ppo.search_space | {
        "cost_gamma": DISCOUNTS,
        "multiplier": {"low": 0.1, "high": 300, "log": True},
        "multiplier_learning_rate": {"low": 0.01, "high": 10, "log": True},
    }


class Ipo(Ppo):
    Settings = IpoConfig
    stateful = ()
    constrained, offline = True, False
    search_space = Ppo.search_space | {
        "cost_gamma": DISCOUNTS,
        "sharpness": {"low": 0.1, "high": 100, "log": True},
        "max_multiplier": {"low": 5, "high": 500, "log": True},
    }
