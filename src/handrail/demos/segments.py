"""The safe stretches of episodes that hold violations."""

import numpy as np


def safe_segments(episode: np.ndarray, unsafe: np.ndarray, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to keep, and each one's segment, numbered from 0. Inputs are [N], in order of time.

    A row is dropped if it is unsafe, or at most `margin` rows before an unsafe row of its episode.
    """
    rows = np.arange(len(episode))
    violations = np.flatnonzero(unsafe)
    following = np.append(violations, -1)[np.cumsum(unsafe) - unsafe]  # the next unsafe row; -1 if none
    doomed = (following >= 0) & (episode[following] == episode) & (following - rows <= margin)
    kept = rows[~doomed]
    begins = (np.diff(kept, prepend=-2) > 1) | (np.diff(episode[kept], prepend=-1) != 0)
    return kept, np.cumsum(begins) - 1
