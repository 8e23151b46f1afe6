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
_DESCRIBED = [
    "Gb",
    "EGPb",
    "Gpb",
    "Gtb",
    "Ipb",
    "Ilb",
    "Rdb",
    "PCRb",
    "CL",
    "HEb",
    "m5",
    "isc1ss",
    "isc2ss",
    "dosekempt",
]
_DIVISORS = ["BW", "Vg", "Vi", "d", "u2ss", "CR", "CF"]


@cache
def _bundled() -> pd.DataFrame:
    return pd.DataFrame.from_dict(table("patient"), "index").join(pd.DataFrame.from_dict(table("therapy"), "index"))


def patient_table(path: str | None = None) -> pd.DataFrame:
    """One row for each name, in the columns of simglucose's vpatient_params.csv and Quest.csv.

    `patient_table().to_csv("patients.csv", index_label="Name")` writes one to start from. All of a file's patients
    train, unless `held_out` names them.
    """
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
    described = given.set_index("Name").filter(_DESCRIBED).apply(pd.to_numeric, errors="coerce")
    try:
        return patients.apply(lambda row: _as_described(row, described.loc[row.name].dropna()), axis=1)
    except HandrailError as error:
        raise HandrailError(f"{path}: {error}") from None


def _as_described(patient: pd.Series, described: pd.Series) -> pd.Series:
    """The model reads none of `described`, which only follow from its parameters. An edit there must not be lost."""
    row = pd.concat([patient, described])
    same = pd.DataFrame(np.isclose(_bundled()[row.index], row, rtol=1e-4), _bundled().index, row.index)
    original = same.sum(axis=1).idxmax()
    edited = row.index[~same.loc[original]]
    if "Gb" in edited:
        return _resting_at(patient, row.Gb, row.get("EGPb", _bundled().EGPb[original]))
    if (
        len(lost := edited.intersection(_DESCRIBED))
        and edited.intersection([*STATES, *ode.PARAMETERS]).isin(["BW"]).all()
    ):
        raise HandrailError(
            f"{lost[0]!r} of {patient.name} was changed, but the model does not read it. Change Gb, or the "
            f"parameters that it follows from: {', '.join(ode.PARAMETERS)}."
        )
    return patient


def _resting_at(patient: pd.Series, glucose_mg_dl: float, production: float) -> pd.Series:
    """With the kp1, Vm0 and glucose states that balance at this glucose on basal insulin (Dalla Man et al. 2007)."""
    p, plasma = patient.copy(), glucose_mg_dl * patient.Vg
    lost, suppressed = p.Fsnc + p.ke1 * max(plasma - p.ke2, 0), p.kp2 * plasma + p.kp3 * p.Ib

    def balance(production: float) -> tuple[float, float]:
        """The tissue's glucose, and the Vm0 that takes up all that reaches it."""
        tissue = (p.k1 * plasma - production + lost) / p.k2
        return tissue, (production - lost) * (p.Km0 + tissue) / tissue

    if np.isclose(balance(p.kp1 - suppressed)[1], p.Vm0, rtol=0.01):
        return patient
    tissue, uptake = balance(production)
    if min(tissue, uptake) <= 0 or glucose_mg_dl < 40:
        raise HandrailError(f"{p.name} cannot rest at a Gb of {glucose_mg_dl:g}. Give a usual glucose, in mg/dL.")
    p[["kp1", "Vm0", *(STATES[at] for at in ode.GLUCOSE_STATES)]] = (
        production + suppressed,
        uptake,
        plasma,
        tissue,
        plasma,
    )
    return p
