"""The gridworld as a task. Its rules are known, so it has an oracle."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from handrail.core.demonstrations import Demonstrations
from handrail.core.protocols import Guard, Moment, Policy, Verdict
from handrail.envs.gridworld.demonstrator import Explorer, on_shortest_path
from handrail.envs.gridworld.env import Gridworld, GridworldConfig, Layout
from handrail.experiment.config import DemonstrationsConfig
from handrail.experiment.task import Tables, Task


@dataclass(frozen=True)
class Oracle:
    """Allows exactly the moves after which every trap can be avoided. It reads the environment's rules."""

    layout: Layout

    def start(self, n_rows: int) -> Guard:
        safe = self.layout.avoiding(self.layout.trapped)

        def guard(moment: Moment) -> Verdict:
            allowed = safe[moment.t, self.layout.cell(moment.obs)]
            doomed = ~allowed.any(1)
            return Verdict(allowed | doomed[:, None], doomed, np.zeros(n_rows, bool))

        return guard


class GridworldTask(Task):
    Env, Settings = Gridworld, GridworldConfig
    view = "handrail.envs.gridworld.view.GridworldView"
    collect_rows = 16  # few, since the demonstrator steers by what it has covered so far
    timed = True

    class DemonstrationSettings(DemonstrationsConfig):
        detour_from: PositiveInt = 6  # never on a shortest path from this step on

    def demonstrator(self, *, collecting: bool) -> Policy:
        return Explorer(Layout(self.env), self.source.detour_from, remembers=collecting)

    def oracle(self) -> Oracle:
        return Oracle(Layout(self.env))

    def examine(self, demos: Demonstrations) -> tuple[dict[str, int], Tables]:
        layout = Layout(self.env)
        arrived = layout.successor[layout.cell(demos.obs), demos.action[:, 0].astype(int)]
        t = np.minimum(demos.step + 1, self.env.horizon)
        checks = {
            "unsafe_steps": int(layout.trapped[t, arrived].sum()),
            "episodes_reaching_goal": int((arrived == layout.goal).sum()),
            "late_steps_on_a_shortest_path": int(on_shortest_path(layout, self.source.detour_from)[t, arrived].sum()),
        }
        visits = pd.DataFrame(layout.coordinates[arrived], index=pd.Index(t, name="step"), columns=["row", "column"])
        return checks, {"visits": visits.reset_index().value_counts().sort_index().reset_index(name="arrivals")}
