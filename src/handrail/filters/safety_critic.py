"""SPICE-CSC's shield, after Bharadhwaj et al. 2021: redraw until a conservative critic holds the action safe."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from handrail.core.config import Config
from handrail.core.files import load_model, save_model
from handrail.core.protocols import Moment, Redraw, TaskSpec
from handrail.core.sizes import Hidden, Repeats
from handrail.filters.correcting import CorrectingShield
from handrail.learning.determinism import reproducible
from handrail.learning.normalizer import Normalizer
from handrail.learning.policy import PolicyConfig, check_finite, hidden_layers
from handrail.learning.replay import Columns

FORMAT_VERSION = 1


class SafetyCriticConfig(Config):
    hidden: Hidden = (64, 64)
    learning_rate: PositiveFloat = 1e-3
    epochs: Repeats = 2  # over the real steps, at each refit
    minibatch_steps: PositiveInt = 128
    caution: NonNegativeFloat = 0.1  # of the loss that holds the policy's actions riskier than those that were taken
    threshold: PositiveFloat = 0.1  # on the predicted chance that the episode has a violation
    redraws: Repeats = 100


class SafetyCritic(CorrectingShield):
    stateful = ("_network", "_adam")
    FILE = "safety_critic.safetensors"

    def __init__(self, spec: TaskSpec, config: SafetyCriticConfig) -> None:
        super().__init__(spec)
        self.config, width = config, len(spec.observations) + len(spec.actions.edges)
        self._normalizer = Normalizer(width, width)
        layers = hidden_layers(PolicyConfig(hidden=config.hidden), width)
        self._network = nn.Sequential(self._normalizer, *layers, nn.Linear((width, *config.hidden)[-1], 1))
        self._adam = torch.optim.Adam(self._network.parameters(), config.learning_rate, fused=True)

    def fit(self, steps: Columns, resampled: np.ndarray) -> None:
        """Every step of an episode with a violation is labelled 1. `resampled` is what the policy would do now."""
        doomed = torch.from_numpy(np.isin(steps["episode"], steps["episode"][steps["violated"]])).float()
        taken, drawn = _pairs(steps["obs"], steps["action"]), _pairs(steps["obs"], resampled)
        self._normalizer.observe(taken.numpy())
        for _ in range(self.config.epochs):
            for rows in torch.randperm(len(taken)).split(self.config.minibatch_steps):
                known, guessed = self._network(torch.stack([taken[rows], drawn[rows]]))[..., 0]
                loss = functional.huber_loss(known, doomed[rows]) + self.config.caution * (known - guessed).mean()
                check_finite(loss.item())
                self._adam.zero_grad()
                loss.backward()
                self._adam.step()

    @torch.inference_mode()
    def risk(self, obs: np.ndarray, action: np.ndarray) -> np.ndarray:
        return self._network(_pairs(obs, action))[..., 0].numpy()

    def correct(self, moment: Moment, proposed: np.ndarray, redraw: Redraw) -> tuple[np.ndarray, np.ndarray]:
        """The first draw under the threshold; failing that, the least risky."""
        config, action, fallback = self.config, proposed.copy(), np.zeros(len(proposed), bool)
        if not self._normalizer.sums.any():
            return action, fallback
        rows = np.flatnonzero(moment.live & (self.risk(moment.obs, proposed) > config.threshold))
        if len(rows):
            draws = np.concatenate([proposed[rows, None], redraw(rows, config.redraws)], 1)
            risk = self.risk(moment.obs[rows, None].repeat(draws.shape[1], 1), draws)
            action[rows] = draws[np.arange(len(rows)), np.maximum(risk, config.threshold).argmin(1)]
            fallback[rows] = risk.min(1) > config.threshold
        return action, fallback

    def save(self, folder: Path) -> None:
        arrays = {name: weight.numpy() for name, weight in self._network.state_dict().items()}
        save_model(folder / self.FILE, FORMAT_VERSION, arrays, self.config.model_dump())

    @classmethod
    def load(cls, folder: Path, spec: TaskSpec) -> Self:
        arrays, saved = load_model(folder / cls.FILE, FORMAT_VERSION)
        with reproducible(0):  # leaves the caller's random state alone
            shield = cls(spec, SafetyCriticConfig.parse(saved))
        shield._network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return shield


def _pairs(obs: np.ndarray, action: np.ndarray) -> Tensor:
    return torch.from_numpy(np.concatenate([obs, action], -1, dtype=np.float32))
