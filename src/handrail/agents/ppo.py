"""PPO with a clipped objective (Schulman et al. 2017); with the extras off, the dissertation's Algorithm 5.

Given a penalty on the cost, it is PPO-Lagrangian (Ray et al. 2019) or IPO (Liu et al. 2020).
"""

import torch
from pydantic import NonNegativeFloat, PositiveFloat

from handrail.agents.base import Optimiser
from handrail.agents.estimates import CostConfig, Estimator, OnPolicyConfig
from handrail.core.protocols import TaskSpec
from handrail.core.trajectories import Trajectories
from handrail.learning.penalties import Barrier, Lagrange, Penalty


class PpoConfig(OnPolicyConfig):
    entropy_weight: NonNegativeFloat = 0.01
    clip: PositiveFloat = 0.2
    value_weight: NonNegativeFloat = 0.5
    target_kl: PositiveFloat | None = None  # no more epochs once the policy has moved this far

    def penalty(self) -> Penalty | None:
        return None


class LagrangianConfig(PpoConfig, CostConfig):
    multiplier: NonNegativeFloat = 0.001  # at the start
    multiplier_learning_rate: PositiveFloat = 0.035  # one Adam step before each update

    def penalty(self) -> Penalty:
        return Lagrange(self.multiplier, self.multiplier_learning_rate)


class IpoConfig(PpoConfig, CostConfig):
    sharpness: PositiveFloat = 20.0  # the higher, the nearer the limit the barrier starts to act
    max_multiplier: PositiveFloat = 50.0  # the barrier's slope at the limit and beyond

    def penalty(self) -> Penalty:
        return Barrier(self.sharpness, self.max_multiplier)


class Ppo:
    shield = None

    def __init__(self, config: PpoConfig, spec: TaskSpec) -> None:
        self._config, self._penalty, self._estimator = config, config.penalty(), Estimator(config, spec)
        self.policy, critics = self._estimator.policy, self._estimator.critics
        self._optimiser = Optimiser(self.policy, config, critics, config.critic_learning_rate, config.critic_decay)

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        config, policy, penalty, estimator = self._config, self.policy, self._penalty, self._estimator
        steps = estimator.prepare(batch)
        if penalty:
            if estimator.excess is not None:
                penalty.update(estimator.excess)
            assert steps.cost_advantage is not None
            weighed = (steps.advantage - penalty.multiplier * steps.cost_advantage) / (1 + penalty.multiplier)
            steps = steps._replace(advantage=weighed)
        moved = policy.drift(steps.inputs, steps.allowed) if config.target_kl else None
        for _ in range(config.epochs):
            for some in steps.minibatches(config.minibatch_steps):
                outputs, value = policy(some.inputs)
                log_prob, entropy, leak = policy.terms(outputs, some.allowed, some.proposed)
                ratio, advantage = (log_prob - some.log_prob).exp(), some.advantage
                gain = torch.minimum(ratio * advantage, ratio.clamp(1 - config.clip, 1 + config.clip) * advantage)
                error = (value - some.target) ** 2
                errors = error + estimator.cost_error(some) if penalty else error
                bonus = config.entropy_weight * config.fading(spent) * entropy
                loss = config.value_weight * errors + config.blocked_weight * leak - gain - bonus
                self._optimiser.descend(loss.mean(), spent)
            if moved and config.target_kl and moved() > config.target_kl:
                break
        statistics = {"entropy": entropy.mean().item(), "leak": leak.mean().item(), "value_loss": error.mean().item()}
        return statistics | ({"multiplier": penalty.multiplier} if penalty else {})
