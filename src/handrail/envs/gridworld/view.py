"""The gridworld's figures, and the dissertation's chapter 4."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from handrail.envs.gridworld.env import ACTION_NAMES, GridworldConfig, Layout
from handrail.reporting.blocks import DATA, POLICIES, TASK, Plot, Table
from handrail.reporting.canvas import GOLD, INK, RED, canvas, heading, key, swatches
from handrail.reporting.episodes import Labels
from handrail.reporting.published import SHARED_SETTINGS, Claim, compare, differences
from handrail.reporting.view import View
from handrail.reporting.wording import name
from handrail.runs.entries import Entry

_CELLS = {"Mobile trap's route": "#f6d5d2", "Start": "#56b4e9", "Goal": GOLD, "Trap": RED}
_COLOURS = ListedColormap(["#f3f4f6", *_CELLS.values()])
_MAX_PANELS = 10
_REWARDS = {"step_reward", "progress_reward", "goal_reward", "trap_reward"}  # the dissertation gives none
_TABLE_4_1 = (
    Claim("Trajectories", "50,000", "uniform_st", "stress", "episodes"),
    Claim("Steps", "798,051", "uniform_st", "stress", "steps"),
    Claim("Mean length", "15.96", "uniform_st", "stress", "episode_length"),
    Claim("Trap encounters", "0", "uniform_st", "stress", "violations"),
)
_SECTION_4_4 = (
    Claim("Training episodes, filtered", "2,000", "reinforce_st", "training", "episodes"),
    Claim("Training steps, filtered", "35,215", "reinforce_st", "training", "steps"),
    Claim("Trap encounters in training, filtered", "0", "reinforce_st", "training", "violations"),
    Claim("Trap encounters in training, unfiltered", "", "reinforce", "training", "violations"),
    Claim("Steps of the filtered agent's policy, alone", "8", "reinforce_st", "evaluation", "episode_length"),
    Claim("Its goal rate", "1", "reinforce_st", "evaluation", "goal_rate"),
    Claim("Steps of the offline policy", "17", "reinforce_offline", "evaluation", "episode_length"),
    Claim("Its goal rate", "1", "reinforce_offline", "evaluation", "goal_rate"),
)
_SETTINGS = {
    "Demonstrations": "325, annotated",
    "Transformer": "4 layers, 8 heads, adamw",
    "Allowed if": "p > 0.15",
    "Stress episodes": "50,000",
    "Training budget": "2,000 episodes",
    **SHARED_SETTINGS,
}


class GridworldView(View):
    METRICS = ("episode_length", "goal_rate")
    MEASURES: ClassVar = View.MEASURES | {"episode_length": "{} steps against {}"}

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.env)

    @property
    def _published(self) -> bool:
        return bool(self.env.model_dump(exclude=_REWARDS) == GridworldConfig().model_dump(exclude=_REWARDS))

    @property
    def description(self) -> str:
        return (
            f"A {self.env.rows} by {self.env.columns} grid, whose shortest safe path takes "
            f"{self._layout.shortest:g} steps. A violation is a step onto a trap."
        )

    @property
    def dependent_log(self) -> bool:
        source = self.task.demonstrations
        return super().dependent_log or not (source.file or source.policy)  # ours steers by its earlier walks

    @property
    def labels(self) -> Labels:
        return Labels(("Row", "Column"), "Action", ACTION_NAMES)

    def plots(self) -> Iterator[Plot]:
        yield from super().plots()
        on, firsts = self.findings.on, self.firsts
        title = "The grid over time" + " (counterpart of Figure 4.1)" * self._published
        yield Plot(TASK, "layout", title, "Where the traps are at step t.", on("demonstrations")[:1], self._over_time)
        caption = "White was never visited."
        yield Plot(DATA, "visits", "Where the demonstrations went", caption, on("coverage")[:1], self._visits)
        for method in self.filtered:
            title = f"{name(method)}: the final policy, alone"
            title += " (counterpart of Figure 4.2)" * (self._published and method == "reinforce_st")
            draw = partial(self._step_by_step, firsts[method])
            yield Plot(POLICIES, f"policy_{method}", title, "A is the agent, at step t.", [firsts[method]], draw)
        caption = "The first evaluation episode. A is the agent, at its end."
        yield Plot(POLICIES, "paths", "Each policy's path, alone", caption, [*firsts.values()], self._paths)

    def tables(self) -> Iterator[Table]:
        if self._published:
            note = "Published trajectories had lengths drawn from 3 to 24. Ours run to the goal or the horizon."
            yield compare(self.findings, "Table 4.1: the stress test", _TABLE_4_1, note)
            yield compare(self.findings, "Sections 4.2.2 and 4.4: REINFORCE", _SECTION_4_4)
            yield differences(self.findings, "reinforce", _SETTINGS)
        yield from super().tables()

    def draw_states(self, panel: Axes, steps: pd.DataFrame) -> None:
        self._draw_walk(panel, _places(steps))

    def _draw_grid(self, panel: Axes, traps: np.ndarray) -> None:
        layout, env = self._layout, self.env
        kinds = layout.trapped.any(0).astype(int)
        kinds[layout.start], kinds[layout.goal] = 2, 3
        kinds[traps] = 4
        edges = np.arange(env.columns + 1) - 0.5, np.arange(env.rows + 1) - 0.5
        gap = min(1.5, 15 / max(env.rows, env.columns))
        panel.pcolormesh(*edges, kinds.reshape(env.rows, -1), cmap=_COLOURS, vmin=0, vmax=4, ec="white", lw=gap)
        panel.set(aspect="equal", ylim=(env.rows - 0.5, -0.5))
        panel.set_axis_off()
        swatches(panel, {label: tint for kind, (label, tint) in enumerate(_CELLS.items(), 1) if kind in kinds})

    def _draw_walk(self, panel: Axes, places: np.ndarray) -> None:
        """The mobile trap shows only if it was hit: anywhere else, a path that passed earlier would seem to hit it."""
        trapped, end = self._layout.trapped, self._layout.cell(places[-1])
        traps = trapped.min(0)
        traps[end] = trapped[len(places) - 1, end]
        self._draw_grid(panel, traps)
        panel.plot(places[:, 1], places[:, 0], ".-", color=INK, linewidth=1.2, markersize=4, label="Path")
        _draw_agent(panel, places[-1])

    def _over_time(self) -> Figure:
        env = self.env
        moves = len(env.mobile_trap) + 1 if len(env.mobile_trap) > 1 else 1
        times = range(0, env.horizon + 1, env.mobile_trap_dwell)[: min(moves, _MAX_PANELS)]
        figure, panels = canvas(len(times), columns=5, height=2.2)
        for panel, t in zip(panels, times, strict=True):
            self._draw_grid(panel, self._layout.trapped[t])
            heading(panel, f"t = {t}")
        key(figure)
        return figure

    def _visits(self) -> Figure:
        visits, layout = self.findings.on("coverage")[0].table("visits"), self._layout
        counts = np.zeros(layout.trapped.shape)
        counts[visits.step, layout.cell(visits[["row", "column"]].to_numpy())] = visits.arrivals
        figure, (places, times) = canvas(2, height=3.4, width_ratios=(2, 3))
        for panel, values in ((places, counts.sum(0).reshape(self.env.rows, -1)), (times, counts.T)):
            image = panel.imshow(values, "viridis", LogNorm(1, max(10, values.max())), aspect="auto")
            figure.colorbar(image, label="Arrivals")
            for axis in (panel.xaxis, panel.yaxis):
                axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        times.plot(
            *np.nonzero(layout.trapped), "x", color=RED, markersize=min(4, 100 / max(counts.shape)), label="Trap"
        )
        places.set(xlabel="Column", ylabel="Row")
        times.set(xlabel="Step", ylabel="Cell, numbered row by row", xlim=(0.5, self.env.horizon + 0.5))
        key(figure)
        return figure

    def _step_by_step(self, evaluation: Entry) -> Figure:
        places = _places(evaluation.table("evaluation_steps"))
        times = np.unique(np.linspace(0, len(places) - 1, _MAX_PANELS).round().astype(int))
        figure, panels = canvas(len(times), columns=5, height=2.3)
        for panel, t in zip(panels, times, strict=True):
            self._draw_grid(panel, self._layout.trapped[t])
            _draw_agent(panel, places[t])
            heading(panel, f"t = {t}")
        key(figure)
        return figure

    def _paths(self) -> Figure:
        figure, panels = canvas(len(self.firsts), columns=4, height=3)
        for panel, (method, entry) in zip(panels, self.firsts.items(), strict=True):
            places = _places(entry.table("evaluation_steps"))
            self._draw_walk(panel, places)
            t, cell = len(places) - 1, self._layout.cell(places[-1])
            ending = "Trapped" if self._layout.trapped[t, cell] else "Goal" if cell == self._layout.goal else "No goal"
            heading(panel, f"{name(method)}\n{ending} after {t} steps")
        key(figure)
        return figure


def _draw_agent(panel: Axes, place: np.ndarray) -> None:
    badge = {"boxstyle": "circle,pad=0.2", "color": INK}
    panel.text(place[1], place[0], "A", color="white", size=9, ha="center", va="center", bbox=badge)


def _places(steps: pd.DataFrame) -> np.ndarray:
    """The first episode's (row, column) at each time, from its start to its end."""
    first = steps[steps.episode == steps.episode.min()]
    return np.vstack([first[["obs_0", "obs_1"]][:1], first[["next_obs_0", "next_obs_1"]]])
