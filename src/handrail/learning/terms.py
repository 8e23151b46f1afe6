"""What the policy losses are made of: a step's log probability, entropy and leak, in that order.

Each is written twice. The torch function defines the three [3, N]. Its fast twin, which training runs, returns them
with their gradients with respect to the policy's outputs [3, N, outputs].
"""

import math

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.distributions import Categorical, Normal

from handrail.core.vector_math import exp32, f32

Terms = tuple[np.ndarray, np.ndarray]
LOG_PROB, ENTROPY, LEAK = range(3)
_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


def masked_terms(logits: Tensor, allowed: Tensor, action: Tensor) -> Tensor:
    """The log probability and the entropy are those under the mask.

    The leak is minus the log of the probability that the unmasked policy keeps to the mask. Without a loss on
    it, the logits of blocked actions are never trained, and the policy is unsafe once the filter is removed.
    """
    masked = Categorical(logits=logits.masked_fill(~allowed, -1e9))
    leak = -(logits.softmax(1) * allowed).sum(1).log()
    return torch.stack([masked.log_prob(action), masked.entropy(), leak])


@njit(cache=True, error_model="numpy")
def fast_masked_terms(logits: np.ndarray, allowed: np.ndarray, action: np.ndarray) -> Terms:
    n, width = logits.shape
    terms, gradients = np.empty((3, n), np.float32), np.empty((3, n, width), np.float32)
    masked, free = np.empty(width, np.float32), np.empty(width, np.float32)
    for i in range(n):
        top = top_allowed = f32(-np.inf)
        for a in range(width):
            top = max(top, logits[i, a])
            top_allowed = max(top_allowed, logits[i, a] if allowed[i, a] else top_allowed)
        for a in range(width):
            masked[a] = exp32(logits[i, a] - top_allowed) * allowed[i, a]
            free[a] = exp32(logits[i, a] - top)
        total, free_total, entropy = masked.sum(), free.sum(), f32(0)
        log_total = np.log(total)
        for a in range(width):
            masked[a] /= total
            entropy -= masked[a] * (logits[i, a] - top_allowed - log_total)
        for a in range(width):
            gradients[LOG_PROB, i, a] = f32(a == action[i]) - masked[a]
            gradients[ENTROPY, i, a] = -masked[a] * (logits[i, a] - top_allowed - log_total + entropy)
            gradients[LEAK, i, a] = free[a] / free_total - masked[a]
        terms[LOG_PROB, i] = logits[i, action[i]] - top_allowed - log_total
        terms[ENTROPY, i] = entropy
        terms[LEAK, i] = top - top_allowed + (np.log(free_total) - log_total)
    return terms, gradients


def trespass(outputs: np.ndarray, proposed: np.ndarray, corrected: np.ndarray, margin: float) -> np.ndarray:
    """A gap [N, dims] for `gaussian_terms`, from corrections. All points are in half-widths from the Box's centre.

    A filter moves a proposal as little as it must. So the plane through the corrected point, square to that move,
    is an edge of what it allows. The gap runs from the plane to the mean, once that is moved `margin` spreads outwards.
    It is zero on the allowed side, and where nothing was corrected.
    """
    mean, log_spread = np.split(outputs, 2, 1)
    move = proposed.clip(-1, 1) - corrected
    length = np.linalg.norm(move, axis=1, keepdims=True)
    outwards = move * (length > 1e-6) / length.clip(1e-6)
    edgy = (mean + margin * np.exp(log_spread) * outwards).clip(-1, 1)
    return outwards * ((edgy - corrected) * outwards).sum(1, keepdims=True).clip(0)


def gaussian_terms(outputs: Tensor, proposed: Tensor, gap: Tensor) -> Tensor:
    """`outputs` holds the means, then the log spreads. `proposed` and `gap` [N, dims] are in the means' units.

    The leak is half the squared `gap`, in spreads, from the nearest allowed action to the likeliest. It pulls on
    the mean alone, and as hard where the mean lies beyond the box.
    """
    mean, log_spread = outputs.chunk(2, 1)
    normal, goal = Normal(mean, log_spread.exp()), mean.detach() - gap
    leak = 0.5 * ((mean - goal) / normal.scale.detach()) ** 2
    return torch.stack([normal.log_prob(proposed), normal.entropy(), leak]).sum(2)


@njit(cache=True)
def fast_gaussian_terms(outputs: np.ndarray, proposed: np.ndarray, gap: np.ndarray) -> Terms:
    n, dims = proposed.shape
    terms, gradients = np.zeros((3, n), np.float32), np.zeros((3, n, 2 * dims), np.float32)
    for i in range(n):
        for d in range(dims):
            log_spread = outputs[i, dims + d]
            precision = np.exp(-log_spread)
            z, beyond = (proposed[i, d] - outputs[i, d]) * precision, gap[i, d] * precision
            terms[LOG_PROB, i] -= 0.5 * z * z + log_spread + _LOG_ROOT_2PI
            terms[ENTROPY, i] += log_spread + 0.5 + _LOG_ROOT_2PI
            terms[LEAK, i] += 0.5 * beyond * beyond
            gradients[LOG_PROB, i, d], gradients[LOG_PROB, i, dims + d] = z * precision, z * z - 1
            gradients[ENTROPY, i, dims + d] = 1
            gradients[LEAK, i, d] = beyond * precision
    return terms, gradients
