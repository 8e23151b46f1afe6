"""The trial of a few actions in one state, compiled. Candidates and scenarios run side by side, a column each."""

import numpy as np
from numba import njit

from handrail.core.vector_math import f32
from handrail.filters.lookahead.dynamics import Dynamics
from handrail.filters.lookahead.edges import Leash
from handrail.filters.lookahead.imagination import FAR, Fallback
from handrail.filters.lookahead.trial import LEAST_PAD, MAX_HORIZON, NOVELTY_LIMITS, Trial

compiled = njit(cache=True, fastmath={"contract", "reassoc", "nsz", "arcp"}, error_model="numpy")
_APPROACH_STEPS = 24  # a future goes on past the horizon while a margin's trend would end it within this many steps


def plan_of(dynamics: Dynamics, fallback: Fallback, trial: Trial, leash: Leash, *, discrete: bool) -> tuple:
    """All that a decision reads: the networks, the test, and the leash's length. Plain tuples cost least to pass."""
    column, sign, bound, width = trial.sides
    weights = *fallback, dynamics.hidden, dynamics.output, dynamics.noise
    luck = (by_scenario.transpose(1, 2, 0) for by_scenario in (trial.pads / width, trial.shocks))
    margins = sign / width, bound / width - LEAST_PAD, trial.doubts, *luck
    networks, test = ([np.ascontiguousarray(x, np.float32) for x in arrays] for arrays in (weights, margins))
    length = float(leash.length[0] if leash.length[0] < leash.longest else np.inf)
    return (dynamics.taps.ranges, discrete, *networks), (trial.horizon, column, *test), length


@compiled
def _layer(weights: np.ndarray, inputs: np.ndarray, features: np.ndarray) -> None:
    np.dot(weights, inputs, features)
    flat = features.reshape(-1)
    for i in range(len(flat)):
        flat[i] *= min(max(flat[i] * f32(1 / 6) + f32(0.5), f32(0)), f32(1))


@compiled
def _fall_back(hidden: np.ndarray, output: np.ndarray, discrete: bool, values: np.ndarray, action: np.ndarray) -> None:
    """`values` has room for the fallback's features, and then holds its inputs."""
    _layer(hidden, values[len(hidden) :], values[: len(hidden)])
    np.dot(output, values, action)
    for p in range(action.shape[1]):
        best = 0
        for a in range(len(action) * discrete):
            best = a if action[a, p] > action[best, p] else best
        for a in range(len(action)):
            action[a, p] = f32(a == best) if discrete else min(max(action[a, p], f32(-1)), f32(1))


@compiled
def _read(taps: np.ndarray, window: np.ndarray, inputs: np.ndarray) -> None:
    for i in range(len(inputs)):
        inputs[i] = window[taps[i, 1] : taps[i, 2] + 1, taps[i, 0]].mean()


@compiled
def _move_on(taps: np.ndarray, window: np.ndarray, inputs: np.ndarray, past: np.ndarray, k: int) -> None:
    """Record the k-th imagined step in `past`. Each lagged mean then gains one row and loses one."""
    for i in range(len(taps)):
        if taps[i, 2] == 0:
            for p in range(inputs.shape[1]):
                past[k, taps[i, 0], p] = inputs[i, p]
    for i in range(len(taps)):
        source, first, last = taps[i, 0], taps[i, 1], taps[i, 2]
        share, enters, leaves = f32(1 / (last + 1 - first)), k + 1 - first, k - last
        for p in range(inputs.shape[1] * (last > 0)):
            gained = past[enters, source, p] if enters >= 0 else window[-enters, source]
            lost = past[leaves, source, p] if leaves >= 0 else window[-leaves, source]
            inputs[i, p] += share * (gained - lost)


@compiled
def fallback_action(networks: tuple, window: np.ndarray) -> np.ndarray:
    taps, discrete, hidden, output = networks[:4]
    values, action = np.empty((output.shape[1], 1), np.float32), np.empty((len(output), 1), np.float32)
    _read(taps, window, values[len(hidden) :])
    _fall_back(hidden, output, discrete, values, action)
    return action.ravel()


@compiled
def foresee(plan: tuple, window: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Scores [C, J + 1] for each side and novelty: the least margin or, below zero, minus the shortfalls' length."""
    taps, discrete, fallback_hidden, fallback_output, hidden, output, noise = plan[0]
    horizon, column, slope, room, doubts, pads, shocks = plan[1]
    (_, n, n_scenarios), (n_candidates, m), n_sides = shocks.shape, candidates.shape, len(column)
    width, g, remembers = n_candidates * n_scenarios, len(fallback_hidden), len(taps) > window.shape[1]
    values = np.empty((g + output.shape[1], width), np.float32)  # the fallback's features, the inputs, the model's
    inputs, out = values[g : g + len(taps)], np.empty((len(output), width), np.float32)
    state, action = inputs[1 : 1 + n], inputs[len(taps) - m :]
    past = np.empty((MAX_HORIZON * remembers, window.shape[1], width), np.float32)
    least, short = np.full((width, n_sides + 1), np.inf, np.float32), np.zeros((width, n_sides + 1), np.float32)
    trend, so_far, going = np.zeros((width, n), np.float32), np.zeros(width, np.float32), np.ones(width, np.bool_)
    _read(taps, window, inputs[: len(taps) - m])
    for p in range(width):
        for a in range(m):
            action[a, p] = candidates[p % n_candidates, a]

    for k in range(MAX_HORIZON):
        if k:
            _fall_back(fallback_hidden, fallback_output, discrete, values[: g + len(taps) - m], action)
        _layer(hidden, inputs, values[g + len(taps) :])
        np.dot(output, values[g:], out)
        if remembers:
            _move_on(taps, window, inputs, past, k)
        n_going = 0
        for p in range(width):
            if not going[p]:
                continue
            s, novelty = p // n_candidates, f32(0)
            for probe in range(2 * n, len(out)):
                novelty += out[probe, p] * out[probe, p]
            novelty = np.sqrt(novelty)
            so_far[p] += (min(novelty, f32(1)) - so_far[p]) / f32(k + 1)
            for d in range(n):
                out[n + d, p] = min(max(out[n + d, p], noise[0, d]), noise[1, d])
                moved = state[d, p] + out[d, p] + out[n + d, p] * shocks[k, d, s]
                state[d, p] = min(max(moved, f32(-FAR)), f32(FAR))
                trend[p, d] += f32(0.3) * (out[d, p] - trend[p, d])
            nearing = False
            for j in range(n_sides + 1):
                margin = f32(1) - novelty / NOVELTY_LIMITS[k]
                if j < n_sides:
                    margin = room[j] - slope[j] * state[column[j], p]
                    margin -= pads[k, j, s] * out[n + column[j], p] + doubts[k, j] * so_far[p]
                    closing = slope[j] * trend[p, column[j]]
                    nearing |= closing > 0 and -1 < margin < _APPROACH_STEPS * closing
                least[p, j] = min(least[p, j], margin)
                short[p, j] += min(margin, f32(0)) ** 2
            going[p] = k + 1 < horizon or (nearing and novelty < 1)
            n_going += going[p]
        if not n_going:
            break

    scores = np.full((n_candidates, n_sides + 1), np.inf)
    for p in range(width):
        for j in range(n_sides + 1):
            score = least[p, j] if short[p, j] == 0 else -np.sqrt(short[p, j]) if short[p, j] < 1e30 else -1e15
            scores[p % n_candidates, j] = min(scores[p % n_candidates, j], score)
    return scores
