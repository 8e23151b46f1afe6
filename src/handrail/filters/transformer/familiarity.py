"""Whether a history resembles the demonstrations.

It is judged on the inputs, since a network is often most confident far from its data.
A step is unfamiliar if its summary is far from the demonstrated ones, if its categories were never demonstrated where
they recur, or if the model reads the step's number and no demonstration was that long.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numba import njit

from handrail.core.seeding import subkeys
from handrail.core.simd import LANES, fma, full, largest, load, padded
from handrail.core.state import Stateful
from handrail.core.traces import Traces
from handrail.filters.transformer.tokens import Tokenizer

_LANDMARKS = 2048
_MAX_NOVELTY = 0.01  # where more steps than this show a one-off combination of categories, a new one is no news


@njit(cache=True)
def _distances(points: np.ndarray, panels: np.ndarray, enough: float) -> np.ndarray:
    """Each point's distance to the nearest landmark, or to the first one found within `enough`."""
    found, width = np.empty(len(points)), points.shape[1]
    for i in range(len(points)):
        least = np.inf
        for panel in range(len(panels)):
            squares = full(0)
            for d in range(width):
                gap = load(panels, (panel * width + d) * LANES) - points[i, d]
                squares = fma(gap, gap, squares)
            least = min(least, -largest(0 - squares))
            if least <= enough * enough:
                break
        found[i] = np.sqrt(least)
    return found


def combinations(tokenizer: Tokenizer, obs: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row's categorical columns."""
    categories = tokenizer.observations.categories(obs)
    return subkeys(np.uint64(0), categories.ravel()).reshape(categories.shape).sum(1)


class HistorySummaries(Stateful):
    """A history in a few numbers: the numeric observation and, for a model that looks back, recent averages."""

    stateful = ("_traces",)

    def __init__(self, tokenizer: Tokenizer, context: int, n_rows: int) -> None:
        n_numbers = len(tokenizer.mean)
        self._traces = Traces([max(1, context / 4)], n_rows, n_numbers) if context > 1 and n_numbers else None
        self._kept = n_numbers + bool(tokenizer.action_tokens)

    def __call__(self, numbers: np.ndarray, last_action: np.ndarray, live: np.ndarray | None = None) -> np.ndarray:
        """[T * B, F] from numbers [T, B, N] and the actions before them [T, B]."""
        if self._traces:
            averages = self._traces.advance(numbers, last_action, live)[:, :, 0, : self._kept]
            numbers = np.concatenate([numbers, averages], 2)
        return numbers.reshape(last_action.size, -1)


@dataclass(frozen=True)
class Familiarity:
    scale: np.ndarray  # [F]
    landmarks: np.ndarray  # [M, F]: scaled summaries of demonstrated steps
    known: np.ndarray  # sorted hashes of the demonstrated combinations of categories; empty to accept any

    @classmethod
    def fit(cls, tokenizer: Tokenizer, obs: np.ndarray, summaries: np.ndarray, rng: np.random.Generator) -> Self:
        spread = summaries.std(0)
        scale = np.where(spread > 0, spread, np.float32(1))
        landmarks = summaries[rng.permutation(len(summaries))[:_LANDMARKS]] / scale
        known, counts = np.unique(combinations(tokenizer, obs), return_counts=True)
        telling = len(tokenizer.observations.categorical) and np.sum(counts == 1) <= _MAX_NOVELTY * len(obs)
        return cls(scale, landmarks, known if telling else known[:0])

    @cached_property
    def _panels(self) -> np.ndarray:
        """[M / LANES, F, LANES]. The last is filled up with the first landmarks."""
        size, width = padded(len(self.landmarks)), len(self.scale)
        filled = self.landmarks.take(range(size), 0, mode="wrap").reshape(size // LANES, LANES, width)
        return np.ascontiguousarray(filled.swapaxes(1, 2), np.float32)

    def radius(self, held_out: np.ndarray, share: float) -> float:
        """The distance from the landmarks within which `share` of the held-out summaries lie."""
        sample = held_out[:: 1 + len(held_out) // 20_000]
        return float(np.quantile(_distances(sample / self.scale, self._panels, 0.0), share, method="higher"))

    def unfamiliar(
        self, tokenizer: Tokenizer, obs: np.ndarray, step: np.ndarray, summaries: np.ndarray, radius: float
    ) -> np.ndarray:
        strange = _distances(summaries / self.scale, self._panels, radius) > radius
        if len(self.known):
            seen = combinations(tokenizer, obs)
            strange |= self.known.take(self.known.searchsorted(seen), mode="clip") != seen
        if tokenizer.clock_tokens:
            strange |= step >= tokenizer.clock_tokens
        return strange
