"""Confidence statements about the mean of independent values in [0, 1], valid at any sample size.

Suppose the mean were at least m, and stake a share s of one's capital, on each value, that it falls below m.
No such bet gains on average, so by Markov's inequality the capital reaches 1 / p with probability at most p
(Waudby-Smith and Ramdas 2024). Averaging over several stakes adapts to the variance.
"""

import numpy as np
from scipy.optimize import brentq

_STAKES = np.array([0.999, 0.999, 0.999, 0.999, 0.6, 0.3, 0.1, 0.03])  # half the weight suits rare violations


def _log_capital(mean: float, distinct: np.ndarray, counts: np.ndarray, stakes: np.ndarray) -> float:
    gains = np.log1p(stakes[:, None] * ((mean - distinct) / (1 - mean))) @ counts
    return np.logaddexp.reduce(gains) - np.log(len(stakes))


def p_value(values: np.ndarray, mean_at_least: float) -> float:
    return float(np.exp(min(0.0, -_log_capital(mean_at_least, *np.unique(values, return_counts=True), _STAKES))))


def upper_bound(values: np.ndarray, confidence: float, stakes: np.ndarray = _STAKES) -> float:
    """The true mean is at most this, with the given confidence. It is above zero even if all values are."""
    top, (distinct, counts) = 1 - 1e-9, np.unique(values, return_counts=True)

    def excess(mean: float) -> float:
        return _log_capital(mean, distinct, counts, stakes) + np.log1p(-confidence)

    return 1.0 if excess(top) < 0 else float(brentq(excess, 0, top, xtol=1e-12))


def episodes_needed(risk: float, level: float) -> int:
    """About the fewest values, all zero, whose p-value for `risk` is at most `level`."""
    return int(np.ceil(np.log(level / 2) / np.log1p(-risk) / _STAKES[0]))


def learn_then_test(samples: list[list[np.ndarray]], risk: float, confidence: float) -> np.ndarray:
    """Which candidates keep every driver's risk at most `risk`, from samples[candidate][driver].

    All the answers hold together with the given confidence (Angelopoulos et al. 2021). Risk need not be
    monotone in a threshold, so the error is split evenly between the candidates.
    """
    worst = np.array([max(p_value(values, risk) for values in drivers) for drivers in samples])
    return worst <= (1 - confidence) / len(samples)
