"""The safe steps of a log, which filters learn from."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from handrail.core.actions import Actions
from handrail.core.errors import HandrailError
from handrail.core.log_files import LogFile, write_log
from handrail.core.logs import Log, compact, numbered_columns
from handrail.core.pixels import Pixels, same
from handrail.core.spaces import Observations
from handrail.core.trajectories import numbered

MARGIN = 5
_MOST_EXPANDED = 500_000_000  # values of images, as float32
_PER_STEP = ("step", "obs", "action", "allowed", "reward", "source_row")


@dataclass(frozen=True, eq=False, repr=False)
class Demonstrations:
    """N safe steps, in unbroken episodes that are numbered from 0 and stored one after another.

    An episode may be a segment of a longer one, so its `step` need not start at 0.
    `episode`, `step`, `obs` (float32), `action`, `allowed` and `reward` have a row for each step, and the last two
    may be None. With images, `np.asarray(obs)` gives the array. `dropped` counts the steps left out, by reason.
    """

    episode: np.ndarray  # [N] int64
    step: np.ndarray  # [N] int64
    obs: Any  # [N, D] float32, or `Pixels` where there are images; seen before acting
    action: np.ndarray  # [N, dims] float64, as the environment takes it
    allowed: np.ndarray | None = None  # [N, A] bool: every action that the demonstrator held safe
    reward: np.ndarray | None = None  # [N]; only the offline baselines read it
    source_row: np.ndarray | None = None  # [N]: where each step stood in the user's file, for messages
    dropped: dict[str, int] = field(default_factory=dict)  # steps left out on reading, by reason
    names: tuple[str, ...] = ()  # of the observation's columns, where the source has any
    margin: int = MARGIN  # steps that go with each violation that is found later
    origin: tuple[Log, np.ndarray] | LogFile | None = None  # what these were cut from, and [M] which steps they are

    @classmethod
    def cut(cls, log: Log, kept: np.ndarray, **facts: Any) -> Self:
        """The steps that `kept` [M] marks, with each unbroken stretch as an episode."""
        rows = np.flatnonzero(kept)
        begins = (np.diff(rows, prepend=-2) > 1) | (np.diff(log.episode[rows], prepend=-1) != 0)
        chosen = slice(None) if kept.all() else rows  # a log that is all safe is not copied
        columns: dict[str, Any] = {name: x[chosen] for name in _PER_STEP if (x := getattr(log, name)) is not None}
        return cls(np.cumsum(begins) - 1, **columns, **facts, origin=(log, kept))

    @property
    def whole(self) -> Log:
        """Every step of the original episodes. Of steps that were built or changed by hand, just those."""
        return self._origin[0]

    @property
    def kept(self) -> np.ndarray:
        """[M] bool: which steps of `whole` these are."""
        return self._origin[1]

    @cached_property
    def _origin(self) -> tuple[Log, np.ndarray]:
        if self.origin:
            origin = self.origin.whole() if isinstance(self.origin, LogFile) else self.origin
            again = self.cut(*origin)
            if all(same(getattr(self, name), getattr(again, name)) for name in ("episode", *_PER_STEP)):
                return origin
        episode = np.repeat(np.arange(self.n_episodes), self.lengths)
        log = Log(
            episode,
            **{name: getattr(self, name) for name in _PER_STEP},
            unsafe=np.zeros(len(self), bool),
            terminated=np.zeros(len(self), bool),
            last_obs=np.full((self.n_episodes, self.obs.shape[1]), np.nan, np.float32),
            unexplained=np.zeros(self.n_episodes, bool),
        )
        return log, np.ones(len(self), bool)

    def recut(self, log: Log, kept: np.ndarray, **changes: Any) -> Self:
        return self.cut(log, kept, **{"dropped": self.dropped, "names": self.names, "margin": self.margin} | changes)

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
        columns = {"episode": self.episode, "step": self.step, **numbered("obs", np.asarray(self.obs))}
        columns |= numbered("action", compact(self.action))
        if self.allowed is not None:
            columns |= {f"allowed_{a}": column for a, column in enumerate(self.allowed.T)}
        if self.reward is not None:
            columns["reward"] = self.reward
        return pd.DataFrame(columns)

    def save(self, path: str | Path) -> None:
        """Write `whole` as Parquet, with the safe steps marked in a column `kept`."""
        facts = {"dropped": self.dropped, "names": self.names, "margin": self.margin}
        write_log(Path(path), self.whole, self.kept, facts)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        file = LogFile(Path(path))
        facts: dict[str, Any] = {name: file.facts[name] for name in ("dropped", "margin") if name in file.facts}
        demos = cls.cut(file.outline, file.kept, **facts, names=tuple(file.facts.get("names", ())))
        return replace(demos, obs=file.safe_obs, origin=file)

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
        """`whole` then ends with the original episode that the last of them comes from."""
        if n_episodes >= self.n_episodes:
            return self
        rows = np.flatnonzero(self.kept)[self.episode < n_episodes]
        log = self.whole.first(self.whole.episode[rows].max(initial=-1) + 1)
        return self.recut(log, np.isin(np.arange(len(log)), rows))

    def matched(self, observations: Observations) -> Self:
        """With named columns in the order of a Dict's keys."""
        if self.names == observations.names or not len(self.names) == len(observations.names) > 0:
            return self
        order, log = observations.order_of(self.names), self.whole
        if order != sorted(order):
            log = replace(log, obs=log.obs.take(order, 1), last_obs=log.last_obs.take(order, 1))
        return self.recut(log, self.kept, names=observations.names)

    def check(
        self, observations: Observations, actions: Actions, *, annotations: bool = True, pixels: bool = False
    ) -> Self:
        """These steps, `matched`. It refuses those that cannot have come from the spaces, naming the first.

        Their `obs` is an array, unless the caller can take `Pixels`.
        """
        demos = self.check_observations(observations)
        allowed = self.allowed if annotations else None
        for name, values, expected in ("action", self.action, len(actions.edges) or 1), ("allowed", allowed, actions.n):
            if values is not None and values.shape[1] != expected:
                raise HandrailError(
                    f"The demonstrations have {values.shape[1]} {name} column(s), and the spaces call for "
                    f"{expected}. Actions are {actions}."
                )
        self._refuse_outside("action", self.action, actions.outside(self.action), actions)
        if allowed is not None:
            marked = allowed[np.arange(len(self)), actions.index(self.action)]
            if not marked.all():
                raise HandrailError(f"{self.place(int(marked.argmin()))}: the action taken is not marked allowed.")
        if pixels or not isinstance(demos.obs, Pixels):
            return demos
        if (size := prod(demos.whole.obs.shape)) > _MOST_EXPANDED:
            raise HandrailError(
                f"The log's images hold {size:,} values, and this filter or agent takes {_MOST_EXPANDED:,}. "
                "Keep fewer episodes, or use handrail.fit and handrail.warm_start, which read them as they are."
            )
        return demos.recut(replace(demos.whole, obs=np.asarray(demos.whole.obs)), demos.kept)

    def check_observations(self, observations: Observations) -> Self:
        """The half of `check` that needs no action space."""
        if self.obs.shape[1] != len(observations):
            raise HandrailError(
                f"The demonstrations have {self.obs.shape[1]} observation column(s), and the spaces call for "
                f"{len(observations)}. Observations are {observations}."
            )
        demos = self.matched(observations)
        if not len(obs := demos.obs):
            return demos
        span = obs.span() if isinstance(obs, Pixels) else np.array([obs.min(0), obs.max(0)])
        doubted = np.union1d(observations.categorical, np.flatnonzero(~np.isfinite(span).all(0)))
        demos._refuse_outside("observation", obs, observations.outside(obs[:, doubted], doubted).any(1), observations)
        if found := observations.far_outside(obs, span):
            raise HandrailError(f"{demos.place(found[0])}: {found[1]}")
        return demos

    def _refuse_outside(self, name: str, values: np.ndarray, bad: Any, space: object) -> None:
        if bad.any():
            at = int(bad.argmax())
            shown = ", ".join(f"{value:g}" for value in values[at, :8])
            raise HandrailError(f"{self.place(at)}: the {name} {shown} is outside its space, {space}.")

    def place(self, at: int) -> str:
        if self.source_row is None:
            return f"Episode {self.episode[at]}, step {self.step[at]}"
        return f"Row {self.source_row[at]}"
