"""The look that every figure shares. Nothing here touches matplotlib's global settings."""

from collections.abc import Mapping

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

BLUE, ORANGE, GREEN, RED, GOLD, INK = "#0072b2", "#e69f00", "#009e73", "#d1352b", "#f0c93a", "#22272e"
PALETTE = (BLUE, ORANGE, GREEN, "#cc79a7", "#56b4e9", "#7f5539", INK, "#8c8c8c", "#6a4c93")  # red means unsafe
_WIDTH = 10


def canvas(count: int = 1, columns: int = 3, height: float = 3.2, **options: object) -> tuple[Figure, list[Axes]]:
    """`count` panels, at most `columns` across and each `height` inches tall. `options` go to `subplots`."""
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((_WIDTH, rows * height + 0.6), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, **options).flat)  # type: ignore[call-overload]
    for panel in panels[count:]:
        panel.remove()
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=9)
        panel.xaxis.label.set_size(9)
        panel.yaxis.label.set_size(9)
    return figure, panels[:count]


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def dashes(index: int) -> str:
    """Tells apart the lines whose colours repeat."""
    return ("-", "--", "-.")[index // len(PALETTE) % 3]


def heading(panel: Axes, text: str) -> None:
    panel.set_title(text, size=10, loc="left", parse_math=False)


def legend(panel: Axes) -> None:
    panel.legend(frameon=False, fontsize=9)


def key(figure: Figure, title: str | None = None) -> None:
    """One legend beside the panels, in place of their own. It has each label once."""
    found: dict[str, Artist] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        found |= dict(zip(labels, handles, strict=True))
        if own := panel.get_legend():
            own.remove()
    if found:
        figure.legend(
            found.values(), found, title=title, title_fontsize=8, frameon=False, fontsize=9, loc="outside right center"
        )


def swatches(panel: Axes, colours: Mapping[str, str], alpha: float = 1) -> None:
    """Entries for the key, by label, of areas that are drawn without one."""
    for label, tint in colours.items():
        panel.fill([], [], color=tint, alpha=alpha, linewidth=0, label=label)


def mark_rows(panel: Axes, labels: list[str]) -> None:
    """A row for each label, from the top, with lines between."""
    panel.set_yticks(range(len(labels)), labels)
    panel.set_yticks([row - 0.5 for row in range(1, len(labels))], minor=True)
    panel.set_ylim(len(labels) - 0.5, -0.5)
    panel.tick_params(which="minor", length=0)
    panel.grid(axis="y", which="minor", color="0.9")


def count_steps(panel: Axes, label: str) -> None:
    panel.set_xlabel(label)
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
