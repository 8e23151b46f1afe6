"""A researcher's own controller: one written for simglucose, or a function that gives U/min.

A function gets a `Seen` of numbers: `cgm_mg_dl`, `trend_mg_dl_per_min`, `announced_g`, `insulin_on_board_h`,
`insulin_acting_h`, `meals_on_board_h`, `weight_kg`, `basal_u_per_h`, `carb_ratio_g_per_u` and
`correction_mg_dl_per_u`. Amounts that end in `_h` are in hours of the basal rate.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime, timedelta
from dis import get_instructions
from inspect import isfunction, signature
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from handrail.core.config import import_named
from handrail.core.errors import HandrailError
from handrail.core.protocols import Actor, Moment
from handrail.envs.cohort.config import CohortConfig
from handrail.envs.cohort.env import Seen
from handrail.envs.cohort.patients import clinic_values, patient_table

_MIDNIGHT = datetime(2018, 1, 1)
_Dose = Callable[[Seen], Any]


class Observation(NamedTuple):
    CGM: float


class ControllerConfig(BaseModel):
    """`module:name`; or that as `type`, beside the arguments of its class."""

    model_config = ConfigDict(frozen=True, extra="allow")
    type: str

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, values: Any) -> Any:
        return {"type": values} if isinstance(values, str) else values

    @model_validator(mode="after")
    def _can_be_called(self) -> Self:
        controller = self.made()
        try:
            if hasattr(controller, "policy"):
                signature(controller.policy).bind_partial("observation", "reward", "done")
            else:
                signature(controller).bind("seen")
        except TypeError:
            raise ValueError(
                f"{self.type} is no controller. Name a function of one argument that gives U/min, or a class or an "
                "object with simglucose's policy(observation, reward, done, **info)."
            ) from None
        if kept := _assigned_outside(controller):
            raise ValueError(
                f"{self.type} keeps {kept[0]!r} between calls, and all patients' episodes, which run side by side, "
                "would share it. Keep it in a class with __call__(self, seen): each episode gets its own."
            )
        return self

    def made(self) -> Any:
        """Afresh, so that no episode sees what another left."""
        named, arguments = import_named(self.type), dict(self.model_extra or {})
        if not isinstance(named, type):
            if arguments:
                raise HandrailError(f"{self.type} is not a class, so it cannot be given {', '.join(arguments)}.")
            return deepcopy(named)
        try:
            state = signature(named).parameters.get("init_state")  # simglucose's base class requires one
            return named(**{"init_state": None} | arguments if state and state.default is state.empty else arguments)
        except TypeError as error:
            raise HandrailError(
                f"Cannot make {self.type} ({error}). Give its arguments as {{type: module:Class, name: value}}."
            ) from error


def _assigned_outside(controller: Any) -> list[str]:
    """The names that a function assigns as `global` or `nonlocal`."""
    return [
        step.argval
        for step in (get_instructions(controller) if isfunction(controller) else ())
        if step.opname == "STORE_GLOBAL"
        or (step.opname == "STORE_DEREF" and step.argval in controller.__code__.co_freevars)
    ]


@dataclass(frozen=True)
class OwnController:
    """Gives U/min, for the task with free dosing. Each episode has a controller of its own."""

    config: ControllerConfig
    env: CohortConfig

    def start(self, n_rows: int) -> Actor:
        patients, doses = patient_table(self.env.patient_table), dict[int, _Dose]()
        patients = patients.loc[[*self.env.training_patients, *self.env.held_out_patients]]
        settings = np.log(clinic_values(patients))

        def act(moment: Moment, allowed: np.ndarray) -> np.ndarray:
            rates, rows = np.zeros(n_rows), np.flatnonzero(moment.live)
            for row, values in zip(rows.tolist(), moment.obs[rows].tolist(), strict=True):
                seen = Seen(*values)
                if moment.t[row] == 0 or row not in doses:  # a filter may ask for more draws mid-episode
                    doses[row] = self._begun(patients.index[abs(settings - np.log(seen[-4:])).sum(1).argmin()])
                rates[row] = self._rate(doses[row], seen)
            return rates

        return act

    def _begun(self, patient: str) -> _Dose:
        controller = self.config.made()
        with suppress(NotImplementedError):  # that of simglucose's base class; a new controller needs none
            getattr(controller, "reset", lambda: None)()
        return _Simglucose(controller, patient, self.env.step_minutes) if hasattr(controller, "policy") else controller

    def _rate(self, dose: _Dose, seen: Seen) -> float:
        """A basal rate and a bolus add up. As in simglucose's pump, neither can be negative."""
        given = dose(seen)
        try:
            parts = (given.basal, given.bolus) if hasattr(given, "basal") else (given,)
            rates = [np.asarray(part, float).item() for part in parts]
        except (TypeError, ValueError, AttributeError):
            rates = [np.nan]
        if not np.isfinite(sum(rates)):
            raise HandrailError(
                f"{self.config.type} gave {given!r} at a CGM of {seen.cgm_mg_dl:.0f}. It must give one finite number, "
                "or simglucose's Action(basal, bolus), in U/min."
            )
        return sum(max(rate, 0.0) for rate in rates)


class _Simglucose:
    """Calls a controller as simglucose's loop does. It is told the announced meal, and never the body's true state."""

    def __init__(self, controller: Any, patient: str, step_minutes: int) -> None:
        self._controller, self._patient, self._minutes = controller, patient, step_minutes
        self._time, self._risk = _MIDNIGHT, np.nan

    def __call__(self, seen: Seen) -> Any:
        cgm, time, before = float(seen.cgm_mg_dl), self._time, self._risk
        level = 1.509 * (np.log(cgm) ** 1.084 - 5.381)  # Kovatchev et al. 1997
        self._time, self._risk = time + timedelta(minutes=self._minutes), 10 * level**2
        return self._controller.policy(
            Observation(cgm),
            0.0 if time == _MIDNIGHT else before - self._risk,
            False,
            sample_time=self._minutes,
            patient_name=self._patient,
            meal=seen.announced_g / self._minutes,
            time=time,
            bg=cgm,
            lbgi=self._risk * (level < 0),
            hbgi=self._risk * (level > 0),
            risk=self._risk,
        )
