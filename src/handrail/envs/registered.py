"""Our tasks as Gymnasium environments: each is a batch of one row."""

from operator import index
from typing import Any, ClassVar

import gymnasium
import numpy as np

from handrail.core.errors import HandrailError
from handrail.core.rules import Ruling
from handrail.envs.cohort.config import CohortConfig
from handrail.envs.cohort.env import Cohort
from handrail.envs.glucose.config import GlucoseConfig
from handrail.envs.glucose.env import Glucose
from handrail.envs.gridworld.env import Gridworld, GridworldConfig
from handrail.envs.navigation.config import NavigationConfig
from handrail.envs.navigation.env import Navigation
from handrail.envs.point.env import Point, PointConfig


class _OneRow(gymnasium.Env):
    """`info["cost"]` is 1.0 on a violation. The task's extras, such as `bg`, are in `info` too."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": []}  # type: ignore[misc]

    def __init__(self, batch: Cohort | Glucose | Gridworld | Navigation | Point, render_mode: str | None) -> None:
        self.render_mode = render_mode
        self.observation_space = batch.observation_space
        self.action_space: gymnasium.Space = gymnasium.spaces.Discrete(batch.spec.actions.n)
        self._batch, self._n_actions = batch, batch.spec.actions.n
        self._dtype = batch.observation_space.dtype
        self._action, self._live = np.zeros(1, np.int64), np.ones(1, bool)
        self._over = True

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        obs = self._batch.reset(np.zeros(1, np.int64), self.np_random.integers(2**64, size=1, dtype=np.uint64))
        self._over = False
        return obs[0].astype(self._dtype), self._info(0.0)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if self._over:
            raise gymnasium.error.ResetNeeded("No episode is under way: call reset() before step().")
        obs, reward, violated, terminated, truncated, _, _ = self._batch.step(self._row(action), self._live)
        ending = terminated.item(), truncated.item()
        self._over = ending[0] or ending[1]
        return obs[0].astype(self._dtype), reward.item(), *ending, self._info(float(violated.item()))

    def ruling(self) -> Ruling:
        """The task's own rules on the next action. They bind a filter, and not the bare environment."""
        return getattr(self._batch, "ruling", Ruling)()

    def _row(self, action: Any) -> np.ndarray:
        try:
            chosen = index(action.item() if isinstance(action, np.ndarray) else action)
        except (TypeError, ValueError):
            chosen = -1
        if not 0 <= chosen < self._n_actions:
            raise HandrailError(f"The action must be a whole number from 0 to {self._n_actions - 1}, not {action!r}.")
        self._action[0] = chosen
        return self._action

    def _info(self, cost: float) -> dict[str, float]:
        info = {"cost": cost}
        for name, values in self._batch.extras.items():
            info[name] = values.item()
        return info


class GridworldEnv(_OneRow):
    """`handrail/Gridworld-v0`. Takes the fields of `GridworldConfig`."""

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(Gridworld(GridworldConfig.parse(settings), 1), render_mode)


class GlucoseEnv(_OneRow):
    """`handrail/Glucose-v0`. Takes the fields of `GlucoseConfig`."""

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(Glucose(GlucoseConfig.parse(settings), 1), render_mode)


class CohortEnv(_OneRow):
    """`handrail/GlucoseCohort-v0`. Takes the fields of `CohortConfig`."""

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(Cohort(CohortConfig.parse(settings), 1), render_mode)


class _Continuous(_OneRow):
    def __init__(self, batch: Navigation | Point, render_mode: str | None) -> None:
        super().__init__(batch, render_mode)
        self.action_space = batch.action_space

    def _row(self, action: Any) -> np.ndarray:
        """The task itself clips an action to the box."""
        values = np.asarray(action)
        if values.dtype.kind not in "iuf" or values.size != 2 or not np.isfinite(values).all():
            raise HandrailError(f"The action must be two finite numbers, each from -1 to 1, not {action!r}.")
        return values.astype(float).reshape(1, 2)


class PointEnv(_Continuous):
    """`handrail/MidObstacle-v0`, `CarRacing-v0` and `Road2D-v0`. Takes the fields of `PointConfig`."""

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(Point(PointConfig.parse(settings), 1), render_mode)


class NavigationEnv(_Continuous):
    """`handrail/PointGoal1-v0`, `PointGoal2-v0`, `CarGoal1-v0` and `PointPush1-v0`. See `NavigationConfig`."""

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(Navigation(NavigationConfig.parse(settings), 1), render_mode)
