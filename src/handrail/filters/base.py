"""What every filter has: settings, a fit, a guard and a file. docs/add-a-filter.md is the guide."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from gymnasium import Space

from handrail.core.actions import Actions
from handrail.core.config import import_named
from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import HandrailError
from handrail.core.files import check_version, load_model
from handrail.core.geometry import Geometry
from handrail.core.protocols import Filter, Guard, TaskSpec
from handrail.core.registry import ComponentConfig
from handrail.core.rules import Rules
from handrail.core.spaces import Observations
from handrail.core.state import Names, Stateful
from handrail.filters import FILTERS
from handrail.filters.deployable import Deployable
from handrail.learning.determinism import reproducible
from handrail.learning.policy import StoredPolicy
from handrail.learning.snapshot import Snapshot

FILE = "fitted_filter.safetensors"  # it names its class
_TRANSFORMER_FILE = "filter.safetensors"
_FIRST_FILES = {"precondition_shield.safetensors": "precondition", "safety_critic.safetensors": "safety_critic"}


@dataclass(frozen=True)
class FilterSpec:
    """All that a filter is told of a task: what a user can state, and nothing of the simulator."""

    observations: Observations
    actions: Actions  # a Box comes with the task's grid, which may be one cell
    limits: Mapping[int, tuple[float, float]] = field(default_factory=dict)  # safe (low, high) by column; may be inf
    geometry: Geometry | None = None
    # These serve the fit, and are not stored.
    rules: Rules | None = None  # the gate applies them, whatever the filter does
    stated_grid: bool = False  # a filter that masks a Box keeps the cells of `actions`
    action_cells: int | None = None  # otherwise, how many it should cut in each dimension
    horizon: int | None = None  # the most steps in an episode
    timed: bool = False  # what is safe depends on the step's number
    observation_space: Space | None = None  # for a user's functions, which take observations as it has them
    dosing: dict[str, Any] | None = None  # the settings of the task's `Dosing`; stored, for `guard` and `export`

    @classmethod
    def of(cls, task: TaskSpec, **more: Any) -> Self:
        told = task.observations, task.actions, task.limits, task.geometry, task.rules, task.stated_grid
        return cls(*told, horizon=task.horizon, observation_space=task.observation_space, **more)

    def to_data(self) -> dict[str, Any]:
        spaces = {"observations": asdict(self.observations), "actions": asdict(self.actions), "dosing": self.dosing}
        return spaces | {"limits": dict(self.limits), "geometry": self.geometry and self.geometry.to_data()}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        geometry = data["geometry"] and Geometry.from_data(data["geometry"])
        spaces = Observations(**data["observations"]), Actions(**data["actions"])
        return cls(*spaces, data["limits"], geometry, dosing=data.get("dosing"))


class FilterConfig(ComponentConfig):
    sections: ClassVar[Names] = ()  # the settings that, if null, are the task's section of that name

    @property
    def filter_class(self) -> "FilterClass":
        return FILTERS[self.type]

    def memory(self, rows: int) -> dict[str, int]:
        """Roughly the bytes that a guard of so many episodes needs, under the settings that decide them."""
        return {}


class StoredFilter(Stateful, Deployable):
    """It is stored as its class's name, its settings, its spec and its `state_dict`.

    Loading calls the constructor, and then `load_state_dict`.
    List in `stateful` whatever `fit` and a guard's `learn` change, and in the guard's what it keeps between steps.
    On a Box, a mask is over the cells of `actions`. A filter that only corrects can `start` a `Correcting`.
    """

    Settings: ClassVar[type[FilterConfig]] = FilterConfig
    VERSION: ClassVar[int] = 1  # of its state; a file with a higher one is refused
    stateful: Names = ()

    def __init__(self, config: Any, spec: FilterSpec) -> None:
        self.config, self.spec, self.process = config, spec, os.getpid()  # a copy elsewhere can tell that it is one
        self.observations, self.actions, self.dosing = spec.observations, spec.actions, spec.dosing

    @classmethod
    def fit(cls, log: Demonstrations, spec: FilterSpec, config: Any, seed: int) -> Filter:
        """`log` holds the safe steps, and `log.whole` all of them."""
        raise NotImplementedError

    def start(self, n_rows: int) -> Guard:
        """A guard for so many episodes at once."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.config})"

    def save(self, folder: str | Path) -> None:
        """As one safetensors file in the folder, which `handrail.load` opens. Stated rules are not in it."""
        kind = FILTERS.name_of(type(self))
        description = {"type": kind, "version": self.VERSION, "config": self.config.model_dump(mode="json")}
        Snapshot.of([self.spec.to_data(), self.state_dict()]).save(Path(folder) / FILE, description)


FilterClass = type[StoredFilter]


def filter_file(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / name for name in (FILE, _TRANSFORMER_FILE, *_FIRST_FILES))), None)


def load(folder: str | Path, spec: FilterSpec | None = None) -> Any:
    """Whichever filter the folder holds. The file holds no code: a user's own filter is imported by its name.

    `spec` is for the first format of SPICE's filters, which holds none. The policy beside them has the spaces.
    """
    if not (file := filter_file(Path(folder))):
        raise HandrailError(f"There is no filter in {folder}. Give the folder that `save` wrote.")
    if file.name == _TRANSFORMER_FILE:
        return import_named("handrail:SafetyTransformer").load(folder)
    with reproducible(0):  # leaves the caller's random state alone
        if file.name in _FIRST_FILES:
            spec = spec or FilterSpec((policy := StoredPolicy.load(folder)).observations, policy.actions)
            return FILTERS[_FIRST_FILES[file.name]].from_first_format(*load_model(file, 1), spec)
        snapshot, saved = Snapshot.load(file)
        kind, (told, state) = FILTERS[saved["type"]], snapshot.state()
        check_version(file, saved["version"], kind.VERSION)
        model = kind(kind.Settings.parse(saved["config"]), FilterSpec.from_data(told))
        model.load_state_dict(state)
    return model
