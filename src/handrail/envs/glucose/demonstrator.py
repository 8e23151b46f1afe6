"""The glucose task's scripted demonstrator: any dose from a band that follows the CGM and past doses."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from handrail.core.config import Config
from handrail.core.protocols import Actor, Moment
from handrail.core.seeding import sample_allowed
from handrail.core.traces import Traces


class BandConfig(Config):
    """The band's centre, in U/min, is basal + glucose_gain * (CGM - target) - insulin_gain * (dosed - basal).

    CGM and dosed are moving averages. The defaults suit adolescent#002 on this task's near-fasting day.
    """

    doses: PositiveInt = 7  # the band's width
    basal_u_per_min: NonNegativeFloat = 0.025
    target_mg_dl: float = Field(136, ge=70, le=180)
    glucose_gain: NonNegativeFloat = 0.0015
    insulin_gain: NonNegativeFloat = 4.0
    glucose_span: float = Field(6, ge=1)  # steps
    insulin_span: float = Field(20, ge=1)


@dataclass(frozen=True)
class BandDoser:
    """Draws uniformly from the band. It has no clock, and no memory but the two averages."""

    config: BandConfig
    doses_u_per_min: np.ndarray

    def start(self, n_rows: int) -> Actor:
        config, n_doses, increment = self.config, len(self.doses_u_per_min), self.doses_u_per_min[1]
        traces = Traces([config.glucose_span, config.insulin_span], n_rows, 1)

        def act(moment: Moment, allowed: np.ndarray) -> np.ndarray:
            averages = traces.advance(moment.obs[None], moment.last_action[None])[0]
            above_target = averages[:, 0, 0] - config.target_mg_dl
            above_basal = averages[:, 1, 1] * increment - config.basal_u_per_min
            rate = config.basal_u_per_min + config.glucose_gain * above_target - config.insulin_gain * above_basal
            # A band that slides off either end keeps the end's dose.
            lowest = np.round(rate / increment - (config.doses - 1) / 2).clip(1 - config.doses, n_doses - 1)
            offset = np.arange(n_doses) - lowest[:, None]
            band = (offset >= 0) & (offset < config.doses)
            return sample_allowed(np.where(band, 0.0, -1e9), allowed, moment.key, moment.t)

        return act
