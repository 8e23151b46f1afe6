"""Keeps kedro-viz off the network. It has no setting for that."""

import re
import sys

import kedro_viz
from kedro_viz.integrations import pypi

_WEB_FONTS = re.compile(r"<link\s[^>]*https://fonts\.[^>]*>")


def stay_offline() -> None:
    pypi._PYPI_ENDPOINT = ""  # its check for updates
    if apps := sys.modules.get("kedro_viz.api.apps"):  # only its server has loaded these, before the settings
        respond, version = apps.HTMLResponse, sys.modules["kedro_viz.api.rest.responses.version"]
        vars(apps)["HTMLResponse"] = lambda page: respond(_WEB_FONTS.sub("", page))
        vars(version)["get_latest_version"] = lambda: kedro_viz.__version__  # or its page announces version "None"
