"""What a job makes, and the folder that holds it: its files, and a manifest of what they were made from."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import HandrailError
from handrail.core.files import check_version, digest, file_digest
from handrail.filters.base import filter_file, load
from handrail.learning.policy import StoredPolicy

FORMAT_VERSION = 2
RESULT_COLUMNS = ["task", "method", "seed", "phase", "metric", "value"]
MANIFEST, AGENT_FILTER = "manifest.json", "agent_filter"
Key = int | tuple[str, int]  # a seed, or a method and a seed


def seed_of(key: Key) -> int:
    return key if isinstance(key, int) else key[1]


def label(key: Key) -> str:
    return f"seed {key}" if isinstance(key, int) else f"{key[0]}, seed {key[1]}"


@dataclass(frozen=True)
class Origin:
    """What an outcome was made from, directly or through its inputs."""

    settings: dict[str, str]  # a digest for each section of the settings, and each module with all that it imports
    inputs: dict[str, str]  # a digest for each stored entry
    simulator: str | None = None


@dataclass
class Outcome:
    """What one job made."""

    metrics: dict[tuple[str, str], dict[str, float]] = field(default_factory=dict)  # by method and phase
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    demonstrations: Demonstrations | None = None
    # Each is anything with a `save(folder)`
    filter: Any = None
    policy: Any = None
    agent_filter: Any = None  # that an agent trained with its policy
    csv: dict[str, pd.DataFrame] = field(default_factory=dict)  # tables that are meant to be opened as text


class Entry:
    """One stored outcome. Each part is read when it is asked for."""

    def __init__(self, folder: Path, name: str, key: Key) -> None:
        self.folder, self.name, self.key = folder, name, key
        self.manifest: dict[str, Any] = _read_manifest(folder / MANIFEST)
        self.origin = Origin(**self.manifest["origin"])
        self.files: dict[str, str] = self.manifest["files"]
        self.failure: str | None = self.manifest.get("failure")  # why its job made nothing
        self.error: HandrailError | None = None  # in the run where that was so: the job's own is its cause
        self.digest = hashlib.sha256(json.dumps([self.files, self.manifest["metrics"]]).encode()).hexdigest()

    def __repr__(self) -> str:
        return f"Entry({self.name}: {', '.join(self.files)})"

    @property
    def intact(self) -> bool:
        paths = {self.folder / name: stored for name, stored in self.files.items()}
        return all(path.is_file() and file_digest(path) == stored for path, stored in paths.items())

    @property
    def metrics(self) -> pd.DataFrame:
        """Columns method, seed, phase, metric and value."""
        rows = pd.DataFrame(self.manifest["metrics"], columns=["method", "phase", "metric", "value"])
        return rows.assign(seed=seed_of(self.key))[RESULT_COLUMNS[1:]]

    @property
    def tables(self) -> list[str]:
        return [name.removesuffix(".parquet") for name in self.files if name.endswith(".parquet")]

    def table(self, name: str) -> pd.DataFrame:
        return pd.read_parquet(self.folder / f"{name}.parquet")

    @property
    def demonstrations(self) -> Demonstrations:
        return Demonstrations.load(self.folder / "demonstrations.parquet")

    @property
    def filter(self) -> Any:
        return load(self.folder)

    @property
    def policy(self) -> StoredPolicy:
        return StoredPolicy.load(self.folder)

    @property
    def has_filter(self) -> bool:
        return filter_file(self.folder) is not None

    @property
    def agent_filter(self) -> Any:
        """None if the agent trained no filter of its own."""
        return load(self.folder / AGENT_FILTER) if (self.folder / AGENT_FILTER).is_dir() else None


Index = dict[Key, Entry]  # what a node returns: for each of its jobs, the current entry or the record of its failure


def _read_manifest(path: Path) -> dict[str, Any]:
    """A ValueError if it is damaged. Version 1 has no checksum, and the code that made it is never today's."""
    manifest = json.loads(path.read_bytes())
    version, checksum = manifest["version"], manifest.pop("checksum", None)
    ours = checksum == digest(manifest | {"version": FORMAT_VERSION})
    if not ours:  # otherwise a higher version is a flipped bit
        check_version(path, version, FORMAT_VERSION)
    if not (version == FORMAT_VERSION if ours else (version, checksum) == (1, None)):
        raise ValueError(f"{path} does not match its checksum.")
    return manifest
