"""A running mean and spread."""

import torch
from torch import Tensor, nn


class Normalizer(nn.Module):
    """Standardises the first `n_observed` of `width` columns by all that `observe` has been shown."""

    mean: Tensor
    scale: Tensor
    sums: Tensor

    def __init__(self, width: int, n_observed: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("sums", torch.zeros(3, n_observed, dtype=torch.float64))  # of powers 0, 1 and 2

    def observe(self, values: Tensor) -> None:
        n = self.sums.shape[1]
        observed, (count, total, squares) = values[:, :n].double().numpy(), self.sums.numpy()
        count += len(observed)
        total += observed.sum(0)
        squares += (observed**2).sum(0)
        variance = squares / count - (total / count) ** 2
        variance[variance < 1e-12] = 1
        self.mean.numpy()[:n], self.scale.numpy()[:n] = total / count, variance**0.5

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.scale

    def restore(self, standard: Tensor) -> Tensor:
        return standard * self.scale + self.mean
