"""A state, frozen as JSON and arrays. It can be pickled or stored, and reading it runs no code."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from handrail.core.files import load_model, save_model
from handrail.core.state import CannotSave

FORMAT_VERSION = 2


@dataclass(frozen=True, eq=False)
class Snapshot:
    tree: bytes  # JSON: a value as itself if JSON has it, and else as [its kind, its contents]
    arrays: dict[str, np.ndarray]

    @classmethod
    def of(cls, state: Any) -> Self:
        arrays: dict[str, np.ndarray] = {}

        def write(value: Any) -> Any:
            if type(value) in (type(None), bool, int, float, str):
                return value
            if isinstance(value, bytes):
                return "bytes", value.hex()
            if isinstance(value, dict):
                return "dict", [(write(key), write(part)) for key, part in value.items()]
            if type(value) in (list, tuple):
                return type(value).__name__, [write(part) for part in value]
            if isinstance(value, torch.Tensor):
                return "tensor", write(value.detach().cpu().numpy())
            if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biuf":
                raise CannotSave(f"{getattr(value, '__qualname__', type(value).__name__)} has no `state_dict`.")
            if isinstance(value, np.generic):
                return "scalar", write(np.array(value))
            if np.isfortran(value):  # products round differently in the other order
                return "transposed", write(value.T)
            arrays[name := str(len(arrays))] = value.copy()
            return "array", name

        return cls(json.dumps(write(state)).encode(), arrays)

    def state(self) -> Any:
        """A new copy each time."""
        readers: dict[str, Any] = {
            "bytes": bytes.fromhex,
            "dict": lambda items: {read(key): read(part) for key, part in items},
            "list": lambda parts: list(map(read, parts)),
            "tuple": lambda parts: tuple(map(read, parts)),
            "tensor": lambda array: torch.from_numpy(read(array)),
            "scalar": lambda array: read(array)[()],
            "transposed": lambda array: read(array).T,
            "array": lambda name: self.arrays[name].copy(),
        }

        def read(node: Any) -> Any:
            return readers[node[0]](node[1]) if isinstance(node, list) else node

        return read(json.loads(self.tree))

    def save(self, path: Path, description: Any) -> None:
        save_model(path, FORMAT_VERSION, {"tree": np.frombuffer(self.tree, np.uint8), **self.arrays}, description)

    @classmethod
    def load(cls, path: Path) -> tuple[Self, Any]:
        arrays, description = load_model(path, FORMAT_VERSION)
        return cls(arrays.pop("tree").tobytes(), arrays), description
