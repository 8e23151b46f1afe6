"""The error that users can fix, and help with wording it."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class HandrailError(ValueError):
    """Bad input or settings. The message names the cause and the fix."""


class TooFewDemonstrations(HandrailError):
    """For a safe filter. The message says how much to log."""


class Diverged(HandrailError):
    """An agent's training did."""

    episodes: Any = None  # the ledger's rows until then, which count all the same


def unknown(kind: str, name: object, choices: Iterable[str]) -> str:
    """A message for a name that is not among the choices, with the nearest one."""
    names = list(choices)
    nearest = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}."
