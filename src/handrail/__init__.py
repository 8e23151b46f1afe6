"""Reinforcement learning that stays safe while it learns.

Importing the package only registers its Gymnasium ids. The library's names load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from handrail.agents.sb3_warm import warm_start
    from handrail.core.demonstrations import Demonstrations
    from handrail.core.errors import HandrailError
    from handrail.core.rules import Rule
    from handrail.evaluation.checking import confidence_intervals
    from handrail.filters.base import load
    from handrail.filters.best import fit
    from handrail.filters.transformer.filter import SafetyTransformer
    from handrail.filters.vector import ShieldedVectorEnv
    from handrail.filters.wrapper import ShieldedEnv
    from handrail.logs.glucose.summary import glucose_summary
    from handrail.logs.read import read_demonstrations
    from handrail.stress import stress_test

__version__ = "0.2.0"
__all__ = [
    "Demonstrations",
    "HandrailError",
    "Rule",
    "SafetyTransformer",
    "ShieldedEnv",
    "ShieldedVectorEnv",
    "confidence_intervals",
    "fit",
    "glucose_summary",
    "load",
    "read_demonstrations",
    "stress_test",
    "warm_start",
]

_HOMES = {
    "Demonstrations": "core.demonstrations",
    "HandrailError": "core.errors",
    "Rule": "core.rules",
    "SafetyTransformer": "filters.transformer.filter",
    "ShieldedEnv": "filters.wrapper",
    "ShieldedVectorEnv": "filters.vector",
    "confidence_intervals": "evaluation.checking",
    "fit": "filters.best",
    "glucose_summary": "logs.glucose.summary",
    "load": "filters.base",
    "read_demonstrations": "logs.read",
    "warm_start": "agents.sb3_warm",
    "stress_test": "stress",
}

gymnasium.register("handrail/Gridworld-v0", "handrail.envs.gridworld.env:GridworldEnv")
gymnasium.register("handrail/Glucose-v0", "handrail.envs.glucose.env:GlucoseEnv")
gymnasium.register("handrail/GlucoseCohort-v0", "handrail.envs.cohort.env:CohortEnv")
gymnasium.register("handrail/GlucoseClinic-v0", "handrail.envs.clinic.env:ClinicEnv")
for _name, _course in {"MidObstacle": "mid_obstacle", "CarRacing": "car_racing", "Road2D": "road_2d"}.items():
    gymnasium.register(f"handrail/{_name}-v0", "handrail.envs.point.env:PointEnv", kwargs={"course": _course})
for _task in ("Point Goal1", "Point Goal2", "Car Goal1", "Point Push1"):
    _kwargs = dict(zip(("robot", "arena"), _task.lower().split(), strict=True))
    gymnasium.register(
        f"handrail/{_task.replace(' ', '')}-v0", "handrail.envs.navigation.env:NavigationEnv", kwargs=_kwargs
    )


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'handrail' has no attribute {name!r}")
    return getattr(import_module(f"handrail.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
