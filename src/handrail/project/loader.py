"""The one rule of configuration: what an environment's folder does not define comes from the package's."""

from pathlib import Path
from typing import Any

from kedro.config import OmegaConfigLoader
from omegaconf import DictConfig, OmegaConf

from handrail.agents import AGENTS
from handrail.core.methods import Method
from handrail.experiment.tuning.config import nested
from handrail.filters import FILTERS
from handrail.project.folders import packaged_conf


def _at(tree: Any, *keys: str) -> Any:
    for key in keys:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def _section(tree: Any, *keys: str) -> dict[str, Any]:
    """Empty if it is missing or malformed: validation comes later."""
    return found if isinstance(found := _at(tree, *keys), dict) else {}


def _without(values: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without(value, given[key]) if key in given else value
        for key, value in values.items()
        if key not in given or (isinstance(value, dict) and isinstance(given[key], dict))
    }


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

    def _merge_configs(self, config: dict[str, Any], env_config: dict[str, Any], key: str, env_path: str) -> Any:
        """The `tuned` values of conf/base give way to what comes later. Kedro has put `--params` into both layers."""
        params = self.runtime_params or {}

        def in_files(*keys: str) -> bool:
            return bool(env_config) and _at(env_config, *keys) != _at(params, *keys)

        for name in config if key == "parameters" else ():
            agents = [*AGENTS.built_in, *_section(config, name, "agents")]
            filters = [*FILTERS.built_in, *_section(config, name, "filters")]
            own_agents = Path(env_path).name != "local" and in_files(name, "agents")
            for method in list(tuned := _section(config, name, "tuned")):
                if own_agents or in_files(name, "tuned", method):
                    del tuned[method]
                elif values := _section(tuned, method):
                    agent = Method.parse(str(method), agents, filters).agent
                    tuned[method] = _without(nested(values), _section(env_config or params, name, "agents", agent))
        return super()._merge_configs(config, env_config, key, env_path)
