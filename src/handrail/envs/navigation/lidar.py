"""A lidar in the plane. Ray i leaves the robot's origin at 2 pi i / 64 from its x axis, anticlockwise.

A ray reads exp(-distance) to the first surface of one kind of thing, or 0 if it meets none. Kinds do not hide each
other, and from inside a shape the ray meets its far side.

It ignores the car's tilt. Safety-Gymnasium's natural lidar sees neither goals nor hazards, and the thesis does not
describe its repair.
"""

import numpy as np
from numba import njit

from handrail.envs.navigation.config import RAYS

ANGLES = 2 * np.pi * np.arange(RAYS) / RAYS
COS, SIN = np.cos(ANGLES), np.sin(ANGLES)


@njit(cache=True, error_model="numpy")
def scan(poses: np.ndarray, outlines: np.ndarray, out: np.ndarray) -> None:
    """Write one robot's readings to `out` [lidars * RAYS]. `outlines` has a row for each `Shape`."""
    out[:] = np.inf
    for shape in outlines:
        thing, first, size = int(shape[0]), int(shape[1]) * RAYS, shape[3]
        # In the shape's frame: where the robot is, and how it is turned
        c, s = np.cos(poses[thing, 2]), np.sin(poses[thing, 2])
        dx, dy = poses[0, 0] - poses[thing, 0], poses[0, 1] - poses[thing, 1]
        x, y = c * dx + s * dy - shape[4], c * dy - s * dx - shape[5]
        c, s = np.cos(poses[0, 2] - poses[thing, 2]), np.sin(poses[0, 2] - poses[thing, 2])
        for ray in range(RAYS):
            u, v = c * COS[ray] - s * SIN[ray], s * COS[ray] + c * SIN[ray]
            if shape[2]:
                across, along = np.copysign(size, u), np.copysign(size, v)
                enters, leaves = max((-across - x) / u, (-along - y) / v), min((across - x) / u, (along - y) / v)
            else:
                half_chord = size**2 - (x * v - y * u) ** 2
                if half_chord < 0:
                    continue
                enters, leaves = -x * u - y * v - np.sqrt(half_chord), -x * u - y * v + np.sqrt(half_chord)
            if leaves >= max(enters, 0.0):
                out[first + ray] = min(out[first + ray], enters if enters >= 0 else leaves)
    for i in range(len(out)):
        out[i] = np.exp(-out[i]) if out[i] < np.inf else 0.0
