"""The latest steps, kept for off-policy learning."""

import numpy as np

from handrail.core.state import State
from handrail.core.trajectories import Trajectories

_COLUMNS = ("episode", "t", "obs", "action", "next_obs", "reward", "violated", "terminated")
Columns = dict[str, np.ndarray]


class Replay:
    """A ring of live steps, in the order in which they were taken."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._added = capacity, 0
        self._columns: Columns = {}

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(self, batch: Trajectories) -> None:
        places = np.arange(self._added, self._added + np.count_nonzero(batch.live)) % self._capacity
        for name in _COLUMNS:
            values = getattr(batch, name)[batch.live]
            self._column(name, values)[places] = values
        self._added += len(places)

    def everything(self) -> Columns:
        return {name: column[: len(self)] for name, column in self._columns.items()}

    def state_dict(self) -> State:
        return {"added": self._added, "columns": self.everything()}

    def load_state_dict(self, state: State) -> None:
        self._added = state["added"]
        for name, values in state["columns"].items():
            self._column(name, values)[: len(values)] = values

    def sample(self, rng: np.random.Generator, batches: int, count: int, length: int = 1, rows: int = 1) -> Columns:
        """[batches, length * count, ...]: the first steps of `count` runs, then their second steps, and so on.

        A run follows one row of a rollout of `rows` rows. `stops` marks the steps that its next one does not follow.
        """
        places = (rng.integers(len(self), size=(batches, 1, count)) + rows * np.arange(length)[:, None]) % len(self)
        found = {name: column.take(places.reshape(batches, -1), 0) for name, column in self._columns.items()}
        episode, t, stops = found["episode"], found["t"], np.ones((batches, length * count), bool)
        stops[:, :-count] = (episode[:, count:] != episode[:, :-count]) | (t[:, count:] != t[:, :-count] + 1)
        return found | {"stops": stops}

    def _column(self, name: str, like: np.ndarray) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = np.empty((self._capacity, *like.shape[1:]), like.dtype)
        return self._columns[name]
