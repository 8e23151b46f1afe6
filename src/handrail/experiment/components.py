"""From settings to the objects that they name."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from handrail.core.config import import_named
from handrail.core.function_policy import FunctionPolicy
from handrail.core.protocols import BatchEnv, Policy
from handrail.envs.cohort.demonstrator import CohortDoser
from handrail.envs.cohort.env import Cohort
from handrail.envs.external import External
from handrail.envs.glucose.demonstrator import BandDoser
from handrail.envs.glucose.env import Glucose
from handrail.envs.gridworld.demonstrator import Explorer
from handrail.envs.gridworld.env import Gridworld, Layout
from handrail.envs.navigation.demonstrator import Pilot
from handrail.envs.navigation.env import Navigation
from handrail.envs.point.demonstrator import Driver
from handrail.envs.point.env import Point
from handrail.experiment.config import EnvConfig, TaskConfig

_ENVS: dict[str, type] = {
    "gridworld": Gridworld,
    "glucose": Glucose,
    "glucose_cohort": Cohort,
    "point": Point,
    "navigation": Navigation,
    "gymnasium": External,
}


def make_env(config: EnvConfig, n_rows: int = 1) -> Gridworld | Glucose | Cohort | Point | Navigation | External:
    return _ENVS[config.type](config, n_rows)


@contextmanager
def opened(config: EnvConfig, n_rows: int = 1) -> Iterator[BatchEnv]:
    """An environment to step, which is closed afterwards. One that is only asked for its spec needs no closing."""
    env = make_env(config, n_rows)
    try:
        yield env
    finally:
        getattr(env, "close", lambda: None)()


def make_demonstrator(task: TaskConfig, *, collecting: bool = False) -> Policy | None:
    """None if the demonstrations come from a file. Only while `collecting` may it steer by its earlier episodes."""
    source = task.demonstrations
    if source.policy:
        env = make_env(task.env)
        function = import_named(source.policy)
        return FunctionPolicy("demonstrations.policy", function, env.observation_space, env.spec.actions)
    if source.file or task.env.type == "gymnasium":
        return None
    if task.env.type == "gridworld":
        return Explorer(Layout(task.env), source.detour_from, remembers=collecting)
    if task.env.type == "glucose_cohort":
        return CohortDoser(source.cohort_band)
    if task.env.type == "point":
        return Driver(source.driver, task.env)
    if task.env.type == "navigation":
        return Pilot(source.pilot, task.env)
    return BandDoser(source.band, task.env.doses_u_per_min)


def _named(reference: str | None) -> list[Any]:
    """A `module:name`, and its module, which may only bind something that is defined elsewhere."""
    return [import_named(reference), reference.partition(":")[0]] if reference else []


def user_code(task: TaskConfig) -> dict[str, list[Any]]:
    """The environment, the user's agents and functions, and their modules' names, by the section that names them."""
    env: list[Any] = [_ENVS[task.env.type]]
    if task.env.type == "gymnasium":
        env += [External(task.env, 1).env_class, *task.env.id.split(":")[:-1], *_named(task.env.violation.function)]
        env += [code for rule in task.env.rules if isinstance(rule.when, str) for code in _named(rule.when)]
    agents = {f"agents.{name}": [*chain(*map(_named, config.references))] for name, config in task.agents}
    return {"env": env, "demonstrations": _named(task.demonstrations.policy), **agents}
