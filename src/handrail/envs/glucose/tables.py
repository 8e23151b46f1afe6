"""Patient, sensor, pump and therapy values, from our copies of simglucose's tables."""

from functools import cache
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import AfterValidator

from handrail.core.errors import HandrailError, unknown

Kind = Literal["patient", "sensor", "pump", "therapy"]
FOLDER = Path(__file__).with_name("simglucose_tables")
_FILES = {
    "patient": "vpatient_params.csv",
    "sensor": "sensor_params.csv",
    "pump": "pump_params.csv",
    "therapy": "Quest.csv",
}


@cache
def table(kind: Kind) -> dict[str, dict[str, Any]]:
    """Each name's values, in the file's column order."""
    return pd.read_csv(FOLDER / _FILES[kind], index_col="Name").to_dict("index")


def lookup(kind: Kind, name: str) -> dict[str, Any]:
    if name not in table(kind):
        raise HandrailError(unknown(kind, name, table(kind)))
    return table(kind)[name]


def known(kind: Kind) -> AfterValidator:
    """For a setting that must name a row of one of the tables."""

    def check(name: str) -> str:
        lookup(kind, name)
        return name

    return AfterValidator(check)
