"""The state of a graph of objects as plain data, and putting it back into a graph that the same code built afresh.

No class has to say what its state is: the walk follows containers, closures, torch's modules and optimisers, and
the attributes of Handrail's own objects. Anything else is taken to be constant. Arrays are restored in place where
they can be, so that views of them stay true. Nothing is unpickled, imported or called by name.
"""

import json
import sys
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import CellType, FunctionType, MethodType
from typing import Any, Self

import numpy as np
import torch
from pydantic import BaseModel

from handrail.core.errors import HandrailError
from handrail.core.files import load_model, save_model

FORMAT_VERSION = 1
_PLAIN = (type(None), bool, int, float, str)
_BUILT_FROM = ("handrail", "builtins", "collections", "torch")  # packages whose classes a snapshot may name
_PAGE = 1 << 16


class CannotResume(HandrailError):
    """The saved state does not fit, and the objects that were to take it are spoilt."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    graph: bytes  # JSON: a list of nodes, the root first
    data: np.ndarray  # the bytes of all arrays

    @classmethod
    def of(cls, root: list[Any], fixed: Iterable[Any] = ()) -> Self:
        """`fixed` objects are left out, with all that they hold."""
        writer = _Writer({id(thing) for thing in fixed})
        writer.add(root)
        return cls(json.dumps(writer.nodes).encode(), np.concatenate([np.zeros(0, np.uint8), *writer.chunks]))

    def restore(self, root: list[Any]) -> None:
        reader = _Reader(json.loads(self.graph), self.data)
        reader.match([0], root)
        reader.build([0])
        if not all(reader.holds(node, array) for node, array in reader.arrays):
            raise CannotResume("Two arrays that were apart when it was saved share their memory at the start.")

    def save(self, path: Path, description: Any) -> None:
        save_model(path, FORMAT_VERSION, {"graph": np.frombuffer(self.graph, np.uint8), "data": self.data}, description)

    @classmethod
    def load(cls, path: Path) -> tuple[Self, Any]:
        arrays, description = load_model(path, FORMAT_VERSION)
        return cls(arrays["graph"].tobytes(), arrays["data"]), description


def _name(thing: Any) -> str:
    named = thing if isinstance(thing, FunctionType | MethodType) else type(thing)
    return f"{named.__module__}:{named.__qualname__}"


def _has_attributes(kind: type) -> bool:
    ours = kind.__module__.startswith("handrail.") and not issubclass(kind, BaseModel | tuple) and kind.__dictoffset__
    return bool(ours) or issubclass(kind, torch.nn.Module | torch.optim.Optimizer)


def _parts(thing: Any) -> dict[Any, Any] | None:
    """What an object holds, by key, place or name. None if it is taken to be constant."""
    if isinstance(thing, dict):
        return thing
    if isinstance(thing, list | tuple | deque | set):
        return dict(enumerate(thing))
    if isinstance(thing, FunctionType):
        return dict(enumerate(thing.__closure__ or ()))
    if isinstance(thing, CellType):
        return {} if thing == CellType() else {0: thing.cell_contents}
    if isinstance(thing, MethodType):
        return {0: thing.__self__}
    if isinstance(thing, partial):
        return {0: thing.func, 1: thing.args, 2: thing.keywords}
    if isinstance(thing, np.random.Generator):
        return dict(thing.bit_generator.state)
    if isinstance(thing, torch.Generator):
        return {0: thing.get_state()}
    return vars(thing) if _has_attributes(type(thing)) else None


def _numbers(thing: Any) -> np.ndarray | None:
    if isinstance(thing, torch.Tensor):
        return thing.detach().cpu().numpy()
    if isinstance(thing, bytes):
        return np.frombuffer(thing, np.uint8)
    return np.asarray(thing) if isinstance(thing, np.ndarray | np.generic) and not thing.dtype.hasobject else None


def _bytes(array: np.ndarray) -> np.ndarray:
    """Less the zeros at the end, which are most of a young replay buffer."""
    flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    while len(flat) > _PAGE and not flat[-_PAGE:].any():
        flat = flat[:-_PAGE]
    return flat


class _Writer:
    """A value is written as itself if JSON has it, and else as [the number of its node]."""

    def __init__(self, fixed: set[int]) -> None:
        self.nodes: list[dict[str, Any]] = []
        self.chunks: list[np.ndarray] = []
        self._fixed, self._size = fixed, 0
        self._seen: dict[int, tuple[int, Any]] = {}  # holds each object, or its id could be used again

    def add(self, thing: Any) -> Any:
        if type(thing) in _PLAIN:
            return thing
        if id(thing) not in self._seen:
            self._seen[id(thing)] = len(self.nodes), thing
            self.nodes.append(node := {"type": _name(thing)})
            if id(thing) not in self._fixed:
                node |= self._contents(thing)
        return [self._seen[id(thing)][0]]

    def _contents(self, thing: Any) -> dict[str, Any]:
        if (array := _numbers(thing)) is not None:
            self.chunks.append(_bytes(array))
            start, self._size = self._size, self._size + len(self.chunks[-1])
            order = "F" if np.isfortran(array) else "C"  # products round differently in the other
            found = {"dtype": array.dtype.str, "shape": array.shape, "order": order, "span": (start, self._size)}
            is_tensor = isinstance(thing, torch.Tensor)
            return found | ({"device": str(thing.device), "learned": thing.requires_grad} if is_tensor else {})
        if (parts := _parts(thing)) is None:
            return {}
        return {"parts": [(self.add(key), self.add(part)) for key, part in parts.items()]}


class _Reader:
    def __init__(self, nodes: list[dict[str, Any]], data: np.ndarray) -> None:
        self._nodes, self._data = nodes, data
        self._matched: dict[int, Any] = {}  # by node: the fresh object that takes its state
        self._taken: set[int] = set()
        self._built: dict[int, Any] = {}
        self.arrays: list[tuple[dict[str, Any], Any]] = []  # that were restored in place

    def match(self, saved: Any, fresh: Any) -> None:
        """Pair the nodes with the fresh objects that stand in the same places."""
        if not isinstance(saved, list) or saved[0] in self._matched:
            return
        node = self._nodes[saved[0]]
        if node["type"] != _name(fresh) or (id(fresh) in self._taken and node.keys() != {"type"}):
            return
        if "span" in node:
            array = _numbers(fresh)
            alike = array is not None and (array.dtype.str, list(array.shape)) == (node["dtype"], node["shape"])
            if not alike or isinstance(fresh, bytes | np.generic):
                return
        self._matched[saved[0]] = fresh
        self._taken.add(id(fresh))
        parts = (_parts(fresh) if "parts" in node else None) or {}
        for key, part in node.get("parts", ()):
            if not isinstance(key, list) and key in parts:
                self.match(part, parts[key])

    def build(self, saved: Any) -> Any:
        if not isinstance(saved, list):
            return saved
        if (number := saved[0]) not in self._built:
            node, fresh = self._nodes[number], self._matched.get(number)
            if "span" in node:
                self._built[number] = self._array(node, fresh)
            elif "parts" in node:
                self._built[number] = self._container(number, node, fresh)
            elif fresh is None:
                raise CannotResume(f"It holds a {node['type']}, which cannot be saved.")
            else:
                self._built[number] = fresh
        return self._built[number]

    def holds(self, node: dict[str, Any], thing: Any) -> bool:
        array = _numbers(thing)
        return array is not None and np.array_equal(_bytes(array), self._data[slice(*node["span"])])

    def _array(self, node: dict[str, Any], fresh: Any) -> Any:
        if fresh is not None:
            self.arrays.append((node, fresh))
            if self.holds(node, fresh):  # it may be a constant, and read-only
                return fresh
        array, stored = np.zeros(node["shape"], node["dtype"]), self._data[slice(*node["span"])]
        array.reshape(-1).view(np.uint8)[: len(stored)] = stored
        array = np.asarray(array, order=node["order"])
        if "device" in node:
            tensor = torch.from_numpy(array)
            if fresh is not None:
                fresh.detach().copy_(tensor)
                return fresh
            tensor = tensor.to(node["device"], copy=True).requires_grad_(node["learned"])
            return torch.nn.Parameter(tensor, node["learned"]) if node["type"].endswith(":Parameter") else tensor
        if fresh is not None:
            fresh[...] = array
            return fresh
        if node["type"] == "builtins:bytes":
            return array.tobytes()
        return array if node["type"] == "numpy:ndarray" else array[()]

    def _container(self, number: int, node: dict[str, Any], thing: Any) -> Any:
        kind = _class(node["type"]) if thing is None else type(thing)
        if not issubclass(kind, tuple):  # known before its parts are, since they may lead back to it
            thing = self._built[number] = kind.__new__(kind) if thing is None else thing  # type: ignore[call-overload]
        parts = {self.build(key): self.build(part) for key, part in node["parts"]}
        if issubclass(kind, tuple):
            return tuple.__new__(kind, parts.values())
        if isinstance(thing, list | deque):
            thing.clear()
            thing.extend(parts.values())
        elif isinstance(thing, set):
            thing.clear()
            thing.update(parts.values())
        elif isinstance(thing, CellType) and parts:
            thing.cell_contents = parts[0]
        elif isinstance(thing, np.random.Generator):
            thing.bit_generator.state = parts
        elif isinstance(thing, torch.Generator):
            thing.set_state(parts[0])
        elif isinstance(thing, dict) or _has_attributes(kind):
            held = thing if isinstance(thing, dict) else vars(thing)
            held.clear()
            for key, part in parts.items():  # `update` would add to a Counter
                held[key] = part
        return thing


def _class(name: str) -> type:
    """Of a container that the fresh graph lacks."""
    module, _, path = name.partition(":")
    kind = getattr(sys.modules.get(module), path, None) if module.partition(".")[0] in _BUILT_FROM else None
    if not (isinstance(kind, type) and (issubclass(kind, dict | list | tuple | set) or _has_attributes(kind))):
        raise CannotResume(f"It holds a {name}, which cannot be made anew.")
    return kind
