"""A user's fixed controller as an agent. It learns nothing, and its episodes are counted like any training's."""

from inspect import signature
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from handrail.agents.base import Agent, AgentConfig
from handrail.core.config import Config, import_named
from handrail.core.function_policy import FunctionPolicy
from handrail.core.protocols import Actor, TaskSpec
from handrail.core.sizes import Count, Rows
from handrail.core.state import Remembering
from handrail.core.trajectories import Trajectories
from handrail.learning.policy import StoredPolicy


class ControllerConfig(AgentConfig):
    type: str = "controller"
    function: str | None = None  # module:name of f(obs) -> action, which remembers nothing between calls
    episodes: Count | None = 100
    rows: Rows = 10

    @property
    def references(self) -> list[str]:
        return [self.function] if self.function else []

    def unmet(self, spec: TaskSpec) -> str | None:
        if not self.function:
            return "a `function` under its name in `agents`, written as module:name"
        try:
            signature(import_named(self.function)).bind("obs")
        except TypeError:
            return f"a function of the observation alone, which {self.function} is not"
        return None


class _Call(Config):
    function: str
    layout: Any  # of an observation


def _layout(space: Any) -> Any:
    """As JSON. A leaf is a NumPy type with a shape."""
    if isinstance(space, spaces.Dict):
        return {"keys": list(space), "parts": [_layout(part) for part in space.values()]}
    return list(map(_layout, space)) if isinstance(space, spaces.Tuple) else f"{space.shape}{space.dtype}"


def _space(layout: Any) -> Space:
    """With no bounds: it only gives an observation its form."""
    if isinstance(layout, dict):
        return spaces.Dict(list(zip(layout["keys"], map(_space, layout["parts"]), strict=True)))
    if isinstance(layout, list):
        return spaces.Tuple(map(_space, layout))
    return Space(np.dtype(layout).shape, np.dtype(layout).base)


class ControllerPolicy(StoredPolicy):
    """Its file names the function, and holds none of its code."""

    Settings = _Call

    def start(self, n_rows: int) -> Actor:
        name, function = self.config.function, import_named(self.config.function)
        policy = FunctionPolicy(name, lambda obs, rng: function(obs), _space(self.config.layout), self.actions)
        return Remembering(policy.start(n_rows))


class Controller(Agent):
    Settings = ControllerConfig
    stateful = ()

    def __init__(self, config: ControllerConfig, spec: TaskSpec) -> None:
        call = _Call.parse({"function": config.function, "layout": _layout(spec.observation_space)})
        self.policy = ControllerPolicy(call, spec.observations, spec.actions, spec.horizon)

    def update(self, batch: Trajectories, spent: float) -> dict[str, float]:
        return {}
