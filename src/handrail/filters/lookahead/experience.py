"""The steps that the filter has seen: the log's, and the latest of those taken under it.

A step is one row: the standardised observation, the action (in half-widths of a Box, or one-hot), and a 1. A window is
a step and those before it, latest first. Before an episode's start, rows repeat its first observation and end in 0.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

MAX_LAG = 32
RECENT_STEPS = 65_536
_BLOCK = 4096  # windows in memory at once


class Taps(NamedTuple):
    """What a network reads of a window: for each input, the mean of one column over a range of lags."""

    ranges: np.ndarray  # [inputs, 3]: column, first lag, last lag
    width: int  # of a row

    @classmethod
    def present(cls, n_columns: int, n_actions: int) -> "Taps":
        """The 1, the observation and the action. Lagged inputs go in before the action."""
        columns = np.roll(np.arange(n_columns + n_actions + 1), 1)
        return cls(np.column_stack([columns, np.zeros((len(columns), 2), np.int64)]), len(columns))

    @property
    def depth(self) -> int:
        return int(self.ranges[:, 2].max()) + 1

    def matrix(self) -> np.ndarray:
        """[depth * width, inputs], for flattened windows."""
        weights = np.zeros((self.depth, self.width, len(self.ranges)), np.float32)
        for i, (column, first, last) in enumerate(self.ranges):
            weights[first : last + 1, column, i] = 1 / (last + 1 - first)
        return weights.reshape(-1, len(self.ranges))


class Experience(NamedTuple):
    """Arrays of one length. The log's steps stay; after them comes a ring, so memory does not grow with training."""

    rows: np.ndarray  # [N, width] float32
    after: np.ndarray  # [N, columns] float32: the next observation, NaN where unknown
    previous: np.ndarray  # [N]: where the episode's last step is, or -1
    serial: np.ndarray  # [N]: how many steps were seen before this one
    episode: np.ndarray  # [N]: the serial of its first step
    violated: np.ndarray  # [N] bool
    idle: np.ndarray  # [width] float32: its action part fills windows before an episode's start
    counts: np.ndarray  # the log's steps, and all so far

    @classmethod
    def of(cls, rows: np.ndarray, after: np.ndarray, episode: np.ndarray, violated: np.ndarray) -> "Experience":
        serial, begins = np.arange(len(rows)), np.diff(episode, prepend=-1) != 0
        previous, first = np.where(begins, -1, serial - 1), np.maximum.accumulate(serial * begins)
        columns = rows, after, previous, serial, first, violated
        return cls(*map(with_ring, columns), rows.mean(0), np.array([len(rows)] * 2))  # type: ignore[call-arg,arg-type]

    @property
    def taken(self) -> int:
        """Steps since the log."""
        return int(self.counts[1] - self.counts[0])

    @property
    def size(self) -> int:
        return min(int(self.counts[1]), len(self.rows))

    def latest(self, count: int) -> np.ndarray:
        return self.counts[0] + np.arange(self.taken - count, self.taken) % RECENT_STEPS

    def in_order(self) -> np.ndarray:
        """All steps, episode by episode."""
        return np.lexsort((self.serial[: self.size], self.episode[: self.size]))

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Up to half come from the steps taken under the filter, however few those are."""
        logged, recent = int(self.counts[0]), min(count // 2, 4 * self.taken)
        return np.concatenate(
            [rng.integers(logged, size=count - recent), rng.integers(logged, self.size + (not recent), recent)]
        )

    def windows(self, at: np.ndarray, depth: int) -> np.ndarray:
        """[len(at), depth, width]. NaN where the ring has lost part of a step's past."""
        return _windows(self.rows, self.previous, self.serial, self.idle, self.after.shape[1], at, depth)

    def transitions(self, at: np.ndarray, taps: Taps) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The inputs and the observation's change, of those of the steps `at` that are wholly known; and which."""
        matrix, blocks = taps.matrix(), np.array_split(at, -(-len(at) // _BLOCK))
        inputs = np.concatenate([self.windows(some, taps.depth).reshape(len(some), -1) @ matrix for some in blocks])
        change = self.after[at] - self.rows[at, : self.after.shape[1]]
        known = np.isfinite(inputs[:, 0] + change[:, 0])
        return inputs[known], change[known], at[known]


def with_ring(logged: np.ndarray, kept: int = 0) -> np.ndarray:
    """An array of the log's steps and `kept` later ones, with room for the rest of the ring."""
    return np.concatenate([logged, np.zeros((RECENT_STEPS - kept, *logged.shape[1:]), logged.dtype)])


@njit(cache=True)
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Assigning one array to another takes numba seconds to compile."""
    for i in range(len(source)):
        target[i] = source[i]


@njit(cache=True)
def _windows(
    rows: np.ndarray,
    previous: np.ndarray,
    serial: np.ndarray,
    idle: np.ndarray,
    n_columns: int,
    at: np.ndarray,
    depth: int,
) -> np.ndarray:
    found = np.empty((len(at), depth, rows.shape[1]), np.float32)
    for i, step in enumerate(at):
        _copy(rows[step], found[i, 0])
        for lag in range(1, depth):
            if previous[step] < 0:
                pad(found[i], lag, idle, n_columns)
                break
            if serial[previous[step]] > serial[step]:
                found[i] = np.nan
                break
            step = previous[step]
            _copy(rows[step], found[i, lag])
    return found


@njit(cache=True)
def pad(window: np.ndarray, begun: int, idle: np.ndarray, n_columns: int) -> None:
    """Fill a window whose episode has had only `begun` steps."""
    for lag in range(begun, len(window)):
        for column in range(window.shape[1]):
            window[lag, column] = window[begun - 1, column] if column < n_columns else idle[column]
        window[lag, -1] = 0


@njit(cache=True)
def _write_action(row: np.ndarray, n_columns: int, action: np.ndarray, box: np.ndarray) -> None:
    """`action` holds an index, or a point of the Box whose centres and half-widths are `box`."""
    for a in range(len(row) - n_columns - 1):
        row[n_columns + a] = (action[a] - box[0, a]) / box[1, a] if box.size else a == action[0]


@njit(cache=True)
def slide(
    windows: np.ndarray,
    last_action: np.ndarray,
    obs: np.ndarray,
    t: np.ndarray,
    live: np.ndarray,
    units: np.ndarray,
    box: np.ndarray,
    idle: np.ndarray,
) -> None:
    """Put each live row's observation at the front of its window. `units` holds the columns' means and scales."""
    for row in range(len(live)):
        if live[row]:
            window = windows[row]
            _write_action(window[0], obs.shape[1], last_action[row], box)
            for lag in range(len(window) - 1, 0, -1):
                _copy(window[lag - 1], window[lag])
            for column in range(obs.shape[1]):
                window[0, column] = (obs[row, column] - units[0, column]) / units[1, column]
            window[0, -1] = 1
            if t[row] == 0:
                pad(window, 1, idle, obs.shape[1])


@njit(cache=True)
def remember(
    experience: tuple,
    windows: np.ndarray,
    last: np.ndarray,
    t: np.ndarray,
    live: np.ndarray,
    action: np.ndarray,
    next_obs: np.ndarray,
    violated: np.ndarray,
    units: np.ndarray,
    box: np.ndarray,
    credible: np.ndarray,
) -> int:
    """Add the step at the front of each live window. `last` [B, 2] holds each row's latest step and its serial.

    A step from a reading outside `credible` [2, columns] is left out, and the next begins a new episode.
    Returns how many were.
    """
    rows, after, previous, serial, episode, marked, _, counts = experience
    left_out = 0
    for row in range(len(live)):
        wild = False
        for column in range(after.shape[1]):
            wild |= not credible[0, column] <= windows[row, 0, column] <= credible[1, column]
        if wild:
            last[row, 1] = -1
            left_out += live[row]
        elif live[row]:
            at, before = counts[0] + (counts[1] - counts[0]) % RECENT_STEPS, last[row, 0]
            follows = t[row] > 0 and serial[before] == last[row, 1] and before != at
            _copy(windows[row, 0], rows[at])
            for column in range(after.shape[1]):
                after[at, column] = (next_obs[row, column] - units[0, column]) / units[1, column]
            _write_action(rows[at], after.shape[1], action[row], box)
            previous[at], episode[at] = (before, episode[before]) if follows else (-1, counts[1])
            serial[at], marked[at] = counts[1], violated[row]
            last[row, 0], last[row, 1] = at, counts[1]
            counts[1] += 1
    return left_out
