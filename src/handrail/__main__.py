"""The `handrail` command: `kedro run` in any folder, and `handrail init`."""

import os
import sys
from pathlib import Path

from handrail.project.folders import conf_of, packaged_conf
from handrail.project.scaffold import init


def main() -> None:
    if sys.argv[1:2] == ["init"]:
        init.main(sys.argv[2:], prog_name="handrail init")
    # Kedro sets logging up as it is imported, so the file is chosen first.
    own = conf_of(Path.cwd()) / "logging.yml"
    os.environ.setdefault("KEDRO_LOGGING_CONFIG", str(own if own.is_file() else packaged_conf() / own.name))
    from kedro.framework.cli.project import run
    from kedro.framework.project import configure_project

    start = run.callback
    assert start

    def configured(**options: object) -> None:
        configure_project("handrail")  # it imports torch and MLflow, which --help and a misspelt option can do without
        start(**options)

    run.callback = configured
    run.epilog = "`handrail init` lays out an editable conf/ in this folder, with an example of your own task."
    run.main(prog_name="handrail")


if __name__ == "__main__":
    main()
