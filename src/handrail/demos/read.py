"""Users' logs as safe demonstrations."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt, field_validator

from handrail.core.config import Config
from handrail.core.demonstrations import MARGIN, Demonstrations
from handrail.core.errors import HandrailError, unknown
from handrail.core.log_files import is_sealed
from handrail.core.logs import Log, last_rows
from handrail.demos import minari_logs
from handrail.demos.log_cells import Cells
from handrail.demos.log_columns import REQUIRED, ROLES, WIDE, Columns, Role, wanted
from handrail.demos.log_frames import read_frame, read_parquet
from handrail.demos.log_table import LogTable
from handrail.demos.log_text import read_text
from handrail.demos.segments import doomed

logger = logging.getLogger(__name__)


class LogOptions(Config):
    """The keyword options of `read_demonstrations`."""

    columns: dict[Role, str | list[str] | None] | None = None
    margin: NonNegativeInt = MARGIN
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8-sig"

    @field_validator("columns", mode="before")
    @classmethod
    def _our_names(cls, columns: Any) -> Any:
        for key in columns if isinstance(columns, Mapping) else ():
            if key not in ROLES:
                raise ValueError(f"{unknown('column', key, ROLES)} Keys are our names, and values yours.")
        return columns

    @field_validator("columns")
    @classmethod
    def _enough_names(cls, columns: Any) -> Any:
        for role in columns or ():
            count = len(wanted(role, columns))
            if (count == 0 and role in REQUIRED) or (count > 1 and role not in WIDE):
                raise ValueError(f"Name {'at least ' * (role in WIDE)}one column for {role!r}, not {count}.")
        return columns


def read_demonstrations(
    source: Any,
    *,
    columns: Mapping[str, str | Sequence[str] | None] | None = None,
    margin: int = MARGIN,
    decimal: Literal[".", ","] | None = None,
    encoding: str = "utf-8-sig",
) -> Demonstrations:
    """The safe steps of a log that has one row a step: `episode`, `step`, `obs` and `action`.

    Args:
        source: A CSV, TSV or Parquet path, a DataFrame, a Minari dataset, its folder or "minari:<id>".
            Demonstrations are returned as they are.
        columns: The log's names for ours, such as `{"episode": "run", "obs": ["x", "v"]}`. None leaves
            an optional column unread. For Minari, the infos keys of "unsafe" and "allowed".
        margin: How many steps before each unsafe step are dropped with it.
        decimal: The decimal mark, for text whose numbers leave it in doubt.
        encoding: The encoding of a text file.
    """
    options = LogOptions.parse({"columns": columns, "margin": margin, "decimal": decimal, "encoding": encoding})
    if isinstance(source, Demonstrations):
        return source
    if isinstance(source, str | os.PathLike):
        name, source = os.fspath(source), _locate(source)
    elif isinstance(source, pd.DataFrame) or hasattr(source, "iterate_episodes"):
        name = "DataFrame" if isinstance(source, pd.DataFrame) else "Minari dataset"
    else:
        raise HandrailError(
            f"Cannot read demonstrations from a {type(source).__name__}. "
            "Give a path, a pandas DataFrame or a Minari dataset."
        )
    if isinstance(source, Path) and source.is_file() and is_sealed(source):
        return Demonstrations.load(source)
    try:
        demos = _safe_steps(_open(source, options), options)
    except HandrailError as error:
        raise HandrailError(f"{name}: {error}") from error.__cause__
    logger.log(logging.WARNING if demos.dropped else logging.INFO, "Read %s: %r", name, demos)
    return demos


def log_files(source: str | Path) -> list[Path]:
    """The files whose bytes determine what `read_demonstrations` returns for `source`."""
    path = _locate(source)
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.rglob("[!.]*") if file.is_file())


def _locate(source: str | os.PathLike[str]) -> Path:
    """The log file, or the data folder of a Minari dataset."""
    name = os.fspath(source)
    if name.startswith(minari_logs.PREFIX):
        path = minari_logs.folder_of(name.removeprefix(minari_logs.PREFIX))
    else:
        path = Path(os.path.expanduser(name))
    if not os.path.exists(path):
        raise HandrailError(f"There is no log at {path.absolute()}. Give the path of a CSV or Parquet file.")
    return minari_logs.data_folder(path) if path.is_dir() else path


def _open(source: Any, options: LogOptions) -> LogTable:
    columns = options.columns or {}
    if isinstance(source, pd.DataFrame):
        return read_frame(source, columns)
    if not isinstance(source, Path) or source.is_dir():
        return minari_logs.read_minari(source, columns)
    return read_file(source, columns, options.encoding)


def read_file(source: Path, columns: Columns, encoding: str, roles: Sequence[Role] = ROLES) -> LogTable:
    """The cells of a text or Parquet file, for those of `roles` that it has."""
    try:
        with source.open("rb") as file:
            is_parquet = file.read(4) == b"PAR1"  # `Demonstrations.save` takes any name
    except OSError as error:
        raise HandrailError(f"the file cannot be opened ({error}).") from error
    if is_parquet or source.suffix.lower() in (".parquet", ".pq"):
        return read_parquet(source, columns, roles)
    if source.suffix.lower() in (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".npz", ".pkl", ".hdf5"):
        raise HandrailError("this format is not read. Save it as CSV or Parquet, or pass a DataFrame.")
    return read_text(source, columns, encoding, roles)


def _safe_steps(log: LogTable, options: LogOptions) -> Demonstrations:
    if not len(log.rows):
        raise HandrailError("there are no steps.")
    cells = Cells(log, options.decimal)
    episode, step = cells.episodes(), cells.steps()
    order = _in_time_order(log, episode, step)
    episode, step = episode[order], step[order]
    saved = "handrail_format" in log.attrs  # its steps were counted from the reset when first read
    if not saved and (step[np.diff(episode, prepend=-1) != 0] == 1).all():
        step -= 1

    unsafe = cells.numbers("unsafe", bool)[order, 0] if "unsafe" in log.columns else np.zeros(len(step), bool)
    kept = ~doomed(episode, unsafe, options.margin)
    n_unsafe = int(unsafe.sum())
    n_margin = int(np.sum(~kept)) - n_unsafe
    if not kept.any():
        raise HandrailError(
            f"no safe steps are left: {n_unsafe:,} are marked unsafe, and {n_margin:,} are within the margin "
            f"of {options.margin} before those. Lower `margin`, or check that true means unsafe."
        )
    dropped = dict(log.attrs.get("dropped", {})) if saved else {}
    for reason, count in (("unsafe", n_unsafe), ("margin", n_margin)):
        if count:
            dropped[reason] = dropped.get(reason, 0) + count

    obs, ends = cells.numbers("obs", np.float32)[order], last_rows(episode)
    whole = Log(
        episode=episode,
        step=step,
        obs=obs,
        action=cells.numbers("action")[order],
        unsafe=unsafe,
        terminated=np.zeros(len(step), bool),
        last_obs=np.full_like(obs[ends], np.nan),
        unexplained=np.zeros(len(ends), bool),
        allowed=cells.numbers("allowed", bool)[order] if "allowed" in log.columns else None,
        reward=cells.numbers("reward")[order, 0] if "reward" in log.columns else None,
        source_row=log.rows[order],
    )
    return Demonstrations.cut(whole, kept, dropped=dropped, margin=options.margin)


def _in_time_order(log: LogTable, episode: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The order of the rows by episode and step. Each episode must have every step once."""
    order = np.lexsort((step, episode))
    bad = (np.diff(episode[order]) == 0) & (np.diff(step[order]) != 1)
    if not bad.any():
        return order
    before, at = (int(row) for row in order[bad.argmax() :][:2])
    label = log.columns["episode"][0][1][at].as_py()
    if step[at] == step[before]:
        problem = (
            f"episode {label} has a duplicate of step {step[at]}, which is also on {log.where(before)}. "
            "Remove one, or give each episode its own id."
        )
    else:
        problem = (
            f"episode {label} has a gap from step {step[before]} ({log.where(before)}) to step {step[at]}. "
            "Add the missing steps, or give the rest of the episode a new id."
        )
    raise log.fault(at, log.columns["step"][0][0], problem)
