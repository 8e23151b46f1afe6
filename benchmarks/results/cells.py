"""Numbers as the manual's tables show them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from benchmarks.harness import markdown


def short(value: float) -> str:
    """Three digits or a whole number, but never 100 for a percentage that is less."""
    if np.isnan(value):
        return ""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return np.format_float_positional(min(value, 99.99) + 0.0, 3 + (value > 99), fractional=False, trim="-")


def span(values: pd.Series) -> str:
    low, high = short(values.min()), short(values.max())
    return low if low == high else f"{low} to {high}"


def spread(values: pd.Series) -> str:
    """The median over seeds, and their range if they differ. Failed seeds are named under the table."""
    whole, median = span(values).replace(" to ", " to " if values.min() < 0 else "\N{EN DASH}"), short(values.median())
    return median if whole == median else f"{median} ({whole})"


def seeds_that(succeed: pd.Series) -> str:
    """Compare so that a failed seed, whose values are missing, does not succeed."""
    text = f"{succeed.sum()}/{len(succeed)}"
    return text if succeed.all() else f"**{text}**"


def named(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names) or "none"


def table(rows: Iterable[dict[str, str]]) -> str:
    """Each row maps headings to cells. A column that is empty throughout is left out."""
    cells = pd.DataFrame(rows).fillna("")
    cells = cells.loc[:, (cells != "").any()]
    return "\n".join(markdown(cells.columns, cells.to_numpy())).replace("|  ", "| ")
