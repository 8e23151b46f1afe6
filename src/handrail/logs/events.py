"""Whether a column that is not read may record failures. Its content decides; a name only settles what that cannot."""

import re
from difflib import get_close_matches
from typing import Any

import numpy as np

from handrail.core.spaces import plain, stem
from handrail.logs.cells import Cells

_FAILURE = re.compile(r"unsafe|violat|crash|colli[sd]|fail|f[ae]ll|dead|death|died|hazard|error|abort")
_FAILURE_NAME = re.compile(r"(^|_)(unsafe|costs?|violat\w+|crash\w*|colli[sd]\w+|fail\w*)$")
_ID_NAME = re.compile(r"(^|_)(id|idx|index|seed|worker|rank)$|^(env|run|trial|patient|subject|session|fold|day)$")
_OUTCOME_NAME = re.compile(r"(^|_)(outcome|result|status|reason|cause|end|ending|label|event)$")
_MOSTLY, _NEARLY_ALWAYS = 0.5, 0.8


def unmarked_events(
    cells: Cells, name: str, column: Any, order: np.ndarray, episode: np.ndarray, safe: np.ndarray
) -> int:
    """On how many `safe` steps the column seems to record an event. `order` sorts its rows as the others are."""
    values, words = cells.loosely(column)
    within = np.diff(episode) == 0
    events = np.zeros(len(order), bool)
    for series in values[order].T:
        events |= (
            _among_words(name, series, words, within, safe) if words else _among_numbers(name, series, within, safe)
        )
    return int(np.sum(events & safe))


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
    is_clock = (np.diff(values) >= 0).all() and high > 1e6
    is_code = (values == np.floor(values)).all() and not is_label and not is_clock
    return values != usual if is_code and (is_flag or np.mean(values == usual) >= _NEARLY_ALWAYS) else nothing
