"""A neural policy over Box actions: a Gaussian whose spread is learned but does not depend on the state."""

import numpy as np
import torch
from torch import Tensor, nn

from handrail.core.protocols import Moment
from handrail.core.seeding import step_normals
from handrail.learning.backprop import Linear, layers_of, sum_rows
from handrail.learning.policy import NeuralPolicy
from handrail.learning.terms import Terms, fast_gaussian_terms, trespass

MARGIN = 0.5  # in spreads: how far inside a correction's edge the mean should keep


class _Head(nn.Linear):
    """Gives the means, then the log spreads, in half-widths of the box from its centre."""

    def __init__(self, width: int, dims: int) -> None:
        super().__init__(width, dims)
        self.log_spread = nn.Parameter(torch.zeros(dims))

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.cat([super().forward(hidden), self.log_spread.expand(len(hidden), -1)], 1)


class _HeadLayer(Linear):
    def forward(self, x: np.ndarray) -> np.ndarray:
        dims = len(self.weights[2])
        y = np.empty((len(x), 2 * dims), np.float32)
        y[:, :dims], y[:, dims:] = super().forward(x), self.weights[2]
        return y

    def learn(self, x: np.ndarray, y: np.ndarray, gradient: np.ndarray) -> None:
        dims = len(self.weights[2])
        super().learn(x, y, gradient[:, :dims].copy())
        sum_rows(gradient[:, dims:].copy(), self.grads[2])

    def backward(self, x: np.ndarray, y: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        self.learn(x, y, gradient)
        return gradient[:, : len(self.weights[2])].dot(self.weights[0])


layers_of.register(_Head, lambda head: [_HeadLayer(head)])


class GaussianPolicy(NeuralPolicy):
    """Proposes any point, whatever the mask: the rollout moves it into the box, and into an allowed cell."""

    margin = MARGIN

    def _head(self, width: int) -> nn.Linear:
        return _Head(width, len(self.actions.edges))

    def _choose(self, outputs: np.ndarray, allowed: np.ndarray, moment: Moment) -> np.ndarray:
        dims = outputs.shape[1] // 2
        point = outputs[:, :dims]
        if not self.greedy:
            point = point + np.exp(outputs[:, dims:]) * step_normals(
                moment.key, moment.t // self.config.noise_steps, dims
            )
        return self.actions.centre + self.actions.half_width * point

    def _likeliest(self, outputs: np.ndarray) -> np.ndarray:
        point = self.actions.centre + self.actions.half_width * outputs[:, : outputs.shape[1] // 2].clip(-1, 1)
        return self.actions.nearest(point) if self.actions.lattice else point

    def sharpen(self, share: float) -> None:
        self.actor.get_parameter("log_spread").detach().add_(np.log(share))

    def set_spread(self, spread: np.ndarray) -> None:
        self.actor.get_parameter("log_spread").detach().numpy()[:] = np.log(spread)

    def terms_and_gradients(
        self, outputs: np.ndarray, allowed: np.ndarray, proposed: np.ndarray, corrected: np.ndarray | None = None
    ) -> Terms:
        """A correction leaves the distribution as it is, so only the leak reads the mask and the `corrected` points."""
        actions, gap = self.actions, np.zeros(proposed.shape)
        if not allowed.all():
            likeliest = self._likeliest(outputs)
            gap = (likeliest - actions.project(likeliest, allowed)[0]) / actions.half_width
        proposed = (proposed - actions.centre) / actions.half_width
        if corrected is not None:
            gap += trespass(outputs, proposed, (corrected - actions.centre) / actions.half_width, self.margin)
        return fast_gaussian_terms(outputs, proposed, gap)

    def divergence(self, old: Tensor, new: Tensor, allowed: Tensor) -> Tensor:
        (old_mean, old_log), (mean, log) = old.chunk(2, 1), new.chunk(2, 1)
        spread = ((2 * old_log).exp() + (old_mean - mean) ** 2) * (-2 * log).exp()
        return (log - old_log + 0.5 * (spread - 1)).sum(1).mean()
