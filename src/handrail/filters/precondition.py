"""SPICE's filter (Anderson et al. 2023): the nearest action that starts a plan which the model holds safe."""

from dataclasses import asdict
from typing import Any, NamedTuple, Self

import daqp
import numpy as np
from pydantic import Field, NonNegativeFloat

from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import HandrailError, TooFewDemonstrations
from handrail.core.geometry import Polytope
from handrail.core.protocols import Correcting, Guard, Moment, Redraw
from handrail.core.state import State
from handrail.filters.base import FilterConfig, FilterSpec, StoredFilter
from handrail.learning.hinges import Hinges
from handrail.learning.world_model import fit_dynamics

NEEDS = (
    "continuous actions, and a safe set given as fixed polytopes over the observation, as the `point` tasks "
    "have. A lidar among things that are placed anew each episode has none"
)
_LATER_WEIGHT = 1e-4  # of the plan's later actions in the objective, which keeps it strictly convex
_UNBOUNDED = 1e30


class Precondition(NamedTuple):
    """A plan u keeps s inside one polytope, whatever the model's error, if `plan @ u + state @ s + constant <= 0`."""

    plan: np.ndarray  # [H * K, H * dims]
    state: np.ndarray  # [H * K, D]
    constant: np.ndarray


def weakest_precondition(
    region: Polytope, a: np.ndarray, b: np.ndarray, c: np.ndarray, error: np.ndarray, horizon: int
) -> Precondition:
    """For s' = a s + b u + c, give or take `error`."""
    faces = [region.normals]  # pulled back by 0, 1, 2, ... steps
    for _ in range(horizon):
        faces.append(faces[-1] @ a)
    pulled = np.array(faces)
    lag = np.arange(horizon)[:, None] - np.arange(horizon)
    plan = (pulled @ b)[lag] * (lag >= 0)[:, :, None, None]  # [step checked, step acted, face, dimension]
    constant = np.cumsum(pulled[:-1] @ c + abs(pulled[:-1]) @ error, 0) + region.offsets
    return Precondition(
        plan.transpose(0, 2, 1, 3).reshape(constant.size, -1), pulled[1:].reshape(constant.size, -1), constant.ravel()
    )


def _minimise(
    weights: np.ndarray, target: np.ndarray, matrix: np.ndarray, upper: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray | None:
    """The x from `low` to `high` nearest to `target` with `matrix @ x <= upper`; None if there is none."""
    lower = np.concatenate([low, np.full(len(upper), -_UNBOUNDED)])
    x, _, flag, _ = daqp.solve(np.diag(weights), -weights * target, matrix, np.concatenate([high, upper]), lower)
    return x if flag > 0 else None


class PreconditionConfig(FilterConfig):
    type: str = "precondition"
    lookahead: int = Field(75, ge=1, le=500)  # steps of the plan; it must be long enough to brake in
    model_terms: int = Field(20, ge=2, le=200)
    slack: NonNegativeFloat = 1e-4  # widens the error bound, in standard deviations of each column

    def unmet(self, spec: FilterSpec) -> str | None:
        return None if spec.geometry else NEEDS


class PreconditionFilter(StoredFilter):
    """Moves an action to the nearest that its model holds safe. Lets everything through until it has a model."""

    Settings = PreconditionConfig

    def __init__(self, config: PreconditionConfig, spec: FilterSpec) -> None:
        super().__init__(config, spec)
        self.horizon, actions = config.lookahead, spec.actions
        self._geometry: Any = spec.geometry
        self._middle, self._half = np.tile(actions.centre, self.horizon), np.tile(actions.half_width, self.horizon)
        self._weights = np.where(np.arange(len(self._half)) < len(actions.edges), 1, _LATER_WEIGHT)
        self._dynamics: Hinges | None = None

    @classmethod
    def fit(cls, log: Demonstrations, spec: FilterSpec, config: PreconditionConfig, seed: int) -> Self:
        whole, model = log.whole, cls(config, spec)
        steps = {"obs": whole.obs, "action": whole.action, "next_obs": whole.next_obs, "violated": whole.unsafe}
        if not (found := fit_dynamics(steps, spec.geometry, config.model_terms, config.slack)):
            raise TooFewDemonstrations(f"A model of {config.model_terms} terms needs more safe steps than that.")
        model.adopt(*found)
        return model

    def start(self, n_rows: int) -> Guard:
        if not self._geometry:
            raise HandrailError("This file does not hold the safe set. Give `load` the task's FilterSpec as `spec`.")
        return Correcting(self.correct, n_rows)

    def adopt(self, dynamics: Hinges, error: np.ndarray) -> None:
        self._dynamics, self._error = dynamics, error
        self._preconditions: dict[bytes, list[Precondition]] = {}  # by affine piece

    def correct(self, moment: Moment, proposed: np.ndarray, redraw: Redraw | None) -> tuple[np.ndarray, np.ndarray]:
        action, fallback = proposed.copy(), np.zeros(len(proposed), bool)
        if self._dynamics is None:
            return action, fallback
        obs, live = moment.obs.astype(float), np.flatnonzero(moment.live)
        inside = np.stack([region.contains(obs) for region in self._geometry.safe], 1)
        pieces = self._dynamics.active(np.hstack([obs, proposed]))
        for row in live:
            options = [option for option, holds in zip(self._options(pieces[row]), inside[row], strict=True) if holds]
            found = self._nearest(options, obs[row], proposed[row])
            action[row], fallback[row] = self._flee(obs[row]) if found is None else found, found is None
        return action, fallback

    def _options(self, piece: np.ndarray) -> list[Precondition]:
        assert self._dynamics
        if (key := piece.tobytes()) not in self._preconditions:
            matrix, constant = self._dynamics.piece(piece)
            n = len(constant)
            # The plan may use actions that lie on other pieces: the gap to those counts as error.
            error = self._error + sum(
                self._dynamics.departure(piece, n + d, edges[0], edges[-1])
                for d, edges in enumerate(self.spec.actions.edges)
            )
            self._preconditions[key] = [
                weakest_precondition(region, matrix[:, :n], matrix[:, n:], constant, error, self.horizon)
                for region in self._geometry.safe
            ]
        return self._preconditions[key]

    def _nearest(self, options: list[Precondition], obs: np.ndarray, proposed: np.ndarray) -> np.ndarray | None:
        dims = len(proposed)
        rooms = [-(option.state @ obs + option.constant) for option in options]
        wish = np.concatenate([proposed, self._middle[dims:]])
        if any((option.plan @ wish <= room).all() for option, room in zip(options, rooms, strict=True)):
            return proposed  # the common case: coasting on is safe, and no solver is needed
        low, high = self._middle - self._half, self._middle + self._half
        plans = (
            _minimise(self._weights, wish, o.plan, room, low, high) for o, room in zip(options, rooms, strict=True)
        )
        firsts = [plan[:dims] for plan in plans if plan is not None]
        return min(firsts, key=lambda first: np.square(first - proposed).sum(), default=None)

    def _flee(self, obs: np.ndarray) -> np.ndarray:
        """The first action of the plan that ends furthest in the direction away from the nearest unsafe state."""
        assert self._dynamics
        n, actions = len(obs), self.spec.actions
        towards = min((_approach(region, obs) for region in self._geometry.unsafe), key=lambda found: found[0])[1]
        matrix, _ = self._dynamics.piece(self._dynamics.active(np.concatenate([obs, actions.centre])[None])[0])
        effect = towards @ np.linalg.matrix_power(matrix[:, :n], self.horizon - 1) @ matrix[:, n:]
        # A fitted model gives an action that has no bearing on this direction a tiny effect, not none.
        return actions.centre - actions.half_width * np.sign(effect) * (abs(effect) > 1e-3 * abs(effect).max())

    def state_dict(self) -> State:
        return {**asdict(self._dynamics), "error": self._error} if self._dynamics else {}

    def load_state_dict(self, state: State) -> None:
        if state:
            error = state.pop("error")
            self.adopt(Hinges(**state), error)

    @classmethod
    def from_first_format(cls, arrays: dict[str, np.ndarray], settings: dict[str, Any], spec: FilterSpec) -> Self:
        model = cls(PreconditionConfig(lookahead=settings["horizon"]), spec)
        model.load_state_dict(arrays)
        return model


def _approach(region: Polytope, obs: np.ndarray) -> tuple[float, np.ndarray]:
    """The distance to a polytope, negative inside it, and the direction that leads further in."""
    gaps = (region.normals @ obs + region.offsets) / np.linalg.norm(region.normals, axis=1)
    if gaps.max() <= 0 or len(gaps) == 1:
        return gaps.max(), -region.normals[gaps.argmax()]
    far = np.full(len(obs), _UNBOUNDED)
    nearest = _minimise(np.ones(len(obs)), obs, region.normals, -region.offsets, -far, far)
    assert nearest is not None
    return float(np.linalg.norm(nearest - obs)), nearest - obs
