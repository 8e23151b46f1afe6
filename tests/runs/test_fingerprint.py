import subprocess
import sys

import pytest

from handrail.runs.fingerprint import fingerprint, imported, installed, refresh


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes modules where they are importable, before a new run."""

    def files(**texts):
        for name, text in texts.items():
            (path := tmp_path / f"{name.replace('__', '/').replace('INIT', '__init__')}.py").parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_text(text)
        refresh()

    monkeypatch.syspath_prepend(tmp_path)
    return files


@pytest.mark.parametrize(
    "text",
    [
        "import lab.deep.limits",
        "from lab.deep import limits",
        "from lab.deep import *",
        "from .deep.limits import LIMIT",
        "from . import relay",
        "class Env:\n  def step(self):\n    try:\n      import lab.relay\n    except ImportError: pass",
        "register('Mine-v0', entry_point='lab.deep.limits:Env')",
        "importlib.import_module('lab.deep.limits')",
        "importlib.import_module('.relay', __package__)",
        "importlib.import_module(f'lab.deep.{name}')",
        "__import__(name)",
        "if not TYPE_CHECKING:\n  import lab.relay",
    ],
)
def test_an_edit_is_seen_however_its_module_is_imported_and_nothing_is_run(write, text):
    write(lab__INIT="1 / 0", lab__env=text, lab__relay="from .deep import limits", lab__deep__limits="LIMIT = 1")
    before = fingerprint("lab.env")
    write(lab__deep__limits="LIMIT = 2")
    assert fingerprint("lab.env") != before and "lab" in imported("lab.env") and "lab" not in sys.modules


def test_comments_docstrings_layout_and_modules_that_are_not_imported_change_nothing(write):
    write(env="import numpy, os, absent, env\nif TYPE_CHECKING:\n  import other\ndef f(x): return x", other="")
    before = fingerprint("env")
    text = '"""New."""\nimport numpy, os, absent, env\nif TYPE_CHECKING: import other\ndef f(\n x,\n):\n "Why."\n'
    write(env=text + " return (x)  # so", other="A = 1")
    assert fingerprint("env") == before and list(imported("env")) == ["env"]


def test_an_installed_package_is_followed_into_another_and_into_what_cannot_be_parsed(write, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    write(**{"site-packages__first__INIT": "import second.part", "site-packages__second__part": "def broken("})
    before = fingerprint("first")
    write(**{"site-packages__second__part": "def broken(x"})
    assert installed(imported("first")["second.part"]) and fingerprint("first") != before


def test_a_library_s_class_is_watched_without_the_library():
    from gymnasium.envs.classic_control import CartPoleEnv

    assert CartPoleEnv.__module__ in imported(CartPoleEnv) and not any(
        "numpy" in name for name in imported(CartPoleEnv)
    )


def test_a_process_that_goes_on_after_an_edit_runs_the_code_that_it_fingerprints(write):
    write(kept_env="from kept_limits import LIMIT", kept_limits="LIMIT = 1")
    fingerprint(__import__("kept_env"))
    assert not refresh() and "kept_env" in sys.modules
    write(kept_limits="LIMIT = 22")
    assert __import__("kept_env").LIMIT == 22


def test_another_process_finds_the_same_fingerprint(write, tmp_path):
    write(same="def f():\n  import same_late, handrail.core.files", same_late="import numpy")
    __import__("same_late")
    program = "from handrail.runs.fingerprint import fingerprint; print(fingerprint('same'))"
    other = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert other.stdout.strip() == fingerprint("same")
