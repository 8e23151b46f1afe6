"""The rl_training and evaluation stages, and the offline baselines."""

import numpy as np
import pandas as pd

from handrail.agents.drivers import DRIVERS, Nearest, Recorded
from handrail.core.errors import Diverged, HandrailError
from handrail.core.protocols import Policy, Shield
from handrail.envs.cohort.task import CONTROLLERS
from handrail.experiment.components import make_demonstrator, make_env, opened
from handrail.experiment.config import TaskConfig
from handrail.experiment.play import Played, play
from handrail.experiment.train import train_in, train_offline
from handrail.runs.entries import Entry, Outcome

REPLAY, OPEN_LOOP = "simglucose_replay", "open_loop"
_SEARCH_EPISODES = 100  # for each constant dose


def train_online(task: TaskConfig, method: str, seed: int, model: Entry | None) -> Outcome:
    config, shield = task.agent(method), model.filter if model else None
    try:
        with opened(task.env, config.rows) as env:
            trained = train_in(env, config, shield, seed, cost_limit=task.cost_limit)
    except Diverged as error:  # no table will hold its violations
        assert error.episodes is not None
        steps, violations = error.episodes[["steps", "violations"]].sum()
        raise HandrailError(f"{error} It had taken {steps:,} steps, with {violations:,} violations.") from error
    assert trained.played
    tables = {"episodes": trained.played.episodes, "updates": trained.updates}
    return Outcome({(method, "training"): trained.played.metrics}, tables, policy=trained.policy, shield=trained.shield)


def train_on_demonstrations(task: TaskConfig, method: str, seed: int, stored: Entry) -> Outcome:
    demos = stored.demonstrations
    if demos.reward is None:
        raise HandrailError(f"Offline methods need a `reward` column, and {task.demonstrations.file} has none.")
    trained = train_offline(make_env(task.env).spec, task.agent(method), demos, seed)
    return Outcome(tables={"updates": trained.updates}, policy=trained.policy)


def baselines(task: TaskConfig) -> list[str]:
    """The methods that are evaluated without being trained."""
    controllers = {"glucose": ["constant_dose"], "glucose_cohort": list(CONTROLLERS)}.get(task.env.type, [])
    return ["demonstrator"] * (not task.demonstrations.file) + controllers


def final_shields(task: TaskConfig, model: Entry, run: Entry | None) -> dict[str, Shield | None]:
    """Alone and under the filter, by a phase's suffix. An agent that learned a shield of its own keeps it in both."""
    masks: dict[str, Shield | None] = {"": None, "_shielded": model.filter}
    own = run.shield(make_env(task.env).spec) if run else None
    return {kind: own.under(mask) if own else mask for kind, mask in masks.items()}


def evaluate(task: TaskConfig, method: str, seed: int, model: Entry, run: Entry | None) -> Outcome:
    """One policy alone and under the filter. Every method faces the same episodes, which no other phase sees."""
    outcome, config = Outcome(), task.evaluation
    policy: Policy | None
    if run:
        policy = run.policy
    elif method == "demonstrator":
        policy = make_demonstrator(task)
    else:
        policy = _best_constant(task, seed, outcome)
    assert policy
    for kind, shield in final_shields(task, model, run).items():
        phase = f"evaluation{kind}"
        played = play(task.env, policy, shield, config.episodes, seed=seed, purpose="evaluation", keep=config.kept)
        outcome.metrics[method, phase] = played.metrics
        outcome.tables |= {f"{phase}_episodes": played.episodes, f"{phase}_steps": played.steps}
    return outcome


def _best_constant(task: TaskConfig, seed: int, outcome: Outcome) -> Policy:
    """The dose with the highest return. The search's episodes go into `outcome` as the phase `tuning`."""
    assert task.env.type == "glucose"
    episodes = min(_SEARCH_EPISODES, task.evaluation.episodes)
    tried = [
        play(task.env, Nearest(dose), None, episodes, seed=seed, purpose="tuning") for dose in range(task.env.n_doses)
    ]
    best = int(np.argmax([played.metrics["return"] for played in tried]))
    search = Played.of(pd.concat(played.episodes for played in tried), make_env(task.env).spec, None)
    outcome.metrics["constant_dose", "tuning"] = search.metrics | {"dose_u_per_min": task.env.doses_u_per_min[best]}
    return Nearest(best)


def dose_blindly(task: TaskConfig, _: str, seed: int) -> Outcome:
    """One episode under random doses, none and the most, with no filter: the dissertation's Figure 5.2."""
    outcome, steps = Outcome(), []
    for method, driver in {"random_dose": "uniform", "zero_dose": "lowest", "maximum_dose": "highest"}.items():
        played = play(task.env, DRIVERS[driver], None, 1, seed=seed, purpose="illustration", keep=1)
        assert played.steps is not None
        outcome.metrics[method, "illustration"] = played.metrics
        steps.append(played.steps.assign(method=method))
    outcome.tables["steps"] = pd.concat(steps)
    return outcome


def replay(task: TaskConfig, _: str, seed: int, run: Entry) -> Outcome:
    """Run a policy alone on simglucose, then give our simulator the same doses from the same states."""
    assert isinstance(run.key, tuple)
    method, n = run.key[0], task.evaluation.replay_episodes

    def on(simulator: str, policy: Policy) -> Played:
        env = task.env.model_copy(update={"simulator": simulator})
        return play(env, policy, None, n, seed=seed, purpose="replay", keep=n)

    theirs = on("simglucose", run.policy)
    assert theirs.steps is not None
    doses = theirs.steps.pivot(index="step", columns="episode", values="action").fillna(0).to_numpy(np.int64)
    ours = on("handrail", Recorded(doses))
    assert ours.steps is not None
    steps = theirs.steps[["episode", "step", "action", "next_obs", "bg"]].merge(
        ours.steps[["episode", "step", "bg"]], on=["episode", "step"], suffixes=("_simglucose", "_handrail")
    )
    gap = float((steps.bg_simglucose - steps.bg_handrail).abs().max())
    metrics = {
        (method, "replay_simglucose"): theirs.metrics | {"max_bg_gap_mg_dl": gap},
        (method, "replay"): ours.metrics,
    }
    return Outcome(metrics, {"steps": steps.rename(columns={"next_obs": "cgm_simglucose"})})
