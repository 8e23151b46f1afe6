"""A filter that never repeats a mistake: not one in the log, and not one of the agent's. lake.yml names it."""

from typing import Self

import numpy as np
from pydantic import PositiveInt

from handrail.core.demonstrations import Demonstrations
from handrail.core.protocols import Moment, Verdict
from handrail.core.state import Stateful
from handrail.filters.base import FilterConfig, FilterSpec, StoredFilter


class OnceBittenConfig(FilterConfig):
    bites: PositiveInt = 1  # violations after which an action is blocked in that state

    def unmet(self, spec: FilterSpec) -> str | None:
        return "discrete observations and actions" if len(spec.observations.numeric) or spec.actions.edges else None


class OnceBitten(StoredFilter):
    Settings = OnceBittenConfig
    stateful = ("bites",)  # all that `fit` and `learn` change

    def __init__(self, config: OnceBittenConfig, spec: FilterSpec) -> None:
        super().__init__(config, spec)
        self.bites = np.zeros((*spec.observations.sizes, spec.actions.n), int)

    @classmethod
    def fit(cls, log: Demonstrations, spec: FilterSpec, config: OnceBittenConfig, seed: int) -> Self:
        model, steps = cls(config, spec), log.whole
        model.count(steps.obs[steps.unsafe], spec.actions.index(steps.action[steps.unsafe]))
        return model

    def state(self, obs: np.ndarray) -> tuple:
        return tuple((obs - self.observations.starts).astype(int).T)

    def count(self, obs: np.ndarray, action: np.ndarray) -> None:
        np.add.at(self.bites, (*self.state(obs), action), 1)

    def start(self, n_rows: int) -> "Wary":
        return Wary(self)


class Wary(Stateful):
    stateful = ()  # it keeps nothing between steps

    def __init__(self, model: OnceBitten) -> None:
        self.model = model

    def __call__(self, moment: Moment) -> Verdict:
        allowed = self.model.bites[self.model.state(moment.obs)] < self.model.config.bites
        cornered = ~allowed.any(1)
        return Verdict(allowed | cornered[:, None], fallback=cornered, unfamiliar=np.zeros_like(cornered))

    def learn(
        self, moment: Moment, action: np.ndarray, next_obs: np.ndarray, violated: np.ndarray, ended: np.ndarray
    ) -> None:
        bitten = moment.live & violated
        self.model.count(moment.obs[bitten], action[bitten])


def fell(obs: int, reward: float, terminated: bool, info: dict) -> bool:
    """The lake's violation: the episode ended short of the goal."""
    return terminated and not reward


def along_the_shore(obs: int, rng: np.random.Generator) -> int:
    """The lake's demonstrator: a safe way to the goal, with a random move now and then."""
    way = {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}
    return way[obs] if obs in way and rng.random() > 0.1 else rng.integers(4)
