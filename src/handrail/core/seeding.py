"""Random streams that depend on (seed, purpose, episode) and on nothing else.

Each episode has a 64-bit key, and its n-th draw is a hash of the key and n (the SplitMix64 generator).
So an episode is the same whichever row, batch or process runs it.
"""

import zlib

import numpy as np
from numba import njit

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def derive_seed(seed: int, purpose: str) -> int:
    """An independent 32-bit seed for one purpose."""
    return int(_sequence(seed, purpose).generate_state(1)[0])


def stream_key(seed: int, purpose: str) -> np.uint64:
    """The key from which `subkeys` draws the episode keys of one purpose."""
    return _sequence(seed, purpose).generate_state(1, np.uint64)[0]


def _sequence(seed: int, purpose: str) -> np.random.SeedSequence:
    return np.random.SeedSequence([seed, zlib.crc32(purpose.encode())])


@njit(cache=True)
def _bits(key: np.uint64, counter: int) -> np.uint64:
    z = key + (np.uint64(counter) + np.uint64(1)) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@njit(cache=True)
def subkeys(key: np.uint64, counters: np.ndarray) -> np.ndarray:
    keys = np.empty(len(counters), np.uint64)
    for i in range(len(counters)):
        keys[i] = _bits(key, counters[i])
    return keys


@njit(cache=True)
def uniform(key: np.uint64, counter: int) -> float:
    """One draw from the open interval (0, 1)."""
    return (np.float64(_bits(key, counter) >> np.uint64(12)) + 0.5) * 2.0**-52


@njit(cache=True)
def normals(keys: np.ndarray, count: int) -> np.ndarray:
    """The first `count` standard normal draws of each key, [len(keys), count], by Box and Muller."""
    draws = np.empty((len(keys), count))
    for row in range(len(keys)):
        for i in range(0, count, 2):
            radius = np.sqrt(-2.0 * np.log(uniform(keys[row], i)))
            angle = 2.0 * np.pi * uniform(keys[row], i + 1)
            draws[row, i] = radius * np.cos(angle)
            if i + 1 < count:
                draws[row, i + 1] = radius * np.sin(angle)
    return draws


@njit(cache=True)
def step_keys(keys: np.ndarray, t: np.ndarray) -> np.ndarray:
    """For each episode's key, a stream of its own for step `t`."""
    found = np.empty(len(keys), np.uint64)
    for row in range(len(keys)):
        found[row] = _bits(keys[row], t[row])
    return found


@njit(cache=True)
def step_normals(keys: np.ndarray, t: np.ndarray, count: int) -> np.ndarray:
    return normals(step_keys(keys, t), count)


@njit(cache=True)
def sample_allowed(logits: np.ndarray, allowed: np.ndarray, keys: np.ndarray, t: np.ndarray) -> np.ndarray:
    """One action a row, from the softmax of `logits` [B, A] over the allowed actions."""
    actions = np.zeros(len(keys), np.int64)
    weights = np.empty(logits.shape[1])
    for row in range(len(keys)):
        top, total = -np.inf, 0.0
        for a in range(len(weights)):
            if allowed[row, a]:
                top = max(top, logits[row, a])
        for a in range(len(weights)):
            weights[a] = np.exp(logits[row, a] - top) if allowed[row, a] else 0.0
            total += weights[a]
        left = uniform(keys[row], t[row]) * total
        for a in range(len(weights)):
            if allowed[row, a]:
                actions[row] = a
                left -= weights[a]
                if left < 0:
                    break
    return actions
