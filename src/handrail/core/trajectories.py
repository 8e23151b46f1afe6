"""Recorded steps of a rollout."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
import pandas as pd

PROPOSED = "proposed"
CORRECTED = "corrected"  # only under a filter that corrects points: whether the action is not what was proposed


def numbered(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """Table columns for [N] or [N, K] values: `name` if there is one, else `name_0`, `name_1`, ..."""
    if values.shape[1:] in ((), (1,)):
        return {name: values.reshape(-1)}
    return {f"{name}_{i}": column for i, column in enumerate(values.T)}


@dataclass(frozen=True)
class Trajectories:
    """Columns of shape [T, B, ...]. Only entries where `live` is true happened."""

    live: np.ndarray
    episode: np.ndarray
    t: np.ndarray
    obs: np.ndarray
    last_action: np.ndarray
    allowed: np.ndarray
    action: np.ndarray  # what reached the environment
    next_obs: np.ndarray
    reward: np.ndarray
    violated: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray  # terminated or truncated
    extras: dict[str, np.ndarray]
    # The ledger's steps and violations [N, 2] of the episodes that finished here, wherever they began
    finished: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    filter_learns: bool = False
    logged: bool = False  # the steps are demonstrations, which the agent did not choose

    @property
    def proposed(self) -> np.ndarray:
        """What the policy chose. A filter, a rule or the box may have changed it."""
        return self.extras.get(PROPOSED, self.action)

    @classmethod
    def stack(cls, steps: list[dict[str, np.ndarray]], finished: np.ndarray, *, filter_learns: bool = False) -> Self:
        """From one dictionary a step. Keys that are not fields become `extras`."""
        columns: dict[str, Any] = {name: np.array([step[name] for step in steps]) for name in steps[0]}
        named = {field.name: columns.pop(field.name) for field in fields(cls) if field.name in columns}
        return cls(**named, extras=columns, finished=finished, filter_learns=filter_learns)

    def in_order(self, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The index of some episodes' steps, by episode and time."""
        t, row = np.nonzero(self.live & np.isin(self.episode, episodes))
        order = np.lexsort((self.t[t, row], self.episode[t, row]))
        return t[order], row[order]

    def to_frame(self, episodes: np.ndarray) -> pd.DataFrame:
        """The steps of some episodes in order, in the columns of a demonstration table and more."""
        at = self.in_order(episodes)
        return pd.DataFrame(
            {
                "episode": self.episode[at],
                "step": self.t[at],
                **numbered("obs", self.obs[at]),
                **numbered("action", self.action[at]),
                "reward": self.reward[at],
                "unsafe": self.violated[at],
                **numbered("next_obs", self.next_obs[at]),
                **{f"allowed_{a}": column for a, column in enumerate(self.allowed[at].T)},
                **{key: x for name, column in self.extras.items() for key, x in numbered(name, column[at]).items()},
            }
        )
