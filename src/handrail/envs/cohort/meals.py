"""What a patient eats in a day, and what they tell the pump."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator
from scipy.special import ndtr, ndtri

from handrail.core.config import Config, Share
from handrail.core.seeding import normals
from handrail.evaluation.clinical import DAY_MINUTES

_REACH = 2.0  # standard deviations at which times and counting errors are cut off
_DELAY_STREAM = np.uint64(0x6666666666666666)
_Minutes = Annotated[int, Field(ge=-120, le=360)]


class Habits(Config):
    """How meals are told to the pump."""

    announced: bool = True  # as the meal starts
    counting_error: float = Field(0.2, ge=0, le=1 / _REACH)  # standard deviation, as a share of the meal
    counting_bias: float = Field(0.0, gt=-1, le=2)  # -0.3 announces 30% too little on average
    missed_bolus: Share = 0.0  # the chance that a meal is eaten and not announced
    missed_meal: Share = 0.0  # the chance that a meal is announced and not eaten
    late_bolus: Share = 0.0  # the chance that an announcement is not made as the meal starts
    late_minutes: tuple[_Minutes, _Minutes] = (15, 60)  # it is then made evenly within these; below 0 is ahead

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.missed_bolus + self.missed_meal > 1:
            raise ValueError("missed_bolus and missed_meal must add up to 1 at most: no meal is both.")
        if self.late_minutes[0] > self.late_minutes[1]:
            raise ValueError("Write late_minutes as [earliest, latest].")
        return self


class Meal(Config):
    hour: Annotated[float, Field(ge=0, lt=24)]
    grams: Annotated[float, Field(gt=0, le=500)]
    hour_sd: NonNegativeFloat = 0.0
    grams_sd: Annotated[float, Field(ge=0, le=100)] = 0.0
    chance: Share = 1.0  # that it happens on a day
    days: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None  # counted from 1; null is every day
    habits: dict[str, Any] = Field(default_factory=dict)  # in place of those of all meals

    @model_validator(mode="after")
    def _within_the_day(self) -> Self:
        if not _REACH * self.hour_sd <= self.hour < 24 - _REACH * self.hour_sd:
            raise ValueError(f"A meal must fall within its day: hour ± {_REACH:g} hour_sd must lie from 0 to 24.")
        return self


class MealsConfig(Habits):
    """The default day follows simglucose's RandomScenario, but for the spread of two snacks' times."""

    day: tuple[Meal, ...] = (
        Meal(hour=7, hour_sd=1, grams=45, grams_sd=10, chance=0.95),
        Meal(hour=9.5, hour_sd=0.25, grams=10, grams_sd=5, chance=0.3),
        Meal(hour=12, hour_sd=1, grams=70, grams_sd=10, chance=0.95),
        Meal(hour=15, hour_sd=0.5, grams=10, grams_sd=5, chance=0.3),
        Meal(hour=18, hour_sd=1, grams=80, grams_sd=10, chance=0.95),
        Meal(hour=21.5, hour_sd=0.75, grams=10, grams_sd=5, chance=0.3),
    )

    @model_validator(mode="after")
    def _each_meal_is_possible(self) -> Self:
        for number, meal in enumerate(self.day):
            Habits.parse(self.habits_at(meal), f"day.{number}.habits")
        return self

    def habits_at(self, meal: Meal) -> dict[str, Any]:
        return self.model_dump(exclude={"day"}) | meal.habits


def _cut_off(draws: np.ndarray) -> np.ndarray:
    """Standard normal draws, carried to the normal distribution truncated at `_REACH`."""
    tail = ndtr(-_REACH)
    return ndtri(tail + ndtr(draws) * (1 - 2 * tail))


def draw_meals(config: MealsConfig, days: int, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole grams eaten and announced, each [len(keys), minute]. No option changes another's draws."""
    eaten, announced = np.zeros((2, len(keys), days * DAY_MINUTES))
    shape, day, rows = (len(keys), days, len(config.day)), np.arange(days), np.arange(len(keys))[:, None]
    draws = [
        normals(keys ^ stream, days * len(config.day) * n).reshape(*shape, n)
        for stream, n in ((np.uint64(0), 5), (_DELAY_STREAM, 2))
    ]
    for meal, drawn in zip(config.day, np.concatenate(draws, -1).transpose(2, 3, 0, 1), strict=True):
        (happens, when, size, count, lapse, late, delay), habits = drawn, Habits(**config.habits_at(meal))
        minute = np.round(60 * (meal.hour + meal.hour_sd * _cut_off(when))).clip(0, DAY_MINUTES - 1).astype(int)
        minute += DAY_MINUTES * day
        planned = np.round(meal.grams + meal.grams_sd * size).clip(0) * (ndtr(happens) < meal.chance)
        planned *= np.isin(day + 1, meal.days or day + 1)
        counted = np.round(planned * (1 + habits.counting_bias) * (1 + habits.counting_error * _cut_off(count)))
        delay = np.interp(ndtr(delay), (0, 1), habits.late_minutes).round() * (ndtr(late) < habits.late_bolus)
        told = (minute + delay.astype(int)).clip(0, days * DAY_MINUTES - 1)
        np.add.at(eaten, (rows, minute), planned * (ndtr(lapse) >= habits.missed_meal))
        np.add.at(announced, (rows, told), counted * habits.announced * (ndtr(-lapse) >= habits.missed_bolus))
    return eaten, announced
