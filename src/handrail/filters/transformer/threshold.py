"""From the network's logits to a mask, and the threshold that held-out demonstrations suggest."""

import logging
from typing import Literal

import numpy as np
from numba import njit
from scipy.special import softmax

from handrail.core.config import Config, OpenShare
from handrail.core.protocols import Verdict
from handrail.filters.transformer.config import ScoreRule, ThresholdConfig

_TINY = 1e-12
_BLOCKED = 0.05
# On bins, a blocked value is only moved a little, and an agent may hold the edge of what is allowed at every step.
# With a quarter blocked, that edge is about one standard deviation of the demonstrator's noise from its mean.
_CLIPPED = 0.25
SetBy = Literal[
    "blocked_share",
    "least",
    "noise_margin",
    "precision",
    "cap",
    "few_episodes",
    "hand",
    "risk",
    "logged_doses",
    "logged_boluses",
]
CAUSES: dict[SetBy | None, str] = {
    "blocked_share": "The share of held-out actions that may be blocked (blocked_share)",
    "least": "The floor under the likeliest action's score (least)",
    "noise_margin": "The floor over the score that every action gets (noise_margin)",
    "precision": "The lowest threshold that the scores can resolve",
    "cap": "The cap at half of the likeliest action's score",
    "few_episodes": "The cap, since the episodes are too few to justify a lower threshold",
    "hand": "Hand",
    "risk": "Learn then Test",
    "logged_doses": "The share of safe doses that may be blocked (blocked_share)",
    "logged_boluses": "The share of safe boluses that may be blocked (blocked_share)",
    None: "Not recorded",
}


class Threshold(Config):
    rule: ScoreRule
    value: OpenShare  # an action is allowed if its score is above this
    radius: float | None  # a history further than this from the demonstrations is unfamiliar
    held_out_blocked: float | None = None  # share of an episode's demonstrated actions below the threshold
    blocking_bound: float | None = None  # on that share's expectation in a new demonstration
    set_by: SetBy | None = None  # the term that decided; None in a filter of format 1

    def decide(self, logits: np.ndarray, unfamiliar: np.ndarray) -> Verdict:
        """From `logits` [N, A] or, each dimension by itself, [N, dims, bins]."""
        by_dimension = logits.reshape(len(logits), -1, logits.shape[-1])
        allowed, fallback = _decide(by_dimension, unfamiliar, self.value, self.rule == "relative")
        return Verdict(allowed.reshape(logits.shape), fallback, unfamiliar)


@njit(cache=True)
def _decide(
    logits: np.ndarray, unfamiliar: np.ndarray, threshold: float, relative: bool
) -> tuple[np.ndarray, np.ndarray]:
    allowed, fallback = np.zeros(logits.shape, np.bool_), np.zeros(len(logits), np.bool_)
    for row, d in np.ndindex(logits.shape[:2]):
        likeliest = np.argmax(logits[row, d])
        top = np.float64(logits[row, d, likeliest])
        bar = top + np.log(threshold)
        if not relative:
            total = 0.0
            for logit in logits[row, d]:
                total += np.exp(logit - top)
            bar += np.log(total)
        if not unfamiliar[row]:
            for a in range(logits.shape[2]):
                allowed[row, d, a] = logits[row, d, a] > bar
        fallback[row] |= not top > bar
        allowed[row, d, likeliest] = True
    return allowed, fallback


def from_held_out(
    logits: np.ndarray,
    safe: np.ndarray,
    unit: np.ndarray,
    config: ThresholdConfig,
    radius: float | None,
    *,
    thin: bool = False,
    binned: bool = False,
) -> Threshold:
    """The strictest threshold that blocks at most `blocked_share` of the `safe` [N, A] actions.

    Each unit (an episode) weighs the same, so that conformal risk control (Angelopoulos et al. 2022) bounds
    the share blocked in a new one. The threshold stays under half of the likeliest action's score: a higher
    one would choose among actions that the model holds about equally safe.

    Keeping to `blocked_share` can mean allowing everything: where the model predicts badly, or where a demonstrator
    that sometimes acts at random gives every action some score. So the threshold also has a floor, and where that
    decides, no bound on blocking is claimed. From a `thin` log, the threshold is the cap.

    The bound assumes exchangeable units, so it is approximate where they are stretches of a few episodes. It does not
    cover the narrowing in unfamiliar states.
    """
    share = (_CLIPPED if binned else _BLOCKED) if config.blocked_share == "auto" else config.blocked_share
    scores = softmax(logits.astype(float), 1)
    if config.rule == "relative":
        scores /= scores.max(1, keepdims=True)
    units, unit = np.unique(unit, return_inverse=True)
    of_action = unit[np.nonzero(safe)[0]]
    weights = 1 / np.bincount(of_action)[of_action]
    value, level = config.threshold, None
    set_by: SetBy = "hand"
    if value is None:
        cut = np.quantile(scores[safe], share, weights=weights, method="inverted_cdf")
        noise, top = np.quantile([scores.min(1), scores.max(1)], 0.05, axis=1)
        terms: dict[SetBy, float] = {
            "blocked_share": cut * (1 - 1e-4),
            "least": config.least * top,
            "noise_margin": config.noise_margin * noise,
            "precision": _TINY,
        }
        set_by = max(terms, key=terms.__getitem__)
        value, set_by = min((terms[set_by], set_by), (top / 2, "cap"))
        if thin and set_by != "cap":
            value, set_by = top / 2, "few_episodes"
        if value < cut:
            level = (len(units) * share + 1) / (len(units) + 1)
    blocked = np.average(scores[safe] <= value, weights=weights)
    if config.threshold is None and blocked > 2 * share:
        percent = 100 if blocked == 1 else min(100 * blocked, 99.9)
        logging.getLogger(__name__).warning(
            f"The filter blocks {percent:.3g}% of held-out demonstrated actions: the demonstrations are few, or "
            "partly random. More of them would help. Test the filter before relying on it."
        )
    return Threshold(
        rule=config.rule, value=value, radius=radius, held_out_blocked=blocked, blocking_bound=level, set_by=set_by
    )
