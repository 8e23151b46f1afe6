"""The network one step at a time, in numba. Each row keeps its last `context` keys and values in a ring."""

import numpy as np
from numba import njit
from torch import nn

from handrail.core.simd import (
    INNER,
    LANES,
    aligned,
    count_from,
    exp,
    fma,
    full,
    if_less,
    item,
    largest,
    load,
    maximum,
    padded,
    store,
    total,
)
from handrail.core.state import Stateful
from handrail.filters.transformer.model import Network

_TILE = 6  # rows whose sums are under way at once
_part = njit(error_model="numpy", **INNER)


@_part
def _linear(x: np.ndarray, layer: np.ndarray, y: np.ndarray, n: int, add: bool) -> None:
    """Write the first `n` rows of `y`, or `add` to them. `layer` is as `_packed` gives it."""
    inputs, dx, dy = layer.shape[1] - 1, x.shape[1], y.shape[1]
    for panel in range(len(layer)):
        first = panel * (inputs + 1) * LANES
        for i in range(0, n, _TILE):
            a = b = c = d = e = f = load(layer, first + inputs * LANES)
            for k in range(inputs):
                weights, at = load(layer, first + k * LANES), i * dx + k
                a, b = fma(item(x, at), weights, a), fma(item(x, at + dx), weights, b)
                c, d = fma(item(x, at + 2 * dx), weights, c), fma(item(x, at + 3 * dx), weights, d)
                e, f = fma(item(x, at + 4 * dx), weights, e), fma(item(x, at + 5 * dx), weights, f)
            at = i * dy + panel * LANES
            for sums in (a, b, c, d, e, f):
                store(y, at, sums + load(y, at) if add else sums)
                at += dy


@_part
def _norm(x: np.ndarray, y: np.ndarray, n: int, width: int) -> None:
    """`x` is zero beyond `width`."""
    stride, share = x.shape[1], np.float32(1 / width)
    for i in range(0, n * stride, stride):
        sums = squares = full(0)
        for j in range(0, stride, LANES):
            sums += load(x, i + j)
        mean = total(sums) * share
        for j in range(0, stride, LANES):
            centred = if_less(count_from(j), width, load(x, i + j) - mean, 0)
            squares = fma(centred, centred, squares)
        scale = np.float32(1) / np.sqrt(total(squares) * share + np.float32(1e-5))
        for j in range(0, stride, LANES):
            store(y, i + j, (load(x, i + j) - mean) * scale)


@_part
def _activate(x: np.ndarray, n: int, gelu: bool) -> None:
    for at in range(0, n * x.shape[1], LANES):
        z = load(x, at)
        if gelu:
            store(x, at, z / (1 + exp(0 - maximum(1.59576912 * fma(0.044715 * z, z * z, z), -60))))
        else:
            store(x, at, maximum(z, 0))


@_part
def _attend(
    qkv: np.ndarray,
    rings: np.ndarray,
    mixed: np.ndarray,
    rows: np.ndarray,
    t: np.ndarray,
    slopes: np.ndarray,
    context: int,
    weight: np.ndarray,
) -> None:
    """`rings` is [B, 2 * width, slots]: keys, then values, with time last. `weight` is scratch, [heads, slots]."""
    width, slots, heads = rings.shape[1] // 2, rings.shape[2], len(slopes)
    depth = width // heads
    for i in range(len(rows)):
        row = rows[i]
        keys, filled, slot = row * 2 * width * slots, min(t[row] + 1, context), t[row] % context
        for j in range(2 * width):
            rings[row, j, slot] = qkv[i, width + j]
        for head in range(heads):
            top = full(-1e30)
            for s in range(0, filled, LANES):
                place = count_from(s)
                score = slopes[head] * (place - if_less(slot, place, slot + context, slot))
                for j in range(head * depth, (head + 1) * depth):
                    score = fma(item(qkv, i * qkv.shape[1] + j), load(rings, keys + j * slots + s), score)
                score = if_less(place, filled, score, -1e30)
                store(weight, head * slots + s, score)
                top = maximum(top, score)
            mixed[i, head * depth] = largest(top)
        for head in range(heads):  # apart from the last loop, so that the processor can overlap the heads
            sums, most = full(0), mixed[i, head * depth]
            for s in range(head * slots, head * slots + filled, LANES):
                store(weight, s, exp(load(weight, s) - most))
                sums += load(weight, s)
            share = np.float32(1) / total(sums)
            for j in range(head * depth, (head + 1) * depth):
                sums = full(0)
                for s in range(0, filled, LANES):
                    sums = fma(load(weight, head * slots + s), load(rings, keys + (width + j) * slots + s), sums)
                mixed[i, j] = total(sums) * share


@njit(cache=True, error_model="numpy")
def _forward(
    tokens: np.ndarray,
    numbers: np.ndarray,
    t: np.ndarray,
    rows: np.ndarray,
    logits: np.ndarray,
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
    inputs: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    wide: np.ndarray,
    head: np.ndarray,
    found: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Fills the `rows` of `logits`. The arrays from `inputs` on are scratch."""
    n, width, stride = len(rows), rings.shape[2] // 2, x.shape[1]
    write, add = np.bool_(False), np.bool_(True)  # a literal would have `_linear` compiled for each
    for i in range(n):
        for k in range(numbers.shape[1]):
            inputs[i, k] = numbers[rows[i], k]
    _linear(inputs, projection, x, n, write)
    for i in range(n):
        for k in range(tokens.shape[1]):
            for j in range(0, stride, LANES):
                store(x, i * stride + j, load(x, i * stride + j) + load(embedding, tokens[rows[i], k] * stride + j))
    for layer in range(len(rings)):
        _norm(x, y, n, width)
        if context > 1:
            _linear(y, qkv[layer], wide, n, write)
            _attend(wide, rings[layer], y, rows, t, slopes, context, weight)
        _linear(y, mix[layer], x, n, add)
        _norm(x, y, n, width)
        _linear(y, up[layer], wide, n, write)
        _activate(wide, n, gelu)
        _linear(wide, down[layer], x, n, add)
    _norm(x, y, n, width)
    _linear(y, hidden, head, n, write)
    _activate(head, n, gelu)
    _linear(head, output, found, n, write)
    for i in range(n):
        for j in range(logits.shape[1]):
            logits[rows[i], j] = found[i, j]


def _matrix(layer: nn.Linear) -> np.ndarray:
    """The weights [in, out], with the bias as one more row."""
    return np.vstack([layer.weight.detach().numpy().T, layer.bias.detach().numpy()])


def _zeros(*shape: int) -> np.ndarray:
    """With whole vectors along the last axis."""
    (array := aligned(*shape[:-1], padded(shape[-1]))).fill(0)
    return array


def _widened(array: np.ndarray) -> np.ndarray:
    (wider := _zeros(*array.shape))[..., : array.shape[-1]] = array
    return wider


def _packed(matrix: np.ndarray) -> np.ndarray:
    """[..., in + 1, out] as panels of outputs, [..., out / LANES, in + 1, LANES]."""
    return _widened(_widened(matrix).reshape(*matrix.shape[:-1], -1, LANES).swapaxes(-2, -3))


class CachedNetwork(Stateful):
    stateful = ("_rings",)

    def __init__(self, network: Network, n_rows: int) -> None:
        embedding, blocks, context = network.embedding.detach().numpy(), network.blocks, network.context
        width, self._n_outputs = embedding.shape[1], network.output.out_features
        qkv, mix, up, down = (
            np.stack([_matrix(getattr(block, name)) for block in blocks]) for name in ("qkv", "mix", "up", "down")
        )
        qkv[:, :, :width] /= np.sqrt(width // len(network.slopes))
        if context == 1:  # a step attends to itself alone, so its values and their mix are one linear layer
            folded = qkv[:, :, 2 * width :] @ mix[:, :-1]
            folded[:, -1] += mix[:, -1]
            mix = folded
        projection = np.vstack([network.projection.detach().numpy(), np.zeros(width)])
        layers = projection, qkv, mix, up, down, _matrix(network.hidden), _matrix(network.output)
        columns = len(projection), width, width, 4 * width, 2 * width, self._n_outputs
        self._rings = _zeros(len(blocks), n_rows, 2 * width, context * (context > 1))
        self._arguments: tuple = (
            *(context, network.slopes.numpy(), network.gelu, _widened(embedding), *map(_packed, layers)),
            *(_zeros(n_rows + _TILE, each) for each in columns),
            _zeros(len(network.slopes), context),
        )

    def __call__(self, tokens: np.ndarray, numbers: np.ndarray, t: np.ndarray, live: np.ndarray) -> np.ndarray:
        """Logits [B, A] for step `t` of each live row, given that its earlier steps came through here."""
        logits = np.zeros((len(live), self._n_outputs), np.float32)
        _forward(tokens, numbers, t, live.nonzero()[0], logits, self._rings, *self._arguments)
        return logits
