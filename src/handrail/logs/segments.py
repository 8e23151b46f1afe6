"""The safe stretches of episodes that hold violations."""

import numpy as np


def doomed(episode: np.ndarray, unsafe: np.ndarray, margin: int) -> np.ndarray:
    """The rows that are unsafe, or at most `margin` before an unsafe row of their episode. All are [N], by time."""
    following = np.append(np.flatnonzero(unsafe), -1)[np.cumsum(unsafe) - unsafe]  # the next unsafe row; -1 if none
    return (following >= 0) & (episode[following] == episode) & (following - np.arange(len(episode)) <= margin)


def safe_segments(episode: np.ndarray, unsafe: np.ndarray, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are not `doomed`, and each one's segment, numbered from 0."""
    kept = np.flatnonzero(~doomed(episode, unsafe, margin))
    begins = (np.diff(kept, prepend=-2) > 1) | (np.diff(episode[kept], prepend=-1) != 0)
    return kept, np.cumsum(begins) - 1
