"""Where a researcher's files are, and what their columns and units mean."""

import glob
import os
import re
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import PositiveFloat, SerializerFunctionWrapHandler, field_serializer, field_validator, model_validator

from handrail.core.config import Config
from handrail.core.errors import HandrailError
from handrail.evaluation.clinical import Unit
from handrail.logs.glucose.times import DateOrder

ONLY_PATIENT = "patient"
ROLES = ("glucose", "basal", "bolus", "long_acting", "meals")
SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xml", ".xlsx", ".xls", ".ods", ".parquet")
_WITHHELD = "(not shown)"
_PACKED = (".zip", ".gz", ".bz2", ".xz", ".zst")
_SUMMARIES = ("performance_stats.csv", "risk_trace.csv", "CVGA_stats.csv")  # simglucose saves them beside its results
_NOT_DATA = re.compile(r"(^|/)(\.|~\$|__MACOSX)")


def is_data(name: str) -> bool:
    """Whether a file in a folder or an archive is worth opening."""
    return name.lower().endswith(SUFFIXES + _PACKED) and not (_NOT_DATA.search(name) or name.endswith(_SUMMARIES))


def files_at(pattern: str) -> dict[Path, Path]:
    """The files of a path that may name a folder or hold a `*`, each with the file or folder that was named."""
    whole = Path(pattern).expanduser().absolute()
    files: dict[Path, Path] = {}
    for path in map(Path, sorted(glob.glob("*".join(map(glob.escape, str(whole).split("*")))))):
        inside = [file for file in sorted(path.rglob("*")) if is_data(file.relative_to(path).as_posix())]
        named = [path] if path == whole or is_data(path.name) else []
        files |= {file: path for file in (inside if path.is_dir() else named) if file.is_file()}
    if not files:
        raise HandrailError(f"There is no file at {whole}. Give the path of an export, or of a folder that holds one.")
    return files


class ColumnNames(Config):
    time: str | tuple[str, str] = "time"  # or a date column and a time column
    value: str = "value"
    patient: str | None = None  # where a file holds several
    duration: str | None = None  # minutes or h:mm:ss, of a rate or an extended bolus; by default, a column so named


class Source(Config):
    file: str  # what a * in it matches is the patient's name
    columns: ColumnNames = ColumnNames()

    @field_validator("file", mode="before")
    @classmethod
    def _text(cls, file: Any) -> Any:
        return os.fspath(file) if isinstance(file, os.PathLike) else file

    def files(self) -> dict[Path, str]:
        """Each file, and whose it is unless a column says."""
        first, star, last = Path(self.file).expanduser().as_posix().partition("*")
        found = sorted(glob.glob(glob.escape(first) + star + glob.escape(last)))
        paths = [path for path in map(Path, found) if path.is_file() and path.name not in _SUMMARIES]
        if not paths:
            raise HandrailError(
                f"There is no file at {Path(first + star + last).absolute()}. Give the path of a file, "
                "with one * in place of the patient's name if each has one."
            )
        around = re.compile(f"^{re.escape(first)}|{re.escape(last)}$")
        return {path: around.sub("", path.as_posix()) or ONLY_PATIENT for path in paths}


class GlucoseSource(Source):
    unit: Unit


class BasalSource(Source):
    unit: Literal["U/h", "U/min"]
    # Its ends are a factor of 60 apart, so that only one of the two units can fit.
    plausible_median_u_per_h: tuple[PositiveFloat, PositiveFloat] = (0.06, 3.6)


class DoseSource(Source):
    unit: Literal["U"] = "U"


class MealSource(Source):
    unit: Literal["g"] = "g"  # of carbohydrate


class Sources(Config):
    exports: list[str] | dict[str, list[str]] | None = None  # files or folders, as devices wrote them; or by patient
    glucose: GlucoseSource | None = None
    basal: BasalSource | None = None  # a rate holds until the next, or for its duration
    bolus: DoseSource | None = None  # rows that a column of types calls long-acting, or a daily total, are none
    long_acting: DoseSource | None = None
    meals: MealSource | None = None
    simglucose: str | None = None  # its result files, in place of all the others

    date_order: DateOrder | None = None  # day_first, month_first or year_first, where the dates do not prove it
    time_zone: str | None = None  # the patients' own
    decimal: Literal[".", ","] | None = None  # by default, a comma in a number marks decimals
    encoding: str = "utf-8-sig"
    show_names: bool = False  # whether to call patients by the names in their exports' headers, and to show paths

    @field_validator("exports", mode="before")
    @classmethod
    def _paths(cls, given: Any) -> Any:
        def listed(paths: Any) -> list[str]:
            try:
                return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
            except TypeError:
                raise ValueError("Give a path, a list of paths, or each patient's name with their paths.") from None

        if isinstance(given, Mapping):
            return {str(name): listed(paths) for name, paths in given.items()}
        return None if given is None else listed(given)

    @field_serializer("exports")
    def _without_paths(self, exports: Any) -> Any:
        """Devices name their files after the patient, and reports and MLflow show the settings."""
        if self.show_names or exports is None:
            return exports
        return dict.fromkeys(exports, _WITHHELD) if isinstance(exports, dict) else _WITHHELD

    @field_serializer(*ROLES, mode="wrap")
    def _without_path(self, source: Source | None, dump: SerializerFunctionWrapHandler) -> Any:
        return dump(source) if self.show_names or source is None else dump(source) | {"file": _WITHHELD}

    @field_validator("time_zone", mode="before")
    @classmethod
    def _known_zone(cls, zone: Any) -> str | None:
        if zone is not None and str(zone) not in available_timezones():
            raise ValueError(f"Unknown time zone {zone!r}. Give a name such as Europe/London or UTC.")
        return zone and str(zone)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.simglucose and (self.exports or self.mapped):
            raise ValueError("Set either simglucose, or exports, glucose, basal, bolus, long_acting and meals.")
        if not (self.simglucose or self.exports or self.glucose):
            raise ValueError(
                "Name a device's export (exports), a glucose file (glucose), or simglucose's (simglucose)."
            )
        return self

    @property
    def mapped(self) -> dict[str, Source]:
        return {role: source for role in ROLES if (source := getattr(self, role))}

    @property
    def exported(self) -> dict[str, dict[Path, Path]]:
        """`files_at` of the exports, by the patient's name, which is empty where none is given."""
        groups = self.exports if isinstance(self.exports, dict) else {"": self.exports or []}
        return {name: dict(pair for path in paths for pair in files_at(path).items()) for name, paths in groups.items()}

    def files(self) -> list[Path]:
        named = [Source(file=self.simglucose)] if self.simglucose else self.mapped.values()
        return [*chain(*self.exported.values()), *chain(*(source.files() for source in named))]
