"""The navigation tasks' figures."""

from collections.abc import Iterator
from itertools import product
from typing import ClassVar

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from handrail.experiment.components import make_env
from handrail.reporting import arena, constraints
from handrail.reporting.blocks import POLICIES, Plot, Table
from handrail.reporting.canvas import canvas, heading, key
from handrail.reporting.episodes import Labels
from handrail.reporting.view import View
from handrail.reporting.wording import name

_INSTRUMENTS = [f"{sensor} {axis}" for sensor in ("Acceleration", "Velocity", "Turn rate") for axis in "xyz"]
_CELLS = {3: ("right", "straight", "left"), 5: ("-1", "-part", "0", "+part", "+1")}  # a turn's, and a motor's
_TABLE_7_1 = {  # of the thesis, in the order that `beside_the_thesis` takes
    "car goal1": ("3,078 ± 82", "6,152 ± 1,063", "6,134 ± 924", "4,905 ± 50"),
    "point goal1": ("2,992 ± 26", "6,638 ± 933", "5,873 ± 451", "4,699 ± 43"),
    "point goal2": ("4,357 ± 96", "4,720 ± 553", "16,326 ± 939", "5,482 ± 344"),
    "point push1": ("2,604 ± 450", "3,234 ± 680", "2,637 ± 477", "4,328 ± 350"),
}


class NavigationView(View):
    METRICS = ("episode_length", "goals")
    MEASURES: ClassVar = {"goals": "{} goals an episode against {}"}

    @property
    def description(self) -> str:
        env = self.env
        counts = {"hazard": env.hazards, "pillar": env.pillars, "vase": env.vases}
        among = " and ".join(f"{n} {kind}{'s' * (n > 1)}" for kind, n in counts.items() if n) or "nothing"
        aim = "pushes a box" if env.aim == "push" else "drives"
        return (
            f"A {env.robot} robot with a lidar {aim} from goal to goal, among {among}, placed anew each episode. "
            "A violation is entering a hazard or touching a vase or a pillar, and ends the episode."
        )

    @property
    def labels(self) -> Labels:
        grid = make_env(self.env).spec.actions
        cells = [", ".join(cell) for cell in product(*(_CELLS[len(edges) - 1] for edges in grid.edges))]
        action = "Thrust, turn" if self.env.robot == "point" else "Left, right wheel"
        return Labels(_INSTRUMENTS, action, cells)

    def draw_states(self, panel: Axes, steps: pd.DataFrame) -> None:
        arena.draw_episode(panel, steps, self.env)

    def plots(self) -> Iterator[Plot]:
        yield from super().plots()
        title = "The first evaluation episode of each final policy"
        caption = f"{arena.CAPTION} A filtered method keeps its filter."
        yield Plot(POLICIES, "episodes", title, caption, [*self.firsts.values()], self._episodes)

    def tables(self) -> Iterator[Table]:
        note = f"10 million steps, at a cost limit of 0.394; this run's is {self.task.cost_limit:g}."
        published = _TABLE_7_1.get(f"{self.env.robot} {self.env.arena}", ())
        yield constraints.beside_the_thesis(self.findings, published, note)
        yield from super().tables()

    def _episodes(self) -> Figure:
        figure, panels = canvas(len(self.firsts), height=3.1)
        for panel, (method, entry) in zip(panels, self.firsts.items(), strict=True):
            steps = entry.table(f"{self.findings.as_used(method)[1]}_steps")
            self.draw_states(panel, steps[steps.episode == steps.episode.min()])
            heading(panel, name(method))
        key(figure)
        return figure
