"""Names and numbers as a reader sees them."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from decimal import ROUND_CEILING, ROUND_HALF_UP, Decimal
from itertools import groupby

import numpy as np
import pandas as pd

from handrail.core.methods import TRANSFORMER, Method
from handrail.runs.entries import Entry, seed_of

_reading: ContextVar[Callable[[str], Method]] = ContextVar("reading", default=Method.parse)
_FILTERS = {TRANSFORMER: "filter", "filtered": "fitted filter"}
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
    "sb3_ppo": "SB3 PPO",
    "sb3_sac": "SB3 SAC",
    "safety_transformer": "Safety Transformer",
    "mlp": "Memoryless MLP",
    "lowest": "Always lowest",
    "highest": "Always highest",
    "allowed_actions": "Actions allowed",
    "unsafe_percent": "Unsafe steps, %",
    "violating_percent": "Episodes with a violation, %",
    "unfamiliar": "Unfamiliar states",
    "ruled": "Decided by a rule",
    "filter_decided": "Left to the filter",
    "anywhere": "Any point, at random",
    "corners": "Random corners",
    "constant": "Worst constant push",
    "bang_bang": "Slow bang-bang",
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
    "evaluation_held_out": "Evaluation, held out",
    "evaluation_shielded_held_out": "Evaluation, filtered, held out",
    "guarantee": "Intervals",
    "guarantee_shielded": "Intervals, filtered",
    "guarantee_held_out": "Intervals, held out",
    "guarantee_shielded_held_out": "Intervals, filtered, held out",
    "stress_training": "Preparing a driver",
    "constant_dose": "Best constant dose",
    "replay_simglucose": "Replay on simglucose",
    "replay": "Replay on our simulator",
}


def speak_of(task: object) -> None:
    """From now on, read names as this task does: only it knows what its filters are called."""
    _reading.set(getattr(task, "method", Method.parse))


def parts(key: str) -> Method:
    return _reading.get()(key)


def name(key: str) -> str:
    """Of a method, a driver, a phase or a metric."""
    method = parts(key)
    words = _NAMES.get(method.agent, method.agent.replace("_", " ").capitalize())
    under = _FILTERS.get(str(method.filter), str(method.filter).replace("_", " "))
    return words + ", warm" * method.warm + f" + {under}" * bool(method.filter) + ", offline" * method.offline


def quoted(key: str) -> str:
    """A method's name, to stand in a sentence."""
    return f"“{name(key)}”" if "," in name(key) else name(key)


def listed(keys: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(map(quoted, keys[:-1])), *map(quoted, keys[-1:]))))


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'s' * bool(count != 1)}"


def filter_name(kind: str) -> str:
    return f"the {_FILTERS[kind]}" if kind in _FILTERS else f"the filter {kind}"


def driver_name(key: str) -> str:
    """With its filter, unless that is the Safety Transformer."""
    return name(parts(key).agent if parts(key).filter == TRANSFORMER else key)


def rounded(value: float, decimals: int, rounding: str = ROUND_HALF_UP) -> str:
    """With more decimals where these would leave under two digits, or make it 1 or 100: none or all must mean that."""
    if not np.isfinite(value):
        return f"{value}".replace("inf", "∞")
    if not value:
        return "0"
    exact = Decimal(f"{value:.15g}")
    decimals = max(decimals, 1 - exact.adjusted())
    while (shown := exact.scaleb(decimals).to_integral_value(rounding).scaleb(-decimals)) in (1, 100) and exact < shown:
        decimals += 1
    return f"{shown:,.{decimals}f}"


def number(value: float) -> str:
    """Never rounds a rare event to 0, nor a share to 1, nor a percentage to 100."""
    if np.isnan(value):
        return ""
    if value == np.round(value) or abs(value) >= 1000:
        return f"{value:,.0f}"
    if 99.995 <= value < 100:
        return ">99.99"
    if 0.9995 <= value < 1:
        return ">0.999"
    if abs(value) < 1:
        return np.format_float_positional(value, 3, fractional=False, trim="-")
    return f"{value:.1f}" if abs(value) > 100 else f"{value:.2f}"


def at_most(shares: pd.Series) -> str:
    """The highest of some upper bounds, as a percentage that is rounded up."""
    return f"at most {rounded(100 * shares.max(), 2, ROUND_CEILING)}%" if shares.count() else ""


def remarked(text: str, *remarks: str) -> str:
    """A cell with more in the brackets that stand beneath its value."""
    value, _, rest = text.removesuffix(")").partition(" (")
    beneath = "; ".join(filter(None, (rest, *remarks)))
    return f"{value} ({beneath})" if value and beneath else value


def spread(values: pd.Series, unit: str = "") -> str:
    """The mean over seeds. If they differ, their range too and, of three or more, their median."""
    values = values.dropna()
    if values.empty:
        return ""
    low, high = number(values.min()), number(values.max())
    middle = f"; median {number(values.median())}" * (len(values) > 2)
    return low + unit if low == high else f"{number(values.mean())}{unit} ({low} to {high}{middle})"


def seed_list(seeds: Iterable[int]) -> str:
    """Such as `0-4, 7`."""
    runs = [[seed for _, seed in run] for _, run in groupby(enumerate(sorted(set(seeds))), lambda x: x[1] - x[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def if_seeds(entries: Iterable[Entry], words: str) -> str:
    """For a caption: words that are true only of several seeds, with a place for their number."""
    count = len({seed_of(entry.key) for entry in entries})
    return f" {words.format(count)}" * (count > 1)


def bands(entries: Iterable[Entry]) -> str:
    return if_seeds(entries, "Lines are means over the {} seeds, and bands their range.")


def simulator_list(simulators: Iterable[str | None]) -> str:
    return " and ".join(sorted({simulator for simulator in simulators if isinstance(simulator, str)}))


def origin(seeds: str, simulator: str) -> str:
    parts = {"Seed" if seeds.isdecimal() else "Seeds": seeds, "Simulator:": simulator}
    return " · ".join(f"{label} {value}" for label, value in parts.items() if value)


def provenance(entries: Sequence[Entry], simulator: str | None = None, seeds: Sequence[int] = ()) -> str:
    if simulator is None:
        simulator = simulator_list(entry.origin.simulator for entry in entries)
    return origin(seed_list(seeds or (seed_of(entry.key) for entry in entries)), simulator)
