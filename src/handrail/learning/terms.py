"""What the policy losses are made of: a step's log probability, entropy and leak, in that order.

Each function returns the three [3, N], and their derivatives with respect to the policy's outputs [3, N, outputs].
"""

import math

import numpy as np
from numba import njit

from handrail.core.vector_math import exp32, f32

Terms = tuple[np.ndarray, np.ndarray]
LOG_PROB, ENTROPY, LEAK = range(3)
_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


@njit(cache=True, error_model="numpy")
def masked_terms(logits: np.ndarray, allowed: np.ndarray, action: np.ndarray) -> Terms:
    """The log probability and the entropy are those under the mask.

    The leak is minus the log of the probability that the unmasked policy keeps to the mask. Without a loss on
    it, the logits of blocked actions are never trained, and the policy is unsafe once the filter is removed.
    """
    n, width = logits.shape
    terms, slopes = np.empty((3, n), np.float32), np.empty((3, n, width), np.float32)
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
            slopes[LOG_PROB, i, a] = f32(a == action[i]) - masked[a]
            slopes[ENTROPY, i, a] = -masked[a] * (logits[i, a] - top_allowed - log_total + entropy)
            slopes[LEAK, i, a] = free[a] / free_total - masked[a]
        terms[LOG_PROB, i] = logits[i, action[i]] - top_allowed - log_total
        terms[ENTROPY, i] = entropy
        terms[LEAK, i] = top - top_allowed + (np.log(free_total) - log_total)
    return terms, slopes


@njit(cache=True)
def gaussian_terms(outputs: np.ndarray, proposed: np.ndarray, gap: np.ndarray) -> Terms:
    """`outputs` holds the means, then the log spreads. `proposed` and `gap` [N, dims] are in the means' units.

    The leak is half the squared `gap`, in spreads, from the nearest allowed action to the likeliest. It pulls on
    the mean alone, and as hard where the mean lies beyond the box.
    """
    n, dims = proposed.shape
    terms, slopes = np.zeros((3, n), np.float32), np.zeros((3, n, 2 * dims), np.float32)
    for i in range(n):
        for d in range(dims):
            log_spread = outputs[i, dims + d]
            precision = np.exp(-log_spread)
            z, beyond = (proposed[i, d] - outputs[i, d]) * precision, gap[i, d] * precision
            terms[LOG_PROB, i] -= 0.5 * z * z + log_spread + _LOG_ROOT_2PI
            terms[ENTROPY, i] += log_spread + 0.5 + _LOG_ROOT_2PI
            terms[LEAK, i] += 0.5 * beyond * beyond
            slopes[LOG_PROB, i, d], slopes[LOG_PROB, i, dims + d] = z * precision, z * z - 1
            slopes[ENTROPY, i, dims + d] = 1
            slopes[LEAK, i, d] = beyond * precision
    return terms, slopes
