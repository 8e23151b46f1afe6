"""Observations and actions in units in which 1 is a long way, whatever the plant's own are."""

from collections.abc import Mapping

import numpy as np

from handrail.core.actions import Actions

_RARE, _WILD = 0.002, 5  # of a log's readings, on each side; and widths of a column's range
_STUCK = 0.05  # of a log's readings: more than this are no fault


def credible(span: np.ndarray, least_width: np.ndarray | float) -> np.ndarray:
    """[2, columns]: a reading this far from all others is a sensor's fault, and would spoil the model for good."""
    return span + _WILD * np.maximum(span[1] - span[0], least_width) * np.array([[-1], [1]])


def credible_in_log(obs: np.ndarray, limits: Mapping[int, tuple[float, float]]) -> np.ndarray:
    """Stated limits count as readings. A column that seldom moves, such as a flag, shows no range and has no bound."""
    sample = obs[:: 1 + len(obs) // 50_000]
    bounds = np.empty((2, obs.shape[1]))
    for column, values in enumerate(sample.T):
        ends = [end for end in limits.get(column, ()) if np.isfinite(end)]
        usual, distinct = (_credible_among(each, ends) for each in (values, np.unique(values)))
        if beyond(values[:, None], distinct).mean() < _STUCK:  # a dead sensor repeats one value, such as -999
            usual = np.array([np.maximum(usual[0], distinct[0]), np.minimum(usual[1], distinct[1])])
        bounds[:, column] = usual[:, 0]
    return bounds


def _credible_among(values: np.ndarray, ends: list[float]) -> np.ndarray:
    least, most = np.quantile(values, [_RARE, 1 - _RARE])
    return credible(np.array([[min([least, *ends])], [max([most, *ends])]]), np.inf if least == most else 0)


def beyond(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return ((values < bounds[0]) | (values > bounds[1])).any(1)


def encoded(action: np.ndarray, actions: Actions, notches: np.ndarray) -> np.ndarray:
    """[N, dims] as levels' `notches` or in half-widths from a Box's centre, or [N, A] one-hot."""
    if actions.lattice:
        return notches[actions.lattice.entries(action)]
    if actions.edges:
        return (action - actions.centre) / actions.half_width
    return (actions.index(action)[:, None] == np.arange(actions.n)).astype(float)


def units_of(
    obs: np.ndarray, after: np.ndarray, action: np.ndarray, limits: Mapping[int, tuple[float, float]]
) -> np.ndarray:
    """[2, columns]: each one's mean, and a scale for how far an agent may take it.

    A good controller's log is narrow. So the scale is at least what a bold action does in one step and, where a
    column has limits, half the way to them.
    """
    mean, spread, known = obs.mean(0, float), obs.std(0, float), np.isfinite(after).all(1)
    causes = np.hstack([(obs - mean) / (spread + 1e-12), action - action.mean(0)])[known]
    ridge = 1e-4 * len(causes) * np.eye(causes.shape[1])
    gains = np.linalg.solve(causes.T @ causes + ridge, causes.T @ (after - obs)[known])[len(mean) :]
    scale = np.maximum(2 * spread, 1.5 * np.linalg.norm(gains, axis=0))
    for column, ends in limits.items():
        if ways := [abs(end - mean[column]) for end in ends if np.isfinite(end)]:
            scale[column] = max(spread[column], np.mean(ways) / 2)
    return np.array([mean, np.where(scale > 1e-6 * abs(mean), scale, np.where(mean, 0.1 * abs(mean), 1))])
