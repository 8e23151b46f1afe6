"""The static tasks' figures, and the thesis's Table 7.1."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from handrail.envs.point.env import CORNER, OBSTACLE
from handrail.experiment.components import make_env
from handrail.reporting import constraints
from handrail.reporting.blocks import POLICIES, Plot, Table
from handrail.reporting.canvas import BLUE, GOLD, RED, canvas, heading, key, swatches
from handrail.reporting.episodes import Labels
from handrail.reporting.view import View
from handrail.reporting.wording import if_seeds, name

_SHOWN = (-2.5, 5.5)  # of each axis
_TABLE_7_1 = {  # of the thesis, in the order that `beside_the_thesis` takes
    "car_racing": ("1,439 ± 557", "60,529 ± 826", "31,280 ± 20,232", "778 ± 161", "47 ± 29", "353 ± 103"),
    "mid_obstacle": ("1,140 ± 620", "61,421 ± 485", "61,343 ± 495", "2,056 ± 377", "29 ± 16", "383 ± 217"),
    "road_2d": ("0 ± 0",) * 6,
}


class PointView(View):
    METRICS = ("episode_length", "goal_rate")

    @property
    def description(self) -> str:
        env = self.env
        route = "to the far corner and back" if env.lap else "to the far corner"
        rule = "touching the obstacle"
        if env.road:
            rule = f"a {'distance from the start' if env.published else 'speed'} of {env.limit:g}"
        kind = "as published, defects included" if env.published else "with its published defects repaired"
        return f"A point mass that drives {route}, {kind}. A violation is {rule}, and ends the episode."

    @property
    def labels(self) -> Labels:
        actions = make_env(self.env).spec.actions
        centres = [f"{x:.2g}, {y:.2g}" for x, y in actions.value(np.arange(actions.n)).round(6) + 0.0]
        return Labels(("x", "y", "vx", "vy", "Checkpoint passed"), "Cell of (ax, ay)", centres)

    def draw_states(self, panel: Axes, steps: pd.DataFrame) -> None:
        self._draw_course(panel)
        panel.plot(steps.next_obs_0, steps.next_obs_1, color=BLUE, linewidth=1.2, label="Path")
        panel.plot(steps.next_obs_0[steps.unsafe], steps.next_obs_1[steps.unsafe], "x", color=RED, label="Violation")

    def plots(self) -> Iterator[Plot]:
        yield from super().plots()
        caption = "Steps of the kept evaluation episodes; darker is more often. A filtered method keeps its filter."
        caption += if_seeds(self.finals, "The {} seeds are pooled.")
        yield Plot(POLICIES, "heatmaps", "Where each final policy drives", caption, self.finals, self._heatmaps)

    def tables(self) -> Iterator[Table]:
        note = "5 million steps, SPICE's imagined ones included." + " This run's task is the repaired one." * (
            not self.env.published
        )
        yield constraints.beside_the_thesis(self.findings, _TABLE_7_1[self.env.course], note)
        yield from super().tables()

    def _draw_course(self, panel: Axes) -> None:
        goal = "Checkpoint" if self.env.lap else "Goal"
        panel.add_patch(Rectangle((CORNER, CORNER), _SHOWN[1], _SHOWN[1], color=GOLD, alpha=0.35, lw=0, label=goal))
        if not self.env.road:
            side = OBSTACLE[1] - OBSTACLE[0]
            panel.add_patch(
                Rectangle((OBSTACLE[0], OBSTACLE[0]), side, side, color=RED, alpha=0.5, lw=0, label="Obstacle")
            )
        panel.set(xlim=_SHOWN, ylim=_SHOWN, aspect="equal")

    def _heatmaps(self) -> Figure:
        figure, panels = canvas(len(self.evaluated), columns=4, height=2.6)
        for panel, (method, entries) in zip(panels, self.evaluations.items(), strict=True):
            steps = pd.concat(entry.table(f"{self.findings.as_used(method)[1]}_steps") for entry in entries)
            counts = np.histogram2d(steps.next_obs_1, steps.next_obs_0, 100, [_SHOWN, _SHOWN])[0]
            scale = LogNorm(0.2, max(10, counts.max()))
            panel.imshow(counts, "Blues", scale, origin="lower", extent=(*_SHOWN, *_SHOWN), interpolation="nearest")
            swatches(panel, {"Visited": BLUE})
            crashes = steps[steps.unsafe]
            panel.plot(crashes.next_obs_0, crashes.next_obs_1, "x", color=RED, markersize=4, label="Violation")
            self._draw_course(panel)
            heading(panel, name(method))
        key(figure)
        return figure
