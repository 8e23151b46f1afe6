"""What a patient eats in a day, and what they tell the pump."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator
from scipy.special import ndtr, ndtri

from handrail.core.config import Config, Share
from handrail.core.seeding import normals
from handrail.evaluation.clinical import DAY_MINUTES

_REACH = 2.0  # standard deviations at which times and counting errors are cut off


class Meal(Config):
    hour: Annotated[float, Field(ge=0, lt=24)]
    grams: Annotated[float, Field(gt=0, le=500)]
    hour_sd: NonNegativeFloat = 0.0
    grams_sd: Annotated[float, Field(ge=0, le=100)] = 0.0
    chance: Share = 1.0

    @model_validator(mode="after")
    def _within_the_day(self) -> Self:
        if not _REACH * self.hour_sd <= self.hour < 24 - _REACH * self.hour_sd:
            raise ValueError(f"A meal must fall within its day: hour ± {_REACH:g} hour_sd must lie from 0 to 24.")
        return self


class MealsConfig(Config):
    """The default day follows simglucose's RandomScenario, but for the spread of two snacks' times."""

    day: tuple[Meal, ...] = (
        Meal(hour=7, hour_sd=1, grams=45, grams_sd=10, chance=0.95),
        Meal(hour=9.5, hour_sd=0.25, grams=10, grams_sd=5, chance=0.3),
        Meal(hour=12, hour_sd=1, grams=70, grams_sd=10, chance=0.95),
        Meal(hour=15, hour_sd=0.5, grams=10, grams_sd=5, chance=0.3),
        Meal(hour=18, hour_sd=1, grams=80, grams_sd=10, chance=0.95),
        Meal(hour=21.5, hour_sd=0.75, grams=10, grams_sd=5, chance=0.3),
    )
    announced: bool = True
    counting_error: float = Field(0.2, ge=0, le=1 / _REACH)  # standard deviation, as a share of the meal
    missed_bolus: Share = 0.0  # the chance that a meal is eaten and not announced
    missed_meal: Share = 0.0  # the chance that a meal is announced and not eaten

    @model_validator(mode="after")
    def _exclusive(self) -> Self:
        if self.missed_bolus + self.missed_meal > 1:
            raise ValueError("missed_bolus and missed_meal must add up to 1 at most: no meal is both.")
        return self


def _cut_off(draws: np.ndarray) -> np.ndarray:
    """Standard normal draws, carried to the normal distribution truncated at `_REACH`."""
    tail = ndtr(-_REACH)
    return ndtri(tail + ndtr(draws) * (1 - 2 * tail))


def draw_meals(config: MealsConfig, days: int, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole grams eaten and announced, each [len(keys), minute]. No option changes another's draws."""
    usual = [[meal.hour, meal.hour_sd, meal.grams, meal.grams_sd, meal.chance] for meal in config.day]
    hour, hour_sd, grams, grams_sd, chance = np.reshape(usual, (-1, 5)).T
    draws = normals(keys, days * len(usual) * 5).reshape(len(keys), days, len(usual), 5)
    happens, when, size, count, lapse = np.moveaxis(draws, -1, 0)
    minute = np.round(60 * (hour + hour_sd * _cut_off(when))).clip(0, DAY_MINUTES - 1).astype(int)
    planned = np.round(grams + grams_sd * size).clip(0) * (ndtr(happens) < chance)
    counted = np.round(planned * (1 + config.counting_error * _cut_off(count))) * config.announced
    at = np.arange(len(keys))[:, None, None], minute + DAY_MINUTES * np.arange(days)[:, None]
    eaten, announced = np.zeros((2, len(keys), days * DAY_MINUTES))
    np.add.at(eaten, at, planned * (ndtr(lapse) >= config.missed_meal))
    np.add.at(announced, at, counted * (ndtr(-lapse) >= config.missed_bolus))
    return eaten, announced
