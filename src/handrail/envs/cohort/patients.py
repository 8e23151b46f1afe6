"""Virtual patients: simglucose's thirty, or a user's own table."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from handrail.core.errors import HandrailError
from handrail.envs.glucose import ode
from handrail.envs.glucose.simulator import PMOL_PER_U
from handrail.envs.glucose.tables import table

STATES = [f"x0_{number:2}" for number in range(1, ode.N_STATES + 1)]  # padded, as simglucose spells them
_COLUMNS = [*STATES, *ode.PARAMETERS, "u2ss", "CR", "CF"]
_DIVISORS = ["BW", "Vg", "Vi", "d", "u2ss", "CR", "CF"]


@cache
def _bundled() -> pd.DataFrame:
    return pd.DataFrame.from_dict(table("patient"), "index").join(pd.DataFrame.from_dict(table("therapy"), "index"))


def patient_table(path: str | None = None) -> pd.DataFrame:
    """One row for each name, in the columns of simglucose's vpatient_params.csv and Quest.csv."""
    return _bundled() if path is None else _read(Path(path))


def clinic_values(patients: pd.DataFrame) -> np.ndarray:
    """[patient, 4]: weight (kg), basal rate (U/h), carbohydrate ratio (g/U) and correction factor (mg/dL/U)."""
    return np.column_stack([patients.BW, patients.u2ss * patients.BW / PMOL_PER_U * 60, patients.CR, patients.CF])


def _read(path: Path) -> pd.DataFrame:
    try:
        given = pd.read_csv(path, dtype={"Name": str})
    except (OSError, ValueError) as error:
        raise HandrailError(f"Cannot read the patient table {path}: {error}") from error
    if missing := [name for name in ("Name", *_COLUMNS) if name not in given]:
        raise HandrailError(
            f"{path} lacks the column(s) {', '.join(map(repr, missing))}. A patient table has the columns of "
            "simglucose's vpatient_params.csv, and CR (g/U) and CF (mg/dL/U)."
        )
    if given.empty or given.Name.isna().any() or given.Name.duplicated().any():
        raise HandrailError(f"{path} needs one row for each patient, each with its own Name.")
    patients = given.set_index("Name")[_COLUMNS].apply(pd.to_numeric, errors="coerce").astype(float)
    bad = ~np.isfinite(patients) | (patients < 0)
    bad[_DIVISORS] |= patients[_DIVISORS] == 0
    if bad.any(axis=None):
        name, column = bad.stack().idxmax()
        wanted = "above zero" if column in _DIVISORS else "of zero or more"
        raise HandrailError(f"{path}: {column!r} of {name} must be a number {wanted}.")
    return patients
