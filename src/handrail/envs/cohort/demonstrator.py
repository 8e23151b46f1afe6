"""The cohort task's scripted demonstrator: any rung from a band that follows what the pump shows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from handrail.core.config import Config
from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import HandrailError
from handrail.core.logs import Log
from handrail.core.progress import progress
from handrail.core.protocols import Actor, BatchEnv, Moment, Policy
from handrail.core.rollout import Rollout
from handrail.core.seeding import sample_allowed
from handrail.envs.cohort.env import BASAL_MULTIPLES, LOW_MG_DL, Seen
from handrail.experiment.collect import as_log
from handrail.logs.segments import doomed

_RUNGS = np.arange(len(BASAL_MULTIPLES))
_TYPICAL = np.array([55.0, 0.8, 13.0, 22.0])  # weight, basal rate, carbohydrate ratio and correction factor


class Line(Config):
    """A band of `rungs` rungs. Its centre is `middle` plus each of the other settings times its quantity."""

    rungs: PositiveInt
    middle: float
    glucose: float  # log(CGM / 120)
    trend: float
    insulin_on_board: float
    insulin_acting: float
    meals_on_board: float
    clinic: tuple[float, float, float, float]  # the log of each clinic value over a typical patient's

    def band(self, seen: Seen) -> np.ndarray:
        """[B, rung] bool. A band that slides off either end keeps the end's rung."""
        centre = (
            self.middle
            + self.glucose * np.log(seen.cgm_mg_dl / 120)
            + self.trend * seen.trend_mg_dl_per_min
            + self.insulin_on_board * seen.insulin_on_board_h
            + self.insulin_acting * seen.insulin_acting_h
            + self.meals_on_board * seen.meals_on_board_h
            + np.log(np.transpose(seen[-len(_TYPICAL) :]) / _TYPICAL) @ self.clinic
        )
        lowest = np.round(centre - (self.rungs - 1) / 2).clip(1 - self.rungs, _RUNGS[-1])[:, None]
        return (lowest <= _RUNGS) & (lowest + self.rungs > _RUNGS)


class CohortBandConfig(Config):
    """The defaults come from an evolution strategy on patients #001 to #007, which is not in the package.

    It maximised time in range less twice the time below 70, with perturbed clinic values, and with penalties for failed
    days, large clinic coefficients, and time below 54 under the band's highest rung. They suit announced meals.
    """

    between_meals: Line = Line(
        rungs=5,
        middle=5.9,
        glucose=9.0,
        trend=1.9,
        insulin_on_board=-3.0,
        insulin_acting=-0.7,
        meals_on_board=2.4,
        clinic=(0.1, -0.3, -1.0, -0.2),
    )
    at_meals: Line = Line(
        rungs=5,
        middle=13.2,
        glucose=4.8,
        trend=-0.7,
        insulin_on_board=-0.8,
        insulin_acting=-0.4,
        meals_on_board=-0.5,
        clinic=(-0.5, -0.1, -0.7, -1.7),
    )

    def band(self, seen: Seen) -> np.ndarray:
        return np.where(seen.announced_g[:, None] > 0, self.at_meals.band(seen), self.between_meals.band(seen))


@dataclass(frozen=True)
class CohortDoser:
    """Draws uniformly from the band. It has no clock and no memory."""

    config: CohortBandConfig

    def start(self, n_rows: int) -> Actor:
        def act(moment: Moment, allowed: np.ndarray) -> np.ndarray:
            band = self.config.band(Seen.at(moment))
            return sample_allowed(np.where(band, 0.0, -1e9), allowed, moment.key, moment.t)

        return act


def in_range(log: Log, glucose_mg_dl: np.ndarray, limits: tuple[float, float], low_margin: int) -> np.ndarray:
    """Which steps stay within the limits, given the true glucose after each.

    The `low_margin` steps before a low go too, since their insulin caused it. Those before a high stay: nearly
    every high follows a meal, so a margin there would cut out the boluses, and the filter would block them.
    """
    reads_in_range = (log.obs[:, 0] >= limits[0]) & (log.obs[:, 0] <= limits[1])
    return reads_in_range & ~log.unsafe & ~doomed(log.episode, glucose_mg_dl < LOW_MG_DL, low_margin)


def generate_segments(
    env: BatchEnv, demonstrator: Policy, count: int, low_margin: int, seed: int
) -> tuple[Demonstrations, pd.DataFrame]:
    """The safe stretches of `count` episodes, and the ledger of the whole episodes."""
    rollout, logs, kept = Rollout(env, demonstrator, seed=seed, purpose="demonstration"), [], []
    with progress(count, "episode") as bar:
        for first in range(0, count, env.n_rows):
            numbers = np.arange(first, min(first + env.n_rows, count))
            batch = rollout.collect(episodes=len(numbers))
            logs.append(as_log(batch, numbers, env.spec))
            kept.append(in_range(logs[-1], batch.extras["bg"][batch.in_order(numbers)], env.spec.limits[0], low_margin))
            bar.update(len(numbers))
    safe = Demonstrations.cut(Log.join(logs), np.concatenate(kept))
    if not len(safe):
        raise HandrailError("The demonstrator was never safe. Change the settings under demonstrations.")
    return safe, rollout.finish()
