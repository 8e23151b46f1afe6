"""A folder of figures. Each PNG records what it was drawn from, so it is redrawn only when that changes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from PIL import Image

from handrail.core.files import atomic
from handrail.reporting.blocks import STAMP, Plot

GALLERIES = ("coverage_figures", "calibration_figures", "stress_figures", "evaluation_figures")  # that a report shows
Pictures = dict[str, bytes]  # PNG files, by name


class Gallery(Mapping[str, Path]):
    """The figures' paths, by name."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __getitem__(self, name: str) -> Path:
        if not (path := self.folder / f"{name}.png").is_file():
            raise KeyError(name)
        return path

    def __iter__(self) -> Iterator[str]:
        return (path.stem for path in sorted(self.folder.glob("[!.]*.png")))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Gallery({self.folder.name}: {list(self)})"

    def holds(self, plot: Plot) -> bool:
        return plot.name in self and self._stamp(plot.name) == plot.stamp

    def draw(self, plots: Sequence[Plot]) -> Pictures:
        """Those that the folder does not hold are drawn. Its others go first, so that a failure leaves none behind."""
        kept = {plot.name for plot in plots if self.holds(plot)}
        for name in set(self) - kept:
            if self._stamp(name):  # any other picture is the user's
                self[name].unlink()
        return {plot.name: self[plot.name].read_bytes() if plot.name in kept else plot.png() for plot in plots}

    def save(self, pictures: Pictures) -> None:
        for name, png in pictures.items():
            if name not in self or self[name].read_bytes() != png:
                with atomic(self.folder / f"{name}.png") as scratch:
                    scratch.write_bytes(png)

    def remove_outdated(self, stored: Mapping[str, str]) -> list[str]:
        """Delete the figures of entries that have been replaced, and name them. `stored` has digests by entry."""
        names = [name for name in self if outdated(self._stamp(name).get("sources", {}), stored)]
        for name in names:
            self[name].unlink()
        return names

    def _stamp(self, name: str) -> dict:
        try:
            with Image.open(self[name]) as image:
                stamp = json.loads(image.info.get(STAMP, "{}"))
                image.verify()
        except (OSError, SyntaxError):
            return {}  # damaged, and so drawn again
        return stamp


def outdated(sources: Mapping[str, str], stored: Mapping[str, str]) -> bool:
    return any(stored.get(name, digest) != digest for name, digest in sources.items())
