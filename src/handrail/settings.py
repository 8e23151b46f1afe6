"""Kedro's project settings. Kedro reads them before it loads any plugin that could call out."""

import os

from handrail.core.garbage import collect_seldom

collect_seldom()
os.environ["DO_NOT_TRACK"] = "1"  # Kedro, kedro-viz and MLflow send telemetry by default
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")  # MLflow's UI would download a price list of language models
os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")  # and start job processes that nothing here uses
os.environ.setdefault("MLFLOW_WORKERS", "1")  # and start itself four times over
os.environ.setdefault(
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true"
)  # of each method's run; a hook prints one for all
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")  # a wrong server address fails in seconds, not minutes
os.environ.setdefault("MLFLOW_CONFIGURE_LOGGING", "false")  # conf/logging.yml does

from handrail.project.hooks import RunHooks
from handrail.project.loader import ConfigLoader
from handrail.project.outdated import OutdatedHooks
from handrail.project.session import Session
from handrail.project.tracking import TrackingHooks
from handrail.project.viz import stay_offline

stay_offline()

HOOKS = (RunHooks(), OutdatedHooks(), TrackingHooks())
DISABLE_HOOKS_FOR_PLUGINS = ("kedro_telemetry", "kedro-telemetry")
SESSION_CLASS = Session
CONFIG_LOADER_CLASS = ConfigLoader
CONFIG_LOADER_ARGS = {
    "base_env": "base",
    "default_run_env": "local",
    "config_patterns": {"parameters": ["parameters*", "tasks/*"], "mlflow": ["mlflow*"]},
    "merge_strategy": {"parameters": "soft", "mlflow": "soft"},  # an override keeps its siblings
}
