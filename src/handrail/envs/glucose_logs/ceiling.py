"""The threshold of a filter fitted to logs, and the logged doses that it would have blocked."""

from itertools import product

import numpy as np
import pandas as pd
from pydantic import NonNegativeFloat

from handrail.core.config import OpenShare, Share
from handrail.core.demonstrations import Demonstrations
from handrail.core.gate import apply_ruling
from handrail.envs.glucose.dose_rules import LOW_MG_DL, dose_ruling
from handrail.envs.glucose_logs.labels import as_episodes
from handrail.filters.transformer.config import ThresholdConfig
from handrail.filters.transformer.examples import CALIBRATION, split
from handrail.filters.transformer.filter import SafetyTransformer
from handrail.filters.transformer.threshold import SetBy, Threshold, from_held_out

KINDS = ("doses", "boluses", "meal_boluses")
PERIODS = ("before_low", "during_low", "other")


class CeilingConfig(ThresholdConfig):
    """A floor would block boluses for being rare, and so would narrowing the mask in unfamiliar states."""

    least: Share = 0.0
    noise_margin: NonNegativeFloat = 0.0
    familiar_share: OpenShare | None = None


def calibrate(
    model: SafetyTransformer, demos: Demonstrations, steps: pd.DataFrame, config: ThresholdConfig
) -> SafetyTransformer:
    """The strictest threshold that blocks at most `blocked_share` of safe doses, and of safe meal boluses.

    Meal boluses are about one step in a hundred, so a share of all steps could block every one of them.
    """
    model = model.calibrate(demos, **config.model_dump())
    if config.threshold:
        return model
    kinds = _kinds(steps[steps.safe])
    unseen = split(demos, model.config, model.seed)[0] == CALIBRATION
    logits = np.log(np.maximum(model.probabilities(demos), np.finfo(np.float32).tiny))
    given = demos.action == np.arange(model.actions.n)
    # With no meal log, any bolus may be for a meal.
    boluses = kinds["meal_boluses" if kinds["meal_boluses"].any() else "boluses"]
    spared: dict[SetBy, np.ndarray] = {"logged_doses": kinds["doses"], "logged_boluses": boluses}
    cuts: list[Threshold] = []
    for name, kind in spared.items():
        if (rows := kind & unseen if (kind & unseen).any() else kind).any():
            cut = from_held_out(logits[rows], given[rows], np.flatnonzero(rows), config, None)
            cuts.append(cut.model_copy(update={"set_by": name}) if cut.set_by == "blocked_share" else cut)
    lowest = min(cuts, key=lambda cut: cut.value, default=None)
    return model.with_threshold(lowest.value, set_by=lowest.set_by) if lowest else model


def replay(model: SafetyTransformer, steps: pd.DataFrame) -> pd.DataFrame:
    """The held-out steps, with the mask under the dose rules. Each has its logged history, whatever was blocked."""
    steps = steps[steps.stretch.isin(steps.stretch[steps.held_out])]
    learned, rows = model.decisions(as_episodes(steps)).allowed, np.arange(len(steps))
    # What the filter saw: the reading's logarithm, and its trend. Whether it was low is settled in the log's own unit.
    cgm_mg_dl = np.where(steps.low, 0, np.maximum(np.exp(steps.obs_0), LOW_MG_DL))
    allowed = apply_ruling(learned, dose_ruling(cgm_mg_dl, steps.obs_1.to_numpy()))
    masks = {f"allowed_{level}": column for level, column in enumerate(allowed.T)}
    blocked, ruled = ~allowed[rows, steps.action], (allowed != learned)[rows, steps.action]
    return steps.assign(blocked=blocked, ruled=ruled, **masks)[steps.held_out]


def count_blocked(replayed: pd.DataFrame) -> dict[str, float]:
    """How many were given, as `<kind>_<period>`, and how many of those were blocked, as `<kind>_<period>_blocked`."""
    period = np.select([replayed.before_low, replayed.low], PERIODS[:2], PERIODS[2])
    counts: dict[str, float] = {}
    for (kind, given), when in product(_kinds(replayed).items(), PERIODS):
        blocked = replayed.blocked[given & (period == when)]
        counts |= {f"{kind}_{when}": len(blocked), f"{kind}_{when}_blocked": int(blocked.sum())}
    return counts


def _kinds(steps: pd.DataFrame) -> dict[str, np.ndarray]:
    masks = (steps.action > 0, steps.bolus_u > 0, steps.meal_bolus)
    return {kind: mask.to_numpy() for kind, mask in zip(KINDS, masks, strict=True)}
