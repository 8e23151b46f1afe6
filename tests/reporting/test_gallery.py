from dataclasses import replace

import pytest
from matplotlib.figure import Figure
from PIL import Image

from handrail.reporting.blocks import DATA, Plot, lineage
from handrail.reporting.gallery import Gallery
from handrail.runs.entries import Origin, Outcome
from handrail.runs.fingerprint import refresh
from handrail.runs.store import Store


@pytest.fixture
def gallery(tmp_path):
    return Gallery(tmp_path / "figures")


@pytest.fixture
def drawn():
    return []


@pytest.fixture
def plot(tmp_path, drawn):
    def make(name="a", result=1.0, setting="x"):
        store = Store(tmp_path / "runs", "stage")
        store.put(0, Outcome({("m", "p"): {"return": result}}), Origin({"env": setting}, {"inputs/0": "first"}), 0)
        return Plot(DATA, name, r"Costs $\nonsense$", "", [store[0]], lambda: drawn.append(name) or Figure((3, 3)))

    return make


def test_a_figure_is_redrawn_only_when_its_results_or_settings_change(gallery, plot, drawn):
    counts = []
    for changes in ({}, {}, {"result": 2.0}, {"result": 2.0, "setting": "y"}):
        gallery.save(gallery.draw([plot(**changes)]))
        counts.append(len(drawn))
    assert counts == [1, 1, 2, 3]


def test_a_damaged_figure_is_redrawn(gallery, plot, drawn):
    gallery.save(gallery.draw([plot()]))
    whole = gallery["a"].read_bytes()
    gallery["a"].write_bytes(whole[:-40])
    gallery.save(gallery.draw([plot()]))
    assert gallery["a"].read_bytes() == whole


def test_figures_no_longer_wanted_go_and_the_users_own_stay(gallery, plot):
    gallery.save(gallery.draw([plot("a"), plot("b")]))
    Image.new("RGB", (2, 2)).save(gallery.folder / "mine.png")
    gallery.save(gallery.draw([plot("b")]))
    assert list(gallery) == ["b", "mine"]


def test_a_failed_drawing_leaves_no_old_figure(gallery, plot):
    gallery.save(gallery.draw([plot()]))
    with pytest.raises(ZeroDivisionError):
        gallery.save(gallery.draw([Plot(DATA, "a", "", "", plot(result=2.0).sources, lambda: 1 / 0)]))
    assert not list(gallery.folder.iterdir())


def test_a_figure_goes_when_anything_upstream_is_replaced(gallery, plot):
    gallery.save(gallery.draw([plot()]))
    stored = lineage(plot().sources)
    gallery.remove_outdated(stored)
    assert list(gallery) == ["a"]
    gallery.remove_outdated(stored | {"inputs/0": "second"})
    assert list(gallery) == []


def test_a_figure_is_redrawn_for_an_edit_to_its_own_code_only(gallery, plot, drawn, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for edit in ({"view_a": "", "view_b": ""}, {"view_a": "# why"}, {"view_b": "WIDTH = 2"}):
        for name, text in edit.items():
            (tmp_path / f"{name}.py").write_text(text)
        refresh()
        gallery.save(gallery.draw([replace(plot(name), view=f"view_{name}") for name in "ab"]))
    assert drawn == ["a", "b", "b"]
