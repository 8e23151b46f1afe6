"""Kedro's project settings."""

import os

# Kedro, kedro-viz and MLflow all send telemetry unless this is set before they load.
os.environ["DO_NOT_TRACK"] = "1"

from handrail.project.hooks import RunHooks
from handrail.project.outdated import OutdatedHooks

HOOKS = (RunHooks(), OutdatedHooks())
DISABLE_HOOKS_FOR_PLUGINS = ("kedro_telemetry", "kedro-telemetry")
CONFIG_LOADER_ARGS = {
    "base_env": "base",
    "default_run_env": "local",
    "config_patterns": {"parameters": ["parameters*", "tasks/*"]},
    "merge_strategy": {"parameters": "soft", "mlflow": "soft"},  # an override keeps its siblings
}
