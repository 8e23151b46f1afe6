"""What SAC and SEditor share: a replay, a warm-up, critics with targets, and a pace of gradient steps."""

from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from handrail.agents.base import Agent, step_bytes
from handrail.agents.neural import NeuralConfig, Optimiser, quiet_overflow
from handrail.core.config import Share
from handrail.core.protocols import TaskSpec
from handrail.core.sizes import StepCount
from handrail.core.state import Names
from handrail.core.trajectories import Trajectories
from handrail.learning.bounded import BoundedPolicy
from handrail.learning.critics import TwinCritics
from handrail.learning.policy import PolicyConfig
from handrail.learning.replay import Columns, Replay

LEARNING_RATES = {"low": 1e-4, "high": 3e-3, "log": True}  # an actor's, for tuning
_STEPS_AT_ONCE = 8192  # are drawn from the replay, for as many gradient steps as they serve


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
    warm_up_steps: NonNegativeInt = 10_000  # of uniform actions, with no learning
    # In training, the noise is a sum of draws that last so many steps. Noise that is all new at each step, (1,),
    # cancels before it has moved a plant with inertia.
    noise_spans: tuple[StepCount, ...] = Field((1, 4, 16, 64), min_length=1, max_length=100)
    replay_steps: PositiveInt = 1_000_000
    steps_per_update: PositiveFloat = 1  # for each gradient step
    batch: PositiveInt = 64  # steps for SAC, and sequences for SEditor

    @model_validator(mode="after")
    def _plain_policy(self) -> Self:
        if self.policy.model_dump(exclude_defaults=True).keys() - {"hidden", "activation", "categories"}:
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
        "_rng",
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
        networks, self._rng = self.critics.networks, np.random.default_rng(int(torch.randint(2**62, ())))
        self._critic_optimiser = Optimiser(networks, config, networks, config.critic_learning_rate)
        self._statistics: dict[str, float] = {}
        policy.warming_up, policy.noise_spans = config.warm_up_steps > 0, config.noise_spans

    @quiet_overflow
    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        config, count = self._pace, int(batch.live.sum())
        self._replay.add(batch)
        self._seen += count
        self.policy.warming_up = self._seen < config.warm_up_steps
        self._due += min(count, max(0, self._seen - config.warm_up_steps)) / config.steps_per_update
        while batches := min(int(self._due), -(-_STEPS_AT_ONCE // config.sampled_steps)):
            self._due -= batches
            steps = self._sample(batches)
            steps["inputs"] = np.concatenate([steps["obs"], self.policy.unit(steps["action"])], -1)
            for i in range(batches):
                self._statistics = self._learn({name: column[i] for name, column in steps.items()}, spent)
                self.critics.target_weights.lerp_(self._critic_optimiser.vector, config.target_rate)
        return self._statistics

    def _sample(self, batches: int) -> Columns:
        """[batches, steps, ...] from the replay, with the `reward` as the critics learn it."""
        raise NotImplementedError

    def _learn(self, steps: Columns, spent: float) -> dict[str, float]:
        """One gradient step on one batch. Its `inputs` are the critics'."""
        raise NotImplementedError
