"""PPO with a clipped objective (Schulman et al. 2017); with the extras off, the dissertation's Algorithm 5."""

from typing import Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from handrail.agents.base import AgentConfig, Optimiser
from handrail.core.config import Share
from handrail.core.protocols import TaskSpec
from handrail.core.trajectories import Trajectories
from handrail.learning.advantages import discounted_sums, gae
from handrail.learning.normalizer import Normalizer
from handrail.learning.policy import NeuralPolicy, masked_terms


class PpoConfig(AgentConfig):
    steps: PositiveInt | None = 100_000
    rows: PositiveInt = 16
    update_every: PositiveInt | None = 128
    entropy_weight: NonNegativeFloat = 0.01
    epochs: PositiveInt = 4
    minibatch_steps: PositiveInt = 512
    clip: PositiveFloat = 0.2
    lam: Share = 0.95
    value_weight: NonNegativeFloat = 0.5
    value_target: Literal["gae", "rewards_to_go"] = "gae"  # the second is an undiscounted sum
    standardise: bool = True  # the advantages of a batch, and the critic's targets


class Ppo:
    def __init__(self, config: PpoConfig, spec: TaskSpec) -> None:
        self.policy = NeuralPolicy(config.policy, spec.observations, spec.actions, spec.horizon)
        self._config, self._optimiser = config, Optimiser(self.policy, config)
        self._features = self.policy.features(config.rows)
        self._returns = Normalizer(1, 1)

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        config, columns = self._config, self._prepare(batch)
        for _ in range(config.epochs):
            order = torch.randperm(len(columns[0]))
            for rows in order.tensor_split(-(-len(order) // config.minibatch_steps)):
                inputs, allowed, action, old_log_prob, advantage, target = (column[rows] for column in columns)
                logits, value = self.policy(inputs)
                log_prob, entropy, leak = masked_terms(logits, allowed, action)
                ratio = (log_prob - old_log_prob).exp()
                gain = torch.minimum(ratio * advantage, ratio.clamp(1 - config.clip, 1 + config.clip) * advantage)
                error = (value - target) ** 2
                bonus = config.entropy_weight * config.fading(spent) * entropy
                loss = config.value_weight * error + config.blocked_weight * leak - gain - bonus
                self._optimiser.descend(loss.mean(), spent)
        return {
            "entropy": entropy.mean().item(),
            "leak": leak.mean().item(),
            "value_loss": error.mean().item(),
        }

    @torch.no_grad()
    def _prepare(self, batch: Trajectories) -> list[Tensor]:
        """The live steps' inputs, masks, actions, log probabilities, advantages and value targets."""
        config, policy, live = self._config, self.policy, batch.live
        features = self._features.advance(batch.obs, batch.t, batch.last_action)
        inputs, allowed, action = (torch.from_numpy(x[live]) for x in (features, batch.allowed, batch.action))
        policy.normalizer.observe(inputs)
        inputs = policy.normalizer(inputs)
        logits, standard_value = policy(inputs)
        value = np.zeros(live.shape)
        value[live] = self._returns.restore(standard_value)

        # Within an episode the next value is the next step's. Where the record stops, it must be computed.
        stops = batch.ended | ~np.roll(live, -1, 0)
        stops[-1] = True
        next_value, at = np.roll(value, -1, 0), stops & live
        following = self._features.following(features[at], batch.next_obs[at], batch.t[at], batch.action[at])
        next_value[at] = self._returns.restore(policy(policy.normalizer(torch.from_numpy(following)))[1])
        estimate = gae(batch.reward, value, next_value, batch.terminated, stops, gamma=config.gamma, lam=config.lam)
        returns = estimate + value if config.value_target == "gae" else discounted_sums(batch.reward, stops, 1.0)

        advantage, target = (torch.from_numpy(x[live]).float() for x in (estimate, returns))
        if config.standardise:
            advantage = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
            self._returns.observe(target[:, None])
        return [
            inputs,
            allowed,
            action,
            masked_terms(logits, allowed, action)[0],
            advantage,
            self._returns(target),
        ]
