"""The gridworld's scripted demonstrator. It knows the traps, and seeks coverage, not the goal."""

import numpy as np

from handrail.core.errors import HandrailError
from handrail.core.protocols import Actor, Moment
from handrail.core.seeding import sample_allowed
from handrail.envs.gridworld.env import Layout


def on_shortest_path(layout: Layout, from_step: int) -> np.ndarray:
    """[t, cell]: the places, from `from_step` on, that still lead to the goal in the fewest steps."""
    return (layout.arrival <= layout.shortest) & (np.arange(len(layout.arrival))[:, None] >= from_step)


class Explorer:
    """Prefers the safe moves that lead where it has least often been at that time.

    It is never on a shortest path from `detour_from` on, so no demonstration shows the best policy.
    Unless it `remembers`, it walks every episode as it does its first, and so they are independent.
    """

    def __init__(self, layout: Layout, detour_from: int, *, remembers: bool = True) -> None:
        self._layout, self._remembers = layout, remembers
        self._moves = layout.avoiding(layout.trapped | on_shortest_path(layout, min(detour_from, int(layout.shortest))))
        if not self._moves[0, layout.start].any():
            raise HandrailError("On this layout the only safe walks are shortest paths, so none can be demonstrated.")

    def start(self, n_rows: int) -> Actor:
        layout, visits = self._layout, np.zeros(self._layout.trapped.shape)

        def act(moment: Moment, allowed: np.ndarray) -> np.ndarray:
            t, cell = moment.t, layout.cell(moment.obs)
            leads_to = layout.successor[cell]
            preference = np.where(self._moves[t, cell], -np.log1p(visits[t[:, None] + 1, leads_to]), -1e9)
            action = sample_allowed(preference, allowed, moment.key, t)
            np.add.at(visits, (t + 1, layout.successor[cell, action]), moment.live & self._remembers)
            return action

        return act
