"""Whether a column that is not read may record failures. Its content decides; a name only settles what that cannot."""

import re
from difflib import get_close_matches
from typing import Any

import numpy as np

from handrail.core.logs import last_rows
from handrail.core.spaces import plain, stem
from handrail.logs.cells import Cells

_FAILURE = re.compile(r"unsafe|violat|crash|colli[sd]|fail|f[ae]ll|dead|death|died|hazard|error|abort")
_FAILURE_NAME = re.compile(r"(^|_)(unsafe|costs?|violat\w+|crash\w*|colli[sd]\w+|fail\w*)$")
_ID_NAME = re.compile(r"(^|_)(id|idx|index|seed|worker|rank)$|^(env|run|trial|patient|subject|session|fold|day)$")
_OUTCOME_NAME = re.compile(r"(^|_)(outcome|result|status|reason|cause|end|ending|label|event)$")
_MOSTLY, _NEARLY_ALWAYS = 0.5, 0.8
_ROUNDING = 1e-6  # of a column's largest value: anything smaller is zero


def unmarked_events(
    cells: Cells, name: str, column: Any, order: np.ndarray, episode: np.ndarray, safe: np.ndarray
) -> int:
    """On how many `safe` steps the column seems to record an event. `order` sorts its rows as the others are."""
    within, events = np.diff(episode) == 0, np.zeros(len(order), bool)
    for key, part in (cells.entries(column) or {name: column}).items():
        (values, words), blank = cells.loosely(part), cells.blank(part)[order]
        if np.isnan(values).all() and blank.mean() >= _MOSTLY:  # such as the time of a crash
            events |= ~blank
        for series in values[order].T:
            events |= (
                _among_words(key, series, words, within, safe) if words else _among_numbers(key, series, within, safe)
            )
            events |= _outcomes(series, episode)
    return int(np.sum(events & safe))


def _outcomes(values: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """The last steps of the short episodes, if a label of whole episodes tells just these from the full ones."""
    ends, lengths, found = last_rows(episode), np.bincount(episode), np.zeros(len(values), bool)
    labels, full = values[ends], lengths == lengths.max()
    if full.sum() > 1 and (values == labels[episode]).all():
        found[ends[~full]] = np.array_equal(labels == labels[full][0], full)
    return found


def _among_words(name: str, codes: np.ndarray, words: list[str], within: np.ndarray, safe: np.ndarray) -> np.ndarray:
    """`codes` index `words`, of which the commonest is first."""
    if not np.ptp(codes[safe]):
        return np.zeros(len(codes), bool)
    is_label = not np.diff(codes)[within].any()  # of whole episodes, as a driver's name is
    is_flag = not is_label and (len(words) == 2 or np.mean(codes == 0) >= _NEARLY_ALWAYS)
    if is_flag or _OUTCOME_NAME.search(plain(name)) or _FAILURE.search(plain(name)):
        return np.asarray(codes != 0)
    return np.isin(codes, [at for at, word in enumerate(words[:20]) if _FAILURE.search(word.casefold())])


def _among_numbers(name: str, values: np.ndarray, within: np.ndarray, safe: np.ndarray) -> np.ndarray:
    nothing, blank = np.zeros(len(values), bool), np.isnan(values)
    values = np.where(blank, 0 if blank.mean() >= _MOSTLY else np.nanmedian(values), values).clip(-1e300, 1e300)
    values[abs(values) < _ROUNDING * min(1, abs(values).max())] = 0
    low, high, usual = values.min(), values.max(), np.median(values)
    if stem(name) in ("safe", "is_safe"):
        return np.asarray(values == 0)
    is_named = _FAILURE_NAME.search(stem(name)) or get_close_matches(stem(name), ["unsafe"], cutoff=0.8)
    if is_named and (0 in values or low == high == 1 or plain(name) in ("cost", "costs")):
        return np.asarray(values != 0)
    if not np.ptp(values[safe]) or np.array_equal(values, np.append(True, ~within)):  # or it marks the first steps
        return nothing
    is_flag = ((values == low) | (values == high)).all()
    is_label = not np.diff(values)[within].any()
    if is_label and _ID_NAME.search(stem(name)):
        return nothing
    if np.mean(values == 0) >= _MOSTLY or (is_flag and (0 in (low, high) or (low, high) == (-1, 1))):
        return np.asarray(values != (0 if 0 in values else usual))
    rises = np.diff(values)
    if is_label or ((rises >= 0).all() and high > 1e6):  # or it is a clock
        return nothing
    is_whole, differs = (values == np.floor(values)).all(), ~np.isclose(values, usual, _ROUNDING, 0)
    if is_whole and (rises >= 0).all() and np.count_nonzero(rises[within]) < np.sum(~within) * _MOSTLY:
        return np.append(False, (rises > 0) & within)  # a running count of what few episodes have
    return differs if (is_whole and is_flag) or np.mean(~differs) >= _NEARLY_ALWAYS else nothing
