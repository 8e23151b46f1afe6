"""The one rule of configuration: what an environment's folder does not define comes from the package's."""

from pathlib import Path
from typing import Any

from kedro.config import OmegaConfigLoader
from omegaconf import DictConfig, OmegaConf

from handrail.project.folders import packaged_conf


class ConfigLoader(OmegaConfigLoader):
    """A task, a catalog entry or any other top-level key is taken whole from one of the two. mlflow.yml is merged."""

    def _read_dir_configs(self, conf_path: str, patterns: Any, key: str, *options: Any) -> dict[Path, DictConfig]:
        read, folder = super()._read_dir_configs, Path(conf_path)
        packaged = packaged_conf() / folder.name
        own = read(conf_path, patterns, key, *options) if folder.is_dir() or not packaged.is_dir() else {}
        if folder.name == "local" or not packaged.is_dir():
            return own
        taken = {name for config in own.values() for name in config if key != "mlflow"}
        copied = {path.read_bytes() for path in own}  # by `handrail init`; parsing them twice would take a second
        files = (file for pattern in patterns for file in packaged.glob(pattern) if file.is_file())
        wanted = [file.relative_to(packaged) for file in files if file.read_bytes() not in copied]
        found = read(str(packaged), wanted, key, *options).items()
        return {path: OmegaConf.masked_copy(each, [k for k in each if k not in taken]) for path, each in found} | own
