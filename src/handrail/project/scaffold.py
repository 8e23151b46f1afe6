"""`handrail init`: a folder in which to edit the settings and add tasks."""

from pathlib import Path

import click
from kedro.utils import is_kedro_project

from handrail.core.files import atomic
from handrail.project.folders import packaged_conf

_EXAMPLE = Path(__file__).with_name("example")
_KEDRO_TABLE = """\
[tool.kedro]
package_name = "handrail"
project_name = "Handrail"
kedro_init_version = "1.7.0"
source_dir = "."
"""


def _files() -> dict[Path, bytes]:
    conf = packaged_conf()
    shared = (file for file in sorted(conf.rglob("*.yml")) if not file.is_relative_to(conf / "local"))
    return {
        **{file.relative_to(conf.parent): file.read_bytes() for file in shared},
        Path("conf/local/.gitkeep"): b"",
        Path("conf/base/tasks/cartpole.yml"): (_EXAMPLE / "cartpole.yml").read_bytes(),
        Path("balancer.py"): (_EXAMPLE / "balancer.py").read_bytes(),
        Path("pyproject.toml"): _KEDRO_TABLE.encode(),
        Path(".telemetry"): b"consent: false\n",
    }


@click.command()
def init() -> None:
    """Lay out an editable conf/ in this folder, with an example task. Files that exist are left as they are."""
    for path, content in _files().items():
        if path.exists() or path.is_symlink():
            click.echo(f"kept   {path}")
            continue
        try:
            with atomic(path) as scratch:
                scratch.write_bytes(content)
        except OSError as error:
            raise click.ClickException(f"Cannot write {path}: {error}") from error
        click.echo(f"wrote  {path}")
    if not is_kedro_project(Path.cwd()):
        click.echo(f"\nFor the `kedro` commands and notebooks, add this to pyproject.toml:\n\n{_KEDRO_TABLE}")
    click.echo(
        "\nRun the example with `handrail --pipelines cartpole`. Copy conf/base/tasks/cartpole.yml for your own task."
    )
