"""Scans whose near end the controller keeps away from, such as a lidar's of obstacles, as three columns each.

They are how near the nearest reading is, from 0 to 1, and that times the cosine and the sine of its place in the scan.
Unlike a network's outputs they move by plain laws, so a model can foresee them, and the first can have a limit.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter

from handrail.core.logs import Log
from handrail.filters.encoded.encoder import Relu, relu_in_place
from handrail.filters.encoded.stems import scans_in
from handrail.filters.encoded.training import embeddings, unexplained

_MOST_SCANS, _MOST_BESIDE = 4, 12  # with more, too much would be left out of the model or too much put in
_BLUR = 0.15  # readings this near to the nearest share in its place, so that the place seldom jumps
_APPROACH, _ARRIVAL, _LEAST_APPROACHES = 0.8, 0.95, 10  # as shares of the way to the nearest logged reading
_LEAST_SWING = 0.5  # of the readings' range: a peak that only moves along its scan is no approach
_MOST_ARRIVALS = 0.5  # of the approaches to a thing that is avoided
_SMOOTH, _WORTH_A_COLUMN = 0.95, 0.05  # of the steps; and of the variance of an output's changes
_HEEDED, _MISSED = 0.04, 0.2  # gains: the least from the peaks when near, and the most from the columns left out
_SPIKE = 0.25  # of a column's range


class Scan(NamedTuple):
    columns: np.ndarray
    far: np.ndarray  # the reading that counts as 0
    gain: np.ndarray  # such that the nearest of the log's safe steps counts as 1
    places: np.ndarray  # [len(columns), all scans' outputs]: 1, a cosine and a sine, in this scan's three

    def __call__(self, obs: Any, relu: Relu) -> Any:
        near = (obs.take(self.columns, 1) - self.far) * self.gain
        nearest = near.max(1, keepdims=True)
        weights = relu(near - (nearest - _BLUR))
        weights = weights * weights
        return (weights @ self.places) * (nearest / weights.sum(1, keepdims=True))


class Peaks(NamedTuple):
    """It stands in for an `Encoder`."""

    passed: np.ndarray
    scans: list[Scan]
    lags: bool  # only if no column shows what moves them: a peak's past is of other things, and misleads

    @property
    def frames(self) -> int:
        return 1

    @property
    def width(self) -> int:
        return 3 * len(self.scans)

    @property
    def history(self) -> int:
        return self.width

    @property
    def limits(self) -> dict[int, tuple[float, float]]:
        """By output: nothing may come nearer than it has safely been."""
        return dict.fromkeys(range(0, self.width, 3), (-np.inf, 1.0))

    def name(self, output: int) -> str:
        first, last = self.scans[output // 3].columns[[0, -1]]
        return f"the {'bearing' if output % 3 else 'nearness'} of the nearest thing in columns {first} to {last}"

    def embed(self, obs: Any, relu: Relu = relu_in_place) -> Any:
        return sum(scan(obs, relu) for scan in self.scans)

    def latent(self, history: Any, relu: Relu = relu_in_place) -> Any:
        return history

    def columns(self, obs: Any, history: np.ndarray) -> np.ndarray:
        return np.hstack([obs[:, self.passed], history], dtype=np.float32)


def peaks_of(log: Log, taken: np.ndarray, kept: np.ndarray, limited: list[int]) -> Peaks | None:
    """None unless a few scans are avoided, and they explain the actions `taken` and most of the log's failures."""
    obs = np.asarray(log.obs)
    kept = kept & ~_spikes(obs)
    sample = obs[kept][:: 1 + len(obs) // 8192]
    varying = np.flatnonzero(np.ptp(sample, axis=0) > 0)
    runs = scans_in(sample, varying)
    beside = np.setdiff1d(varying, np.concatenate([[], *runs]))
    sides = [(run, sign) for run in runs for sign in (1, -1) if _avoided(sign * obs[:, run][kept])]
    if not 0 < len(sides) <= _MOST_SCANS or len(beside) > _MOST_BESIDE:
        return None
    scans = []
    for number, (run, sign) in enumerate(sides):
        readings, angles = sign * obs[:, run], 2 * np.pi * np.arange(len(run)) / len(run)
        far, nearest = readings[kept].min(), readings.max(1)[kept].max()
        places = np.zeros((len(run), len(sides), 3), np.float32)
        places[:, number] = np.column_stack([np.ones(len(run)), np.cos(angles), np.sin(angles)])
        ends = np.array([[sign * far], [sign / (nearest - far)]], np.float32)
        scans.append(Scan(run, ends[0], ends[1], places.reshape(len(run), -1)))
    outputs = embeddings(Peaks(beside, scans, lags=False), obs)
    explained = outputs[log.unsafe, ::3].max(1) > _APPROACH
    passed = np.union1d(beside[moving := _movers(obs[:, beside], outputs, log.episode)], limited).astype(np.int64)
    others, near = obs[:, np.setdiff1d(beside, passed)], kept & (outputs[:, ::3].max(1) > _APPROACH - 0.2)
    known = np.hstack([outputs, obs[:, passed], np.roll(taken, 1, 0)])
    heeded = _gain(taken[near], obs[near][:, beside], outputs[near]) > _HEEDED
    if 2 * explained.sum() < len(explained) or not heeded or _gain(taken[kept], known[kept], others[kept]) > _MISSED:
        return None
    return Peaks(passed, scans, lags=not moving)


def _spikes(obs: np.ndarray) -> np.ndarray:
    """[N]: where a reading is far beyond its neighbours, both in time and among the columns: a faulty ray."""
    usual, rows = np.ptp(np.quantile(obs[:: 1 + len(obs) // 8192], [0.002, 0.998], 0), axis=0), np.zeros(len(obs), bool)
    for sign in (1, -1):
        around = maximum_filter(sign * obs, footprint=[[1, 1, 1], [1, 0, 1], [1, 1, 1]], mode="mirror")
        rows |= (sign * obs - around > _SPIKE * usual + 1e-9).any(1)
    return rows


def _gain(targets: np.ndarray, known: np.ndarray, more: np.ndarray) -> float:
    """The greatest share of what is left of a target, given the `known` columns, that `more` of them explain."""
    left, rest = (unexplained(targets, causes).var(0) for causes in (known, np.hstack([known, more])))
    return float(((left - rest) / (left + 1e-3 * targets.var(0) + 1e-12)).max())


def _movers(values: np.ndarray, outputs: np.ndarray, episode: np.ndarray) -> list[int]:
    """The columns of `values`, such as speeds, whose products with the `outputs` explain how those change."""
    change = np.diff(outputs, axis=0)
    usual = np.quantile(abs(change), _SMOOTH, 0) + 1e-9  # beyond it, another thing has become the nearest
    rows = np.flatnonzero((abs(change) < usual).all(1) & (np.diff(episode) == 0))[:20_000]
    left, chosen = change[rows] / (change[rows].std(0) + 1e-9), list[int]()
    terms = [column[:, None] * np.column_stack([outputs[rows], np.ones(len(rows))]) for column in values[rows].T]
    while terms:
        rests = [unexplained(left, each) for each in terms]
        gains = np.array([(left.var(0) - rest.var(0)).max() for rest in rests])
        gains[chosen] = 0
        if gains.max() < _WORTH_A_COLUMN:
            break
        chosen.append(int(gains.argmax()))
        left = rests[chosen[-1]]
    return chosen


def _avoided(readings: np.ndarray) -> bool:
    """Whether most approaches turn back. Those to a goal, or to a wall that is followed by touch, go all the way."""
    nearest = readings.max(1)
    least, most = nearest.min(), nearest.max()
    if most - least < _LEAST_SWING * np.ptp(readings):
        return False
    approaches, arrivals = (_entries(nearest, least, most, share) for share in (_APPROACH, _ARRIVAL))
    return approaches >= _LEAST_APPROACHES and arrivals < _MOST_ARRIVALS * approaches


def _entries(values: np.ndarray, least: float, most: float, share: float) -> int:
    """How often the values come from clearly short of an approach to beyond that share of their range."""
    beyond, away = values > least + share * (most - least), values < least + (_APPROACH - 0.1) * (most - least)
    return int(np.count_nonzero(np.diff(beyond[beyond | away].astype(int)) > 0))
