"""The static tasks' scripted demonstrator. It knows the course, follows one route, and keeps changing its pace.

A filter can only learn the edges of what is safe from a demonstrator that goes there. So on each axis this one has
a band of accelerations, and for whole stretches it rides the band's top, its bottom, or anywhere between.
"""

import numpy as np
from numba import njit
from pydantic import NonNegativeFloat, PositiveFloat

from handrail.core.config import Config, Share
from handrail.core.protocols import Actor, Moment
from handrail.core.seeding import uniform
from handrail.envs.point.env import CORNER, OBSTACLE, PointConfig

_ESCAPE = 0.6  # the acceleration that it counts on when it judges whether it can still get clear
_BRAKE = 0.7  # the same, for stopping before `_FURTHEST`
_GAIN = 4.0  # acceleration for each unit of speed that is missing
_NEAREST, _FURTHEST = CORNER + 0.4, CORNER + 1.5  # where the band's bottom and top would bring it to rest
_TURN = 0.45  # speed across the route that it allows itself for each unit gone along it
_STRETCHES = (20, 120)  # steps, at least and at most


class RacerConfig(Config):
    crawl: PositiveFloat = 0.5  # the lowest speed on each axis
    top_share: Share = 0.5  # of the stretches
    bottom_share: Share = 0.3
    margin: NonNegativeFloat = 0.25  # that it keeps from the obstacle, or from the speed limit
    easing: PositiveFloat = 0.2  # the clearance over which the band closes on the escape


@njit(cache=True)
def _clearance(along: float, across: float, speed: float, drift: float, margin: float) -> float:
    """How far short of the obstacle it would stay by speeding along and braking across until it is past."""
    ahead = OBSTACLE[1] + margin - along
    if ahead <= 0:
        return np.inf
    passing = (np.sqrt(speed**2 + 2 * _ESCAPE * ahead) - speed) / _ESCAPE
    t = min(passing, max(drift, 0.0) / _ESCAPE)
    return OBSTACLE[0] - margin - (across + drift * t - _ESCAPE * t**2 / 2)


@njit(cache=True)
def _speeds(position: float, crawl: float, along: float) -> tuple[float, float]:
    """The lowest and highest speed of one axis. The one across the route waits for the one `along` it to get ahead."""
    slowest = min(crawl, _NEAREST - position)
    fastest = np.sqrt(2 * _BRAKE * max(_FURTHEST - position, 0.0)) - _BRAKE / _GAIN
    if along < OBSTACLE[1]:
        behind = max(-position, 0.0)  # after the turn of a lap, it may be short of where the route starts
        slowest = min(slowest, behind) if along < OBSTACLE[0] else slowest
        fastest = min(fastest, _TURN * max(along, 0.0) + behind)
    return slowest, max(slowest, fastest)


@njit(cache=True)
def _pace(key: np.uint64, t: int, axis: int, top_share: float, bottom_share: float) -> float:
    """Where in the band it is, from 0 to 1. Each step and axis owns two counters of the episode's stream."""
    length = int(_STRETCHES[0] + (_STRETCHES[1] - _STRETCHES[0]) * uniform(key, 2 * axis))
    stretch = (t + int(length * uniform(key, 2 * axis + 1))) // length
    mood = uniform(key, 4 * (stretch + 1) + 2 * axis)
    return 1.0 if mood < top_share else 0.0 if mood > 1 - bottom_share else uniform(key, 4 * (t + 1) + 2 * axis + 1)


@njit(cache=True)
def _drive(
    obs: np.ndarray,
    t: np.ndarray,
    keys: np.ndarray,
    returning: np.ndarray,
    lap: bool,
    limit: float,
    style: tuple[float, float, float, float, float],
) -> np.ndarray:
    """`limit` is the speed limit, or 0 on a course with the obstacle."""
    crawl, top_share, bottom_share, margin, easing = style
    action = np.empty((len(t), 2))
    for row in range(len(t)):
        s = obs[row, :4].astype(np.float64)
        returning[row] = lap and t[row] > 0 and (returning[row] or min(s[0], s[1]) >= CORNER)
        if returning[row]:  # the way back is the way out, turned about the obstacle's centre
            s[:2], s[2:] = CORNER - s[:2], -s[2:]
        if limit:
            speed = np.hypot(s[2], s[3])
            clearance, escape = limit - margin - speed, -s[2:] / max(speed, 1e-9)
        else:
            clearance, escape = _clearance(s[0], s[1], s[2], s[3], margin), np.array([1.0, -1.0])
        freedom = min(max(clearance / easing, 0.0), 1.0)
        for d in range(2):
            slowest, fastest = _speeds(s[d], crawl, s[0] if d and not limit else np.inf)
            low, high = [min(max(_GAIN * (wanted - s[2 + d]), -1.0), 1.0) for wanted in (slowest, fastest)]
            wish = low + (high - low) * _pace(keys[row], t[row], d, top_share, bottom_share)
            mixed = escape[d] + freedom * (wish - escape[d])
            action[row, d] = -mixed if returning[row] else mixed
    return action


class Racer:
    """Passes the obstacle on its right, both ways. Near danger its band closes on one escape."""

    def __init__(self, config: RacerConfig, course: PointConfig) -> None:
        self._course = course.lap, course.limit * course.road
        self._style = config.crawl, config.top_share, config.bottom_share, config.margin, config.easing

    def start(self, n_rows: int) -> Actor:
        returning = np.zeros(n_rows, bool)

        def act(moment: Moment, allowed: np.ndarray) -> np.ndarray:
            return _drive(moment.obs, moment.t, moment.key, returning, *self._course, self._style)

        return act
