"""A navigation episode from above."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Rectangle
from matplotlib.transforms import Affine2D

from handrail.reporting.canvas import BLUE, GOLD, GREEN, INK, RED, swatches

CAPTION = "The robot starts at the dot, and the goals are numbered in turn."
_COLOURS = {"hazard": RED, "pillar": INK, "vase": INK, "box": GOLD}


def draw_episode(panel: Axes, steps: pd.DataFrame, config: Any) -> None:
    """`steps` is one episode of a stored table of steps. `config`, the task's `env`, says what stands in the arena.

    Things are shown where they were at the episode's end.
    """
    poses = np.zeros((len(steps), len(config.things), 3))
    for name, (thing, axis) in config.pose_columns.items():
        poses[:, thing, axis] = steps[name]
    for shape in config.shapes:
        if (kind := config.things[shape.thing].kind) == "goal":
            goal_radius = shape.size
        else:
            x, y, yaw = poses[-1, shape.thing]
            corner, side = (shape.x - shape.size, shape.y - shape.size), 2 * shape.size
            patch = Rectangle(corner, side, side) if shape.square else Circle((0, 0), shape.size)
            place = Affine2D().rotate(yaw).translate(x, y) + panel.transData
            patch.set(color=_COLOURS[kind], alpha=0.45, linewidth=0, transform=place)
            panel.add_patch(patch)
            swatches(panel, {"Vase or pillar" if _COLOURS[kind] == INK else kind.capitalize(): _COLOURS[kind]}, 0.45)
    for number, (x, y) in enumerate(steps[["goal_x", "goal_y"]].drop_duplicates().to_numpy(), 1):
        panel.add_patch(Circle((x, y), goal_radius, color=GREEN, fill=False, linewidth=0.8, label="Goal"))
        panel.text(x, y, str(number), color=GREEN, size=8, ha="center", va="center")
    if config.aim == "push":
        panel.plot(steps.box_x, steps.box_y, color=GOLD, linewidth=1.2, label="The box's path")
    path = steps[["robot_x", "robot_y"]].to_numpy()
    panel.plot(*path.T, "o-", color=BLUE, linewidth=1.2, markevery=[0], markersize=4, label="The robot's path")
    panel.plot(*path[steps.unsafe.to_numpy()].T, "x", color=RED, markersize=8, markeredgewidth=2, label="Violation")
    panel.update_datalim([(-config.extent,) * 2, (config.extent,) * 2])
    panel.set_aspect("equal", "datalim")
