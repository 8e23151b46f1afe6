"""Where the configuration is."""

from pathlib import Path

from kedro.utils import find_kedro_project

_PACKAGE = Path(__file__).parents[1]


def packaged_conf() -> Path:
    """The default configuration: inside the package in a wheel, and beside `src` in a clone."""
    return _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


def conf_of(folder: Path) -> Path:
    """The `conf` of the project that holds `folder`, or of the folder itself, or else the default one."""
    own = (find_kedro_project(folder) or folder) / "conf"
    return own if is_conf(own) else packaged_conf()


def is_conf(folder: Path) -> bool:
    """Overrides alone will do, since whatever `base` lacks comes from the package."""
    return (folder / "base").is_dir() or (folder / "local").is_dir()
