"""`handrail.stress_test`: the pipeline's stage of that name, on an environment that a function makes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
from matplotlib.backend_bases import FigureCanvasBase
from pydantic import Field, NonNegativeInt
from tqdm import tqdm

from handrail.core.config import Config
from handrail.core.drivers import drivers_on
from handrail.core.errors import HandrailError
from handrail.core.files import atomic
from handrail.core.gate import grid_under
from handrail.core.methods import Driver
from handrail.core.progress import line
from handrail.core.protocols import Filter, TaskSpec
from handrail.core.rules import Rule, parse_rules
from handrail.core.sizes import Count
from handrail.core.spaces import Observations
from handrail.envs import TASKS
from handrail.experiment import components, independence
from handrail.experiment.config import StressConfig
from handrail.experiment.filtering import begin_stress
from handrail.experiment.play import play
from handrail.filters.wrapper import ShieldedEnv
from handrail.logs.failures import by_column
from handrail.reporting.canvas import canvas, heading, key
from handrail.reporting.episodes import Labels, draw_actions, draw_observations
from handrail.reporting.wording import driver_name

logger = logging.getLogger(__name__)
_TASK = "handrail.envs.made:MadeTask"
_ENDLESS = 10_000  # steps, after which an episode is cut if no time limit is known
_PROBES = 8  # episodes that then show how long one lasts
_CANDIDATES = 200  # of each driver, for the worst episode
_COUNTS = ("episodes", "violating_episodes", "steps", "violations", "replaced", "fallbacks", "unfamiliar")


class _Request(Config):
    episodes: Count
    seed: NonNegativeInt
    horizon: Count | None
    drivers: tuple[Driver, ...] | None = Field(min_length=1)


def stress_test(
    make_env: Callable[[], gymnasium.Env] | str,
    model: Filter,
    episodes: int = 200,
    seed: int = 0,
    *,
    limits: Mapping[int | str, tuple[float | None, float | None]] | None = None,
    rules: Sequence[Rule | Mapping[str, Any]] = (),
    horizon: int | None = None,
    drivers: Sequence[Driver] | None = None,
    confidence: float = 0.95,
    adversary: Mapping[str, Any] | None = None,
    assume_independent: bool = False,
    plot: str | Path | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Drive at the frozen filter. Each driver gets a row, whose `bound` is on its share of episodes with a violation.

    A violation is a step outside the limits, or with `info["cost"]` above zero. The drivers do cause some, so give a
    simulator. A bound holds for its own driver only. `other_episodes` and `other_violating_episodes` count what the
    adversary's training, searches and checks took besides.

    Args:
        make_env: A function that makes a new environment with no filter around it, or a Gymnasium id. Many run at once.
        model: Any filter.
        episodes: For each driver.
        seed: Of the episodes and the drivers.
        limits: In place of the filter's own. A Safety Transformer has none.
        rules: The `Rule`s that it will be deployed with.
        horizon: The most steps in an episode. By default, the environment ends its own.
        drivers: Their names, as in docs/trust.md. By default, all that suit the actions.
        confidence: Of each bound.
        adversary: Its settings, as under a task's `stress.adversary`, such as `{"steps": 30_000}`.
        assume_independent: For episodes that differ on a replay only by noise from outside their seed. Otherwise
            those get no bound.
        plot: A picture file, for the worst episode: the least safe, or else the nearest to a limit.
        progress: Whether to show a bar.
    """
    asked = _Request.parse({"episodes": episodes, "seed": seed, "horizon": horizon, "drivers": drivers})
    aims = TASKS[_TASK].default_stress["adversary"] | dict(adversary or {})
    config = StressConfig.parse({"confidence": confidence, "adversary": aims})
    if plot is not None and Path(plot).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise HandrailError(f'plot is the name of a picture file, such as "worst.png", not {plot!r}.')
    env, probes = _environment(make_env, model, limits, rules, asked.horizon, asked.seed)
    spec = components.make_env(env).spec
    rows, kept, names = {}, {}, _drivers(asked.drivers, spec, model)
    keep = 0 if plot is None else _CANDIDATES
    test = partial(play, env, filter=model, episodes=asked.episodes, seed=asked.seed, keep=keep, worst=True)
    with tqdm(names, unit="driver", leave=False, disable=not progress) as bar:
        above = line.set(1)
        try:
            for driver in bar:
                bar.set_description(f"Stress test, {driver}")
                policy, judge = begin_stress(
                    env, config, driver, driver, model, asked.episodes, asked.seed, independent=assume_independent
                )
                played = test(policy, purpose="stress")
                rows[driver], probes = _row(judge(played).metrics, driver, probes), {}
                if played.steps is not None:
                    kept[driver] = _worst((steps for _, steps in played.steps.groupby("episode")), spec)
        finally:
            line.reset(above)
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("driver")
    if table.bound.isna().any():
        logger.warning(
            "The environment did not repeat an episode, given the same seed and actions, so its episodes may depend "
            "on each other and get no bound. Let it draw all its randomness from the seed that `reset` gets or, if it "
            "carries nothing between episodes, pass assume_independent=True."
        )
    if plot is not None:
        _draw(_worst((steps.assign(driver=name) for name, steps in kept.items()), spec), spec, model, Path(plot))
    return table


def _environment(
    make: Any, model: Any, limits: Any, rules: Any, horizon: int | None, seed: int
) -> tuple[Any, dict[str, float]]:
    """Its settings, and the metrics of the episodes that finding its horizon took."""
    make = partial(gymnasium.make, make) if isinstance(make, str) else make
    if not callable(make):
        raise HandrailError(f"make_env is a function that makes an environment, as lambda: MyEnv(), not {make!r}.")
    with ShieldedEnv(make(), model, rules=rules, learn=False) as shielded, make() as other:
        bare, observations = shielded.env, Observations.of(shielded.observation_space)
        if other.unwrapped is bare.unwrapped:
            raise HandrailError("make_env gave the same environment twice. Many run at once: make a new one each time.")
        if _is_shielded(bare):
            raise HandrailError("make_env gave a ShieldedEnv. Leave it out: the test puts the filter around it.")
        horizon = horizon or getattr(bare.spec, "max_episode_steps", None)
    own = getattr(getattr(model, "spec", None), "limits", {})
    stated = by_column(own if limits is None else limits, observations.names, len(observations))
    bounds = {c: [x if np.isfinite(x) else None for x in ends] for c, ends in stated.items() if np.isfinite(ends).any()}
    settings = {"type": _TASK, "id": "The environment", "make": make, "rules": parse_rules(rules)}
    settings |= {"violation": {"info_key": "cost", "bounds": bounds}}
    env = TASKS[_TASK].Settings.parse(settings | dict.fromkeys(("horizon", "longest"), horizon or _ENDLESS))
    if horizon:
        return env, {}
    uniform = drivers_on(grid_under(model, components.make_env(env).spec.actions))["uniform"]
    probes = play(env, uniform, model, _PROBES, seed=seed, purpose="horizon")
    if (longest := int(probes.episodes.steps.max())) == _ENDLESS:
        raise HandrailError(f"An episode did not end in {_ENDLESS:,} steps. Give horizon, the most steps in one.")
    return env.model_copy(update={"horizon": longest}), probes.metrics


def _is_shielded(env: gymnasium.Env) -> bool:
    return isinstance(env, ShieldedEnv) or (isinstance(env, gymnasium.Wrapper) and _is_shielded(env.env))


def _drivers(asked: Sequence[str] | None, spec: TaskSpec, model: Filter) -> list[str]:
    if not spec.actions.edges:
        if {"anywhere", "corners"} & set(asked or ()):
            raise HandrailError("The drivers `anywhere` and `corners` need Box actions. Leave them out of drivers.")
        suited = []
    else:  # with no grid, `uniform` already goes anywhere
        suited = ["anywhere", "corners", "constant"][grid_under(model, spec.actions).is_whole_box :]
    return list(dict.fromkeys(asked or ("uniform", "lowest", "highest", "bang_bang", *suited, "adversary")))


def _row(metrics: Mapping[Any, Mapping[str, float]], driver: str, probes: Mapping[str, float]) -> dict[str, float]:
    tested = metrics[driver, "stress"]
    counts = {name: int(tested[name]) for name in _COUNTS}
    row = {name: counts.pop(name) for name in _COUNTS[:2]} | {"bound": tested.get("episode_risk_bound", np.nan)}
    others = [probes, *(metrics.get((driver, phase), {}) for phase in ("stress_training", independence.PHASE))]
    return row | counts | {f"other_{name}": int(sum(each.get(name, 0) for each in others)) for name in _COUNTS[:2]}


def _worst(episodes: Any, spec: TaskSpec) -> pd.DataFrame:
    """The one with the highest share of unsafe steps or, if there are none, that comes nearest to a limit."""

    def badness(steps: pd.DataFrame) -> tuple[float, float]:
        after = steps.filter(regex=r"^next_obs(_\d+)?$").to_numpy()
        rooms = [
            min(after[:, c].min() - low, high - after[:, c].max()) / (high - low if high - low < np.inf else 1)
            for c, (low, high) in spec.limits.items()
        ]
        return steps.unsafe.mean(), -min(rooms, default=0)

    return max(episodes, key=badness).copy()


def _draw(steps: pd.DataFrame, spec: TaskSpec, model: Filter, path: Path) -> None:
    labels = Labels(spec.observations.names, limits=spec.limits).of_cells(grid_under(model, spec.actions))
    figure, (states, actions) = canvas(2)
    draw_observations(states, steps, labels)
    draw_actions(actions, steps, labels)
    key(figure)
    heading(states, f"The worst episode. Driver: {driver_name(steps.driver.iloc[0]).lower()}")
    with atomic(path) as scratch:
        figure.savefig(scratch)
