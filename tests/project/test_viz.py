"""What kedro-viz is given to show."""

import base64
import html
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kedro.framework.project import pipelines
from sessions import results, session

from handrail.project import previews


@pytest.fixture(scope="module")
def catalog(smoke_project):
    with session(smoke_project) as opened:
        return opened.load_context().catalog


def seen(page):
    return html.unescape(re.sub("<span hidden>.</span>", "", page))


def rows(page):
    return [re.findall("<t[dh]>(.*?)</t[dh]>", row) for row in re.findall("<tr>(.*?)</tr>", seen(page))]


def test_every_node_and_dataset_is_described_whether_or_not_it_has_run(catalog):
    for name in ("gridworld", "gridworld_rivals", "gridworld_sweep", "gridworld_tuning", "glucose_logs"):
        assert all(node.preview().content.partition("\n")[0].endswith(".") for node in pipelines[name].nodes)
        for dataset in (catalog[each] for each in pipelines[name].datasets() if not each.startswith("params:")):
            assert dataset.metadata["description"] in seen(dataset.preview())
    assert "Nothing is stored yet" in catalog["gridworld.sweep"].preview()


def test_the_results_have_a_row_for_each_method_in_each_phase(catalog, smoke_project):
    table, (head, *shown) = results(smoke_project, "glucose"), rows(catalog["glucose.results"].preview())
    pairs = table.drop_duplicates(["method", "phase"])
    assert sorted(row[0] for row in shown if row[0] != "method") == sorted(pairs.method)
    first = dict(zip(head, next(row for row in shown if row[0] == "ppo"), strict=True))
    violations = table.query("method == 'ppo' and phase == 'evaluation' and metric == 'violations'").value.item()
    assert first["violations"] == f"{violations:,.0f}"


def test_a_summary_is_the_mean_over_seeds_and_a_long_table_keeps_every_method():
    table = pd.DataFrame({"method": [*"aab"], "seed": [0, 1, 0], "phase": "x", "metric": "risk", "value": [0, 4e-7, 1]})
    assert rows(previews.table(table, 1)) == [["method", "risk"], ["a", "0.0000002"], ["b", "1"]]
    assert rows(previews.table(table[["method", "seed"]], 1)) == [["method", "seed"], ["a", "0"], ["b", "0"]]


def test_each_figure_is_shown_whole(catalog):
    dataset = catalog["glucose.evaluation_figures"]
    shown = [base64.b64decode(data) for data in re.findall('base64,(.*?)"', dataset.preview())]
    assert shown == [path.read_bytes() for path in dataset.load().values()] and len(shown) > 5


@given(st.text("ab_*[]()<&"))
def test_text_stays_text_where_markdown_is_read(words):
    page = previews.text(words)
    assert seen(page) == words and "<" not in re.sub("</?span( hidden)?>", "", page)
    assert not re.search(r"[_*][^\u2028]*[_*]|\]\(", page)
