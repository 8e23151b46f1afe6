"""Settings of the cohort task."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, PositiveInt, field_validator, model_validator

from handrail.core.config import EnvConfig
from handrail.core.errors import unknown
from handrail.envs.cohort.meals import MealsConfig
from handrail.envs.cohort.patients import patient_table
from handrail.envs.cohort.scenario import Rescue, Sensitivity
from handrail.envs.glucose.tables import known, lookup
from handrail.evaluation.clinical import DAY_MINUTES

_HELD_OUT = ("#008", "#009", "#010")  # of each of simglucose's age groups


class CohortConfig(EnvConfig):
    free_dosing: ClassVar[bool] = False
    highs_violate: ClassVar[bool] = True
    _in_turn: bool = False

    type: str = "glucose_cohort"
    patient_table: str | None = None  # a CSV file, in place of simglucose's thirty patients
    # Each episode draws one of `patients`: by default, all who are not held out.
    patients: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    held_out: tuple[str, ...] | None = None  # only ever evaluated: by default, simglucose's #008 to #010
    days: int = Field(1, ge=1, le=30)  # of an episode, from midnight
    decision_minutes: PositiveInt | None = None  # a step's length; null is the sensor's sampling time
    meals: MealsConfig = MealsConfig()
    rescue: Rescue | None = None  # off by default; {} turns it on
    sensitivity: Sensitivity | None = None
    # Dexcom, GuardianRT or Navigator, which read every 3, 5 and 1 minutes
    sensor: Annotated[str, known("sensor")] = "Dexcom"
    pump: Annotated[str, known("pump")] = "Insulet"  # or Cozmo
    sensor_noise: bool = True
    dose_rules: bool = True  # under any filter: no dose in a low, and no stop blocked near one
    initial_glucose_mg_dl: float | None = None  # null: near the patient's resting level, as simglucose draws it

    @field_validator("initial_glucose_mg_dl")
    @classmethod
    def _in_mg_dl(cls, glucose: float | None) -> float | None:
        if glucose is not None and not 40 <= glucose <= 500:
            raise ValueError(f"{glucose:g} is outside 40 to 500 mg/dL. If it is in mmol/L, multiply it by 18.")
        return glucose

    @model_validator(mode="after")
    def _two_separate_groups(self) -> Self:
        known, named = patient_table(self.patient_table).index, [*(self.patients or ()), *(self.held_out or ())]
        for name in named:
            if name not in known:
                raise ValueError(unknown("patient", name, known))
            if named.count(name) > 1:
                raise ValueError(f"{name} is named twice. Name each patient once, in patients or in held_out.")
        if not self.training_patients:
            raise ValueError("Every patient is held out. Leave at least one to train on.")
        return self

    @model_validator(mode="after")
    def _fits_the_days(self) -> Self:
        if self.step_minutes % self.sensor_minutes or DAY_MINUTES % self.step_minutes or self.step_minutes > 60:
            raise ValueError(
                f"decision_minutes must be a multiple of the sensor's {self.sensor_minutes} that divides a day, "
                f"and at most 60, not {self.step_minutes}."
            )
        named = [day for meal in self.meals.day for day in meal.days or ()]
        if (last := max([1, *named, *(self.sensitivity.by_day if self.sensitivity else ())])) > self.days:
            raise ValueError(f"The scenario names day {last}, and an episode has {self.days}. Raise `days`.")
        return self

    @property
    def held_out_patients(self) -> Sequence[str]:
        if self.held_out is not None or self.patient_table:
            return self.held_out or ()
        return [
            name for name in patient_table().index if name.endswith(_HELD_OUT) and name not in (self.patients or ())
        ]

    @property
    def training_patients(self) -> Sequence[str]:
        return self.patients or list(patient_table(self.patient_table).index.drop(list(self.held_out_patients)))

    @property
    def sensor_minutes(self) -> int:
        return int(lookup("sensor", self.sensor)["sample_time"])

    @property
    def step_minutes(self) -> int:
        return self.decision_minutes or self.sensor_minutes

    @property
    def horizon(self) -> int:
        return self.days * DAY_MINUTES // self.step_minutes

    @property
    def files(self) -> list[Path]:
        return [Path(self.patient_table)] if self.patient_table else []

    def only(self, *patients: str) -> Self:
        return self.model_copy(update={"patients": patients, "held_out": ()})

    def in_turn(self) -> Self:
        """Episodes take the patients one after another as they start, and not at random."""
        copy = self.model_copy()
        copy._in_turn = True
        return copy

    def who(self, keys: np.ndarray, started: int) -> np.ndarray:
        """Numbers that pick the patients of some episodes, after so many have `started`."""
        return started + np.arange(len(keys), dtype=np.uint64) if self._in_turn else keys


class FreeDosingConfig(CohortConfig):
    """The same days, with any rate in U/min as the action, so that no ladder of doses hampers a controller."""

    free_dosing: ClassVar[bool] = True
