"""A running mean and spread."""

import numpy as np
import torch
from torch import Tensor, nn


class Normalizer(nn.Module):
    """Standardises the first `n_observed` of `width` columns by all that `observe` has been shown."""

    mean: Tensor
    scale: Tensor
    sums: Tensor

    def __init__(self, width: int, n_observed: int) -> None:
        super().__init__()
        self.frozen = False  # it then observes nothing
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("sums", torch.zeros(3, n_observed, dtype=torch.float64))  # of powers 0, 1 and 2

    def observe(self, values: np.ndarray) -> None:
        if self.frozen:
            return
        n = self.sums.shape[1]
        observed, (count, total, squares) = values[:, :n].astype(float), self.sums.numpy()
        count += len(observed)
        total += observed.sum(0)
        squares += np.square(observed, out=observed).sum(0)
        variance = squares / count - (total / count) ** 2
        variance[variance < 1e-12] = 1
        self.mean.numpy()[:n], self.scale.numpy()[:n] = total / count, variance**0.5

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return (values - self.mean.numpy()) / self.scale.numpy()

    def forward(self, values: Tensor) -> Tensor:
        return torch.from_numpy(self.standardise(values.numpy()))

    def restore(self, standard: np.ndarray) -> np.ndarray:
        return standard * self.scale.numpy() + self.mean.numpy()
