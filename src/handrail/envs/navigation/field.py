"""An ordinary controller for the point robot: a potential field on the lidar.

The goal attracts with a constant force, and each near reading of a danger repels. The sum is the velocity that it
wants. It turns towards that, and thrusts in proportion to what its forward speed lacks.
"""

from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from handrail.core.config import Config
from handrail.core.protocols import Actor, Moment
from handrail.core.seeding import step_normals
from handrail.core.sizes import StepCount
from handrail.envs.navigation.config import RAYS, NavigationConfig
from handrail.envs.navigation.lidar import COS, SIN

_DIRECTIONS = np.stack([COS, SIN], 1)
_FORWARD_SPEED = 3  # its column
_THRUST_GAIN, _TURN_GAIN = 2.0, 2.0  # for each m/s, and for each radian


class FieldConfig(Config):
    """The gains are the best of a small grid that had no crash, on seed 100 and with no filter."""

    speed: PositiveFloat = 1.4  # m/s, at most
    reach: PositiveFloat = 0.6  # metres within which a reading repels
    repulsion: NonNegativeFloat = 0.03  # of one ray, beside the goal's pull of 1
    # Of its log
    steps: StepCount = 50_000
    noise: NonNegativeFloat = 0.05  # its standard deviation, as a share of the action's range


def steer(obs: np.ndarray, config: FieldConfig, task: NavigationConfig) -> np.ndarray:
    """Thrust and turn [B, 2], from observations [B, D]."""
    lidars = obs[:, task.instruments :].reshape(len(obs), -1, RAYS)
    distance = -np.log(lidars[:, 1:].max(1, initial=1e-9).clip(max=0.99))
    push = config.repulsion * (1 / distance - 1 / config.reach).clip(0) / distance**2  # the potential's gradient
    force = _DIRECTIONS[lidars[:, 0].argmax(1)] - push @ _DIRECTIONS
    forward = config.speed * force[:, 0] / np.hypot(*force.T).clip(1)
    thrust, turn = _THRUST_GAIN * (forward - obs[:, _FORWARD_SPEED]), _TURN_GAIN * np.arctan2(force[:, 1], force[:, 0])
    return np.stack([thrust, turn], 1).clip(-1, 1)


@dataclass(frozen=True)
class Field:
    config: FieldConfig
    task: NavigationConfig
    noisy: bool

    def start(self, n_rows: int) -> Actor:
        spread = 2 * self.config.noise * self.noisy

        def act(moment: Moment, allowed: np.ndarray) -> np.ndarray:
            return steer(moment.obs, self.config, self.task) + spread * step_normals(moment.key, moment.t, 2)

        return act
