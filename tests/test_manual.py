import re
from pathlib import Path

import pytest

from handrail.learning.determinism import reproducible

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"\(.*?\)|[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert [link for link in links(page) if not link[0].exists() or (link[1] and link[1] not in anchors(link[0]))] == []


def test_every_page_is_in_an_index():
    indexes = list(ROOT.glob("docs/**/README.md"))
    listed = {path for index in indexes for path, _ in links(index)}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {ROOT / "docs" / "README.md"}


def test_code_names_only_pages_that_exist():
    files = (file for folder in ("src", "conf", "examples", "notebooks") for file in (ROOT / folder).rglob("*"))
    texts = (file.read_text() for file in files if file.suffix in {".py", ".yml", ".html", ".ipynb"})
    named = {name for text in texts for name in re.findall(r"docs/[\w/-]+\.md", text)}
    assert {name for name in named if not (ROOT / name).exists()} == set()


def test_the_tutorial_runs_and_does_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, tutorial = {}, (ROOT / "docs" / "tutorial.md").read_text()
    with reproducible(0):
        for block in re.findall(r"^```python\n(.*?)^```", tutorial, re.DOTALL | re.MULTILINE):
            exec(block, names)

    assert names["lengths"] == [500] * 4
    assert names["random_filtered"] == 0
    assert names["penalised_alone"] < names["masked_alone"]
