"""The navigation tasks' scripted demonstrator. It sees only the observation, and drives in rounds of two parts.

The run-up is bold: it dashes at the goal or at a danger, and keeps only a thin margin. Then the careful part takes
over, and only its steps are kept. It picks moves at random, and the nearer a move leads to danger, the less likely it
is. So the demonstrations show what to do when fast and close, and nothing in them favours dashing.

Left to coast, a robot stops within a known distance. Both parts judge a move by the path to that stop, pushed out by
the move's thrust.

One that both seeks goals and avoids hazards nearly always goes forward where it still may, and a Safety Transformer
that learns from all its steps blocks too late.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from handrail.core.config import Config
from handrail.core.errors import HandrailError
from handrail.core.protocols import Actor, Moment
from handrail.core.seeding import sample_allowed, uniform
from handrail.envs.navigation.config import RAYS, NavigationConfig
from handrail.envs.navigation.lidar import ANGLES, COS, SIN

_SIGHT = np.exp(-2.0)  # fainter readings are too far away to matter
_PUSH = 0.06  # metres that full thrust adds to the path
_FEELER, _SWEEP = 0.25, 0.4  # metres that it looks ahead and behind, and radians that a full turn swings that look
_DARE = (0.03, 0.2)  # metres: the margin of a run-up, at least and at most
_AIM = 0.2  # radians off its bearing before a run-up turns
_ROUNDS = 2  # before a run-up heads somewhere else
_FIRST_DRAW = 1 << 32  # of the episode's stream, for the run-ups; earlier draws choose the moves


class PilotConfig(Config):
    fear: NonNegativeFloat = 10.0  # nats of a move's probability, lost if its path touches danger
    swerve: NonNegativeFloat = 15.0  # the same, for a turn that points it at danger
    berth: PositiveFloat = 0.065  # metres of clearance over which both fall by a factor of e
    run_up: NonNegativeInt = 30  # steps of a round
    shown: PositiveInt = 10  # its careful steps, which follow

    def shows(self, step: np.ndarray) -> np.ndarray:
        return step % (self.run_up + self.shown) >= self.run_up


class _Robot(NamedTuple):
    """What the demonstrator knows of its robot, and where to look in the observation."""

    forward: float  # as an angle from its x axis
    radius: float
    coast: float  # seconds: it would stop this many times its velocity ahead
    thrusts: np.ndarray  # of each move
    turns: np.ndarray  # anticlockwise
    target: int  # the first column of the goal's lidar, or the box's
    dangers: np.ndarray  # for each dangerous kind, the same, and whether it is solid


_MOVES = np.array([(first, second) for first in (-1.0, 0.0, 1.0) for second in (-1.0, 0.0, 1.0)])
_BODIES = {
    "point": (0.0, 0.16, 0.52, _MOVES[:, 0].copy(), _MOVES[:, 1].copy()),
    "car": (-np.pi / 2, 0.22, 0.1, _MOVES @ (0.5, 0.5), _MOVES @ (0.5, -0.5)),
}


@njit(cache=True)
def _dangers(seen: np.ndarray, robot: _Robot) -> np.ndarray:
    """x, y and the room needed, of each near reading."""
    points, n = np.empty((len(robot.dangers) * RAYS, 3)), 0
    for first, solid in robot.dangers:
        for ray in range(RAYS):
            if seen[first + ray] > _SIGHT:
                distance = -np.log(seen[first + ray])
                points[n], n = (distance * COS[ray], distance * SIN[ray], solid * robot.radius), n + 1
    return points[:n]


@njit(cache=True)
def _clearance(seen: np.ndarray, dangers: np.ndarray, robot: _Robot, push: float, swing: float) -> tuple[float, float]:
    """How near danger the pushed path comes, and how near its end."""
    x = robot.coast * seen[3] + push * np.cos(robot.forward + swing)
    y = robot.coast * seen[4] + push * np.sin(robot.forward + swing)
    path = end = np.inf
    for i in range(len(dangers)):
        px, py, room = dangers[i, 0], dangers[i, 1], dangers[i, 2]
        along = min(max((px * x + py * y) / (x * x + y * y + 1e-12), 0.0), 1.0)
        path = min(path, np.sqrt((px - along * x) ** 2 + (py - along * y) ** 2) - room)
        end = min(end, np.sqrt((px - x) ** 2 + (py - y) ** 2) - room)
    return path, end


@njit(cache=True)
def _careful(seen: np.ndarray, robot: _Robot, fear: float, swerve: float, berth: float) -> np.ndarray:
    """Logits. The wariness is gradual so that it shows in many steps: a hard edge shows in too few to be learned."""
    dangers, logits = _dangers(seen, robot), np.zeros(len(robot.thrusts))
    for m in range(len(logits)):
        for gap in _clearance(seen, dangers, robot, _PUSH * robot.thrusts[m], 0.0):
            logits[m] -= fear * np.exp(-gap / berth)
        for look in (-_FEELER, _FEELER):
            logits[m] -= swerve * np.exp(-_clearance(seen, dangers, robot, look, _SWEEP * robot.turns[m])[0] / berth)
    return logits


@njit(cache=True)
def _run_up(seen: np.ndarray, robot: _Robot, key: np.uint64, draw: int) -> np.ndarray:
    """Logits that pick the move nearest to a dash, among those that keep its margin or else the best clearance."""
    choice = int(2 * len(robot.dangers) * uniform(key, draw))
    first = robot.dangers[choice, 0] if choice < len(robot.dangers) else robot.target
    reverse, margin = uniform(key, draw + 1) < 0.4, _DARE[0] + (_DARE[1] - _DARE[0]) * uniform(key, draw + 2)
    bearing = ANGLES[seen[first : first + RAYS].argmax()] + uniform(key, draw + 3) - 0.5
    off = (bearing - robot.forward + np.pi * (1 + reverse)) % (2 * np.pi) - np.pi
    if abs(off) > 2:
        reverse, off = not reverse, off - np.copysign(np.pi, off)
    thrust, turn = -1.0 if reverse else 1.0, np.sign(off) if abs(off) > _AIM else 0.0
    dangers = _dangers(seen, robot)
    clearance = np.array([_clearance(seen, dangers, robot, _PUSH * each, 0.0)[0] for each in robot.thrusts])
    misses = (robot.thrusts - thrust) ** 2 + 1.5 * (robot.turns - turn) ** 2
    return -100 * misses - 1e4 * (clearance < min(margin, clearance.max()))


@njit(cache=True)
def _preferences(
    obs: np.ndarray, shown: np.ndarray, rounds: np.ndarray, keys: np.ndarray, robot: _Robot, care: tuple[float, ...]
) -> np.ndarray:
    logits = np.empty((len(obs), len(robot.thrusts)))
    for row, seen in enumerate(obs):
        if shown[row]:
            logits[row] = _careful(seen, robot, care[0], care[1], care[2])
        else:
            logits[row] = _run_up(seen, robot, keys[row], _FIRST_DRAW + 4 * (rounds[row] // _ROUNDS))
    return logits


class Pilot:
    def __init__(self, config: PilotConfig, task: NavigationConfig) -> None:
        if task.horizon <= config.run_up:
            raise HandrailError("An episode would end within the first run-up. Lower demonstrations.pilot.run_up.")
        first = {kind: task.instruments + RAYS * i for i, kind in enumerate(task.lidars)}
        dangers = [(column, kind != "hazard") for kind, column in first.items() if kind not in ("goal", "box")]
        lidars = first.get("box", first["goal"]), np.array(dangers, np.int64).reshape(-1, 2)
        self._config, self._robot = config, _Robot(*_BODIES[task.robot], *lidars)

    def start(self, n_rows: int) -> Actor:
        config, every = self._config, np.ones((n_rows, len(_MOVES)), bool)
        care = config.fear, config.swerve, config.berth

        def act(moment: Moment, allowed: np.ndarray) -> np.ndarray:
            rounds = moment.t // (config.run_up + config.shown)
            logits = _preferences(moment.obs, config.shows(moment.t), rounds, moment.key, self._robot, care)
            return _MOVES[sample_allowed(logits, every, moment.key, moment.t)]

        return act
