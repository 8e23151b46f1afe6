"""Writing files so that a crash leaves the old one or the new one, and the format of stored models."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from handrail.core.errors import HandrailError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which replaces `path` once the block has written it whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch(folder: Path) -> None:
    """Of what a killed process was writing. Nothing else may be writing under `folder`."""
    for scratch in folder.rglob(f".{'[0-9a-f]' * 32}.*"):
        scratch.unlink()


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_version(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise HandrailError(
            f"{path} has format version {found}, and this Handrail reads up to {newest}. Upgrade Handrail."
        )


def _checksum(arrays: Mapping[str, np.ndarray], description: Any) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def save_model(path: Path, version: int, arrays: Mapping[str, np.ndarray], description: Any) -> None:
    """One safetensors file, whose header holds a JSON description, a format version and a checksum."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"version": version, "checksum": _checksum(arrays, description), "description": description}
    with atomic(path) as scratch:
        scratch.write_bytes(save(arrays, {"handrail": json.dumps(header)}))


def load_model(path: Path, newest_version: int) -> tuple[dict[str, np.ndarray], Any]:
    if not path.is_file():
        raise HandrailError(f"There is no {path.name} in {path.parent}. Give the folder that `save` wrote.")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["handrail"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version, checksum, description = int(header["version"]), header["checksum"], header["description"]
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise HandrailError(f"{path} is damaged, or was not written by Handrail: {error}") from error
    check_version(path, version, newest_version)
    if checksum != _checksum(arrays, description):
        raise HandrailError(f"{path} is damaged: its contents do not match its checksum.")
    return arrays, description
