"""SEditor (Yu et al. 2022): one policy seeks reward, and another edits its actions to keep them safe."""

import math
from typing import ClassVar

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from handrail.agents.neural import ACTOR_RATES, CRITIC_RATES, DISCOUNTS, MULTIPLIER_RATES, Optimiser
from handrail.agents.off_policy import OffPolicy, OffPolicyConfig
from handrail.core.config import Share
from handrail.core.protocols import TaskSpec
from handrail.core.sizes import Rows, StepCount
from handrail.core.trajectories import Trajectories
from handrail.learning.advantages import gae
from handrail.learning.bounded import EditedPolicy
from handrail.learning.critics import Temperatures
from handrail.learning.normalizer import Normalizer
from handrail.learning.penalties import Lagrange
from handrail.learning.replay import Columns

_ENTROPY_TARGET = math.log(0.2)  # for each dimension: that of a uniform draw from a tenth of the box
_MAX_SIGNAL = 10.0  # standard deviations


class SeditorConfig(OffPolicyConfig):
    type: str = "seditor"
    steps: StepCount | None = 200_000
    rows: Rows = 16
    update_every: PositiveInt | None = 5
    steps_per_update: PositiveFloat = 80
    batch: PositiveInt = 32
    sequence_steps: PositiveInt = 8
    entropy_weight: PositiveFloat = 0.003
    reward_scale: PositiveFloat = 0.05  # of both signals, once standardised
    lam: Share = 0.95
    cost_gamma: Share = 0.99
    editor_learning_rate: PositiveFloat = 1e-3
    multiplier: PositiveFloat = 1.0  # at the start
    multiplier_learning_rate: PositiveFloat = 0.01
    # Taking the mean off every reward changes the task where episodes can end: reaching a goal stops paying
    centre_signals: bool = False

    @property
    def sampled_steps(self) -> int:
        return self.batch * self.sequence_steps


def step_limit(episode_limit: float, horizon: int) -> float:
    """The cost of a step that adds up to `episode_limit`: the thesis's equation 6.2, where that is a probability."""
    return 1 - (1 - episode_limit) ** (1 / horizon) if episode_limit < 1 else episode_limit / horizon


def editor_gain(proposal_value: Tensor, value: Tensor, safety: Tensor, multiplier: float) -> Tensor:
    """An edit is charged for the reward that it loses, earns nothing for reward that it adds, and seeks safety."""
    return (multiplier * safety - (proposal_value - value).relu()) / (1 + multiplier)


class Seditor(OffPolicy):
    Settings = SeditorConfig
    stateful = ("_proposer_optimiser", "_editor_optimiser", "_temperatures", "_penalty", "_signals")
    constrained = True
    search_space: ClassVar = {
        "gamma": DISCOUNTS,
        "cost_gamma": {"same_as": "gamma"},  # the original has one discount
        "learning_rate": ACTOR_RATES,
        "editor_learning_rate": ACTOR_RATES,
        "critic_learning_rate": CRITIC_RATES,
        "multiplier_learning_rate": MULTIPLIER_RATES,
    }
    policy: EditedPolicy

    def __init__(self, config: SeditorConfig, spec: TaskSpec) -> None:
        self.policy = policy = EditedPolicy(config.policy, spec.observations, spec.actions, spec.horizon)
        super().__init__(config, policy, n_signals=2)  # the reward, and minus the cost
        self._config, self._limit = config, step_limit(spec.cost_limit, spec.horizon)
        self._proposer_optimiser = Optimiser(policy.proposer, config)
        self._editor_optimiser = Optimiser(policy.editor, config, policy.editor, config.editor_learning_rate)
        target = _ENTROPY_TARGET * policy.dims
        self._temperatures = Temperatures(2, config.entropy_weight, target, config.entropy_learning_rate)
        self._penalty = Lagrange(config.multiplier, config.multiplier_learning_rate, soft=True)
        self._signals = Normalizer(2, 2)

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        if not self.policy.warming_up:
            self._penalty.update(batch.violated[batch.live].mean() - self._limit)
        return super().update(batch, spent) | {"multiplier": self._penalty.multiplier}

    def _learn(self, spent: float) -> dict[str, float]:
        config, policy, critics = self._config, self.policy, self.critics
        steps = self._replay.sample(config.batch, config.sequence_steps, config.rows)
        obs = torch.from_numpy(steps["obs"]).flatten(0, 1)
        error = ((critics(obs, policy.unit(steps["action"]).flatten(0, 1)) - self._returns(steps)) ** 2).mean()
        self._critic_optimiser.descend(error, spent)

        proposer_weight, editor_weight = self._temperatures.values
        proposal, entropy = policy.proposer(obs)
        value = critics(obs, policy.edited(obs, proposal)[0])[0].amin(0)
        self._proposer_optimiser.descend(-value.mean() - proposer_weight * entropy, spent)

        with torch.no_grad():
            proposal = policy.proposer(obs)[0]
            unedited = critics(obs, proposal)[0].amin(0)
        action, editor_entropy = policy.edited(obs, proposal)
        value, safety = critics(obs, action).amin(1)
        gain = editor_gain(unedited, value, safety, self._penalty.multiplier)
        self._editor_optimiser.descend(-gain.mean() - editor_weight * editor_entropy, spent)
        self._temperatures.update(entropy, editor_entropy)
        return {"entropy": entropy.item(), "editor_entropy": editor_entropy.item(), "value_loss": error.item()}

    @torch.no_grad()
    def _returns(self, steps: Columns) -> Tensor:
        """[signal, 1, step]: TD(lambda) targets along the sequences, with no entropy term."""
        config, shape, scale = self._config, steps["stops"].shape, self._signals
        signals = torch.from_numpy(np.stack([steps["reward"], -1.0 * steps["violated"]], -1)).flatten(0, 1)
        scale.observe(signals.numpy())
        signals = scale(signals) if config.centre_signals else signals / scale.scale.hypot(scale.mean)
        # Clipping an uncentred reward would make a crash cheaper than driving on.
        signals[:, 0 if config.centre_signals else 1 :].clamp_(-_MAX_SIGNAL, _MAX_SIGNAL)
        signals = config.reward_scale * signals
        next_obs = torch.from_numpy(steps["next_obs"]).flatten(0, 1)
        action = self.policy.edited(next_obs, self.policy.proposer(next_obs)[0])[0]
        later = self.critics(next_obs, action, target=True).amin(1).numpy().reshape(2, *shape)
        targets = []
        for signal, following, gamma in zip(signals.T.numpy(), later, (config.gamma, config.cost_gamma), strict=True):
            value = np.roll(following, 1, 0)  # where a run starts this is no value of that step, and it cancels
            arguments = signal.reshape(shape), value, following, steps["terminated"], steps["stops"]
            targets.append(value + gae(*arguments, gamma=gamma, lam=config.lam))
        return torch.from_numpy(np.reshape(targets, (2, 1, -1))).float()
