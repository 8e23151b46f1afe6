"""The report as Chromium lays it out, on a laptop and on a phone."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
SCREENS = {"laptop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 844}}
pytestmark = pytest.mark.skipif(
    not (CHROMIUM or os.environ.get("CI")), reason="Chromium is not on PATH. On Debian: apt-get install chromium"
)

# The words of cells that are broken over lines, or that reach outside their cell, their table's frame or the screen
CLIPPED = """() => [...document.querySelectorAll('tbody th, td')].flatMap(cell => {
    const frames = [cell, cell.closest('.wide'), document.documentElement].map(box => box.getBoundingClientRect());
    const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), range = document.createRange(), found = [];
    while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/[-\\d.,%]*\\d[\\d.,%]*|[a-z]+/gi)) {
        range.setStart(texts.currentNode, word.index);
        range.setEnd(texts.currentNode, word.index + word[0].length);
        const [box, ...more] = range.getClientRects();
        if (more.length || frames.some(frame => box.left < frame.left - 1 || box.right > frame.right + 1))
            found.push(word[0]);
    }
    return found;
})"""


@pytest.fixture(scope="module")
def tab(smoke_project):
    assert CHROMIUM, "CI must install Chromium."
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        tab.problems = []
        tab.on("console", lambda message: tab.problems.append(message.text))
        tab.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or tab.problems.append(sent.url))
        tab.goto((smoke_project / "data/smoke/08_reporting/glucose/report.html").as_uri())
        yield tab


@pytest.fixture(params=SCREENS)
def page(tab, request):
    tab.set_viewport_size(SCREENS[request.param])
    tab.evaluate("scrollTo(0, 0)")
    return tab


def test_the_first_screen_gives_every_answer_and_a_reason_for_doubt(page):
    height = page.viewport_size["height"]
    seen = page.locator("#verdict li, #doubts li").evaluate_all(
        f"items => items.filter(item => item.getBoundingClientRect().bottom <= {height}).map(item => item.innerText)"
    )
    questions = (
        "cut violations?",
        "beat the log?",
        "strongest rival?",
        "safe alone?",
        "limit met?",
        "stress?",
        "seeds?",
    )
    assert all(question in text for question, text in zip(questions, seen[: len(questions)], strict=True))
    assert len(seen) > len(questions)


def test_nothing_is_clipped_fetched_or_blocked(page):
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    assert page.evaluate(CLIPPED) == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 600)")
    assert page.problems == []


def test_each_number_keeps_its_row_and_column_labels(page):
    row = page.locator("tbody tr").first
    label, cell = row.locator("th"), row.locator("td").first
    assert label.inner_text() == "PPO + filter" and label.is_visible()
    own_heading = cell.evaluate("cell => getComputedStyle(cell, '::before').content")
    assert page.locator("thead").first.is_visible() != (own_heading == '"Violations in training"')


def test_on_a_phone_a_figure_opens_at_full_size_and_closes_again(tab):
    tab.set_viewport_size(SCREENS["phone"])
    image, widths = tab.locator("figure img").first, []
    for _ in range(2):
        image.click(position={"x": 40, "y": 40})
        widths.append(image.bounding_box()["width"])
        assert tab.evaluate("document.documentElement.scrollWidth") == 390
    assert widths[0] == image.evaluate("image => image.naturalWidth") and widths[1] < 390
