"""Demonstrations as the network reads them: split into parts, cut into pieces, and batched."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import TooFewDemonstrations
from handrail.core.seeding import derive_seed
from handrail.filters.transformer.config import TransformerConfig
from handrail.filters.transformer.model import Network
from handrail.filters.transformer.unrolled import unrolled

TRAINING, VALIDATION, CALIBRATION = range(3)
_MIN_STEPS = 20
MIN_UNITS = 20  # with fewer episodes than this, stretches of episodes are held out
PIECE = 512  # scored steps in one sequence, at most


def split(demos: Demonstrations, config: TransformerConfig, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """For each step, its part and its unit. Units go whole into one part, and are episodes if enough."""
    if len(demos) < _MIN_STEPS:
        raise TooFewDemonstrations(f"The demonstrations hold only {len(demos)} steps. Most tasks need thousands.")
    unit = demos.episode if demos.n_episodes >= MIN_UNITS else np.arange(len(demos)) * MIN_UNITS // len(demos)
    n_units = int(unit[-1]) + 1
    held = [max(1, round(share * n_units)) for share in (config.validation_share, config.calibration_share)]
    parts = np.repeat([TRAINING, VALIDATION, CALIBRATION], [n_units - sum(held), *held])
    return np.random.default_rng(derive_seed(seed, "split")).permutation(parts)[unit], unit


@dataclass(frozen=True)
class Examples:
    """Tokenised steps [N, ...], episode after episode."""

    tokens: np.ndarray
    numbers: np.ndarray
    position: np.ndarray  # steps since the episode's first
    wanted: np.ndarray  # the steps to score; the others serve only as history

    def batches(
        self, network: Network, batch_steps: int, rng: np.random.Generator | None = None
    ) -> Iterator[Callable[[], tuple[torch.Tensor, np.ndarray]]]:
        """One pass. Calling a batch gives the network's logits [M, A] for some wanted steps, and which they are."""
        at = np.flatnonzero(self.wanted)
        begins = (np.diff(at, prepend=-2) != 1) | (self.position[at] % (PIECE if network.reach else 1) == 0)
        first, scored = at[begins], np.diff(np.flatnonzero(begins), append=len(at))
        warm_up = np.minimum(self.position[first], network.reach)
        # Pieces of like length share a batch, so that little is padding.
        order = rng.permutation(len(first)) if rng else np.arange(len(first))
        size_class = np.ceil(2 * np.log2(warm_up + scored))[order]
        groups = []
        for size in np.unique(size_class):
            alike = order[size_class == size]
            n_batches = min(len(alike), -(-scored[alike].sum() // batch_steps))
            groups += np.array_split(alike, n_batches)
        for number in rng.permutation(len(groups)) if rng else range(len(groups)):
            pieces = groups[number]
            yield partial(self._forward, network, *(x[pieces, None] for x in (first, warm_up, scored)))

    def _forward(
        self, network: Network, first: np.ndarray, warm_up: np.ndarray, scored: np.ndarray
    ) -> tuple[torch.Tensor, np.ndarray]:
        start, end = first - warm_up, first + scored
        rows = start + np.arange((end - start).max())
        scores = (rows >= first) & (rows < end)
        if network.embedding.is_cpu:
            read = rows < end
            logits = unrolled(network, self.tokens[rows[read]], self.numbers[rows[read]], (rows - start)[read])
            return logits if scores[read].all() else logits[np.flatnonzero(scores[read])], rows[scores]
        rows = np.minimum(rows, end - 1)
        arrays = self.tokens[rows], self.numbers[rows], np.flatnonzero(scores)
        tokens, numbers, kept = (torch.from_numpy(x).to(network.embedding.device) for x in arrays)
        return network(tokens, numbers).flatten(0, 1)[kept], rows[scores]

    @torch.no_grad()
    def logits(self, network: Network) -> np.ndarray:
        """[wanted steps, A], in order."""
        place = np.cumsum(self.wanted) - 1
        found = np.empty((place[-1] + 1, network.output.out_features), np.float32)
        for batch in self.batches(network.eval(), 4096):
            logits, rows = batch()
            found[place[rows]] = logits.cpu().numpy()
        return found
