"""Soft Actor-Critic (Haarnoja et al. 2018), the learner inside SPICE. It never sees the cost."""

import torch

from handrail.agents.neural import Optimiser
from handrail.agents.off_policy import OffPolicy, OffPolicyConfig
from handrail.core.protocols import TaskSpec
from handrail.learning.bounded import SquashedPolicy
from handrail.learning.critics import Temperatures


class Sac(OffPolicy):
    stateful = ("_optimiser", "_temperatures")
    policy: SquashedPolicy

    def __init__(self, config: OffPolicyConfig, spec: TaskSpec) -> None:
        self.policy = SquashedPolicy(config.policy, spec.observations, spec.actions, spec.horizon)
        super().__init__(config, self.policy, n_signals=1)
        self._config, self._optimiser = config, Optimiser(self.policy, config)
        self._temperatures = Temperatures(1, config.entropy_weight, -self.policy.dims, config.entropy_learning_rate)

    def _learn(self, spent: float) -> dict[str, float]:
        config, policy, (temperature,) = self._config, self.policy, self._temperatures.values
        steps = {name: column[0] for name, column in self._replay.sample(config.batch).items()}
        obs, next_obs, reward, terminated = (
            torch.from_numpy(steps[name]) for name in ("obs", "next_obs", "reward", "terminated")
        )
        with torch.no_grad():
            action, log_prob = policy.sample(next_obs)
            later = self.critics(next_obs, action, target=True)[0].amin(0) - temperature * log_prob
            target = config.reward_scale * reward.float() + config.gamma * ~terminated * later
        error = ((self.critics(obs, policy.unit(steps["action"])) - target) ** 2).mean()
        self._critic_optimiser.descend(error, spent)

        action, log_prob = policy.sample(obs)
        entropy = -log_prob.mean()
        self._optimiser.descend(-self.critics(obs, action)[0].amin(0).mean() - temperature * entropy, spent)
        self._temperatures.update(entropy)
        return {"entropy": entropy.item(), "temperature": temperature, "value_loss": error.item()}
