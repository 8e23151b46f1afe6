"""Whether a difference is more than chance gives. Each test returns its sign, or 0 if it is not."""

import numpy as np
import pandas as pd

from handrail.evaluation.intervals import student_t

_DEVIATIONS = 2.58  # two-sided 99%, since a page makes many comparisons
_SEEDS_MISS = 0.05
_SEEDS_TO_SEPARATE = 3  # from so many, all seeds of one method beat all of its equal's at most once in 20


def _beyond(difference: float, variance: float) -> int:
    return int(np.sign(difference)) if difference**2 > _DEVIATIONS**2 * variance else 0


def between_totals(ours: pd.Series, theirs: pd.Series, handicap: float = 0) -> int:
    """Of counts by episode. Violations come in bursts, so an episode is one draw. `handicap` is added to our total."""
    return _beyond(ours.sum() + handicap - theirs.sum(), (ours**2).sum() + (theirs**2).sum() + abs(handicap))


def between_means(ours: pd.Series, theirs: pd.Series, *, paired: bool = False) -> int:
    """Of values by episode: the normal form of a permutation test. `paired` ones faced the same episodes, in order."""
    if ours.empty or theirs.empty:
        return 0
    if paired:
        gaps = ours.to_numpy(float) - theirs.to_numpy(float)
        return _beyond(gaps.sum(), np.square(gaps).sum())
    pooled = np.var(np.r_[ours, theirs], ddof=1)
    return _beyond(ours.mean() - theirs.mean(), pooled * (1 / len(ours) + 1 / len(theirs)))


def between_seeds(ours: pd.Series, theirs: pd.Series) -> int:
    """Of values by seed: by a paired t test, or because the ranges do not meet. One seed gives its own sign."""
    gaps = (ours - theirs).to_numpy()
    low, high = student_t(gaps, _SEEDS_MISS) if len(gaps) > 1 else (gaps[0], gaps[0])
    if len(gaps) >= _SEEDS_TO_SEPARATE:
        low, high = max(low, ours.min() - theirs.max()), min(high, ours.max() - theirs.min())
    return int(low > 0) - int(high < 0)


def agreed(*signs: int) -> int:
    return signs[0] if len(set(signs)) == 1 else 0


def sized(ours: float, theirs: float, share: float) -> int:
    """Nothing, unless the difference is over this share of the larger."""
    return int(np.sign(ours - theirs)) if abs(ours - theirs) > share * max(abs(ours), abs(theirs)) else 0
