"""Local Minari datasets as logs. Nothing is downloaded."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from handrail.core.errors import HandrailError
from handrail.demos.log_columns import Columns, Role, match
from handrail.demos.log_table import LogTable, check_size

PREFIX = "minari:"
_FROM_INFOS: tuple[Role, ...] = ("unsafe", "allowed")


def _minari() -> ModuleType:
    try:
        import minari
    except ImportError as error:
        raise HandrailError('Minari datasets need an extra: pip install "handrail[minari]".') from error
    return minari


def folder_of(dataset_id: str) -> Path:
    folder = Path(_minari().storage.get_dataset_path(dataset_id))
    if not folder.is_dir():
        raise HandrailError(
            f"There is no local Minari dataset {dataset_id!r} at {folder}. Handrail downloads nothing: "
            f"check the id, or run `minari download {dataset_id}`."
        )
    return folder


def data_folder(folder: Path) -> Path:
    for data in (folder / "data", folder):
        if (data / "metadata.json").is_file():
            return data
    raise HandrailError(f"{folder} is a folder, and not a Minari dataset. Give the log file itself.")


def read_minari(source: Any, columns: Columns) -> LogTable:
    """From a dataset or its data folder. Rows are numbered from 0, through all episodes."""
    if fixed := [role for role in columns if role not in _FROM_INFOS]:
        raise HandrailError(f"`columns` names infos keys for unsafe and allowed only. Remove {fixed[0]!r}.")
    try:
        return _read(_minari().MinariDataset(source) if isinstance(source, Path) else source, columns)
    except HandrailError:
        raise
    except ImportError as error:
        raise HandrailError(f'{error}. Run pip install "handrail[minari]".') from error
    except (OSError, ValueError, KeyError, AssertionError) as error:
        raise HandrailError(f"Minari cannot read it ({error!r}). Check that it is whole.") from error


def _read(dataset: Any, columns: Columns) -> LogTable:
    check_size(dataset.total_steps)
    # Minari's restored Dict space sorts its keys; the stored description has the environment's order.
    stored = type(dataset.storage).read_raw_metadata(dataset.storage.data_path).get("observation_space")
    layout = json.loads(stored or _minari().serialization.serialize_space(dataset.observation_space))
    parts: dict[Role, list[np.ndarray]] = defaultdict(list)
    keys: dict[Role, list[str]] = {}
    seen: set[str] = set()
    ids: list[int] = []
    for episode in dataset.iterate_episodes():
        n, infos = len(episode.rewards), _leaves(episode.infos or {})
        if not n:
            continue
        if isinstance(episode.actions, dict | tuple):
            raise HandrailError(f"its action space is {dataset.action_space}. Use Discrete or Box.")
        if not ids or not seen >= infos.keys():
            seen |= infos.keys()
            names = sorted(seen)
            try:
                now = {role: [names[at] for at in ats] for role, ats in match(names, columns, _FROM_INFOS).items()}
            except HandrailError as error:
                raise HandrailError(f"episode {episode.id}, infos: {error}") from None
            if ids and now != keys:
                raise HandrailError(f"episode {episode.id} has infos {now} that earlier ones lack. Add them.")
            keys = now
        values: dict[Role, np.ndarray] = {
            "episode": np.full(n, len(ids)),
            "step": np.arange(n),
            "obs": _flatten(layout, episode.observations)[:n],
            "action": np.reshape(episode.actions, (n, -1)),
            "reward": np.reshape(episode.rewards, n),
        }
        for role, names in keys.items():
            values[role] = np.hstack([_info(infos, key, role, n, episode.id) for key in names])
        if not ids:
            check_size(0, dataset.total_steps * sum(array[0].size for array in values.values()))
        for role, array in values.items():
            parts[role].append(array)
        ids.append(episode.id)
    if not ids:
        raise HandrailError("there are no steps.")

    whole = {role: np.concatenate(arrays) for role, arrays in parts.items()}
    return LogTable(
        {role: [(keys.get(role, [role])[0], _cells(array))] for role, array in whole.items()},
        np.arange(len(whole["step"])),
        lambda row: f"episode {ids[whole['episode'][row]]}, step {whole['step'][row]}",
    )


def _flatten(layout: Mapping[str, Any], obs: Any) -> np.ndarray:
    """An episode's observations as [T + 1, D], in the column order of `core.spaces.flatten`."""
    if layout["type"] == "Dict":
        return np.hstack([_flatten(child, obs[key]) for key, child in layout["subspaces"].items()])
    if layout["type"] == "Tuple":
        return np.hstack([_flatten(*pair) for pair in zip(layout["subspaces"], obs, strict=True)])
    if layout["type"] not in ("Box", "Discrete", "MultiDiscrete"):
        raise HandrailError(f"it has {layout['type']} observations. Use Box, Discrete or MultiDiscrete.")
    return np.asarray(obs, np.float32).reshape(len(obs), -1)


def _leaves(infos: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for key, value in infos.items():
        leaves |= _leaves(value, f"{prefix}{key}/") if isinstance(value, Mapping) else {prefix + key: value}
    return leaves


def _info(infos: Mapping[str, Any], key: str, role: Role, n: int, episode: int) -> np.ndarray:
    """[n, K] values for the n actions. Entry 0 comes from the reset, and entry t + 1 from action t."""
    values = np.atleast_1d(infos.get(key, []))
    if values.dtype.kind not in "biuf" or len(values) not in ((n, n + 1) if role == "unsafe" else (n + 1,)):
        raise HandrailError(
            f"episode {episode}, infos {key!r}: found {len(values)} entries of type {values.dtype}. "
            f"Record {n + 1} numbers or booleans, one for the reset and one for each action."
        )
    values = values.reshape(len(values), -1)
    if role == "allowed":
        return values[:n]
    return np.where(values[-n:] > 0, 1.0, values[-n:])  # any positive cost is a violation


def _cells(array: np.ndarray) -> pa.Array:
    flat = pa.array(array.ravel())
    return flat if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, array.shape[1])
