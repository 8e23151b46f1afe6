"""The one road from a `type` in the settings to a class: Handrail's by their names, and anyone's as `module:Class`."""

from dataclasses import dataclass
from typing import Any

from handrail.core.config import Config, import_named
from handrail.core.errors import HandrailError, unknown


class ComponentConfig(Config):
    type: str  # a name in its registry, or `module:Class`

    @property
    def references(self) -> list[str]:
        """The user's code that they name besides `type`, as `module:name`. An edit to it redoes all that uses it."""
        return []

    def unmet(self, spec: Any) -> str | None:
        """What the component needs of a task, if this one lacks it."""
        return None


@dataclass(frozen=True)
class Registry:
    """Of one kind of component. A module is imported only when its class is asked for."""

    kind: str
    base: str  # `module:Class` of what each must extend. Its attribute `Settings` is a `Config` with a `type`.
    built_in: dict[str, str]

    def __getitem__(self, name: str) -> Any:
        if name not in self.built_in and ":" not in name:
            raise HandrailError(f"{unknown(self.kind, name, self.built_in)} For your own, set type: module:Class.")
        found = import_named(self.line(name))
        if not (isinstance(found, type) and issubclass(found, import_named(self.base))):
            raise HandrailError(f"{name} is no {self.kind}: name a class that extends {self.base.replace(':', '.')}.")
        return found

    def line(self, name: str) -> str:
        """The `module:Class` that a `type` stands for."""
        return self.built_in.get(name, name)

    def name_of(self, kind: type) -> str:
        """The `type` that stands for a class."""
        line = f"{kind.__module__}:{kind.__qualname__}"
        return next((name for name, known in self.built_in.items() if known == line), line)

    def settings(self, values: Any) -> Config:
        """A pydantic validator: `values`, as the settings of the class that their `type` names."""
        if isinstance(values, Config):
            return values
        if not isinstance(values, dict):
            raise ValueError(f"Write the {self.kind}'s settings as keys and values, not {values!r}.")
        return self[str(values.get("type"))].Settings.model_validate(values)
