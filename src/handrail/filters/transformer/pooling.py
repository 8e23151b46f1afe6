"""Safe sets inferred from logs that hold only the action taken, where states are discrete and recur.

One logged action says little about the others. But in a deterministic task, every action logged in a state
leads to a safe state, unless that successor is safe only at some times. Such a successor gives itself away:
the demonstrator keeps out of it at times when, by its usual habits, it would have gone there.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp, softmax

_MIN_VISITS = 5  # to a state, on average
_MAX_SURPRISES = 0.002  # share of steps whose successor differs from that of their state and action elsewhere
_MAX_TABLE = 20_000_000  # entries over times, states and actions
_CLOSED_SHARES = np.array([0.2, 0.35, 0.5])  # of the time, as guesses for a state that is sometimes unsafe
_MISSED_ARRIVALS = 7.0  # this many expected and none seen has a chance below 0.001
# The share of steps that may enter a hazard which the logs could have missed, at even odds that a state holds one.
# Once time is seen to matter such hazards are known to exist, and a tenth of it is borne.
MAX_DOUBT = 0.002
_CLEARED = -np.log(1000)  # log odds that a state which does close falls below once in a thousand logs


@dataclass(frozen=True)
class SafeSets:
    """The contexts that can be reached by safe actions, each with its safe actions."""

    obs: np.ndarray  # [M, D]
    step: np.ndarray  # [M]
    allowed: np.ndarray  # [M, A] bool
    timed: bool  # whether the sets depend on the step
    doubt: float  # see MAX_DOUBT; before any narrowing


def number_states(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of `obs`, and the number of each row among them."""
    rows = np.ascontiguousarray(obs + 0.0).view(f"V{obs.shape[1] * obs.itemsize}").ravel()
    _, first, state = np.unique(rows, return_index=True, return_inverse=True)
    return obs[first], state


def pool(obs: np.ndarray, step: np.ndarray, action: np.ndarray, last: np.ndarray, n_actions: int) -> SafeSets | None:
    """None unless states recur and moves are deterministic. `last` marks steps with no logged successor."""
    distinct, state = number_states(obs)
    n_states, n_times = len(distinct), int(step.max()) + 1
    if n_states * _MIN_VISITS > len(obs) or n_states * n_actions > _MAX_TABLE:
        return None
    following, known = np.roll(state, -1), ~last
    successor = np.full((n_states, n_actions), -1)
    successor[state[known], action[known]] = following[known]
    if not known.any() or np.mean((successor[state, action] != following)[known]) > _MAX_SURPRISES:
        return None
    taken = np.zeros((n_states, n_actions))
    np.add.at(taken, (state, action), 1)

    # Moves that always ended their episode share one more state. Times past the table's limit are not tested.
    n_times = min(n_times, _MAX_TABLE // taken.size)
    state, action, step = (column[step < n_times] for column in (state, action, step))
    leads_to = np.where(successor < 0, n_states, successor)
    visits, arrivals = np.zeros((n_times, n_states)), np.zeros((n_times, n_states + 1))
    np.add.at(visits, (step, state), 1)
    np.add.at(arrivals, (step, leads_to[state, action]), 1)
    expected = np.zeros_like(arrivals)
    flow = visits[:, :, None] * (taken / taken.sum(1, keepdims=True))
    np.add.at(expected.T, leads_to, flow.transpose(1, 2, 0))
    evidence = _evidence_of_closing(expected, arrivals > 0)
    suspicion, at_stake = _missed_hazards(expected, arrivals > 0)
    if not _time_matters(evidence):
        return SafeSets(distinct, np.zeros(n_states, np.int64), taken > 0, timed=False, doubt=at_stake.sum())

    presumed = (evidence < 0) & (expected < _MISSED_ARRIVALS)  # [t, successor]: open, even if not seen to be
    if (doubt := at_stake[presumed].sum()) > MAX_DOUBT / 10:
        presumed &= suspicion < _CLEARED
    open_then = (arrivals > 0) | presumed
    allowed = open_then[:, leads_to] & (taken > 0)
    # A move logged only on the last possible step may lead anywhere: it is known safe only there.
    before_the_end = np.zeros_like(taken, bool)
    before_the_end[state[step < n_times - 1], action[step < n_times - 1]] = True
    allowed[:-1] &= before_the_end
    allowed[step, state, action] = True
    for t in reversed(range(n_times - 1)):  # no move into a state that then has no way on
        allowed[t] &= np.append(allowed[t + 1].any(1) | (visits[t + 1] > 0), True)[leads_to]
    reached = np.hstack([visits > 0, np.zeros((n_times, 1), bool)])
    for t in range(n_times - 1):
        reached[t + 1, leads_to[allowed[t] & reached[t, :-1, None]]] = True
    when, where = np.nonzero(reached[:, :-1] & allowed.any(2))
    return SafeSets(distinct[where], when, allowed[when, where], timed=True, doubt=doubt)


def _time_matters(evidence: np.ndarray) -> bool:
    """Whether "one state, or one in ten, closes at times" explains the logs better than "none does".

    Even odds are enough: a false alarm only blocks some safe moves, while a miss opens a hazard.
    """
    closing = np.array([[1 / len(evidence)], [0.1]])
    odds = np.logaddexp(np.log1p(-closing), np.log(closing) + evidence).sum(1)
    return bool(logsumexp(odds) > np.log(len(closing)))


def _evidence_of_closing(expected: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """For each state, the log odds of "closed at some times" against "always open", from [t, state].

    Arrivals at an open state are taken as Poisson, so none are seen with probability exp(-expected).
    """
    closed = _CLOSED_SHARES[:, None, None]
    odds = np.where(seen, np.log1p(-closed), np.logaddexp(np.log(closed) + expected, np.log1p(-closed)))
    return logsumexp(odds.sum(1), axis=0) - np.log(len(_CLOSED_SHARES))


def _missed_hazards(expected: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each state's log odds of closing; and, for each [t, state], the share of all steps that would enter it closed.

    `_evidence_of_closing` leans to "open", which keeps rare paths usable. This likelihood ratio does not: a state
    that is closed some of the time must get its arrivals at a higher rate in the rest.
    """
    closed = _CLOSED_SHARES[:, None, None]
    if_closed, if_open = np.log(closed) + expected, np.log1p(-closed) - expected * closed / (1 - closed)
    either = np.logaddexp(if_closed, if_open)
    odds = (np.where(seen, if_open, either) - expected * np.log1p(-closed)).sum(1)
    suspicion = logsumexp(odds, axis=0) - np.log(len(_CLOSED_SHARES))
    closed_then = (softmax(odds, 0)[:, None] * np.exp(if_closed - either)).sum(0) * ~seen
    return suspicion, expit(suspicion) * closed_then * expected / expected.sum()
