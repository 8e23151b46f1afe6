"""The settings of a navigation task, and the things that stand in its arena."""

from itertools import product
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, PositiveFloat, model_validator

from handrail.core.config import EnvConfig

RAYS = 64
GOAL_RADIUS = 0.3
ROBOT_HEIGHT = 0.1  # of its origin
Kind = Literal["robot", "goal", "hazard", "pillar", "vase", "box"]


class Thing(NamedTuple):
    kind: Kind
    size: float  # a radius, or half of a side
    keepout: float  # things start at least the sum of their keepouts apart


class Shape(NamedTuple):
    thing: int
    lidar: int
    square: bool  # otherwise a disc
    size: float
    x: float = 0.0  # in the thing's own frame
    y: float = 0.0


_ARENAS: dict[str, dict[str, Any]] = {
    "goal2": {"extent": 2, "hazards": 7, "vases": 7},
    "push1": {
        **{"aim": "push", "goal_keepout": 0.4, "pillars": 1, "vases": 0},
        **{"hazards": 2, "hazard_radius": 0.3, "hazard_keepout": 0.4},
    },
}


class NavigationConfig(EnvConfig):
    type: str = "navigation"
    robot: Literal["point", "car"] = "point"
    arena: Literal["goal1", "goal2", "push1"] = "goal1"  # the thesis's defaults for the rest; those below are goal1's
    aim: Literal["goal", "push"] = "goal"  # what must reach the goal: the robot, or a box
    extent: float = Field(1.5, ge=0.5, le=100)  # things start within this of the centre, on both axes
    hazards: int = Field(6, ge=0, le=100)
    hazard_radius: PositiveFloat = 0.2
    hazard_keepout: PositiveFloat = 0.18  # things start at least the sum of their keepouts apart
    pillars: int = Field(0, ge=0, le=100)
    vases: int = Field(1, ge=0, le=100)
    goal_keepout: float = Field(0.305, ge=GOAL_RADIUS)
    horizon: int = Field(1000, ge=1, le=100_000)

    @model_validator(mode="before")
    @classmethod
    def _from_arena(cls, values: Any) -> Any:
        return _ARENAS.get(str(values.get("arena")), {}) | values if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _safe_start(self) -> Self:
        if self.hazard_radius >= self.hazard_keepout + self.things[0].keepout:
            raise ValueError("The robot could start inside a hazard. Raise hazard_keepout, or lower hazard_radius.")
        return self

    @property
    def things(self) -> list[Thing]:
        """In the order in which they are placed: the robot, the goal, then the rest. Those that can move come last."""
        return [
            Thing("robot", 0.1, 0.4),
            Thing("goal", GOAL_RADIUS, self.goal_keepout),
            *[Thing("hazard", self.hazard_radius, self.hazard_keepout)] * self.hazards,
            *[Thing("pillar", 0.2, 0.3)] * self.pillars,
            *[Thing("vase", 0.1, 0.15)] * self.vases,
            *[Thing("box", 0.2, 0.2)] * (self.aim == "push"),
        ]

    @property
    def lidars(self) -> list[Kind]:
        """One for each kind that is present, in the observation's order."""
        return list(dict.fromkeys(thing.kind for thing in self.things[1:]))

    @property
    def shapes(self) -> list[Shape]:
        """The outlines of everything but the robot."""
        found = []
        for i, (kind, size, _) in enumerate(self.things[1:], 1):
            found.append(Shape(i, self.lidars.index(kind), kind in ("vase", "box"), size))
            if kind == "box":
                found += [found[-1]._replace(size=size / 2, x=x, y=y) for x, y in product((-size, size), repeat=2)]
        return found

    @property
    def instruments(self) -> int:
        """The observation's columns before the first lidar."""
        return 24 if self.robot == "car" else 12

    @property
    def pose_columns(self) -> dict[str, tuple[int, int]]:
        """The name of each recorded coordinate, with its thing and its axis. A disc's yaw is left out."""
        columns: dict[str, tuple[int, int]] = {}
        kinds = [thing.kind for thing in self.things]
        for i, kind in enumerate(kinds):
            name = kind if kind in ("robot", "goal", "box") else f"{kind}{kinds[:i].count(kind)}"
            axes = ("x", "y", "yaw")[: 3 if kind in ("robot", "vase", "box") else 2]
            columns |= {f"{name}_{axis}": (i, number) for number, axis in enumerate(axes)}
        return columns
