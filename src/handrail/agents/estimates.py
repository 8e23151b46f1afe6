"""What the on-policy agents share: critics, and a batch's advantages for reward and cost."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from handrail.agents.neural import NeuralConfig
from handrail.agents.warm import WarmConfig, WarmStart
from handrail.core.config import Config, Share
from handrail.core.demonstrations import Demonstrations
from handrail.core.protocols import TaskSpec
from handrail.core.sizes import Repeats, Rows, StepCount
from handrail.core.state import Stateful
from handrail.core.trajectories import CORRECTED, Trajectories
from handrail.learning.advantages import discounted_sums, gae, standardised
from handrail.learning.backprop import Chain
from handrail.learning.gaussian import GaussianPolicy
from handrail.learning.normalizer import Normalizer
from handrail.learning.policy import NeuralPolicy, hidden_layers
from handrail.learning.terms import LOG_PROB


class OnPolicyConfig(NeuralConfig):
    steps: StepCount | None = 100_000
    rows: Rows = 16
    update_every: PositiveInt | None = 128
    epochs: Repeats = 4  # over each batch
    minibatch_steps: PositiveInt = 512  # with `policy.noise_steps`, only the steps of the draws count
    lam: Share = 0.95  # of the generalised advantages
    value_target: Literal["gae", "rewards_to_go"] = "gae"  # the second is an undiscounted sum
    standardise: bool | Literal["advantages"] = True  # true: the reward's advantages, and the critics' targets
    critic_learning_rate: PositiveFloat | None = None  # never annealed; null shares the actor's optimiser
    critic_decay: NonNegativeFloat = 0.0  # times the critics' squared weights, added to their loss
    warm: WarmConfig = WarmConfig()


class CostConfig(Config):
    """For the agents that keep an episode's expected violations under the task's `cost_limit`."""

    cost_gamma: Share = 0.99  # the cost's discount
    recent_episodes: PositiveInt = 50  # the cost is the mean of the last batch's episodes, or at least this many


class Samples(NamedTuple):
    """The steps of a batch at which the policy drew its action."""

    inputs: np.ndarray  # standardised features
    allowed: np.ndarray
    proposed: np.ndarray
    log_prob: np.ndarray
    advantage: np.ndarray
    target: np.ndarray  # of the critic, on its own scale
    cost_advantage: np.ndarray | None = None  # centred, and in units of cost
    cost_target: np.ndarray | None = None
    corrected: np.ndarray | None = None  # what became of `proposed`, under a filter that corrects points

    def minibatches(self, size: int) -> Iterator["Samples"]:
        order = torch.randperm(len(self.inputs)).numpy()
        for rows in np.array_split(order, -(-len(order) // size)):
            yield Samples._make(None if column is None else column.take(rows, 0) for column in self)


class Estimator(Stateful):
    """Owns an agent's policy and critics. Only a `CostConfig` gets a critic for the cost."""

    stateful = ("critics", "_features", "_returns", "_cost_returns", "_recent")

    def __init__(self, config: OnPolicyConfig, spec: TaskSpec) -> None:
        kind = GaussianPolicy if spec.continuous else NeuralPolicy
        self.policy = kind(config.policy, spec.observations, spec.actions, spec.horizon)
        self.critics = nn.ModuleList(filter(None, [self.policy.critic_trunk, self.policy.critic]))
        self._config, self._cost_limit, self._lam = config, spec.cost_limit, config.lam
        self.noise_steps = config.policy.noise_steps if spec.continuous else 1
        self._features = self.policy.features(config.rows)
        self._returns, self._cost_returns = Normalizer(1, 1), Normalizer(1, 1)
        self._recent = np.zeros((0, 2))
        if isinstance(config, CostConfig):
            head = nn.Linear(self.policy.critic.in_features, 1)
            for weight in head.parameters():  # until a violation is seen, the cost's advantages are exactly zero
                nn.init.zeros_(weight)
            layers = hidden_layers(config.policy, len(self.policy.normalizer.mean))
            self._cost_critic: nn.Module = nn.Sequential(*layers, head)
            self.critics.append(self._cost_critic)

    @property
    def excess(self) -> float | None:
        """The recent episodes' mean violations, less the limit; None until one has finished."""
        return self._recent[:, 1].mean() - self._cost_limit if len(self._recent) else None

    @property
    def episode_samples(self) -> float:
        return (self._recent[:, 0].mean() if len(self._recent) else self.policy.horizon) / self.noise_steps

    def critic(self) -> Chain:
        """The reward's. A shared one reads the actor's last hidden layer, and any other the inputs."""
        return Chain(self.policy.value_network, inner=self._config.policy.shared)

    def cost_critic(self) -> Chain:
        return Chain(self._cost_critic)

    def warm_start(self, log: Demonstrations, *, guarded: bool = False) -> None:
        config, start = self._config, WarmStart(self._config.warm, self.policy, log, guarded=guarded)
        start.clone()
        self._lam = config.warm.lam
        scaled, least = config.standardise is True, float(config.value_target != "gae")  # the least discount
        start.value(
            self.policy.value_network, start.reward, self._returns if scaled else None, max(least, config.gamma)
        )
        if isinstance(config, CostConfig):
            start.value(
                self._cost_critic, start.cost, self._cost_returns if scaled else None, max(least, config.cost_gamma)
            )

    def prepare(self, batch: Trajectories) -> Samples:
        config, policy, live = self._config, self.policy, batch.live
        features = self._features.advance(batch.obs, batch.t, batch.last_action)
        policy.normalizer.observe(seen := features[live])
        seen = policy.normalizer.standardise(seen)
        # Noise that lasts several steps is one choice, judged where it was drawn. A short batch still has a sample.
        drawn = live & (batch.t % self.noise_steps == 0)
        drawn[0] = live[0]
        inputs, allowed, proposed = seen[drawn[live]], batch.allowed[drawn], batch.proposed[drawn]

        # Within an episode the next value is the next step's. Where the record stops, it must be computed.
        stops = batch.ended | ~np.roll(live, -1, 0)
        stops[-1] = True
        at = stops & live
        action = batch.action[at] if batch.action.ndim == 2 else policy.actions.index(batch.action[at])
        following = self._features.following(features[at], batch.next_obs[at], batch.t[at], action)
        last = policy.normalizer.standardise(following)

        def estimate(signal: np.ndarray, critic: Chain, scale: Normalizer, gamma: float) -> tuple[np.ndarray, ...]:
            value = np.zeros(live.shape)
            value[live] = scale.restore(critic(seen)[:, 0])
            next_value = np.roll(value, -1, 0)
            next_value[at] = scale.restore(critic(last)[:, 0])
            found = gae(signal, value, next_value, batch.terminated, stops, gamma=gamma, lam=self._lam)
            returns = found + value if config.value_target == "gae" else discounted_sums(signal, stops, 1.0)
            advantage, target = (x[drawn].astype(np.float32) for x in (found, returns))
            if config.standardise is True:
                scale.observe(target[:, None])
            return advantage, scale.standardise(target)

        critic = Chain(policy.trunk, policy.critic) if config.policy.shared else self.critic()
        advantage, target = estimate(batch.reward, critic, self._returns, config.gamma)
        if config.standardise:
            advantage = standardised(advantage)
        advantage = config.credit(advantage, batch)
        log_prob = policy.terms_and_gradients(Chain(policy.trunk, policy.actor)(inputs), allowed, proposed)[0][LOG_PROB]
        corrected = batch.action[drawn] if CORRECTED in batch.extras and proposed.ndim == 2 else None
        steps = Samples(inputs, allowed, proposed, log_prob, advantage, target, corrected=corrected)
        if not isinstance(config, CostConfig):
            return steps
        kept = max(config.recent_episodes, len(batch.finished))
        self._recent = np.concatenate([self._recent, batch.finished])[-kept:]
        advantage, target = estimate(batch.violated * 1.0, self.cost_critic(), self._cost_returns, config.cost_gamma)
        return steps._replace(cost_advantage=advantage - advantage.mean(), cost_target=target)
