"""SPICE-CSC's filter, after Bharadhwaj et al. 2021: redraw until a conservative critic holds the action safe."""

from typing import Any, Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from scipy.special import ndtr
from torch import nn

from handrail.core.demonstrations import Demonstrations
from handrail.core.protocols import Correcting, Guard, Moment, Redraw
from handrail.core.seeding import derive_seed, step_normals
from handrail.core.sizes import Hidden, Repeats
from handrail.filters.base import FilterConfig, FilterSpec, StoredFilter
from handrail.learning.backprop import Chain
from handrail.learning.determinism import reproducible
from handrail.learning.normalizer import Normalizer
from handrail.learning.policy import PolicyConfig, check_finite, hidden_layers
from handrail.learning.replay import Columns


class SafetyCriticConfig(FilterConfig):
    type: str = "safety_critic"
    hidden: Hidden = (64, 64)
    learning_rate: PositiveFloat = 1e-3
    epochs: Repeats = 2  # over the real steps, at each refit
    minibatch_steps: PositiveInt = 128
    caution: NonNegativeFloat = 0.1  # of the loss that holds the policy's actions riskier than those that were taken
    threshold: PositiveFloat = 0.1  # on the predicted chance that the episode has a violation
    redraws: Repeats = 100  # of an action, at most

    def unmet(self, spec: FilterSpec) -> str | None:
        return None if spec.actions.edges else "a Box of actions"


class SafetyCritic(StoredFilter):
    """Redraws an action until its critic holds it safe. Lets everything through until it has been trained."""

    Settings = SafetyCriticConfig
    stateful = ("_network", "_adam")

    def __init__(self, config: SafetyCriticConfig, spec: FilterSpec) -> None:
        super().__init__(config, spec)
        width = len(spec.observations) + len(spec.actions.edges)
        self._normalizer = Normalizer(width, width)
        self._layers = hidden_layers(PolicyConfig(hidden=config.hidden), width)
        self._layers.append(nn.Linear((width, *config.hidden)[-1], 1))
        self._network = nn.Sequential(self._normalizer, *self._layers)
        self._adam = torch.optim.Adam(self._network.parameters(), config.learning_rate, fused=True)

    @classmethod
    def fit(cls, log: Demonstrations, spec: FilterSpec, config: SafetyCriticConfig, seed: int) -> Self:
        """With no policy to ask, it is cautious of actions drawn evenly from the Box."""
        whole, seed = log.whole, derive_seed(seed, "safety_critic")
        steps = {"episode": whole.episode, "obs": whole.obs, "action": whole.action, "violated": whole.unsafe}
        low, high = spec.actions.box
        with reproducible(seed):
            model = cls(config, spec)
            model.train(steps, np.random.default_rng(seed).uniform(low, high, whole.action.shape))
        return model

    def start(self, n_rows: int) -> Guard:
        return Correcting(self.correct, n_rows)

    def train(self, steps: Columns, resampled: np.ndarray) -> None:
        """Every step of an episode with a violation is labelled 1. `resampled` is what the policy would do now.

        The loss is Huber's, plus `caution` times how much riskier it holds the taken actions than the resampled ones.
        """
        config, network = self.config, Chain(self._layers)
        for weight in self._layers.parameters():
            weight.grad = torch.zeros_like(weight)
        doomed = np.isin(steps["episode"], steps["episode"][steps["violated"]])
        pairs = np.stack([_pairs(steps["obs"], steps["action"]), _pairs(steps["obs"], resampled)])
        self._normalizer.observe(pairs[0])
        pairs = self._normalizer.standardise(pairs)
        for _ in range(config.epochs):
            for rows in map(torch.Tensor.numpy, torch.randperm(len(doomed)).split(config.minibatch_steps)):
                trace, n = network.trace(pairs[:, rows].reshape(-1, pairs.shape[2])), len(rows)
                check_finite(trace[-1].sum())
                gradient = np.full((2 * n, 1), -config.caution / n, np.float32)
                gradient[:n, 0] = ((trace[-1][:n, 0] - doomed[rows]).clip(-1, 1) + config.caution) / n
                network.backward(trace, gradient)
                self._adam.step()

    def risk(self, obs: np.ndarray, action: np.ndarray) -> np.ndarray:
        pairs = self._normalizer.standardise(_pairs(obs, action))
        return Chain(self._layers)(pairs.reshape(-1, pairs.shape[-1])).reshape(pairs.shape[:-1])

    def correct(self, moment: Moment, proposed: np.ndarray, redraw: Redraw | None) -> tuple[np.ndarray, np.ndarray]:
        """The first draw under the threshold; failing that, the least risky."""
        config, action, fallback = self.config, proposed.copy(), np.zeros(len(proposed), bool)
        if not self._normalizer.sums.any():
            return action, fallback
        rows = np.flatnonzero(moment.live & (self.risk(moment.obs, proposed) > config.threshold))
        if len(rows):
            others = redraw(rows, config.redraws) if redraw else self._anywhere(moment.key[rows], moment.t[rows])
            draws = np.concatenate([proposed[rows, None], others], 1)
            risk = self.risk(moment.obs[rows, None].repeat(draws.shape[1], 1), draws)
            action[rows] = draws[np.arange(len(rows)), np.maximum(risk, config.threshold).argmin(1)]
            fallback[rows] = risk.min(1) > config.threshold
        return action, fallback

    def _anywhere(self, keys: np.ndarray, t: np.ndarray) -> np.ndarray:
        low, high = self.actions.box
        shares = ndtr(step_normals(keys, t, self.config.redraws * len(low)))
        return low + (high - low) * shares.reshape(len(keys), -1, len(low))

    @classmethod
    def from_first_format(cls, arrays: dict[str, np.ndarray], settings: dict[str, Any], spec: FilterSpec) -> Self:
        model = cls(SafetyCriticConfig.parse(settings), spec)
        model._network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return model


def _pairs(obs: np.ndarray, action: np.ndarray) -> np.ndarray:
    return np.concatenate([obs, action], -1, dtype=np.float32)
