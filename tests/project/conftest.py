import shutil

import pytest


@pytest.fixture
def project(smoke_project, tmp_path):
    """A copy of the finished smoke run, to change."""
    return shutil.copytree(smoke_project, tmp_path / "project")


@pytest.fixture
def unrun(smoke_project, tmp_path):
    """A project that holds no results. It keeps MLflow's database, which takes seconds to create."""
    return shutil.copytree(smoke_project, tmp_path / "project", ignore=shutil.ignore_patterns("0[1-8]_*"))
