"""The network one step at a time, in numba. Each row keeps its last `context` keys and values in a ring."""

import numpy as np
from numba import njit
from torch import nn

from handrail.core.state import Stateful
from handrail.core.vector_math import exp32, f32
from handrail.filters.transformer.model import Network

_VECTOR = 32  # rings are read in multiples of this, so that no loop ends in a scalar tail
_FAST = {"reassoc", "contract", "nnan", "ninf", "nsz", "arcp"}
# A part that is called, not inlined, is optimised once when fresh and twice in the cached caller. Its sums
# would then round differently on an installation's first run.
_kernel = njit(fastmath=_FAST, error_model="numpy", forceinline=True)


@_kernel
def _linear(x: np.ndarray, layer: np.ndarray) -> np.ndarray:
    """`layer` holds the weights [in, out] with the bias as one more row."""
    y = np.dot(x, layer[:-1])
    for i in range(y.shape[0]):
        for j in range(y.shape[1]):
            y[i, j] += layer[-1, j]
    return y


@_kernel
def _add(x: np.ndarray, y: np.ndarray) -> None:
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            x[i, j] += y[i, j]


@_kernel
def _norm(x: np.ndarray) -> np.ndarray:
    y, width = np.empty_like(x), x.shape[1]
    for i in range(len(x)):
        mean, variance = f32(0), f32(0)
        for j in range(width):
            mean += x[i, j]
        mean /= f32(width)
        for j in range(width):
            variance += (x[i, j] - mean) * (x[i, j] - mean)
        scale = f32(1) / np.sqrt(variance / f32(width) + f32(1e-5))
        for j in range(width):
            y[i, j] = (x[i, j] - mean) * scale
    return y


@_kernel
def _activate(x: np.ndarray, gelu: bool) -> np.ndarray:
    flat = x.reshape(-1)
    if gelu:
        for j in range(len(flat)):
            z = flat[j]
            flat[j] = z / (f32(1) + exp32(f32(-1.59576912) * (z + f32(0.044715) * z * z * z)))
    else:
        for j in range(len(flat)):
            flat[j] = max(flat[j], f32(0))
    return x


@_kernel
def _attend(
    qkv: np.ndarray, rings: np.ndarray, rows: np.ndarray, t: np.ndarray, slopes: np.ndarray, context: int
) -> np.ndarray:
    """`rings` is [B, 2 * width, slots]: keys, then values, with time last so that loops run along it."""
    width = qkv.shape[1] // 3
    depth = width // len(slopes)
    scale = f32(1 / np.sqrt(depth))
    mixed = np.empty((len(rows), width), np.float32)
    age, weight = np.empty(rings.shape[2], np.float32), np.empty(rings.shape[2], np.float32)
    for i in range(len(rows)):
        ring, filled, slot = rings[rows[i]], min(t[rows[i]] + 1, context), t[rows[i]] % context
        for j in range(2 * width):
            ring[j, slot] = qkv[i, width + j]
        n = -(-filled // _VECTOR) * _VECTOR
        for s in range(n):
            age[s] = slot - s + (context if s > slot else 0)
        for head in range(len(slopes)):
            first, slope = head * depth, slopes[head]
            for s in range(n):
                weight[s] = -slope * age[s] if s < filled else f32(-1e30)
            for j in range(first, first + depth):
                query, keys = qkv[i, j] * scale, ring[j]
                for s in range(n):
                    weight[s] += query * keys[s]
            top, total = _largest(weight, n), f32(0)
            for s in range(n):
                weight[s] = exp32(weight[s] - top)
                total += weight[s]
            for j in range(first, first + depth):
                value, values = f32(0), ring[width + j]
                for s in range(n):
                    value += weight[s] * values[s]
                mixed[i, j] = value / total
    return mixed


@_kernel
def _largest(values: np.ndarray, n: int) -> np.float32:
    top = values[0]
    for s in range(n):
        top = values[s] if values[s] > top else top
    return top


@njit(cache=True, fastmath=_FAST, error_model="numpy")
def _forward(
    tokens: np.ndarray,
    numbers: np.ndarray,
    t: np.ndarray,
    live: np.ndarray,
    rings: np.ndarray,
    context: int,
    slopes: np.ndarray,
    gelu: bool,
    embedding: np.ndarray,
    projection: np.ndarray,
    qkv: np.ndarray,
    mix: np.ndarray,
    up: np.ndarray,
    down: np.ndarray,
    hidden: np.ndarray,
    output: np.ndarray,
) -> np.ndarray:
    rows = np.flatnonzero(live)
    x = np.empty((len(rows), numbers.shape[1]), np.float32)
    for i, row in enumerate(rows):
        for k in range(x.shape[1]):
            x[i, k] = numbers[row, k]
    x = np.dot(x, projection) if len(projection) else np.zeros((len(rows), embedding.shape[1]), np.float32)
    for i, row in enumerate(rows):
        for k in range(tokens.shape[1]):
            for j in range(x.shape[1]):
                x[i, j] += embedding[tokens[row, k], j]
    for layer in range(len(rings)):
        if context == 1:
            _add(x, _linear(_norm(x), mix[layer]))
        else:
            _add(x, _linear(_attend(_linear(_norm(x), qkv[layer]), rings[layer], rows, t, slopes, context), mix[layer]))
        _add(x, _linear(_activate(_linear(_norm(x), up[layer]), gelu), down[layer]))
    found = _linear(_activate(_linear(_norm(x), hidden), gelu), output)
    logits = np.zeros((len(live), found.shape[1]), np.float32)
    for i, row in enumerate(rows):
        for j in range(found.shape[1]):
            logits[row, j] = found[i, j]
    return logits


def _packed(layer: nn.Linear) -> np.ndarray:
    return np.ascontiguousarray(np.vstack([layer.weight.detach().numpy().T, layer.bias.detach().numpy()]))


class CachedNetwork(Stateful):
    stateful = ("_rings",)

    def __init__(self, network: Network, n_rows: int) -> None:
        embedding, blocks = network.embedding.detach().numpy(), network.blocks
        slots = -(-network.context // _VECTOR) * _VECTOR if network.context > 1 else 0
        qkv, mix, up, down = (
            np.stack([_packed(getattr(block, name)) for block in blocks]) for name in ("qkv", "mix", "up", "down")
        )
        if network.context == 1:  # a step attends to itself alone, so its values and their mix are one linear layer
            folded = qkv[:, :, 2 * embedding.shape[1] :] @ mix[:, :-1]
            folded[:, -1] += mix[:, -1]
            mix = folded
        self._rings = np.zeros((len(blocks), n_rows, 2 * embedding.shape[1], slots), np.float32)
        self._arguments: tuple = (
            *(network.context, network.slopes.numpy(), network.gelu),
            *(embedding, network.projection.detach().numpy(), qkv, mix, up, down),
            *(_packed(network.hidden), _packed(network.output)),
        )

    def __call__(self, tokens: np.ndarray, numbers: np.ndarray, t: np.ndarray, live: np.ndarray) -> np.ndarray:
        """Logits [B, A] for step `t` of each live row, given that its earlier steps came through here."""
        return _forward(tokens, numbers, t, live, self._rings, *self._arguments)
