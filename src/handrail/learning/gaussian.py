"""A neural policy over Box actions: a Gaussian whose spread is learned but does not depend on the state."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from handrail.core.protocols import Moment
from handrail.core.seeding import step_normals
from handrail.core.spaces import Actions, Observations
from handrail.learning.policy import NeuralPolicy, PolicyConfig

_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


class _Head(nn.Linear):
    """Gives the means, then the log spreads, in half-widths of the box from its centre."""

    def __init__(self, width: int, dims: int) -> None:
        super().__init__(width, dims)
        self.log_spread = nn.Parameter(torch.zeros(dims))

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.cat([super().forward(hidden), self.log_spread.expand(len(hidden), -1)], 1)


class GaussianPolicy(NeuralPolicy):
    """Proposes any point, whatever the mask: the rollout moves it into the box, and into an allowed cell."""

    FILE = "gaussian_policy.safetensors"

    def __init__(self, config: PolicyConfig, observations: Observations, actions: Actions, horizon: int) -> None:
        super().__init__(config, observations, actions, horizon)
        self._centre, self._half = (torch.tensor(x, dtype=torch.float32) for x in (actions.centre, actions.half_width))

    def _head(self, width: int) -> nn.Linear:
        return _Head(width, len(self.actions.edges))

    def _choose(self, outputs: np.ndarray, allowed: np.ndarray, moment: Moment) -> np.ndarray:
        dims = outputs.shape[1] // 2
        point = outputs[:, :dims]
        if not self.greedy:
            point = point + np.exp(outputs[:, dims:]) * step_normals(moment.key, moment.t, dims)
        return self.actions.centre + self.actions.half_width * point

    def _likeliest(self, outputs: np.ndarray) -> np.ndarray:
        return self.actions.centre + self.actions.half_width * outputs[:, : outputs.shape[1] // 2].clip(-1, 1)

    def terms(self, outputs: Tensor, allowed: Tensor, proposed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A correction leaves the distribution as it is, so only the leak reads the mask.

        The leak is half the squared distance, in spreads, from the likeliest action to the nearest allowed one.
        """
        mean, log_spread = outputs.chunk(2, 1)
        precision = (-log_spread).exp()
        z = ((proposed.float() - self._centre) / self._half - mean) * precision
        log_prob = -(0.5 * z**2 + log_spread + _LOG_ROOT_2PI).sum(1)
        entropy = (log_spread + (0.5 + _LOG_ROOT_2PI)).sum(1)
        if allowed.numpy().all():
            return log_prob, entropy, torch.zeros_like(entropy)
        likeliest = self._likeliest(outputs.detach().numpy())
        gap = (likeliest - self.actions.project(likeliest, allowed.numpy())[0]) / self.actions.half_width
        # Measured from the clipped mean, yet it must also pull on a mean that lies beyond the box.
        beyond = (mean - mean.detach() + torch.from_numpy(gap).float()) * precision.detach()
        return log_prob, entropy, 0.5 * (beyond**2).sum(1)

    def divergence(self, old: Tensor, new: Tensor, allowed: Tensor) -> Tensor:
        (old_mean, old_log), (mean, log) = old.chunk(2, 1), new.chunk(2, 1)
        spread = ((2 * old_log).exp() + (old_mean - mean) ** 2) * (-2 * log).exp()
        return (log - old_log + 0.5 * (spread - 1)).sum(1).mean()
