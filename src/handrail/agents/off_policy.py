"""What SAC and SEditor share: a replay, a warm-up, critics with targets, and a pace of gradient steps."""

from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from handrail.agents.base import Agent, step_bytes
from handrail.agents.neural import NeuralConfig, Optimiser
from handrail.core.config import Share
from handrail.core.protocols import TaskSpec
from handrail.core.state import Names
from handrail.core.trajectories import Trajectories
from handrail.learning.bounded import BoundedPolicy
from handrail.learning.critics import TwinCritics
from handrail.learning.policy import PolicyConfig
from handrail.learning.replay import Replay


class OffPolicyConfig(NeuralConfig):
    policy: PolicyConfig = PolicyConfig(activation="relu")  # the critics have the same layers
    reward_scale: PositiveFloat = 0.02  # keeps values small enough for a critic to reach in few updates
    anneal: bool = False
    gradient_clip: PositiveFloat | None = None
    entropy_weight: PositiveFloat = 0.02  # at the start; it is then tuned to hold the entropy at a target
    entropy_learning_rate: PositiveFloat = 1e-3
    blocked_weight: Literal[0] = 0  # they learn from the corrected actions, and have no loss on the mask
    critic_learning_rate: PositiveFloat = 1e-3
    target_rate: Share = 0.02  # at which the target critics follow
    warm_up_steps: NonNegativeInt = 4000  # of uniform actions, with no learning
    replay_steps: PositiveInt = 1_000_000
    steps_per_update: PositiveFloat = 32  # for each gradient step
    batch: PositiveInt = 256  # steps for SAC, and sequences for SEditor

    @model_validator(mode="after")
    def _plain_policy(self) -> Self:
        if self.policy.traces or self.policy.clock or self.policy.shared or self.policy.layer_norm:
            raise ValueError("An off-policy agent's policy takes only hidden and activation: unset the rest.")
        return self

    def memory(self, spec: TaskSpec) -> dict[str, int]:
        step = step_bytes(spec)
        return super().memory(spec) | {
            "replay_steps": self.replay_steps * step,
            "batch, any sequence_steps, or policy.hidden": self.sampled_steps * (step + 32 * sum(self.policy.hidden)),
        }

    @property
    def sampled_steps(self) -> int:
        """For one gradient step."""
        return self.batch

    def unmet(self, spec: TaskSpec) -> str | None:
        return None if spec.continuous else "continuous actions: a Box, with env.continuous not false"


class OffPolicy(Agent):
    stateful: Names = (
        "policy.warming_up",
        "critics",
        "critics.targets",
        "_critic_optimiser",
        "_replay",
        "_seen",
        "_due",
        "_statistics",
    )

    policy: BoundedPolicy

    def __init__(self, config: OffPolicyConfig, policy: BoundedPolicy, n_signals: int) -> None:
        self._pace, self._seen, self._due = config, 0, 0.0
        self._replay, self.policy = Replay(config.replay_steps), policy
        self.critics = TwinCritics(config.policy, len(policy.observations) + policy.dims, n_signals)
        self._critic_optimiser = Optimiser(self.critics, config, self.critics, config.critic_learning_rate)
        self._statistics: dict[str, float] = {}
        policy.warming_up = config.warm_up_steps > 0

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        config, count = self._pace, int(batch.live.sum())
        self._replay.add(batch)
        self._seen += count
        self.policy.warming_up = self._seen < config.warm_up_steps
        self._due += min(count, max(0, self._seen - config.warm_up_steps)) / config.steps_per_update
        while self._due >= 1:
            self._due -= 1
            self._statistics = self._learn(spent)
            self.critics.follow(config.target_rate)
        return self._statistics

    def _learn(self, spent: float) -> dict[str, float]:
        """One gradient step on a sample of the replay."""
        raise NotImplementedError
