"""Safe demonstrations in memory, and their stored form."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from handrail.core.actions import Actions
from handrail.core.errors import HandrailError
from handrail.core.files import atomic, check_version
from handrail.core.spaces import Observations
from handrail.core.trajectories import numbered

FORMAT_VERSION = 1
_PER_STEP = ("episode", "step", "obs", "action", "allowed", "reward", "source_row")


def numbered_columns(table: pd.DataFrame, name: str) -> list[str]:
    """The columns that `numbered` writes for `name`, in order; empty if there are none."""
    if name in table:
        return [name]
    count = 0
    while f"{name}_{count}" in table:
        count += 1
    return [f"{name}_{i}" for i in range(count)]


@dataclass(frozen=True, eq=False, repr=False)
class Demonstrations:
    """N safe steps, in unbroken episodes that are numbered from 0 and stored one after another.

    An episode may be a segment of a longer one, so its `step` need not start at 0.
    """

    episode: np.ndarray  # [N] int64
    step: np.ndarray  # [N] int64
    obs: np.ndarray  # [N, D] float32, seen before acting
    action: np.ndarray  # [N, dims] float64, as the environment takes it
    allowed: np.ndarray | None = None  # [N, A] bool: every action that the demonstrator held safe
    reward: np.ndarray | None = None  # [N]; only the offline baselines read it
    source_row: np.ndarray | None = None  # [N]: where each step stood in the user's file, for messages
    dropped: dict[str, int] = field(default_factory=dict)  # steps left out on reading, by reason

    @classmethod
    def from_frame(cls, table: pd.DataFrame) -> Self:
        """From a clean, sorted table, as `to_frame` writes. Users' logs go through `read_demonstrations`."""
        allowed = numbered_columns(table, "allowed")
        return cls(
            episode=pd.factorize(table["episode"])[0].astype(np.int64),
            step=table["step"].to_numpy(np.int64),
            obs=np.ascontiguousarray(table[numbered_columns(table, "obs")].to_numpy(np.float32)),
            action=table[numbered_columns(table, "action")].to_numpy(np.float64),
            allowed=table[allowed].to_numpy(bool) if allowed else None,
            reward=table["reward"].to_numpy(np.float64) if "reward" in table else None,
            dropped=dict(table.attrs.get("dropped", {})),
        )

    def to_frame(self) -> pd.DataFrame:
        whole = np.array_equal(self.action, np.floor(self.action))
        columns = {"episode": self.episode, "step": self.step, **numbered("obs", self.obs)}
        columns |= numbered("action", self.action.astype(np.int64) if whole else self.action)
        if self.allowed is not None:
            columns |= {f"allowed_{a}": column for a, column in enumerate(self.allowed.T)}
        if self.reward is not None:
            columns["reward"] = self.reward
        return pd.DataFrame(columns)

    def save(self, path: str | Path) -> None:
        """Write a Parquet file, which `read_demonstrations` and pandas both open."""
        table = self.to_frame()
        table.attrs = {"handrail_format": FORMAT_VERSION, "dropped": self.dropped}
        with atomic(Path(path)) as scratch:
            table.to_parquet(scratch, index=False)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        table = pd.read_parquet(path)
        check_version(Path(path), table.attrs.get("handrail_format", FORMAT_VERSION), FORMAT_VERSION)
        return cls.from_frame(table)

    def __len__(self) -> int:
        return len(self.episode)

    def __repr__(self) -> str:
        annotated = ", annotated" if self.allowed is not None else ""
        dropped = f", dropped {self.dropped}" if self.dropped else ""
        return f"Demonstrations({self.n_episodes:,} episodes, {len(self):,} steps{annotated}{dropped})"

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each episode."""
        return np.flatnonzero(np.diff(self.episode, prepend=-1))

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self))

    @cached_property
    def position(self) -> np.ndarray:
        """How many steps of its episode come before each step."""
        return np.arange(len(self)) - self.starts[self.episode]

    @property
    def n_episodes(self) -> int:
        return len(self.starts)

    def before(self, indices: np.ndarray) -> np.ndarray:
        """Each step's previous action, given the actions' `indices`: -1 at an episode's start."""
        previous = np.roll(indices, 1)
        previous[self.starts] = -1
        return previous

    def first(self, n_episodes: int) -> Self:
        keep = self.episode < n_episodes
        columns: dict[str, Any] = {
            name: values[keep] for name in _PER_STEP if (values := getattr(self, name)) is not None
        }
        return replace(self, **columns)

    def check(self, observations: Observations, actions: Actions, *, annotations: bool = True) -> None:
        """Refuse steps that cannot have come from these spaces, naming the first."""
        widths = [
            ("observation", self.obs, len(observations)),
            ("action", self.action, len(actions.edges) or 1),
        ]
        allowed = self.allowed if annotations else None
        if allowed is not None:
            widths.append(("allowed", allowed, actions.n))
        for name, values, expected in widths:
            if values.shape[1] != expected:
                raise HandrailError(
                    f"The demonstrations have {values.shape[1]} {name} column(s), and the spaces call for "
                    f"{expected}. Observations are {observations}; actions are {actions}."
                )
        for name, values, bad, space in (
            ("observation", self.obs, observations.outside(self.obs).any(1), observations),
            ("action", self.action, actions.outside(self.action), actions),
        ):
            if bad.any():
                at = int(bad.argmax())
                shown = ", ".join(f"{value:g}" for value in values[at, :8])
                raise HandrailError(f"{self.place(at)}: the {name} {shown} is outside its space, {space}.")
        if allowed is not None:
            marked = allowed[np.arange(len(self)), actions.index(self.action)]
            if not marked.all():
                raise HandrailError(f"{self.place(int(marked.argmin()))}: the action taken is not marked allowed.")

    def place(self, at: int) -> str:
        if self.source_row is None:
            return f"Episode {self.episode[at]}, step {self.step[at]}"
        return f"Row {self.source_row[at]}"
