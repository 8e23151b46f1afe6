"""Progress bars for long work. They show on a terminal only, once the work has taken a second."""

import sys
from contextvars import ContextVar

from tqdm import tqdm

label: ContextVar[str] = ContextVar("label", default="")  # the job that this process is working on
line: ContextVar[int] = ContextVar("line", default=0)  # keeps parallel jobs' bars apart


def progress(total: int, unit: str) -> tqdm:
    return tqdm(total=total, unit=unit, desc=label.get(), position=line.get(), delay=1, leave=False, disable=None)


def clear() -> None:
    """Make room for a line of text. The bars of other processes come back below it at their next update."""
    if sys.stderr.isatty():
        sys.stderr.write("\r\x1b[J")
