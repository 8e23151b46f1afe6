import re
from pathlib import Path

from handrail.learning.determinism import reproducible

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"


def test_the_tutorial_runs_and_does_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    with reproducible(0):
        for block in re.findall(r"^```python\n(.*?)^```", TUTORIAL.read_text(), re.DOTALL | re.MULTILINE):
            exec(block, names)

    assert names["lengths"] == [500] * 4
    assert names["mask"].tolist() == [True, False, True, True]
    assert names["info"]["shield_replaced"] and names["reward"] < 0
    assert names["masks"].shape == (4, 4) and names["masks"].all()
    results = names["results"]
    assert results["masked agent, filter on"] == {"falls": 0, "goals": 50}
    assert results["random actions, filter on"]["falls"] == 0
    assert results["penalised agent, alone"]["falls"] < results["masked agent, alone"]["falls"]
