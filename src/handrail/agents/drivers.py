"""Policies that do not learn."""

from dataclasses import dataclass

import numpy as np

from handrail.core.protocols import Actor, Policy
from handrail.core.seeding import sample_allowed


class Uniform:
    def start(self, n_rows: int) -> Actor:
        return lambda moment, allowed: sample_allowed(np.zeros(allowed.shape), allowed, moment.key, moment.t)


@dataclass(frozen=True)
class Nearest:
    """Takes the allowed action whose index is nearest to `action`."""

    action: int

    def start(self, n_rows: int) -> Actor:
        return lambda _, allowed: np.where(allowed, abs(np.arange(allowed.shape[1]) - self.action), np.inf).argmin(1)


@dataclass(frozen=True)
class Recorded:
    """Repeats `actions` [step, episode], for as many episodes as there are rows."""

    actions: np.ndarray

    def start(self, n_rows: int) -> Actor:
        return lambda moment, _: self.actions[np.minimum(moment.t, len(self.actions) - 1), np.arange(n_rows)]


DRIVERS: dict[str, Policy] = {"uniform": Uniform(), "lowest": Nearest(0), "highest": Nearest(2**31)}
