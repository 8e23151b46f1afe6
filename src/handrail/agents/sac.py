"""Soft Actor-Critic (Haarnoja et al. 2018), the learner inside SPICE. It never sees the cost."""

import numpy as np

from handrail.agents.neural import Optimiser
from handrail.agents.off_policy import OffPolicy, OffPolicyConfig
from handrail.core.protocols import TaskSpec
from handrail.learning.backprop import Chain
from handrail.learning.bounded import SquashedPolicy
from handrail.learning.critics import Temperature
from handrail.learning.draws import SquashedDraw
from handrail.learning.replay import Columns


class Sac(OffPolicy):
    """The actor ascends the lower of its critics' values, plus the temperature times its entropy."""

    stateful = ("_optimiser", "_temperature")
    policy: SquashedPolicy

    def __init__(self, config: OffPolicyConfig, spec: TaskSpec) -> None:
        self.policy = SquashedPolicy(config.policy, spec.observations, spec.actions, spec.horizon)
        super().__init__(config, self.policy, n_signals=1)
        self._config, self._optimiser = config, Optimiser(self.policy, config)
        self._actor = Chain(self.policy.network)
        self._temperature = Temperature(config.entropy_weight, -self.policy.dims, config.entropy_learning_rate)

    def draw(self, obs: np.ndarray) -> SquashedDraw:
        return SquashedDraw(self._actor, obs, self._rng)

    def _sample(self, batches: int) -> Columns:
        config, steps = self._config, self._replay.sample(self._rng, batches, self._config.batch)
        reward, discount = config.reward_scale * steps["reward"], config.gamma * ~steps["terminated"]
        return steps | {"reward": reward.astype(np.float32), "discount": discount.astype(np.float32)}

    def _learn(self, steps: Columns, spent: float) -> dict[str, float]:
        critics, temperature, obs, next_obs = self.critics, self._temperature.value, steps["obs"], steps["next_obs"]
        draw = self.draw(next_obs)
        later = critics.lowest(np.concatenate([next_obs, draw.point], 1), target=True) - temperature * draw.log_prob
        error = critics.regress(steps["inputs"], steps["reward"] + steps["discount"] * later)
        self._critic_optimiser.step(spent)

        draw = self.draw(obs)
        _, slope = critics.lowest_and_slope(np.concatenate([obs, draw.point], 1))
        draw.backward(slope[:, obs.shape[1] :] / -len(obs), temperature)
        self._optimiser.step(spent)
        entropy = -float(draw.log_prob.sum()) / len(obs)
        self._temperature.update(entropy)
        return {"entropy": entropy, "temperature": temperature, "value_loss": error}
