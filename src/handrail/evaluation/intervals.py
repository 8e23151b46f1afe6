"""Two-sided confidence intervals for the mean of independent values.

A method is sound if it covers the truth at its stated rate for every distribution and sample size.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import bdtr, betaincinv, stdtrit

from handrail.core.errors import HandrailError
from handrail.evaluation.bounds import upper_bound

IntervalMethod = Literal["betting", "dkw", "student_t"]
# The best stake falls as 1 / sqrt(n). The highest suits values that vary little, and gets a third of the weight.
_STAKES = np.array([0.999] * 4 + [0.6 * 0.4**k for k in range(8)])
_ROUNDING = 1e-6  # of a bound's size: rewards may be single floats


class OutOfBounds(HandrailError):
    """A sample shows that the stated bounds are wrong."""


class Support(NamedTuple):
    """The values that a quantity can take."""

    low: float = -np.inf
    high: float = np.inf
    binary: bool = False  # only 0 and 1

    @classmethod
    def of_count(cls, most: int | None) -> "Support":
        return cls(0, np.inf if most is None else most, most == 1)

    def checked(self, name: str, values: np.ndarray) -> np.ndarray:
        """The values, less any rounding past a bound."""
        if not np.isfinite(values).all():
            raise HandrailError(f"A sample of {name} is {values[~np.isfinite(values)][0]}. Each must be a number.")
        inside = values.clip(self.low, self.high)
        inside = inside.round() if self.binary else inside
        slack = _ROUNDING * max((abs(end) for end in self[:2] if np.isfinite(end)), default=0)
        if (outside := abs(values - inside) > slack).any():
            stated = "0 or 1" if self.binary else f"from {self.low:g} to {self.high:g}"
            raise OutOfBounds(
                f"A sample of {name} is {values[outside][0]:.10g}, but it was stated to be {stated}. "
                "An interval from wrong bounds means nothing: correct them, or leave them out."
            )
        return inside


class Interval(NamedTuple):
    mean: float
    low: float
    high: float
    estimator: str
    sound: bool


def clopper_pearson(values: np.ndarray, miss: float) -> tuple[float, float]:
    """For values that are 0 or 1. Here and below, `miss` is the chance allowed of missing the truth."""
    ones, zeros = values.sum(), len(values) - values.sum()
    low = betaincinv(ones, zeros + 1, miss / 2) if ones else 0.0
    return low, 1 - betaincinv(zeros, ones + 1, miss / 2) if zeros else 1.0


def betting(values: np.ndarray, miss: float) -> tuple[float, float]:
    """For values in [0, 1]. By Ville's inequality it holds at every sample size at once, so looks are free."""
    return 1 - upper_bound(1 - values, 1 - miss / 2, _STAKES), upper_bound(values, 1 - miss / 2, _STAKES)


def dkw(values: np.ndarray, miss: float) -> tuple[float, float]:
    """For values in [0, 1]: the extreme means of the distributions in the Dvoretzky-Kiefer-Wolfowitz band."""
    n = len(values)
    band, gaps = np.sqrt(np.log(2 / miss) / (2 * n)), np.diff(np.sort(values), prepend=0, append=1)
    above = 1 - np.arange(n + 1) / n
    return (above - band).clip(0, 1) @ gaps, (above + band).clip(0, 1) @ gaps


def student_t(values: np.ndarray, miss: float) -> tuple[float, float]:
    reach = stdtrit(len(values) - 1, 1 - miss / 2) * values.std(ddof=1) / np.sqrt(len(values))
    return values.mean() - reach, values.mean() + reach


def median(values: np.ndarray, support: Support, miss: float) -> tuple[float, float, float]:
    """The median and its interval, which is sound with no bounds: the count of values below it is binomial."""
    n = len(values)
    rank = int(np.count_nonzero(bdtr(np.arange(n), n, 0.5) <= miss / 2))
    ordered = np.r_[support.low, np.sort(values), support.high]
    return float(np.median(values)), ordered[rank], ordered[-1 - rank]


def interval(
    values: np.ndarray, support: Support, miss: float, method: IntervalMethod = "betting", looks: int = 1
) -> Interval:
    """One of up to `looks` intervals, at sample sizes fixed beforehand, that all hold but for a chance of `miss`.

    A binary quantity gets Clopper-Pearson's, whatever the `method`. Where a bound is missing, so is that end: one
    rare value far enough off moves the mean anywhere (Bahadur and Savage 1956). Only Student's t ignores that.
    """
    mean, known = float(values.mean()), np.isfinite(support[:2])
    if support.binary:
        return Interval(mean, *clopper_pearson(values, miss / looks), "clopper_pearson", True)
    if method == "student_t" and np.ptp(values) > 1e-12 * abs(values).max():
        low, high = student_t(values, miss / looks)
        return Interval(mean, max(low, support.low), min(high, support.high), "student_t", False)
    # Each end rests on the bound at its own side alone. The other only sets the scale, which changes nothing.
    bottom, top = np.where(known, support[:2], (values.min(), values.max()))
    if bottom == top or not known.any():
        return Interval(mean, support.low, support.high, "bounds_only", True)
    shares = (values - bottom) / (top - bottom)
    ends = dkw(shares, miss / looks) if method == "dkw" else betting(shares, miss)
    low, high = np.where(known, bottom + (top - bottom) * np.array(ends), support[:2])
    return Interval(mean, low, high, "dkw" if method == "dkw" else "betting", True)
