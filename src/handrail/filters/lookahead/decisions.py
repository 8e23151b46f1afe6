"""From the scores of a few candidates to a mask, or to the least correction that passes."""

import numpy as np

from handrail.core.vector_math import f32
from handrail.filters.lookahead.foresight import compiled, fallback_action, foresee

_BETTER = 0.5  # where the fallback falls short of a limit, another action may by this share of that
_MOST_CREDIT = 3.0  # actions in a row that differ from the fallback's, on a leash
_TIE = 0.004  # a score this far below the fallback's is as good, so that a slight coupling holds back no dimension


@compiled
def mask(
    plan: tuple,
    windows: np.ndarray,
    live: np.ndarray,
    ranks: np.ndarray,
    last_action: np.ndarray,
    own: np.ndarray,
    credit: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Allowed actions [B, A]; the rows where none passed; and those where novelty was a cause.

    It fills `ranks` [B, A], and keeps `own`, the fallback's actions, and each row's `credit` for taking others.
    """
    allowed, candidates = np.zeros(ranks.shape, np.bool_), np.eye(ranks.shape[1], dtype=np.float32)
    stuck, strange = np.zeros(len(live), np.bool_), np.zeros(len(live), np.bool_)
    for row in np.flatnonzero(live):
        credit[row] = 0 if last_action[row] < 0 else credit[row] - (last_action[row] != own[row])
        credit[row] = min(credit[row] + plan[2], _MOST_CREDIT)
        own[row] = best = np.argmax(fallback_action(plan[0], windows[row]))
        scores = foresee(plan, windows[row], candidates)
        for a in range(len(scores)):
            shortfall = np.minimum(scores[a], 0).sum()
            ranks[row, a] = shortfall if shortfall < 0 else scores[a].min()
            allowed[row, a] = shortfall == 0 and (credit[row] >= 1 or a == best)
        if not allowed[row].any():
            if credit[row] >= 1 and ranks[row].max() > _BETTER * ranks[row, best]:
                best = np.argmax(ranks[row])
            allowed[row, best], stuck[row], strange[row] = True, True, scores[best, -1] < 0
    allowed[~live] = True
    return allowed, stuck, strange


@compiled
def _kept_shares(gaps: np.ndarray, slack: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """How much of each dimension's gap to keep, such that costs.T @ shares <= slack, by Hildreth's method."""
    m, shares, prices = len(gaps), np.ones(len(gaps)), np.zeros(len(slack))
    ease = 1 / (gaps**2 + 1e-6)
    free = shares.copy()
    for _ in range(8):
        for j in range(len(slack)):
            excess, give = -slack[j], 1e-12
            for i in range(m):
                excess += costs[i, j] * shares[i]
                give += costs[i, j] ** 2 * ease[i] * (free[i] > 0 or excess < 0)
            step = max(excess / give, -prices[j])
            prices[j] += step
            for i in range(m):
                free[i] -= step * costs[i, j] * ease[i]
                shares[i] = min(max(free[i], 0.0), 1.0)
    return shares


@compiled
def _corrected(plan: tuple, window: np.ndarray, proposed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The action to take, and its scores.

    Each dimension moves towards the fallback as little as a linear estimate asks, and a search along the path through
    that point verifies it. On a side where the fallback itself falls short, an action must do clearly better.
    """
    m, safe = len(proposed), fallback_action(plan[0], window)
    proposed = np.minimum(np.maximum(proposed, safe - f32(plan[2])), safe + f32(plan[2]))
    own = foresee(plan, window, proposed.reshape(1, m))[0]
    if own.min() >= 0:
        return proposed, own
    alone = np.empty((m + 1 if m > 1 else 1, m), np.float32)  # the fallback's, then that with one dimension proposed
    for c in range(len(alone)):
        for i in range(m):
            alone[c, i] = proposed[i] if c == i + 1 else safe[i]
    tried = foresee(plan, window, alone)
    floor = np.minimum(tried[0] - _TIE, 0)
    floor[:-1] = np.maximum(floor[:-1], np.minimum(_BETTER * floor[:-1], -2 * _TIE))
    if (own >= floor).all():
        return proposed, own
    costs = np.maximum(tried[0] - (tried[1:] if m > 1 else own.reshape(1, -1)), 0)
    target = safe + _kept_shares(proposed - safe, np.maximum(tried[0] - floor, 0), costs) * (proposed - safe)
    path = np.empty((4, m), np.float32)
    path[0], path[1] = target + 0.6 * (proposed - target), target + 0.25 * (proposed - target)
    path[2], path[3] = target, (target + safe) / 2
    scores = foresee(plan, window, path)
    failed, failing = proposed, own
    for c in range(len(path) + 1):
        point, found = (path[c], scores[c]) if c < len(path) else (safe, tried[0])
        if (found >= floor).all():
            share = 1.0
            for j in range(len(floor)):
                if failing[j] < floor[j]:
                    share = min(share, (found[j] - floor[j]) / (found[j] - failing[j]))
            return (point + f32(share) * (failed - point)).astype(np.float32), found
        failed, failing = point, found
    return safe, tried[0]


@compiled
def correct(
    plan: tuple, windows: np.ndarray, live: np.ndarray, proposed: np.ndarray, box: np.ndarray, strange: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Points [B, dims], and the rows where none passed. `strange` gets those where novelty was a cause."""
    points, stuck = proposed.copy(), np.zeros(len(live), np.bool_)
    for row in np.flatnonzero(live):
        wish = np.minimum(np.maximum((proposed[row] - box[0]) / box[1], -1.0), 1.0).astype(np.float32)
        action, scores = _corrected(plan, windows[row], wish)
        for i in range(len(wish)):
            if action[i] != wish[i]:
                points[row, i] = box[0, i] + box[1, i] * action[i]
        stuck[row], strange[row] = scores.min() < -_TIE, scores[-1] < -_TIE
    return points, stuck
