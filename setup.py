"""The build copies conf/ into the package, so that `handrail` runs in any folder. The rest is in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithConf(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        target = Path(self.build_lib, "handrail", "conf")
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree("conf", target, ignore=shutil.ignore_patterns("local", "credentials*"))  # one person's own
        (target / "local").mkdir()
        (target / "local" / ".gitkeep").touch()


setup(cmdclass={"build_py": BuildWithConf})
