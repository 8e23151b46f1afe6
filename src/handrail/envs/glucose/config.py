"""Settings of the glucose task. The defaults are those of the dissertation's section 5.1.1."""

from importlib.util import find_spec
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, field_validator

from handrail.core.config import EnvConfig
from handrail.envs.glucose.tables import known, lookup

_MAX_PLAUSIBLE_U_PER_MIN = 0.5  # 30 U/h, the most that common pumps deliver as a basal rate
ADD_SIMGLUCOSE = 'pip install "handrail[simglucose]" && pip install --no-deps simglucose==0.2.11'


def has_simglucose() -> bool:
    """The extra, with the two old packages that it imports."""
    return all(map(find_spec, ("simglucose", "gym", "pkg_resources")))


class GlucoseConfig(EnvConfig):
    type: str = "glucose"
    simulator: Literal["handrail", "simglucose"] = "handrail"
    patient: Annotated[str, known("patient")] = "adolescent#002"  # a name in simglucose_tables, as are the next two
    sensor: Annotated[str, known("sensor")] = "Dexcom"
    pump: Annotated[str, known("pump")] = "Insulet"
    # (hours from the start, grams)
    meals: tuple[tuple[NonNegativeFloat, Annotated[float, Field(ge=0, le=1000)]], ...] = ((7, 0.2), (13, 0.5))
    sensor_noise: bool = True
    random_initial_glucose: bool = True
    horizon: int = Field(361, ge=1, le=200_000)  # steps of the sensor's sampling time
    dose_rules: bool = True  # under any filter: no dose in a low, and no stop blocked near one
    n_doses: int = Field(15, ge=2, le=10_000)  # evenly spaced, from 0 to the next
    max_dose_u_per_min: float = Field(0.07, gt=0)

    @field_validator("max_dose_u_per_min")
    @classmethod
    def _plausible(cls, dose: float) -> float:
        if dose > _MAX_PLAUSIBLE_U_PER_MIN:
            raise ValueError(
                f"{dose} U/min is {dose * 60:g} U/h, above the limit of {_MAX_PLAUSIBLE_U_PER_MIN} U/min. "
                "If the value is in U/h, divide it by 60."
            )
        return dose

    @property
    def step_minutes(self) -> int:
        return int(lookup("sensor", self.sensor)["sample_time"])

    @property
    def doses_u_per_min(self) -> np.ndarray:
        return np.linspace(0, self.max_dose_u_per_min, self.n_doses)

    @property
    def grams_by_minute(self) -> np.ndarray:
        """Carbohydrate served in each minute of an episode. Meals in the same minute add up."""
        grams = np.zeros(self.horizon * self.step_minutes)
        for hours, amount in self.meals:
            if (minute := round(hours * 60)) < len(grams):
                grams[minute] += amount
        return grams
