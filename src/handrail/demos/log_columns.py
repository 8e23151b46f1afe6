"""Which of a user's columns hold what."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from handrail.core.errors import HandrailError
from handrail.core.spaces import plain, stem

Role = str  # our name for what a column holds
Columns = Mapping[Role, str | Sequence[str] | None]

ROLES: tuple[Role, ...] = ("episode", "step", "obs", "action", "allowed", "unsafe", "reward")  # in demonstrations
REQUIRED: tuple[Role, ...] = ("episode", "step", "obs", "action")
WIDE: tuple[Role, ...] = ("obs", "action", "allowed")  # these may span several columns
_MAY_MEAN_UNSAFE = re.compile(r"violat|crash|collision|collided|^costs?$")

logger = logging.getLogger(__name__)


def wanted(role: Role, columns: Columns) -> list[str]:
    names = columns.get(role, role)
    return [names] if isinstance(names, str) else list(names or ())


def match(header: Sequence[str], columns: Columns, roles: Sequence[Role] = ROLES) -> dict[Role, list[int]]:
    """For each role that the log has, the positions of its columns in `header`."""
    by_name: dict[str, list[int]] = defaultdict(list)
    for at, name in enumerate(header):
        by_name[plain(name)].append(at)

    found: dict[Role, list[int]] = {}
    for role in roles:
        names = wanted(role, columns)
        for name in names:
            alike = by_name.get(plain(name), [])
            hits = [at for at in alike if header[at] == name] if role in columns else []
            hits = hits or alike
            if len(hits) > 1:
                raise _twice(header, *hits[:2])
            if role in WIDE and len(names) == 1 and isinstance(columns.get(role, role), str):
                series = _numbered(header, name)
                if hits and series:
                    raise HandrailError(
                        f"both {header[hits[0]]!r} and {header[series[0]]!r} could hold {role}. "
                        f"List the ones to read, as in columns={{{role!r}: [{header[hits[0]]!r}]}}."
                    )
                hits = hits or series
            if hits:
                found.setdefault(role, []).extend(hits)
            elif role in REQUIRED or role in columns:
                raise _missing(header, role, name)

    used = {at for positions in found.values() for at in positions}
    for role in ("unsafe", "allowed"):
        if role in roles and role not in found and role not in columns:
            _flag_near_misses(role, [name for at, name in enumerate(header) if at not in used])
    return found


def _numbered(header: Sequence[str], name: str) -> list[int]:
    """The positions of `name_0`, `name_1`, ..., in that order."""
    pattern = re.compile(rf"{re.escape(plain(name))}_?([0-9]{{1,9}})")
    series: dict[int, int] = {}
    for at, column in enumerate(header):
        if (hit := pattern.fullmatch(plain(column))) and series.setdefault(int(hit[1]), at) != at:
            raise _twice(header, series[int(hit[1])], at)
    for number in range(len(series)):
        if number not in series:
            raise HandrailError(
                f"there is a column {header[series[max(series)]]!r} but no '{name}_{number}'. "
                "Number the columns from 0 with no hole, or list the ones to read in `columns`."
            )
    return [series[number] for number in range(len(series))]


def _twice(header: Sequence[str], first: int, second: int) -> HandrailError:
    return HandrailError(
        f"columns {first + 1} and {second + 1} have the same name ({header[first]!r} and "
        f"{header[second]!r}). Rename or remove one."
    )


def _missing(header: Sequence[str], role: Role, name: str) -> HandrailError:
    names = {plain(column): column for column in header}
    nearest = [names[key] for key in get_close_matches(plain(name), names, n=1)]
    listed = ", ".join(repr(column[:40]) for column in header[:20]) + ", ..." * (len(header) > 20)
    return HandrailError(
        f"there is no column {name!r}; found {listed or 'none'}. Add it, or name the one that holds "
        f"{role}, as in columns={{{role!r}: {(nearest or ['...'])[0]!r}}}."
    )


def _flag_near_misses(role: Role, unused: Sequence[str]) -> None:
    """Ignoring a misspelt `unsafe` would teach the filter that violations are safe."""
    for name in unused:
        advice = f"Pass columns={{{role!r}: {name!r}}} to read it, or columns={{{role!r}: None}} to ignore it."
        if stem(name) in ("safe", "is_safe") and role == "unsafe":
            advice = "Add its opposite as 'unsafe', or pass columns={'unsafe': None} to ignore it."
        elif role not in stem(name) and not get_close_matches(stem(name), [role], cutoff=0.8):
            if role == "unsafe" and _MAY_MEAN_UNSAFE.search(plain(name)):
                logger.warning("Column %r is not read, so every step counts as safe. %s", name, advice)
            continue
        elif role == "allowed" and stem(name) != plain(name):
            advice = "List its columns in columns={'allowed': [...]}, or pass None there to ignore them."
        raise HandrailError(f"there is no column {role!r}, but {name!r} looks like it. {advice}")
