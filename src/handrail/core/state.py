"""What a component must save to go on exactly where it was: its `state_dict`, of plain data, arrays and tensors."""

from collections import deque
from collections.abc import Callable
from itertools import chain, repeat
from operator import attrgetter
from typing import Any

import numpy as np

from handrail.core.errors import HandrailError

State = dict[str, Any]
Names = tuple[str, ...]
_CLASS = "__class__"  # marks a state that only an object of this class can take


class CannotSave(HandrailError):
    """Something in a training does not say what its state is."""


class CannotResume(HandrailError):
    """The saved state does not fit, and the objects that were to take it are spoilt."""


class Stateful:
    """Saves the attributes that `stateful` names, which may be dotted. They add up over a class and its parents.

    Every subclass must set it, if only to (), or write its own `state_dict`. Otherwise it cannot be saved, since
    its parent's list may miss what it adds.
    """

    stateful: Names = ()

    def state_dict(self) -> State:
        classes = [kind for kind in type(self).__mro__ if issubclass(kind, Stateful)]
        for kind in classes:
            if not {"stateful", "state_dict"} & vars(kind).keys():
                raise CannotSave(f"{kind.__name__} does not list its `stateful` attributes.")
        return {name: state_of(attrgetter(name)(self)) for kind in classes for name in vars(kind).get("stateful", ())}

    def load_state_dict(self, state: State) -> None:
        for name, saved in state.items():
            path, _, last = name.rpartition(".")
            owner = attrgetter(path)(self) if path else self
            setattr(owner, last, restored(getattr(owner, last), saved))


class Remembering(Stateful):
    """An actor or a guard that is a function, with all that it changes in place between calls: often nothing."""

    stateful = ("_memory",)

    def __init__(self, function: Callable[..., Any], *memory: Any) -> None:
        self._function, self._memory = function, memory

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._function(*arguments, **named)


def state_of(thing: Any) -> Any:
    """It shares its arrays with `thing`."""
    state: Any
    if hasattr(thing, "state_dict"):
        state = thing.state_dict()
    elif isinstance(thing, np.random.Generator):
        state = thing.bit_generator.state
    elif isinstance(thing, dict):
        state = {key: state_of(part) for key, part in thing.items()}
    elif isinstance(thing, list | tuple | deque):
        state = [state_of(part) for part in thing]
    else:
        return thing
    return type(thing)(state) if type(thing) in (dict, list, tuple) else {_CLASS: type(thing).__name__, "state": state}


def restored(fresh: Any, saved: Any) -> Any:
    """`fresh`, with the state that `state_of` gave. It is changed in place where it can be, so views stay true."""
    if isinstance(saved, dict) and _CLASS in saved:
        if saved[_CLASS] != type(fresh).__name__:
            raise CannotResume(f"It holds a {saved[_CLASS]} that is not there at the start. Make it in __init__.")
        saved = saved["state"]
    elif isinstance(saved, dict | list | tuple) and type(fresh) is not type(saved):
        fresh = type(saved)()
    elif not isinstance(saved, dict | list | tuple):
        if not (getattr(saved, "ndim", 0) or hasattr(saved, "detach")) or _layout(fresh) != _layout(saved):
            return saved
        (fresh.detach() if hasattr(fresh, "detach") else fresh)[...] = saved
        return fresh
    if hasattr(fresh, "load_state_dict"):
        fresh.load_state_dict(saved)
    elif isinstance(fresh, np.random.Generator):
        fresh.bit_generator.state = saved
    elif isinstance(fresh, dict):
        before = dict(fresh)
        fresh.clear()
        for key, part in saved.items():
            fresh[key] = restored(before.get(key), part)
    else:
        parts = list(map(restored, chain(fresh, repeat(None)), saved))
        if isinstance(fresh, tuple):
            return tuple.__new__(type(fresh), parts)
        fresh.clear()
        fresh.extend(parts)
    return fresh


def _layout(array: Any) -> tuple[Any, Any]:
    return getattr(array, "shape", None), getattr(array, "dtype", None)
