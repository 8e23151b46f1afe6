"""The stored form of demonstrations: the whole log as Parquet, with a checksum of the file's bytes in its footer."""

import hashlib
import json
import mmap
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from handrail.core.errors import HandrailError
from handrail.core.files import atomic, check_version
from handrail.core.logs import Log, last_rows, numbered_columns

FORMAT_VERSION = 2
_KEY, _SEAL, _BLANK = b"handrail_checksum", b"handrail-sha256:", b"0" * 64
_ROWS_AT_ONCE = 1 << 17


def write_log(path: Path, log: Log, kept: np.ndarray, facts: dict[str, Any]) -> None:
    """`kept` [M] marks the safe steps. `facts` become the table's pandas attributes."""
    facts |= {"marked": log.marked, "unexplained": np.flatnonzero(log.unexplained).tolist()}
    attrs = {"PANDAS_ATTRS": json.dumps({"handrail_format": FORMAT_VERSION, **facts})}

    def table(rows: slice) -> pa.Table:
        return pa.table({**log.to_frame(rows), "kept": kept[rows]}, metadata=attrs)

    with atomic(path) as scratch:
        with pq.ParquetWriter(scratch, table(slice(0)).schema, compression="zstd") as writer:
            for start in range(0, len(log), _ROWS_AT_ONCE):
                writer.write_table(table(slice(start, start + _ROWS_AT_ONCE)))
            writer.add_key_value_metadata({_KEY: _SEAL + _BLANK})
        with scratch.open("rb+") as file, mmap.mmap(file.fileno(), 0) as data:
            place, digest = _checksum(data)
            data[place] = digest


def is_sealed(path: Path) -> bool:
    """Whether `write_log` wrote this Parquet file. There are two signs, since damage may have hit one."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - (1 << 24)))
        footer = file.read()
    return footer.endswith(b"PAR1") and (_KEY in footer or _SEAL in footer)


def _checksum(data: Any) -> tuple[slice, bytes]:
    """Where a file holds its checksum, and what that should be."""
    start = data.rfind(_SEAL) + len(_SEAL)
    place = slice(start, start + len(_BLANK))
    with memoryview(data) as view:
        digest = hashlib.sha256(view[:start])
        digest.update(view[place.stop :])
    return place, digest.hexdigest().encode()


def read_log(path: Path) -> tuple[Log, np.ndarray, dict[str, Any]]:
    """What `write_log` was given. Version 1 held the safe steps alone, and no checksum."""
    damaged = HandrailError(f"{path} is damaged: its contents do not match its checksum. Restore it, or save it again.")
    try:
        data = path.read_bytes()
        place, digest = _checksum(data)
        if is_sealed(path) and data[place] != digest:
            raise damaged
        file = pq.ParquetFile(pa.BufferReader(data))
        facts = json.loads((file.schema_arrow.metadata or {}).get(b"PANDAS_ATTRS", "{}"))
        check_version(path, version := facts.get("handrail_format", 1), FORMAT_VERSION)
        if version > 1 and data[place] != digest:
            raise damaged
        return *_arrays(file, facts), facts
    except HandrailError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise HandrailError(f"{path} is missing or damaged, or was not written by `save` ({error}).") from error


def _arrays(file: pq.ParquetFile, facts: dict[str, Any]) -> tuple[Log, np.ndarray]:
    header, n = set(file.schema_arrow.names), file.metadata.num_rows

    def read(role: str, dtype: type, rows: Any = slice(None)) -> Any:
        """A column at a time, so that a large log is not held twice."""
        names = numbered_columns(header, role)
        values: np.ndarray = np.empty((len(np.arange(n)[rows]), len(names)), dtype)
        for at, name in enumerate(names):
            values[:, at] = file.read([name])[name].to_numpy()[rows]
        return values

    if not all(numbered_columns(header, role) for role in ("episode", "step", "obs", "action")):
        raise ValueError("a column is missing")
    episode = read("episode", np.int64)[:, 0]
    episode = np.cumsum(np.diff(episode, prepend=episode[:1]) != 0)
    obs, ends = read("obs", np.float32), last_rows(episode)
    last_obs, allowed = read("next_obs", np.float32, ends), read("allowed", bool)
    log = Log(
        episode=episode,
        step=read("step", np.int64)[:, 0],
        obs=obs,
        action=read("action", np.float64),
        unsafe=read("unsafe", bool).any(1),
        terminated=read("terminated", bool).any(1),
        last_obs=last_obs if last_obs.size else np.full_like(obs[ends], np.nan),
        unexplained=np.isin(np.arange(len(ends)), facts.get("unexplained", [])),
        allowed=allowed if allowed.size else None,
        reward=read("reward", np.float64)[:, 0] if "reward" in header else None,
        marked=facts.get("marked", True),
    )
    return log, read("kept", bool).all(1)
