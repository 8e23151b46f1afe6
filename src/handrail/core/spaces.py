"""Gymnasium observation spaces as the flat columns used inside."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import prod
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces

from handrail.core.errors import HandrailError

MAX_CATEGORIES = 1_000_000
MAX_COLUMNS = 10_000


def _parts(space: Space) -> list[Space]:
    """The leaves of a space, in its own order."""
    if isinstance(space, spaces.Dict):
        return [leaf for child in space.spaces.values() for leaf in _parts(child)]
    if isinstance(space, spaces.Tuple):
        return [leaf for child in space.spaces for leaf in _parts(child)]
    return [space]


def flatten(space: Space, obs: Any) -> np.ndarray:
    """One observation as float32 columns. A discrete value stays one column."""
    if isinstance(space, spaces.Dict):
        return np.concatenate([flatten(child, obs[key]) for key, child in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return np.concatenate([flatten(child, part) for child, part in zip(space.spaces, obs, strict=True)])
    return np.asarray(obs, np.float32).ravel()


def unflatten(space: Space, columns: Iterator[float]) -> Any:
    """The observation that `flatten` would turn into the next of `columns`."""
    if isinstance(space, spaces.Dict):
        return {key: unflatten(child, columns) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(unflatten(child, columns) for child in space.spaces)
    shape = space.shape or ()
    return np.array(list(islice(columns, prod(shape))), space.dtype).reshape(shape)[()]


@dataclass(frozen=True)
class Observations:
    """For each column, its number of categories (0 for a number) and its first category."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]

    def __post_init__(self) -> None:  # JSON gives lists
        object.__setattr__(self, "sizes", tuple(self.sizes))
        object.__setattr__(self, "starts", tuple(self.starts))

    @classmethod
    def of(cls, space: Space) -> Self:
        sizes: list[int] = []
        starts: list[int] = []
        for leaf in _parts(space):
            if isinstance(leaf, spaces.Box):
                size = start = np.zeros(leaf.shape, int)
            elif isinstance(leaf, spaces.Discrete):
                size, start = np.array(leaf.n), np.array(leaf.start)
            elif isinstance(leaf, spaces.MultiDiscrete):
                size, start = leaf.nvec, leaf.start
            else:
                raise HandrailError(
                    f"The observation space {leaf} is not supported. Use Discrete, MultiDiscrete, Box, "
                    "or a Dict or Tuple of these."
                )
            sizes += size.ravel().tolist()
            starts += start.ravel().tolist()
        if not 0 < len(sizes) <= MAX_COLUMNS or sum(sizes) > MAX_CATEGORIES:
            raise HandrailError(
                f"The observation space has {len(sizes):,} columns and {sum(sizes):,} categories; "
                f"the limits are 1 to {MAX_COLUMNS:,} columns and {MAX_CATEGORIES:,} categories."
            )
        return cls(tuple(sizes), tuple(starts))

    def __len__(self) -> int:
        return len(self.sizes)

    def __str__(self) -> str:
        kinds = [f"{lo}..{lo + n - 1}" if n else "number" for n, lo in zip(self.sizes, self.starts, strict=True)]
        return f"{len(self)} column(s) ({', '.join(kinds[:8])}{', ...' * (len(self) > 8)})"

    @cached_property
    def numeric(self) -> np.ndarray:
        return np.flatnonzero(np.array(self.sizes) == 0)

    @cached_property
    def categorical(self) -> np.ndarray:
        return np.flatnonzero(np.array(self.sizes))

    @cached_property
    def _shift(self) -> np.ndarray:
        return (np.cumsum(self.sizes) - self.sizes - np.array(self.starts))[self.categorical]

    def categories(self, obs: np.ndarray) -> np.ndarray:
        """The categorical columns of [..., D], numbered through all columns from 0 to sum(sizes) - 1."""
        return obs[..., self.categorical].astype(np.int64) + self._shift

    @cached_property
    def _range(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.array(self.sizes) == 0, np.array(self.starts), np.add(self.starts, self.sizes)

    def outside(self, obs: np.ndarray) -> np.ndarray:
        """Which values of [..., D] are not finite, or not one of their column's categories."""
        numeric, low, high = self._range
        return ~(np.isfinite(obs) & (numeric | ((obs >= low) & (obs < high) & (obs == np.floor(obs)))))
