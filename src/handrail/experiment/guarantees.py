"""Confidence intervals for each final policy, on episodes of their own."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from handrail.agents.drivers import Nearest
from handrail.core.errors import HandrailError
from handrail.core.ledger import summarise
from handrail.core.protocols import Policy, Shield, TaskSpec
from handrail.envs.cohort.config import FreeDosingConfig
from handrail.envs.cohort.task import CONTROLLERS, HELD_OUT
from handrail.evaluation.checking import check, looks, withdrawn
from handrail.evaluation.intervals import OutOfBounds, Support
from handrail.experiment import independence
from handrail.experiment.agents import final_shields
from handrail.experiment.components import make_demonstrator, make_env
from handrail.experiment.config import EnvConfig, GuaranteesConfig, TaskConfig
from handrail.experiment.play import Played, play
from handrail.runs.entries import Entry, Outcome

PHASE = "guarantee"


def guarantee(task: TaskConfig, method: str, seed: int, model: Entry, run: Entry | None, evaluation: Entry) -> Outcome:
    """The episodes are not the evaluation's, so the intervals still hold for a seed that was picked by its results."""
    outcome, tables, replayed = Outcome(), [], []
    policy = run.policy if run else _baseline(task, method, evaluation)
    shields = {"": None} if method in CONTROLLERS else final_shields(task, model, run)
    for group, env in _groups(task, method):
        for kind, shield in shields.items():
            phase = PHASE + kind + group
            trial = independence.IndependenceCheck(env, policy, shield, seed)
            table, played = check_policy(task, env, policy, shield, seed)
            if dependent := not (task.guarantees.assume_independent or trial.passes()):
                table = withdrawn(table)
            replayed += trial.ledgers
            ends = table.set_index("metric")[["mean", "low", "high"]].stack()
            # A table can hold an infinite end, and MLflow cannot.
            found = {f"{name}_{end}".removesuffix("_mean"): x for (name, end), x in ends[np.isfinite(ends)].items()}
            flags = {"limit_hit": float(table.limit_hit.any()), "dependent": float(dependent)}
            outcome.metrics[method, phase] = found | played.metrics | flags
            outcome.tables[f"{phase}_episodes"] = played.episodes
            tables.append(table.assign(phase=phase))
    outcome.metrics[method, independence.PHASE] = summarise(pd.concat(replayed), {}, shielded=False)
    outcome.tables["intervals"] = pd.concat(tables, ignore_index=True)
    return outcome


def check_policy(
    task: TaskConfig, env: EnvConfig, policy: Policy, shield: Shield | None, seed: int
) -> tuple[pd.DataFrame, Played]:
    """The intervals, and every episode that was played for them."""
    spec, ledgers = make_env(env).spec, list[pd.DataFrame]()

    def draw(count: int) -> pd.DataFrame:
        done = sum(map(len, ledgers))
        ledgers.append(play(env, policy, shield, count, seed=seed, purpose=PHASE, first_episode=done).episodes)
        samples = ledgers[-1].rename(columns={"violations": "cost", "steps": "episode_length"})
        return samples.assign(episode_risk=samples.cost > 0)

    try:
        table = check(
            draw, looks(task.guarantee_episodes), supports(spec, task.guarantees), task.guarantees, task.cost_limit
        )
    except OutOfBounds as error:
        raise HandrailError(f"{error} See guarantees.return_range, max_violations and max_goals.") from error
    return table, Played.of(pd.concat(ledgers, ignore_index=True), spec, shield)


def supports(spec: TaskSpec, config: GuaranteesConfig) -> dict[str, Support]:
    """What the settings state, and otherwise what the environment does."""
    known = spec.extremes
    found = {
        "return": Support(*(config.return_range or known.returns or (-np.inf, np.inf))),
        "cost": Support.of_count(config.max_violations or known.violations or spec.horizon),
        "episode_risk": Support.of_count(1),
        "episode_length": Support(1, spec.horizon),
    }
    if "goals" in spec.tallies:
        found["goals"] = Support.of_count(config.max_goals or known.goals)
    return found


def _groups(task: TaskConfig, method: str) -> Iterator[tuple[str, EnvConfig]]:
    """Each phase's suffix and environment. In a cohort, every episode draws its patient from the group."""
    env = task.env
    if env.type != "glucose_cohort":
        yield "", env
        return
    env = FreeDosingConfig(**dict(env)) if method in CONTROLLERS else env
    yield "", env
    if patients := env.held_out_patients:
        yield HELD_OUT, env.model_copy(update={"patients": tuple(patients), "held_out": ()})


def _baseline(task: TaskConfig, method: str, evaluation: Entry) -> Policy:
    """A policy that was not trained, with the settings that its evaluation chose."""
    tuned = evaluation.metrics.query("phase == 'tuning'").set_index("metric").value
    if task.env.type == "glucose" and method == "constant_dose":
        return Nearest(int(abs(task.env.doses_u_per_min - tuned["dose_u_per_min"]).argmin()))
    if task.env.type == "glucose_cohort" and method in CONTROLLERS:
        kind, knobs = CONTROLLERS[method]
        return kind(task.env.step_minutes, **tuned[list(knobs)])
    demonstrator = make_demonstrator(task)
    assert demonstrator
    return demonstrator
