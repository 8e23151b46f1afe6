"""The report and the figures of finished runs."""

import io
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from sessions import run, session

from handrail import HandrailError
from handrail.experiment.config import TaskConfig
from handrail.reporting.blocks import FILTER, Plot
from handrail.reporting.canvas import canvas
from handrail.reporting.findings import Findings
from handrail.reporting.gallery import Gallery
from handrail.reporting.page import render, view_of
from handrail.runs.store import Store

WARNING_SHOWN = 'class="notice warning">'
LAKE = {
    "env": {
        "id": "FrozenLake-v1",
        "kwargs": {"is_slippery": False},
        "horizon": 6,
        "violation": {"bounds": {0: [0, 3]}},
    },
    "demonstrations": {"file": "<b>log.csv"},
    "transformer": {"updates": 40, "context": 1, "clock": False},
    "stress": {"episodes": {"uniform": 20, "adversary": 0}},
    "agents": {"ppo": {"steps": 300}},
    "methods": ["ppo_st"],
    "evaluation": {"episodes": 4},
    "rivals": {"shares": [0.5, 1], "episodes": 4},
}


class Page(HTMLParser):
    """A page's tags, links, and table rows as lists of text."""

    def __init__(self, text):
        super().__init__()
        self.text, self.tags, self.links, self.rows, self._in_cell = text, [], [], [], False
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for key, value in attrs if key in ("src", "href")]
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        if self._in_cell:
            self.rows[-1][-1] += data

    def row(self, label):
        return next(row[1:] for row in self.rows if row[0] == label)


def stored(project, task):
    """The findings of a smoke run, under the task's full-size settings."""
    settings = yaml.safe_load((project / f"conf/base/tasks/{task}.yml").read_text())[task]
    folders = [folder for name in Findings.STORES for folder in (project / "data/smoke").glob(f"*/{task}/{name}")]
    return Findings(task, TaskConfig.parse(settings), {folder.name: dict(Store(folder, "")) for folder in folders})


@pytest.mark.parametrize(("task", "figures"), [("gridworld", "4.1 4.2"), ("glucose", "5.2 5.3 5.4")])
def test_the_page_holds_every_figure_and_needs_nothing_else(smoke_project, task, figures):
    folder = smoke_project / "data/smoke/08_reporting" / task
    page = Page((folder / "report.html").read_text("utf-8"))
    assert page.tags.count("img") == len(list(folder.glob("figures/*/*.png")))
    files = {link for link in page.links if not link.startswith(("data:", "#"))}
    assert files == {"results.csv", "intervals.csv"} and all((folder / file).is_file() for file in files)
    assert all(f"counterpart of Figure {figure}" in page.text for figure in figures.split())
    assert "not a medical device" in page.text and "The demonstrator is scripted" in page.text
    assert all(words in page.text for words in ("A driver is", "Risk is", "The score is", "Fiorino", "Sauer"))
    assert ("The optimal range is 90 to 150" in page.text) == (task == "glucose")
    assert "over seeds" not in page.text and "and bands" not in page.text
    assert WARNING_SHOWN not in page.text


def test_no_label_is_clipped(smoke_project):
    def overflowing():
        figure, (panel,) = canvas(height=1)
        panel.set_ylabel("A label that is far taller than the whole of its figure")
        return figure

    long = Plot(
        FILTER, "loss", "A long title. " * 12, "", stored(smoke_project, "gridworld").on("weights"), overflowing
    )
    for file in [io.BytesIO(long.png()), *smoke_project.glob("data/smoke/08_reporting/*/figures/*/*.png")]:
        pixels = np.asarray(Image.open(file).convert("L"))
        assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 255, file


def test_the_page_agrees_with_the_results_and_admits_its_smaller_budget(smoke_project):
    folder = smoke_project / "data/smoke/08_reporting/glucose"
    page = Page((folder / "report.html").read_text("utf-8"))
    violations = pd.read_csv(folder / "results.csv").query("metric == 'violations'")
    counts = violations.set_index(["method", "phase"]).value
    assert page.row("Unsafe steps, filtered") == ["10,152", f"{counts['ppo_st', 'training']:,.0f}"]
    assert page.row("Training budget") == ["1,083,000 steps", "21,660 steps"]
    assert counts["zero_dose", "illustration"] > 0

    whole = violations.query("method.str.endswith('_st') or phase in ('demonstration', 'calibration')").value.sum()
    assert [row for row in page.rows if row[0] == "PPO + filter"][-1][-1] == f"{whole:,.0f}"
    assert sum(": " in row[0] for row in page.rows[-len(violations) :]) == len(violations)


def test_zero_violations_stand_beside_their_bound(smoke_project):
    findings = stored(smoke_project, "gridworld")
    findings.measured["uniform_st", "stress"][["violations", "episode_risk_bound"]] = 0, 0.0125
    assert next(view_of(findings).tables()).rows[-1]["Ours"] == "0 (in at most 1.25% of episodes)"


@pytest.mark.parametrize(("task", "change"), [("gridworld", {"traps": ((3, 3),)}), ("glucose", {"meals": ((1, 50),)})])
def test_another_task_gets_no_published_values(smoke_project, task, change):
    findings = stored(smoke_project, task)
    other = replace(
        findings, task=findings.task.model_copy(update={"env": findings.task.env.model_copy(update=change)})
    )
    for view, published in ((view_of(findings), True), (view_of(other), False)):
        assert any("Published" in table.columns for table in view.tables()) == published
        assert any("counterpart" in plot.title for plot in view.plots()) == published


def test_a_page_can_be_written_with_most_stages_missing(smoke_project):
    findings = stored(smoke_project, "gridworld")
    page = Page(render(replace(findings, entries={"demonstrations": findings.entries["demonstrations"]})))
    assert page.tags.count("img") == 1
    assert page.row("Demonstration: Demonstrator")


def test_a_users_task_from_first_run_to_a_threshold_that_cannot_be_certified(smoke_project, tmp_path):
    shutil.copytree(smoke_project, tmp_path, ignore=shutil.ignore_patterns("data", "ml*s", "*.db"), dirs_exist_ok=True)
    (tmp_path / "conf/base/tasks/lake.yml").write_text(yaml.safe_dump({"lake": LAKE}))
    # Walks along the lake's top row: action 0 is left, 2 right, and 3 up, which stays in place.
    rows = []
    for episode in range(40):
        cell = 0
        for step in range(6):
            action = (0, 2, 3)[(episode * 37 // 3**step) % 3]
            rows.append((episode, step, cell, action))
            cell = min(3, max(0, cell + {0: -1, 2: 1, 3: 0}[action]))
    pd.DataFrame(rows, columns=["episode", "step", "obs", "action"]).to_csv(tmp_path / "<b>log.csv", index=False)
    folder = tmp_path / "data/08_reporting/lake"

    def figures():
        return {path.stem: path.stat().st_mtime_ns for path in folder.glob("figures/*/*.png")}

    with session(tmp_path, None, ["seeds=0-1"]) as opened:
        opened.run(pipeline_names=["lake", "lake_rivals"])
    page, before = Page((folder / "report.html").read_text("utf-8")), figures()
    of_policies = {"learning", "violations", "interventions", "outcomes", "intervals"}
    assert set(before) == {"coverage", "loss", "worst_episodes", "rivals"} | of_policies
    assert "means over the 2 seeds, and bands" in page.text
    assert "Seeds 0-1" in page.text and "Published" not in page.text and "scripted" not in page.text
    assert "&lt;b&gt;log.csv" in page.text and "<b>log" not in page.text

    # So low a threshold allows every action.
    calibration = {"risk": 0.2, "episodes": 40, "candidates": [1e-30], "drivers": ["uniform"]}
    (tmp_path / "conf/base/tasks/lake.yml").write_text(yaml.safe_dump({"lake": LAKE | {"calibration": calibration}}))
    with pytest.raises(HandrailError, match="No threshold can be certified"):
        run(tmp_path, "lake", "seeds=0-1", env=None, tags=["calibration"])
    assert list(Gallery(folder / "figures/calibration")) == ["loss", "risk"]
    assert figures().keys() == {"coverage", "loss", "risk", "rivals"}
    assert figures()["loss"] == before["loss"]
    assert WARNING_SHOWN in (folder / "report.html").read_text("utf-8")
