"""Digests of Handrail's own source code."""

from pathlib import Path

from handrail.core.files import file_digest

_PACKAGE = Path(__file__).parents[1]


def source_digests(part: str = "") -> list[str]:
    """Of each file of a module or a subpackage, or of the whole package, as it is on disk now."""
    path = _PACKAGE / part
    return [file_digest(file) for file in sorted(path.rglob("*.py")) or [path.with_suffix(".py")]]
