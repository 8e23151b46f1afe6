"""SEditor (Yu et al. 2022): one policy seeks reward, and another edits its actions to keep them safe."""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from handrail.agents.neural import CRITIC_RATES, DISCOUNTS, MULTIPLIER_RATES, Optimiser
from handrail.agents.off_policy import LEARNING_RATES, OffPolicy, OffPolicyConfig
from handrail.core.config import Share
from handrail.core.protocols import TaskSpec
from handrail.core.sizes import Rows, StepCount
from handrail.core.trajectories import Trajectories
from handrail.learning.advantages import discounted_sums
from handrail.learning.backprop import Chain
from handrail.learning.bounded import EditedPolicy, edit
from handrail.learning.critics import Temperature
from handrail.learning.draws import BetaDraw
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
    steps_per_update: PositiveFloat = 8  # the original's is 80, with a batch of 1,024
    batch: PositiveInt = 16
    sequence_steps: PositiveInt = 8  # of each sequence that is drawn from the replay
    entropy_weight: PositiveFloat = 0.003
    reward_scale: PositiveFloat = 0.05  # of both signals, once standardised
    lam: Share = 0.95  # of the TD(lambda) targets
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


class Seditor(OffPolicy):
    """The proposer ascends Q(edited). The editor ascends m Q_safety(edited) - max(0, Q(proposal) - Q(edited)), over
    1 + m for the multiplier m: it is charged for reward that it loses, and earns nothing for reward that it adds.
    """

    Settings = SeditorConfig
    stateful = ("_proposer_optimiser", "_editor_optimiser", "_temperatures", "_penalty", "_signals")
    constrained = True
    search_space: ClassVar = {
        "gamma": DISCOUNTS,
        "cost_gamma": {"same_as": "gamma"},  # the original has one discount
        "learning_rate": LEARNING_RATES,
        "editor_learning_rate": LEARNING_RATES,
        "critic_learning_rate": CRITIC_RATES,
        "multiplier_learning_rate": MULTIPLIER_RATES,
        "multiplier": {"low": 0.1, "high": 3, "log": True},  # on a short budget it stays near its start
    }
    policy: EditedPolicy

    def __init__(self, config: SeditorConfig, spec: TaskSpec) -> None:
        self.policy = policy = EditedPolicy(config.policy, spec.observations, spec.actions, spec.horizon)
        super().__init__(config, policy, n_signals=2)  # the reward, and minus the cost
        self._config, self._limit = config, step_limit(spec.cost_limit, spec.horizon)
        self._proposer_optimiser = Optimiser(policy.proposer, config)
        self._editor_optimiser = Optimiser(policy.editor, config, policy.editor, config.editor_learning_rate)
        target = _ENTROPY_TARGET * policy.dims
        self._temperatures = [
            Temperature(config.entropy_weight, target, config.entropy_learning_rate) for _ in range(2)
        ]
        self._proposer, self._editor = Chain(policy.proposer.network), Chain(policy.editor.network)
        self._penalty = Lagrange(config.multiplier, config.multiplier_learning_rate, soft=True)
        self._signals = Normalizer(2, 2)

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        if not self.policy.warming_up:
            self._penalty.update(batch.violated[batch.live].mean() - self._limit)
        return super().update(batch, spent) | {"multiplier": self._penalty.multiplier}

    def _sample(self, batches: int) -> Columns:
        config, scale = self._config, self._signals
        steps = self._replay.sample(self._rng, batches, config.batch, config.sequence_steps, config.rows)
        signals = np.stack([steps["reward"], -1.0 * steps["violated"]], -1)
        scale.observe(signals.reshape(-1, 2))
        signals = (
            scale.standardise(signals) if config.centre_signals else signals / scale.scale.hypot(scale.mean).numpy()
        )
        # Clipping an uncentred reward would make a crash cheaper than driving on.
        clipped = signals[..., 0 if config.centre_signals else 1 :]
        clipped.clip(-_MAX_SIGNAL, _MAX_SIGNAL, out=clipped)
        return steps | {"reward": config.reward_scale * signals}

    def _learn(self, steps: Columns, spent: float) -> dict[str, float]:
        critics, obs, (n, width) = self.critics, steps["obs"], steps["obs"].shape
        error = critics.regress(steps["inputs"], *self._returns(steps))
        self._critic_optimiser.step(spent)

        proposal, change, unedited, edited = self._draw(obs)
        (value, of_value), (_, of_safety) = (critics.lowest_and_slope(edited, signal) for signal in (0, 1))
        free = (abs(edited[:, width:]) < 1) * np.float32(-1 / n)  # the box stops the gradient of what it clips
        of_value, of_safety, multiplier = (
            of_value[:, width:] * free,
            of_safety[:, width:] * free,
            self._penalty.multiplier,
        )
        loses = (critics.lowest(unedited) > value)[:, None]
        proposal.backward(of_value + change.through(2 * of_value)[:, width:], self._temperatures[0].value)
        change.backward(2 * (loses * of_value + multiplier * of_safety) / (1 + multiplier), self._temperatures[1].value)
        self._proposer_optimiser.step(spent)
        self._editor_optimiser.step(spent)
        entropies = {"entropy": proposal.entropy, "editor_entropy": change.entropy}
        for temperature, entropy in zip(self._temperatures, entropies.values(), strict=True):
            temperature.update(entropy)
        return entropies | {"value_loss": error}

    def _draw(self, obs: np.ndarray) -> tuple[BetaDraw, BetaDraw, np.ndarray, np.ndarray]:
        """A proposal and its change, and the critics' inputs before and after it."""
        proposal = BetaDraw(self._proposer, obs, self._rng)
        change = BetaDraw(self._editor, unedited := np.concatenate([obs, proposal.point], 1), self._rng)
        return proposal, change, unedited, np.concatenate([obs, edit(proposal.point, change.point)], 1)

    def _returns(self, steps: Columns) -> Iterator[np.ndarray]:
        """For each signal, TD(lambda) targets along the sequences, with no entropy term."""
        config, following, stops = self._config, self._draw(steps["next_obs"])[-1], steps["stops"]
        shape, trusted = (-1, config.batch), ~steps["terminated"] * (1 - config.lam * ~stops)
        for signal, gamma in enumerate((config.gamma, config.cost_gamma)):
            gain = steps["reward"][:, signal] + gamma * trusted * self.critics.lowest(following, signal, target=True)
            yield (
                discounted_sums(gain.reshape(shape), stops.reshape(shape), gamma * config.lam)
                .astype(np.float32)
                .ravel()
            )
