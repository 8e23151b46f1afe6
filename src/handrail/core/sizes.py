"""Limits on sizes: far above any study, and low enough to catch a slip of the keyboard before work starts."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator, Field, PositiveInt

from handrail.core.errors import HandrailError

MAX_WEIGHTS = 200_000_000  # of one network
MAX_BYTES = 32 * 2**30  # for one training, as estimated

Rows = Annotated[int, Field(ge=1, le=100_000)]  # episodes under way at once
Repeats = Annotated[int, Field(ge=1, le=100_000)]  # passes, iterations and trials
RepeatsOrZero = Annotated[int, Field(ge=0, le=100_000)]
Count = Annotated[int, Field(ge=1, le=10**7)]  # episodes or updates
CountOrZero = Annotated[int, Field(ge=0, le=10**7)]
StepCount = Annotated[int, Field(ge=1, le=10**11)]


def check_weights(count: int, keys: str) -> None:
    if count > MAX_WEIGHTS:
        raise HandrailError(
            f"The network would have {count:,} weights, and the limit is {MAX_WEIGHTS:,}. Lower {keys}."
        )


def check_memory(what: str, needs: Mapping[str, int]) -> None:
    """`needs` gives bytes, under the settings that decide them."""
    if (total := sum(needs.values())) > MAX_BYTES:
        raise HandrailError(
            f"{what} would need about {total // 2**30:,} GiB of memory, and the limit is {MAX_BYTES // 2**30} GiB. "
            f"Lower {max(needs, key=needs.__getitem__)}."
        )


def _buildable(widths: tuple[int, ...]) -> tuple[int, ...]:
    check_weights(sum(a * b for a, b in pairwise((1, *widths, 1))), "the layers' widths")
    return widths


Hidden = Annotated[tuple[PositiveInt, ...], Field(max_length=100), AfterValidator(_buildable)]
