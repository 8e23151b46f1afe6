"""Where task files are, and the check of the whole parameter tree."""

from pathlib import Path
from typing import Any

from kedro.utils import find_kedro_project

from handrail.core.errors import HandrailError, unknown
from handrail.experiment.config import RunConfig, TaskConfig
from handrail.experiment.plan import Plan

_PACKAGE = Path(__file__).parents[1]


def packaged_conf() -> Path:
    """The default configuration: inside the package in a wheel, and beside `src` in a clone."""
    return _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


def task_names() -> list[str]:
    """The names of the task files. Their contents are left to Kedro's own loader, which knows the environment."""
    own = (find_kedro_project(Path.cwd()) or Path.cwd()) / "conf"
    conf = own if (own / "base").is_dir() else packaged_conf()
    return sorted({file.stem for env in ("base", "local") for file in (conf / env / "tasks").glob("*.y*ml")})


def plans(parameters: dict[str, Any], names: list[str]) -> dict[str, Plan]:
    """Validate every parameter, and plan each of the tasks `names`."""
    shared = list(RunConfig.model_fields)
    for name in names:
        if name not in parameters:
            raise HandrailError(f"tasks/{name}.yml must hold the task's settings under the top-level key `{name}:`.")
    for key in parameters:
        if key not in shared + names:
            raise HandrailError(unknown("parameter", key, shared + names))
    run = RunConfig.parse({key: value for key, value in parameters.items() if key in shared})
    return {name: Plan(name, TaskConfig.parse(parameters[name], name), run) for name in names}
