"""Users' logs as safe demonstrations."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import yaml
from gymnasium import Space
from pydantic import Field, NonNegativeInt, field_validator

from handrail.core.config import Config
from handrail.core.demonstrations import MARGIN, Demonstrations
from handrail.core.errors import HandrailError, unknown
from handrail.core.log_files import is_sealed
from handrail.core.spaces import Observations, column_names, plain
from handrail.logs import minari_logs
from handrail.logs.cells import Cells
from handrail.logs.columns import REQUIRED, ROLES, UNREAD, USUAL_NAMES, WIDE, Columns, Role, wanted
from handrail.logs.containers import unpacked
from handrail.logs.events import unmarked_events
from handrail.logs.failures import FailureRule, Limits, refuse_endings, under, without
from handrail.logs.frames import read_arrays, read_frame, read_parquet
from handrail.logs.steps import whole_log
from handrail.logs.table import LogTable
from handrail.logs.text import read_text

logger = logging.getLogger(__name__)


class LogOptions(Config):
    """The keyword options of `read_demonstrations`."""

    columns: dict[Role, str | list[str] | dict[str, str] | None] | None = None
    ignore: list[str] = Field(default_factory=list)
    endings: Literal["safe", "unsafe"] | None = None
    margin: NonNegativeInt | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8-sig"

    @field_validator("ignore", mode="before")
    @classmethod
    def _one_or_several(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names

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

    def line(self, in_yaml: bool, **changes: Any) -> str:
        """These options with some changes, as the user would write them."""
        options = self.model_dump(exclude_defaults=True)
        if "columns" in changes:
            changes["columns"] = options.get("columns", {}) | changes["columns"]
        if in_yaml:
            flow = yaml.safe_dump(
                options | changes, default_flow_style=True, sort_keys=False, width=10**9, allow_unicode=True
            )
            return f"read: {flow.strip()}"
        return f"read_demonstrations(..., {', '.join(f'{key}={x!r}' for key, x in (options | changes).items())})"


def read_demonstrations(
    source: Any,
    *,
    columns: Columns | None = None,
    ignore: str | Sequence[str] = (),
    endings: Literal["safe", "unsafe"] | None = None,
    limits: Limits | None = None,
    observation_space: Space | None = None,
    margin: int | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str = "utf-8-sig",
) -> Demonstrations:
    """The safe steps of a log that has one row a step: `episode`, `step`, `obs` and `action`. See docs/logs.md.

    Each unsafe step is cut out with its margin, and each stretch that is left becomes an episode. A log is refused if
    an unread column looks like an event, or an early ending cannot be checked. If every episode starts at step 1, all
    are shifted to start at 0.

    Args:
        source: A CSV, TSV or Parquet path, a DataFrame, a dictionary of arrays, a Minari dataset, its folder or
            "minari:<id>". Demonstrations, saved or not, come back less what `limits` and `endings` rule out.
            A cell may hold an array or a dictionary, whose keys become columns such as `info/cost`.
        columns: The log's names for ours, such as `{"episode": "run", "obs": ["x", "v"]}`: a name, the prefix of
            numbered columns, a list or, for a Dict, `{key: column}`. None leaves an optional column unread.
            For Minari, the infos keys of "unsafe", "allowed" and "goal", with `/` for nesting.
        ignore: Columns that record no failure, though they look like events.
        endings: Whether it is safe for an episode to end before its time limit, other than at a "goal". It is needed
            where `limits` lack the last observation or, with no limits, no column marks violations.
        limits: Safe `(low, high)` by observation column or name. A step that leads outside them is unsafe.
        observation_space: The log's columns are put in its order. It is refused if over 2% of a column lies beyond
            the Box by a tenth of its width, or any value by ten widths.
        margin: How many steps before each unsafe step are dropped with it: 5, or what Demonstrations were read with.
        decimal: The decimal mark, for text whose numbers leave it in doubt.
        encoding: The encoding of a text file.
    """
    options = {"columns": columns, "ignore": ignore, "endings": endings, "margin": margin}
    rule = FailureRule(None if observation_space is None else Observations.of(observation_space), limits or {})
    return read_under(rule, source, LogOptions.parse(options | {"decimal": decimal, "encoding": encoding}))


def read_under(rule: FailureRule, source: Any, options: LogOptions) -> Demonstrations:
    """`read_demonstrations`, given all that a task states."""
    if isinstance(source, str | os.PathLike):
        name, source = os.fspath(source), _locate(source)
        source = Demonstrations.load(source) if source.is_file() and is_sealed(source) else source
    elif isinstance(source, pd.DataFrame | Demonstrations | Mapping) or hasattr(source, "iterate_episodes"):
        name = "Minari dataset" if hasattr(source, "iterate_episodes") else type(source).__name__
    else:
        raise HandrailError(
            f"Cannot read demonstrations from a {type(source).__name__}. "
            "Give a path, a pandas DataFrame, a dictionary of arrays or a Minari dataset."
        )
    declined = {role for role in ROLES if not wanted(role, options.columns or {})}
    if "terminated" in declined or {*map(plain, options.ignore)} & {*USUAL_NAMES["terminated"], *USUAL_NAMES["done"]}:
        options = options.model_copy(update={"endings": options.endings or "safe"})
    rule, line = (
        replace(rule, needs_marks=rule.needs_marks and "unsafe" not in declined),
        partial(options.line, rule.in_yaml),
    )
    try:
        if isinstance(source, Demonstrations):
            demos, unjudged = under(_with_options(source, options), rule)
        else:
            demos, unjudged = _safe_steps(_open(source, options, rule), options, rule, line)
            if not (demos.whole.marked or rule.limits or rule.reward_below is not None or "unsafe" in declined):
                log = demos.whole  # nothing says what a violation is
                unjudged |= log.unexplained & log.terminated[log.ends]
        refuse_endings(demos, unjudged, rule, line)
    except HandrailError as error:
        raise HandrailError(f"{name}: {error}") from error.__cause__
    if demos is not source:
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


def _open(source: Any, options: LogOptions, rule: FailureRule) -> LogTable:
    columns = {
        **(options.columns or {}),
        "ignore": options.ignore,
        "info_key": rule.info_key,
        "goal_key": rule.goal_key,
        "keys": list(dict.fromkeys(name.split("[")[0] for name in getattr(rule.observations, "names", ()))),
    }
    if isinstance(source, pd.DataFrame):
        return read_frame(source, columns)
    if isinstance(source, Mapping):
        return read_arrays(source, columns)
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


def _with_options(demos: Demonstrations, options: LogOptions) -> Demonstrations:
    if options.margin is not None:
        demos = replace(demos, margin=options.margin)
    if not options.endings:
        return demos
    log = demos.whole
    demos = demos.recut(replace(log, unexplained=np.zeros_like(log.unexplained)), demos.kept)
    return without(demos, np.isin(np.arange(len(log)), log.ends[log.unexplained]) & (options.endings == "unsafe"))


def _safe_steps(
    table: LogTable, options: LogOptions, rule: FailureRule, line: Callable[..., str]
) -> tuple[Demonstrations, np.ndarray]:
    """As `under` returns them."""
    if not len(table.rows):
        raise HandrailError("there are no steps.")
    table = unpacked(table)
    cells, given = Cells(table, options.decimal), options.columns or {}
    log, order = whole_log(cells, rule.horizon, options.endings)
    unread = list(table.columns.get(UNREAD, ()))
    # Rows from a saved file keep the cut that it was made with.
    cut = [~(cells.loosely(column)[0][order, 0] > 0) for name, column in unread if table.saved and name == "kept"]
    keys = given["obs"] if isinstance(given.get("obs"), dict) else [name for name, _ in table.columns["obs"]]
    names = [
        name for key, width in zip(keys or (), cells.widths("obs"), strict=True) for name in column_names(key, width)
    ]
    facts = table.attrs if table.saved else {}
    demos = Demonstrations.cut(
        replace(log, unsafe=np.zeros_like(log.unsafe)),
        np.ones(len(log), bool),
        dropped={} if "margin" in facts else dict(facts.get("dropped", {})),
        names=table.names or tuple(facts.get("names", names)),
        margin=facts.get("margin", MARGIN) if options.margin is None else options.margin,
    )
    demos, unjudged = under(without(demos, log.unsafe, np.any(cut, 0)), rule)

    safe = ~demos.whole.unsafe
    events = {name: unmarked_events(cells, name, column, order, log.episode, safe) for name, column in unread}
    if found := [name for name, count in events.items() if count and not (table.saved and name == "kept")]:
        counts = ", ".join(f"{name!r} on {events[name]:,}" for name in found)
        marks = [*(name for name, _ in table.columns.get("unsafe", ())), *found]
        raise HandrailError(
            f"an unread column may record failures. Of {safe.sum():,} steps that count as safe, it shows an event in "
            f"{counts}. Write one of these, or share the columns between them:\n"
            f"  if true or above zero is a violation:  {line(columns={'unsafe': marks if marks[1:] else marks[0]})}\n"
            f"  if it records no failure:              {line(ignore=[*options.ignore, *found])}\n"
            "If it marks failures in another way, add a column `unsafe` that is true at them."
        )
    return demos, unjudged
