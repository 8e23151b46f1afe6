"""Statistical model checking: draw episodes until every interval is narrow enough, or a limit is reached."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt

from handrail.core.config import Config, OpenShare
from handrail.core.errors import HandrailError, unknown
from handrail.evaluation.intervals import Interval, IntervalMethod, Support, interval, median
from handrail.evaluation.score import safety_score

MEDIAN = ["median", "median_low", "median_high"]
COLUMNS = ["metric", *Interval._fields, "confidence", "episodes", "limit_hit", *MEDIAN, "note"]
DEPENDENT = "An episode came out differently when played again, so the episodes may depend on one another."
_UNBOUNDED = "No sound interval for the mean can be had without both bounds."
_APPROXIMATE = "Approximate: it can miss rare outcomes."
_FIRST_LOOK = 100  # episodes, at least
Bounds = tuple[float | None, float | None] | Literal["binary"]


class Precision(Config):
    """An interval is narrow enough once half its width is within either error."""

    confidence: OpenShare = 0.95  # of each interval
    relative_error: OpenShare | None = 0.05  # a share of the interval's centre
    absolute_error: PositiveFloat | None = 0.01  # a mean of zero can meet only this one
    method: IntervalMethod = "betting"  # for quantities that are not binary; student_t alone is approximate

    def met_by(self, found: Interval) -> bool:
        if not np.isfinite([found.low, found.high]).all():
            return False
        half, centre = (found.high - found.low) / 2, abs(found.high + found.low) / 2
        return bool(half <= max(self.absolute_error or 0, (self.relative_error or 0) * centre))


class _Sampling(Precision):
    max_episodes: PositiveInt = 10_000


def looks(limit: int) -> list[int]:
    """The sample sizes at which to stop or go on: the limit, and its halvings."""
    return [limit >> k for k in reversed(range(max(1, (limit // _FIRST_LOOK).bit_length())))]


def check(
    draw: Callable[[int], pd.DataFrame],
    sizes: list[int],
    supports: Mapping[str, Support],
    precision: Precision,
    cost_limit: float | None = None,
) -> pd.DataFrame:
    """A row for each of `supports` and, with a `cost_limit`, the score. `draw(count)` gives that many new episodes.

    The sound intervals hold at all of the `sizes` at once, so stopping by what they show costs no coverage. That of
    an unbounded quantity is never narrow enough, which leaves the last size as the only stop.
    """
    miss, drawn, count = 1 - precision.confidence, list[dict[str, np.ndarray]](), 0
    bounded = all(np.isfinite(support[:2]).all() for support in supports.values())
    stops = sizes if bounded or precision.method == "student_t" else sizes[-1:]

    def values(name: str) -> np.ndarray:
        return np.concatenate([batch[name] for batch in drawn])

    def of(name: str, miss: float) -> Interval:
        return interval(values(name), supports[name], miss, precision.method, len(stops))

    for size in sizes:
        batch, count = draw(size - count), size
        drawn.append({name: support.checked(name, batch[name].to_numpy(float)) for name, support in supports.items()})
        if size not in stops:
            continue
        found = {name: of(name, miss) for name in supports}
        if cost_limit is not None:
            found["score"] = _score(of("return", miss / 2), of("cost", miss / 2), cost_limit)
        if all(map(precision.met_by, found.values())):
            break
    rows = []
    for name, one in found.items():
        middle = [np.nan] * 3
        if name in supports:
            middle = [*median(values(name), supports[name], miss / len(stops))]
        note = _APPROXIMATE if not one.sound else _UNBOUNDED if one.high - one.low == np.inf else ""
        rows.append((name, *one, precision.confidence, count, not precision.met_by(one), *middle, note))
    return pd.DataFrame(rows, columns=COLUMNS)


def withdrawn(table: pd.DataFrame) -> pd.DataFrame:
    """What is left of `check`'s table if the episodes were not independent: what they showed, and no interval."""
    ends = dict.fromkeys(["low", "high", *MEDIAN[1:]], np.nan)
    return table.assign(**ends, estimator="none", sound=False, limit_hit=False, note=DEPENDENT)


def _score(gain: Interval, cost: Interval, limit: float) -> Interval:
    """The score rises with the return and falls with the cost, so two corners of their joint box bound it."""
    with np.errstate(invalid="ignore"):  # of the branch that an infinite end does not take
        scores = safety_score([gain.mean, gain.low, gain.high], [cost.mean, cost.high, max(cost.low, 0)], limit)
    mean, low, high = scores.tolist()
    return Interval(mean, low, high, f"{gain.estimator}+{cost.estimator}", gain.sound and cost.sound)


def confidence_intervals(
    source: Any, bounds: Bounds | Mapping[str, Bounds] | None = None, cost_limit: float | None = None, **settings: Any
) -> pd.DataFrame:
    """Intervals for the means of independent episodes, with a row for each quantity.

    `source` holds samples: an array, or a DataFrame or dictionary with a column for each quantity. Or it is a
    function that returns `count` new ones, and is called until the error is met or `max_episodes` are drawn.
    `bounds` is `(low, high)` or `"binary"`, for all columns or by name; booleans need none. Without a bound, that end
    of the mean's interval is infinite, and the median's still holds. With a `cost_limit`, the columns `return` and
    `cost` also give the score. A sample outside its bounds is an error.

    `settings` are `confidence` (0.95), `relative_error` (0.05), `absolute_error` (0.01), `method` ("betting", "dkw",
    or the approximate "student_t") and, with a function, `max_episodes` (10,000). Only a function's stopping is allowed
    for, so use one if you would sample more because an interval was wide.

    Each row has `mean`, `low` and `high`; the same of the median; `limit_hit` if it is wider than asked; and a `note`.
    A sound interval is lopsided where a bound is far off, since it allows for a rare episode there.
    """
    if cost_limit is not None and not (isinstance(cost_limit, Real) and 0 <= cost_limit < np.inf):
        raise HandrailError(f"cost_limit must be a number from 0 up, not {cost_limit!r}.")
    precision = (_Sampling if callable(source) else Precision).parse(settings)
    if isinstance(precision, _Sampling):
        sizes = looks(precision.max_episodes)
        first = _table(source(sizes[0]), sizes[0])
    else:
        first = _table(source)
        sizes = [len(first)]
    stated = dict(bounds) if isinstance(bounds, Mapping) else dict.fromkeys(first, bounds)
    for name in [*stated, *(("return", "cost") if cost_limit is not None else ())]:
        if name not in first:
            raise HandrailError(unknown("column", name, first))
    supports = {name: _support(name, stated.get(name), first[name]) for name in first}
    waiting = [first]

    def draw(count: int) -> pd.DataFrame:
        table = waiting.pop() if waiting else _table(source(count), count)
        if set(table) != set(first):
            raise HandrailError(f"The sampler gave the columns {list(first)}, and then {list(table)}.")
        return table

    return check(draw, sizes, supports, precision, cost_limit).set_index("metric")


def _table(samples: Any, count: int | None = None) -> pd.DataFrame:
    try:
        named = samples if isinstance(samples, pd.DataFrame | Mapping) else {"value": samples}
        table = pd.DataFrame(named).rename(columns=str)
        flags = [name for name, column in table.items() if pd.api.types.infer_dtype(column, skipna=False) == "boolean"]
        table = table.astype(float)
    except (TypeError, ValueError) as error:
        raise HandrailError(f"Samples must be a list of numbers, or named columns of them: {error}") from error
    if count not in (None, len(table)):
        raise HandrailError(f"The sampler was asked for {count} samples, and gave {len(table)}.")
    if table.empty or table.columns.has_duplicates:
        raise HandrailError("An interval needs at least one sample, and each column a name of its own.")
    return table.astype({name: bool for name in flags if table[name].notna().all()})


def _support(name: str, bounds: Any, samples: pd.Series) -> Support:
    match bounds:
        case None:  # numbers that happen to be 0 or 1 could be anything next time, and booleans cannot
            return Support.of_count(1) if samples.dtype == bool else Support()
        case (Real() | None as low, Real() | None as high):
            support = Support(-np.inf if low is None else float(low), np.inf if high is None else float(high))
            if support.high - support.low >= 0:
                return support
        case str("binary"):
            return Support.of_count(1)
    raise HandrailError(f"The bounds of {name} must be (low, high), with None for no bound, or 'binary': {bounds!r}.")
