"""Small torch networks run and differentiated in NumPy, on the same weights.

On a minibatch of a few hundred steps, torch spends several times longer dispatching operations and recording them
than on the arithmetic. A `gradient` is the loss's, with respect to an array of the same shape.
"""

from functools import cached_property, singledispatch
from typing import Protocol

import numpy as np
from numba import njit
from scipy.special import ndtr
from torch import nn


class Layer(Protocol):
    def forward(self, x: np.ndarray) -> np.ndarray: ...

    def backward(self, x: np.ndarray, y: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The gradient of `x` from that of `y`. Overwrites the `grad` of any weights, and may overwrite `gradient`."""


# In NumPy, each of these would take several passes, or a call for each row.
@njit(cache=True)
def _add_to_rows(y: np.ndarray, bias: np.ndarray, rectify: bool) -> None:
    for i in range(y.shape[0]):
        for j in range(y.shape[1]):
            total = y[i, j] + bias[j]
            y[i, j] = np.float32(0) if rectify and total < 0 else total


@njit(cache=True)
def sum_rows(x: np.ndarray, total: np.ndarray) -> None:
    for j in range(x.shape[1]):
        total[j] = 0
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            total[j] += x[i, j]


@njit(cache=True)
def _through_tanh(y: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    for i in range(y.shape[0]):
        for j in range(y.shape[1]):
            gradient[i, j] *= np.float32(1) - y[i, j] * y[i, j]
    return gradient


@njit(cache=True)
def _through_relu(y: np.ndarray, gradient: np.ndarray) -> None:
    for i in range(y.shape[0]):
        for j in range(y.shape[1]):
            gradient[i, j] = np.float32(0) if y[i, j] <= 0 else gradient[i, j]


class _Weighted:
    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self.weights = [weight.detach().numpy() for weight in module.parameters()]

    @cached_property
    def grads(self) -> list[np.ndarray]:
        """The `Optimiser` sets these aside, so a policy that only acts has none."""
        return [weight.grad.numpy() for weight in self._module.parameters() if weight.grad is not None]


class Linear(_Weighted):
    rectified = False  # it also does the ReLU that follows it

    def forward(self, x: np.ndarray) -> np.ndarray:
        y = x.dot(self.weights[0].T)
        _add_to_rows(y, self.weights[1], self.rectified)
        return y

    def learn(self, x: np.ndarray, y: np.ndarray, gradient: np.ndarray) -> None:
        if self.rectified:
            _through_relu(y, gradient)
        gradient.T.dot(x, self.grads[0])
        sum_rows(gradient, self.grads[1])

    def through(self, y: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        if self.rectified:
            _through_relu(y, gradient)
        return gradient.dot(self.weights[0])

    def backward(self, x: np.ndarray, y: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        self.learn(x, y, gradient)
        return gradient.dot(self.weights[0])


class _Tanh:
    def forward(self, x: np.ndarray) -> np.ndarray:
        return np.tanh(x)

    def backward(self, x: np.ndarray, y: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return _through_tanh(y, gradient)


class _Gelu:
    def forward(self, x: np.ndarray) -> np.ndarray:
        return x * ndtr(x)

    def backward(self, x: np.ndarray, y: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return gradient * (ndtr(x) + x * np.exp(-0.5 * x * x) * (2 * np.pi) ** -0.5)


class _LayerNorm(_Weighted):
    def forward(self, x: np.ndarray) -> np.ndarray:
        return self._standard(x)[0] * self.weights[0] + self.weights[1]

    def backward(self, x: np.ndarray, y: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        z, spread = self._standard(x)
        self.grads[0][:], self.grads[1][:] = (gradient * z).sum(0), gradient.sum(0)
        gradient = gradient * self.weights[0]
        return (gradient - gradient.mean(1, keepdims=True) - z * (gradient * z).mean(1, keepdims=True)) / spread

    def _standard(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centred = x - x.sum(1, keepdims=True) / x.shape[1]
        spread = np.sqrt((centred * centred).sum(1, keepdims=True) / x.shape[1] + self._module.eps)
        return centred / spread, spread


@singledispatch
def layers_of(module: nn.Module) -> list[Layer]:
    raise TypeError(f"{module} has no NumPy form.")


@layers_of.register
def _in_turn(parts: nn.Sequential) -> list[Layer]:
    layers: list[Layer] = []
    for part in parts:
        if isinstance(part, nn.ReLU) and isinstance(last := layers[-1], Linear):
            last.rectified = True
        else:
            layers += layers_of(part)
    return layers


layers_of.register(nn.Linear, lambda module: [Linear(module)])
layers_of.register(nn.LayerNorm, lambda module: [_LayerNorm(module)])
layers_of.register(nn.Tanh, lambda module: [_Tanh()])
layers_of.register(nn.GELU, lambda module: [_Gelu()])


class Chain:
    """Modules applied in turn to float32 [N, F]. It follows changes made to their weights in place.

    An `inner` chain reads another's outputs, so its inputs' gradient is wanted too.
    """

    def __init__(self, *modules: nn.Module, inner: bool = False) -> None:
        self._layers, self._inner = [layer for module in modules for layer in layers_of(module)], inner

    def __call__(self, x: np.ndarray) -> np.ndarray:
        for layer in self._layers:
            x = layer.forward(x)
        return x

    def trace(self, x: np.ndarray) -> list[np.ndarray]:
        """The inputs, then each layer's outputs."""
        trace = [x]
        for layer in self._layers:
            trace.append(layer.forward(trace[-1]))
        return trace

    def backward(self, trace: list[np.ndarray], gradient: np.ndarray) -> np.ndarray:
        """Set the weights' `grad` from the outputs' gradient. Only an inner chain's result is its inputs' gradient."""
        for i in range(len(self._layers) - 1, -1, -1):
            layer = self._layers[i]
            if i == 0 and not self._inner and isinstance(layer, Linear):
                layer.learn(trace[0], trace[1], gradient)
            else:
                gradient = layer.backward(trace[i], trace[i + 1], gradient)
        return gradient

    def through(self, trace: list[np.ndarray], gradient: np.ndarray) -> np.ndarray:
        """The inputs' gradient alone, where the weights of linear layers are held fixed."""
        for layer, x, y in zip(self._layers[::-1], trace[-2::-1], trace[::-1], strict=False):
            gradient = layer.through(y, gradient) if isinstance(layer, Linear) else layer.backward(x, y, gradient)
        return gradient

    def regress(self, x: np.ndarray, target: np.ndarray, weight: float) -> tuple[np.ndarray, np.ndarray]:
        """`backward` for `weight` times the mean squared error of one output. Returns the errors [N] as well."""
        trace = self.trace(x)
        error = trace[-1] - target[:, None]
        return error[:, 0], self.backward(trace, error * (2 * weight / len(x)))
