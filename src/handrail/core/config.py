"""The base of all settings: typed, frozen, and strict about keys."""

import re
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from handrail.core.errors import HandrailError, unknown

Share = Annotated[float, Field(ge=0, le=1)]
OpenShare = Annotated[float, Field(gt=0, lt=1)]
_MAX_SEEDS = 10_000


class Config(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown("setting", key, cls.model_fields))
        return values

    @classmethod
    def parse(cls, values: Any, where: str = "") -> Self:
        """Validate `values`, reporting each fault on one line under its dotted key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            lines = []
            for fault in error.errors():
                key = ".".join(str(part) for part in (where, *_as_written(fault, values)) if part != "")
                text = fault["msg"].removeprefix("Value error, ")
                if fault["type"] not in ("value_error", "missing"):
                    text += f", but found {fault['input']!r}."
                lines.append(f"{key}: {text}" if key else text)
            raise HandrailError("\n".join(lines)) from None


class EnvConfig(Config):
    """The base of the settings under a task's `env`."""

    type: str  # a name in `handrail.envs.TASKS`, or `module:Class`


def _as_written(fault: Mapping[str, Any], values: Any) -> Iterator[str | int]:
    """The keys that lead to a fault, less the names that pydantic adds for the members of a union."""
    for depth, part in enumerate(fault["loc"], 1):
        inside = dict(enumerate(values)) if isinstance(values, list | tuple) else values
        if isinstance(inside, dict) and part in inside:
            values = inside[part]
            yield part
        elif fault["type"] == "missing" and depth == len(fault["loc"]):
            yield part


def read_seeds(value: Any) -> list[Any]:
    """From one seed, a range such as 0-4, or a list."""
    if isinstance(value, list | tuple):
        return list(dict.fromkeys(value))
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", str(value))
    if not match or not 0 <= int(match[2] or match[1]) - int(match[1]) < _MAX_SEEDS:
        raise ValueError(f"Write one seed (3) or a rising range (0-4) of at most {_MAX_SEEDS:,}, not {value!r}.")
    return list(range(int(match[1]), int(match[2] or match[1]) + 1))


def import_named(reference: str) -> Any:
    """The object that a setting names as `package.module:name`."""
    module, _, name = reference.partition(":")
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise HandrailError(
            f"Cannot import {reference!r} ({error}). Write it as 'module:name', with the module "
            "installed or in the working folder."
        ) from error
