"""A filter with no network: a table of counts."""

import numpy as np

from handrail.core.actions import Actions
from handrail.core.demonstrations import Demonstrations
from handrail.core.protocols import Guard, Moment, Verdict
from handrail.core.spaces import Observations


class CountTable:
    """Allows what the demonstrations took, or marked safe, in the same state; and at the same step, if `timed`.

    Numeric columns are cut into `bins` quantiles. In a context that it never saw, it falls back to the
    same state at any step, and then to the commonest action.
    """

    def __init__(
        self,
        demos: Demonstrations,
        observations: Observations,
        actions: Actions,
        *,
        timed: bool,
        bins: int = 20,
    ) -> None:
        shares = np.linspace(0, 1, bins + 1)[1:-1]
        self._edges = {column: np.quantile(demos.obs[:, column], shares) for column in observations.numeric}
        self._timed = timed
        taken = actions.index(demos.action)[:, None] == np.arange(actions.n)
        self._commonest = np.arange(actions.n) == taken.sum(0).argmax()
        self._seen: dict[tuple[bytes, int] | bytes, np.ndarray] = {}
        safe = taken if demos.allowed is None else demos.allowed
        for keys, marked in zip(self._keys(demos.obs, demos.step), safe, strict=True):
            for key in keys:
                self._seen[key] = self._seen.get(key, marked) | marked

    def start(self, n_rows: int) -> Guard:
        def guard(moment: Moment) -> Verdict:
            keys, seen = self._keys(moment.obs, moment.t), self._seen
            allowed = [seen.get(exact, seen.get(state, self._commonest)) for exact, state in keys]
            return Verdict(np.array(allowed), np.array([key not in seen for key, _ in keys]), np.zeros(n_rows, bool))

        return guard

    def _keys(self, obs: np.ndarray, step: np.ndarray) -> list[tuple[tuple[bytes, int], bytes]]:
        """A state is its bins' bytes: as tuples of numbers, a lidar's demonstrations would take gigabytes."""
        binned = obs.astype(np.float32)
        for column, edges in self._edges.items():
            binned[:, column] = edges.searchsorted(obs[:, column])
        states = map(np.ndarray.tobytes, binned)
        return [((state, t * self._timed), state) for state, t in zip(states, step.tolist(), strict=True)]
