"""The transformer_training, calibration and stress_test stages."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import HandrailError
from handrail.core.methods import TRANSFORMER, Method
from handrail.core.protocols import Shield
from handrail.evaluation.bounds import learn_then_test, upper_bound
from handrail.experiment.attack import prepare_driver
from handrail.experiment.components import make_env
from handrail.experiment.config import StressConfig, TaskConfig
from handrail.experiment.play import Played, play
from handrail.experiment.shards import play_in_shards
from handrail.filters.transformer.config import ThresholdConfig
from handrail.filters.transformer.filter import SafetyTransformer
from handrail.runs.entries import Entry, Outcome
from handrail.runs.pool import Split


def train_transformer(task: TaskConfig, demos: Demonstrations, seed: int, **changes: Any) -> SafetyTransformer:
    """As the library does. Of the environment, only the spaces reach the filter, and any cells that a task states."""
    spec, config = make_env(task.env).spec, task.transformer
    if config.action_cells == "auto" and not config.action_edges:
        stated = {"action_cells": getattr(task.env, "action_cells", None) or "auto"}
        changes |= {"action_edges": spec.actions.edges} if spec.stated_grid else stated
    return SafetyTransformer.train(demos, spec.observations, spec.actions, config.model_copy(update=changes), seed)


def fit_weights(task: TaskConfig, seed: int, demos: Entry) -> Outcome:
    model = train_transformer(task, demos.demonstrations, seed)
    return Outcome(tables={"curve": model.fitted.curve}, filter=model)


def drive(
    task: TaskConfig, driver: str, shield: Shield, episodes: int, seed: int, purpose: str
) -> tuple[Played, Played | None]:
    """Episodes under one stress driver; and, for one that searches, the other episodes that this took."""
    policy, training = prepare_driver(driver, task.env, task.stress.adversary, shield, seed, purpose)
    return play(task.env, policy, shield, episodes, seed=seed, purpose=purpose), training


def calibrate(task: TaskConfig, seed: int, weights: Entry, demos: Entry) -> Outcome:
    """The filter with its threshold, and the table of candidates; no filter if none can be certified."""
    config = task.calibration
    settings = config.model_dump(include=set(ThresholdConfig.model_fields))
    model = weights.filter.with_device(task.transformer.device).calibrate(demos.demonstrations, **settings)
    free = dict.fromkeys(("steps", "episodes", "violations", "violating_episodes", "return", "episode_length"), 0.0)
    if config.risk is None:
        assert model.threshold
        facts = model.threshold.model_dump(exclude={"rule", "radius", "set_by"}, exclude_none=True)
        return Outcome(
            {("safety_transformer", "calibration"): {**free, "threshold": facts.pop("value"), **facts}},
            filter=model,
        )

    candidates, spec = sorted(set(config.candidates)), make_env(task.env).spec
    rows, samples, ledgers = [], [], {driver: [] for driver in config.drivers}  # type: ignore[var-annotated]
    level = 1 - (1 - config.confidence) / len(candidates)
    for value in candidates:
        shares = []
        for driver in ledgers:
            played, training = drive(task, driver, model.with_threshold(value), config.episodes, seed, "calibration")
            ledgers[driver] += [run.episodes for run in (played, training) if run]
            shares.append(played.unsafe_shares)
            row = {"threshold": value, "driver": driver, "allowed_actions": played.metrics["allowed_actions"]}
            rows.append(row | {"risk": shares[-1].mean(), "risk_bound": upper_bound(shares[-1], level)})
        samples.append(shares)
    certified = np.array(candidates)[learn_then_test(samples, config.risk, config.confidence)]
    table = pd.DataFrame(rows)
    metrics = {
        (Method(driver, TRANSFORMER).name, "calibration"): Played.of(pd.concat(parts), spec, model).metrics
        for driver, parts in ledgers.items()
    }
    if len(certified):
        metrics["safety_transformer", "calibration"] = {**free, "threshold": certified[0]}
    return Outcome(
        metrics,
        {"candidates": table.assign(certified=table.threshold.isin(certified))},
        filter=model.with_threshold(float(certified[0]), set_by="risk") if len(certified) else None,
    )


def why_uncertified(task: TaskConfig, candidates: pd.DataFrame) -> str:
    worst = candidates.loc[candidates.groupby("threshold").risk_bound.idxmax()]
    best, risk = worst.loc[worst.risk_bound.idxmin()], task.calibration.risk
    cause = (
        "The measured risk is low enough, but too few episodes show it: raise calibration.episodes."
        if best.risk < risk
        else "The filter is not that safe at any candidate: add demonstrations, or raise calibration.risk."
    )
    return (
        f"No threshold can be certified for a risk of {risk:g} at confidence {task.calibration.confidence:g}. "
        f"The closest is {best.threshold:g}, where the {best.driver} driver has a risk of {best.risk:.3g} "
        f"and a bound of {best.risk_bound:.3g}. {cause} A filter stored by an earlier run is left as it was, and is "
        "not certified for this risk."
    )


def finish(task: TaskConfig, seed: int, calibration: Entry) -> Outcome:
    if SafetyTransformer.FILE not in calibration.files:
        raise HandrailError(why_uncertified(task, calibration.table("candidates")))
    return Outcome(filter=calibration.filter)


def stress_episodes(task: TaskConfig) -> dict[str, int]:
    """By driver, for those that have any."""
    episodes, on_a_box = task.stress.episodes, bool(make_env(task.env).spec.actions.edges)
    counts = {driver: min(episodes.uniform, 1000) * on_a_box if n is None else n for driver, n in episodes}
    if not on_a_box and (counts["anywhere"] or counts["corners"]):
        raise HandrailError("The drivers `anywhere` and `corners` need Box actions. Leave them out of stress.episodes.")
    return {driver: count for driver, count in counts.items() if count}


def stress(task: TaskConfig, method: str, seed: int, model: Entry) -> Outcome | Split:
    config, driver, shield = task.stress, Method.parse(method).agent, model.filter
    policy, training = prepare_driver(driver, task.env, config.adversary, shield, seed, "stress")
    episodes, then = stress_episodes(task)[driver], partial(_stressed, config, method, training)
    return play_in_shards(task, policy, shield, episodes, then, seed=seed, purpose="stress", keep=config.worst_kept)


def _stressed(config: StressConfig, method: str, training: Played | None, played: Played) -> Outcome:
    shares = played.unsafe_shares
    risk = {"risk": float(shares.mean()), "risk_bound": upper_bound(shares, config.confidence)}
    failed, n = int(played.metrics["violating_episodes"]), len(shares)
    exact = betaincinv(failed + 1, n - failed, config.confidence) if failed < n else 1  # Clopper and Pearson's
    risk |= {"episode_risk": failed / n, "episode_risk_bound": float(exact)}
    outcome = Outcome({(method, "stress"): played.metrics | risk}, {"episodes": played.episodes, "worst": played.steps})
    if training:
        outcome.metrics[method, "stress_training"] = training.metrics
        outcome.tables["training_episodes"] = training.episodes
    return outcome
