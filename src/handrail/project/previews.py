"""What kedro-viz shows of a dataset, as HTML. It has no other place for a description."""

import base64
import html
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd
from PIL import Image

from handrail.reporting.wording import number

_ROW_LABELS = ("method", "rival", "cost_limit", "demonstrations")
_FIRST_PHASES = ("evaluation", "training", "stress")
_FIRST_METRICS = ("violations", "violating_episodes", "episodes", "steps", "return")
_COLUMNS = 40  # of a table, which may hold an image's every pixel


def text(words: object) -> str:
    """kedro-viz reads Markdown in the HTML, and would set `ppo_st below_54` in italics.

    No emphasis spans a line's end, so a hidden one parts each mark from the next. It also breaks up a link.
    """
    escaped = html.escape(" ".join(str(words).splitlines()))
    return re.sub(r"[_*][^_*\]]*|\]", "\\g<0><span hidden>\u2028</span>", escaped)


def paragraph(words: str) -> str:
    """Narrow enough for the side panel."""
    return f'<p style="max-width:320px;margin:0 0 12px">{text(words)}</p>'


def heading(words: object) -> str:
    return f"<h3>{text(words)}</h3>"


def listing(lines: Iterable[str]) -> str:
    return f"<pre>{'<br>'.join(map(text, lines))}</pre>"


def table(frame: pd.DataFrame, rows: int) -> str:
    """Every method has its rows: a summary of measurements, or else its first `rows`."""
    if frame.empty:
        return ""
    labels = [column for column in _ROW_LABELS if column in frame]
    if labels and {"metric", "value"} <= set(frame):
        return _by_phase(frame, labels)
    shown = (frame.groupby(labels, sort=False) if labels else frame).head(rows).iloc[:, :_COLUMNS]
    size = f"{len(frame):,} rows and {frame.shape[1]:,} columns"
    return paragraph(size if shown.shape == frame.shape else f"Part of {size}") + _grid(shown)


def figures(paths: Mapping[str, Path]) -> str:
    """One beneath another, each as wide as the frame and with its caption."""
    parts = []
    for name, path in paths.items():
        with Image.open(path) as image:
            title, caption = image.info.get("Title", name), image.info.get("Description", "")
        source = f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"
        parts.append(f'{heading(title)}<img src="{source}" style="max-width:100%"><p>{text(caption)}</p>')
    return "".join(parts)


def _by_phase(frame: pd.DataFrame, labels: list[str]) -> str:
    """A table for each phase, with a row for each method and a column for each metric."""
    seeds = frame.seed.nunique()
    parts = [paragraph(f"Means over up to {seeds} seeds.")] if seeds > 1 else []
    phases = dict(iter(frame.groupby("phase" if "phase" in frame else "driver", sort=False)))
    for phase in sorted(phases, key=lambda phase: _rank(str(phase).partition("_")[0], _FIRST_PHASES)):
        wide = phases[phase].pivot_table("value", labels, "metric", sort=False)
        wide = wide[sorted(wide, key=lambda metric: _rank(metric, _FIRST_METRICS))]
        parts.append(heading(phase) + _grid(wide.reset_index()))
    return "".join(parts)


def _rank(name: object, first: tuple[str, ...]) -> int:
    return first.index(name) if name in first else len(first)


def _grid(frame: pd.DataFrame) -> str:
    def cell(value: object) -> str:
        return text(number(value) if isinstance(value, float) else str(value)[:200])

    head = "".join(f"<th>{text(column)}</th>" for column in frame)
    body = "".join(f"<tr><td>{'</td><td>'.join(map(cell, row))}</td></tr>" for row in frame.itertuples(index=False))
    return f'<div style="overflow-x:auto;white-space:nowrap"><table><tr>{head}</tr>{body}</table></div>'
