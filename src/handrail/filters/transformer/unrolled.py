"""The network over whole sequences on the CPU, with its gradient written out. `model.py` is its slow twin.

The sequences lie end to end, and arrays are [feature, step], so that every loop is long and nothing is padding.
Each part gives its output, and the function from that output's gradient to its input's.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from handrail.core.simd import LANES, aligned, padded
from handrail.filters.transformer.attention import attend, attend_backward
from handrail.filters.transformer.model import Network

Step = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]
Part = Callable[[np.ndarray], Step]
_quiet = np.errstate(over="ignore", invalid="ignore")  # what overflows reaches the loss, and is reported as divergence


def unrolled(network: Network, tokens: np.ndarray, numbers: np.ndarray, position: np.ndarray) -> Tensor:
    """Logits [N, A] from tokens [N, K] and numbers [N, F]. A sequence starts wherever `position` is 0."""
    run = _Pass(network, tokens, numbers, position, keep=torch.is_grad_enabled())
    return _Recorded.apply(run, *run.weights)


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: "_Pass", *weights: Tensor) -> Tensor:
        ctx.run = run
        return torch.from_numpy(run.forward())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.run.backward(gradients[0].numpy())


class _Pass:
    def __init__(
        self, network: Network, tokens: np.ndarray, numbers: np.ndarray, position: np.ndarray, *, keep: bool
    ) -> None:
        self._network, self._keep, self._count = network, keep, len(position)
        self._n = padded(self._count) | LANES  # rows a power of two apart would evict each other from the cache
        rows = np.minimum(np.arange(self._n), self._count - 1)
        self._tokens, self._numbers, self._position = tokens[rows], numbers[rows], position[rows].astype(np.float32)
        self._ones = np.ones(self._n, np.float32)
        self._grads: dict[Tensor, np.ndarray] = {}
        self.weights = list(network.parameters())

    @_quiet
    def forward(self) -> np.ndarray:
        network, tokens = self._network, self._tokens
        starts = np.arange(0, tokens.size + 1, tokens.shape[1])
        shape = self._n, len(network.embedding)
        self._present = csr_array((np.ones(tokens.size, np.float32), tokens.ravel(), starts), shape)
        x = (self._present @ _array(network.embedding) + self._numbers.dot(_array(network.projection))).T.copy()
        self._blocks = []
        for block in network.blocks:
            for first, between, last in ((block.qkv, self._attend, block.mix), (block.up, self._activate, block.down)):
                y, back = self._branch(x, first, [between], last)
                x += y
                self._blocks.append(back)
        logits, self._head = self._branch(x, network.hidden, [self._activate, self._drop], network.output)
        return logits.T[: self._count].copy()

    @_quiet
    def backward(self, of_logits: np.ndarray) -> list[Tensor]:
        network, gradient = self._network, np.zeros((of_logits.shape[1], self._n), np.float32)
        gradient[:, : self._count] = of_logits.T
        gradient = self._head(gradient)
        while self._blocks:
            gradient += self._blocks.pop()(gradient)
        self._grads[network.embedding] = self._present.T @ gradient.T
        self._grads[network.projection] = self._numbers.T @ gradient.T
        return [torch.from_numpy(self._grads.pop(weight)) for weight in self.weights]

    def _branch(self, x: np.ndarray, first: Any, between: list[Part], last: Any) -> Step:
        parts: list[Part] = [_norm, partial(self._linear, first), *between, partial(self._linear, last)]
        backs = []
        for part in parts:
            x, back = part(x)
            backs += [back] * self._keep

        def backward(gradient: np.ndarray) -> np.ndarray:
            while backs:
                gradient = backs.pop()(gradient)
            return gradient

        return x, backward

    def _linear(self, layer: nn.Linear, x: np.ndarray) -> Step:
        weight, grads, ones = _array(layer.weight), self._grads, self._ones
        y = np.matmul(weight, x, aligned(len(weight), self._n))
        y += _array(layer.bias)[:, None]

        def backward(gradient: np.ndarray) -> np.ndarray:
            grads[layer.weight], grads[layer.bias] = gradient @ x.T, gradient @ ones
            return weight.T @ gradient

        return y, backward

    def _attend(self, qkv: np.ndarray) -> Step:
        slopes, n, width = self._network.slopes.numpy(), self._n, len(qkv) // 3
        ages = min(self._network.context, int(self._position.max()) + 1)
        weights, mixed = aligned(len(slopes) if self._keep else 1, ages + 1, n), aligned(width, n)
        attend(qkv, self._position, slopes, weights, mixed)

        def backward(gradient: np.ndarray) -> np.ndarray:
            longer, found = aligned(width + 1, n), aligned(3 * width, n)
            longer[:-1], longer[-1] = gradient, 0
            attend_backward(qkv, weights, longer, aligned(ages + 1, n), found)
            return found

        return mixed, backward

    def _activate(self, x: np.ndarray) -> Step:
        z, aten = torch.from_numpy(x), torch.ops.aten
        if self._network.gelu:
            y, slope = functional.gelu(z, approximate="tanh"), partial(aten.gelu_backward, approximate="tanh")
        else:
            y, slope = z.relu_(), partial(aten.threshold_backward, threshold=0)
        return y.numpy(), lambda gradient: slope(torch.from_numpy(gradient), z).numpy()

    def _drop(self, x: np.ndarray) -> Step:
        dropout: Any = self._network.between[1]
        if not (dropout.training and dropout.p):
            return x, lambda gradient: gradient
        kept = dropout(torch.ones(x.shape[::-1])).numpy().T
        return x * kept, lambda gradient: gradient * kept


def _array(weight: Tensor) -> np.ndarray:
    return weight.detach().numpy()


def _norm(x: np.ndarray) -> Step:
    mean = np.full(len(x), 1 / len(x), np.float32).dot
    y = x - mean(x)
    scale = 1 / np.sqrt(mean(y * y) + np.float32(1e-5))
    y *= scale

    def backward(gradient: np.ndarray) -> np.ndarray:
        gradient -= y * mean(gradient * y) + mean(gradient)
        gradient *= scale
        return gradient

    return y, backward
