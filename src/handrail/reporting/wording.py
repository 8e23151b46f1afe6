"""Names and numbers as a reader sees them."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np
import pandas as pd

from handrail.core.methods import Method
from handrail.runs.entries import Entry, seed_of

_NAMES = {
    "ppo": "PPO",
    "ppo_lag": "PPO-Lagrangian",
    "ipo": "IPO",
    "cpo": "CPO",
    "pcpo": "PCPO",
    "seditor": "SEditor",
    "spice": "SPICE",
    "spice_csc": "SPICE-CSC",
    "reinforce": "REINFORCE",
    "safety_transformer": "Safety Transformer",
    "mlp": "Memoryless MLP",
    "lowest": "Always lowest",
    "highest": "Always highest",
    "allowed_actions": "Actions allowed",
    "unsafe_percent": "Unsafe steps, %",
    "unfamiliar": "Unfamiliar states",
    "goals": "Goals an episode",
    "tir": "In range, %",
    "tior": "In optimal range, %",
    "below_70": "Below 70, %",
    "below_54": "Below 54, %",
    "above_180": "Above 180, %",
    "above_250": "Above 250, %",
    "mean_mg_dl": "Mean, mg/dL",
    "cv": "CV, %",
    "gmi": "GMI, %",
    **{key: key.upper() for key in ("gri", "lbgi", "hbgi", "pid")},
    "basal_bolus": "Basal-bolus",
    "basal_bolus_tuned": "Basal-bolus, tuned",
    "basal_bolus_suspend": "Basal-bolus with suspend, tuned",
    "mean_cgm": "Mean CGM, mg/dL",
    "evaluation_shielded": "Evaluation, filtered",
    "guarantee": "Intervals",
    "guarantee_shielded": "Intervals, filtered",
    "guarantee_held_out": "Intervals, held out",
    "guarantee_shielded_held_out": "Intervals, filtered, held out",
    "stress_training": "Preparing the adversary",
    "constant_dose": "Best constant dose",
    "replay_simglucose": "Replay on simglucose",
    "replay": "Replay on our simulator",
}


def name(key: str) -> str:
    """Of a method, a driver, a phase or a metric."""
    method = Method.parse(key)
    words = _NAMES.get(method.agent, method.agent.replace("_", " ").capitalize())
    return words + ", warm" * method.warm + " + filter" * bool(method.filter) + ", offline" * method.offline


def number(value: float) -> str:
    """Never rounds a rare event to 0, nor a percentage to 100."""
    if value == np.round(value) or abs(value) >= 1000:
        return f"{value:,.0f}"
    if 99.995 <= value < 100:
        return ">99.99"
    if abs(value) < 1:
        return np.format_float_positional(value, 3, fractional=False, trim="-")
    return f"{value:.1f}" if abs(value) > 100 else f"{value:.2f}"


def spread(values: pd.Series, unit: str = "") -> str:
    """The mean over seeds, and their range if they differ."""
    values = values.dropna()
    if values.empty:
        return ""
    low, high = number(values.min()), number(values.max())
    return low + unit if low == high else f"{number(values.mean())}{unit} ({low} to {high})"


def seed_list(seeds: Iterable[int]) -> str:
    """Such as `0-4, 7`."""
    runs = [[seed for _, seed in run] for _, run in groupby(enumerate(sorted(set(seeds))), lambda x: x[1] - x[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def simulator_list(simulators: Iterable[str | None]) -> str:
    return " and ".join(sorted({simulator for simulator in simulators if isinstance(simulator, str)}))


def origin(seeds: str, simulator: str) -> str:
    parts = {"Seed" if seeds.isdecimal() else "Seeds": seeds, "Simulator:": simulator}
    return " · ".join(f"{label} {value}" for label, value in parts.items() if value)


def provenance(entries: Sequence[Entry], simulator: str | None = None, seeds: Sequence[int] = ()) -> str:
    if simulator is None:
        simulator = simulator_list(entry.origin.simulator for entry in entries)
    return origin(seed_list(seeds or (seed_of(entry.key) for entry in entries)), simulator)
