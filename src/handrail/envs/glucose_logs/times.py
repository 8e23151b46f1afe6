"""Written dates and times as minutes on the patient's clock. The order of day and month is never guessed."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from handrail.core.errors import HandrailError
from handrail.envs.glucose_logs.sources import DateOrder

Fault = Callable[[int, str], HandrailError]  # from a row's position and its problem

_SHORT_DATE = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})(?:[ ,T]+|$)(.*)$"
_PLAIN_DATE = r"\d{4}[./-](?:0?[1-9]|1[0-2])[./-]\d{1,2}(?:[ ,T]|$)"
_NAMED_MONTH = r"(?:[a-z]+,? )?(?:\d{1,2}[ .-]+[a-z]{3,9}[ .,-]+\d{2}|[a-z]{3,9}\.? \d{1,2},? \d{4})"
_OFFSET = r":\d\d(?:\.\d+)? ?(?:[AP]M ?)?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
_CLOCK = r"\d:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[AP]M)?$"
_EPOCH = pd.Timestamp(0)


def to_minutes(written: pd.Series, order: DateOrder | None, zone: str | None, fault: Fault) -> np.ndarray:
    """[N] minutes since the midnight that began 1970."""

    def refuse(bad: pd.Series, problem: str) -> None:
        if bad.any():
            at = int(bad.to_numpy().argmax())
            raise fault(at, f"{written.iloc[at][:60]!r} {problem}")

    text = _year_first(written.str.replace("[\\s\u00a0\u202f]+", " ", regex=True), order, refuse)
    offset = text.str.contains(_OFFSET, case=False)
    timed = offset | text.str.contains(_CLOCK, case=False)
    dated = text.str.match(f"(?:{_PLAIN_DATE}|{_NAMED_MONTH})", case=False)
    unreadable = "is not a date with a time of day. Write it as 2024-03-31 14:05"
    # Some programs write midnight as a bare date.
    bare = ~text.str.contains(":") & (timed.mean() > 0.5)
    refuse(~dated | ~(timed | bare), f"{unreadable}, or list a date column and a time column in columns.time.")
    if zone is None:
        refuse(offset, "has a UTC offset. Set time_zone to the patient's own, such as Europe/London.")

    times = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    if times.hasnans:  # far slower, so only where needed
        times = pd.to_datetime(text, format="mixed", utc=True, errors="coerce")
    refuse(times.isna(), f"{unreadable}.")
    clock = times.dt.tz_localize(None).mask(offset, times.dt.tz_convert(zone or "UTC").dt.tz_localize(None))
    return ((clock - _EPOCH) / pd.Timedelta(minutes=1)).to_numpy()


def to_times(minutes: pd.Series) -> pd.Series:
    return _EPOCH + pd.to_timedelta((60 * minutes).round(), unit="s")


def _year_first(text: pd.Series, order: DateOrder | None, refuse: Callable[[pd.Series, str], None]) -> pd.Series:
    """Rewrites dates such as 31/03/2024 as 2024-03-31."""
    short = text.str.match(_SHORT_DATE)
    if not short.any():
        return text
    first, second, third, clock = (part for _, part in text.str.extract(re.compile(_SHORT_DATE)).items())
    one, two = first.astype(float), second.astype(float)
    if order is None:
        refuse(third.str.len() == 2, "has a two-digit year. Set date_order to day_first, month_first or year_first.")
        if not ((one > 12) | (two > 12)).any():
            refuse(
                short & (one != two),
                "could have its day or its month first, and no date in the file settles it. "
                "Set date_order to day_first or month_first.",
            )
        order = "month_first" if (two > 12).sum() > (one > 12).sum() else "day_first"
    year, month, day = {
        "day_first": (third, second, first),
        "month_first": (third, first, second),
        "year_first": (first, second, third),
    }[order]
    refuse(
        (month.astype(float) > 12) | (day.astype(float) > 31),
        f"is not {order}, as the file is taken to be. Write all its dates one way, and check date_order.",
    )
    year = year.mask(year.str.len() == 2, "20" + year)
    return text.mask(short, (year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + " " + clock).str.strip())
