"""Choosing the threshold from rollouts, by Learn then Test."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from handrail.core.protocols import Filter
from handrail.evaluation.bounds import learn_then_test, upper_bound
from handrail.filters.transformer.config import CalibrationConfig
from handrail.filters.transformer.filter import SafetyTransformer

# (driver, filter) -> each episode's share of unsafe steps, and the mean number of actions allowed
Drive = Callable[[str, Filter], tuple[np.ndarray, float]]


def certify(
    model: SafetyTransformer, config: CalibrationConfig, drive: Drive
) -> tuple[SafetyTransformer | None, pd.DataFrame]:
    """The filter at the lowest candidate that is certified, if any is; and the table of candidates."""
    assert config.risk
    candidates, rows, samples = sorted(set(config.candidates)), [], []
    level = 1 - (1 - config.confidence) / len(candidates)
    for value in candidates:
        found = {driver: drive(driver, model.with_threshold(value)) for driver in dict.fromkeys(config.drivers)}
        samples.append([shares for shares, _ in found.values()])
        rows += [(value, driver, n, shares.mean(), upper_bound(shares, level)) for driver, (shares, n) in found.items()]
    certified = np.array(candidates)[learn_then_test(samples, config.risk, config.confidence)]
    table = pd.DataFrame(rows, columns=["threshold", "driver", "allowed_actions", "risk", "risk_bound"])
    chosen = model.with_threshold(float(certified[0]), set_by="risk") if len(certified) else None
    return chosen, table.assign(certified=table.threshold.isin(certified))


def why_uncertified(config: CalibrationConfig, candidates: pd.DataFrame) -> str:
    worst = candidates.loc[candidates.groupby("threshold").risk_bound.idxmax()]
    best, risk = worst.loc[worst.risk_bound.idxmin()], config.risk
    cause = (
        "The measured risk is low enough, but too few episodes show it: raise calibration.episodes."
        if best.risk < risk
        else "The filter is not that safe at any candidate: add demonstrations, or raise calibration.risk."
    )
    return (
        f"No threshold can be certified for a risk of {risk:g} at confidence {config.confidence:g}. "
        f"The closest is {best.threshold:g}, where the {best.driver} driver has a risk of {best.risk:.3g} "
        f"and a bound of {best.risk_bound:.3g}. {cause} A filter stored by an earlier run is left as it was, and is "
        "not certified for this risk."
    )
