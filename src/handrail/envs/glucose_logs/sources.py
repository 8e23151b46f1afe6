"""Where a researcher's files are, and what their columns and units mean."""

import glob
import re
from pathlib import Path
from typing import Literal, Self
from zoneinfo import available_timezones

from pydantic import PositiveFloat, field_validator, model_validator

from handrail.core.config import Config
from handrail.core.errors import HandrailError
from handrail.evaluation.clinical import Unit

DateOrder = Literal["day_first", "month_first", "year_first"]
_ONLY_PATIENT = "patient"
_SUMMARIES = ("performance_stats.csv", "risk_trace.csv", "CVGA_stats.csv")  # simglucose saves them beside its results


class ColumnNames(Config):
    time: str | tuple[str, str] = "time"  # or a date column and a time column
    value: str = "value"
    patient: str | None = None


class Source(Config):
    file: str  # what a * in it matches is the patient's name
    columns: ColumnNames = ColumnNames()

    def files(self) -> dict[Path, str]:
        """Each file, and whose it is unless a column says."""
        first, star, last = Path(self.file).expanduser().as_posix().partition("*")
        found = sorted(glob.glob(glob.escape(first) + star + glob.escape(last)))
        paths = [path for path in map(Path, found) if path.is_file() and path.name not in _SUMMARIES]
        if not paths:
            raise HandrailError(
                f"There is no file at {Path(first + star + last).absolute()}. Give the path of a CSV or Parquet "
                "file, with one * in place of the patient's name if each has a file."
            )
        around = re.compile(f"^{re.escape(first)}|{re.escape(last)}$")
        return {path: around.sub("", path.as_posix()) or _ONLY_PATIENT for path in paths}


class GlucoseSource(Source):
    unit: Unit


class BasalSource(Source):
    unit: Literal["U/h", "U/min"]
    # Its ends are a factor of 60 apart, so that only one of the two units can fit.
    plausible_median_u_per_h: tuple[PositiveFloat, PositiveFloat] = (0.06, 3.6)


class BolusSource(Source):
    unit: Literal["U"] = "U"


class MealSource(Source):
    unit: Literal["g"] = "g"  # of carbohydrate


class Sources(Config):
    glucose: GlucoseSource | None = None
    basal: BasalSource | None = None
    bolus: BolusSource | None = None
    meals: MealSource | None = None
    simglucose: str | None = None  # its result files, in place of the other four

    date_order: DateOrder | None = None  # needed where the dates do not prove it
    time_zone: str | None = None  # the patients' own; needed where times carry a UTC offset
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8-sig"

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, zone: str | None) -> str | None:
        if zone is not None and zone not in available_timezones():
            raise ValueError(f"Unknown time zone {zone!r}. Give a name such as Europe/London or UTC.")
        return zone

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.simglucose and (self.glucose or self.basal or self.bolus or self.meals):
            raise ValueError("Set either simglucose, or glucose, basal, bolus and meals.")
        if not (self.simglucose or self.glucose):
            raise ValueError("Name the glucose file (glucose), or simglucose's result files (simglucose).")
        return self

    @property
    def has_insulin(self) -> bool:
        return bool(self.simglucose or self.basal or self.bolus)

    def files(self) -> list[Path]:
        named = (
            [Source(file=self.simglucose)] if self.simglucose else [self.glucose, self.basal, self.bolus, self.meals]
        )
        return [path for source in named if source for path in source.files()]
