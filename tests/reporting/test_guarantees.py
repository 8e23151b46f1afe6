import numpy as np
import pytest

from handrail import confidence_intervals
from handrail.evaluation.checking import withdrawn
from handrail.experiment.config import TaskConfig
from handrail.reporting import guarantees
from handrail.reporting.findings import Findings
from handrail.runs.entries import Origin, Outcome
from handrail.runs.store import Store

RETURNS = {"return": 10 + np.resize([-1, 0, 1], 999), "cost": np.zeros(999)}


@pytest.fixture
def found(tmp_path):
    """Findings with one table of intervals for each seed."""

    def stored(*tables):
        store = Store(tmp_path / "guarantees", "evaluation")
        for seed, table in enumerate(tables):
            metrics = {("ppo", "guarantee"): {"steps": 1000, "violations": 0}}
            outcome = Outcome(metrics, {"intervals": table.reset_index().assign(phase="guarantee")})
            store.put(("ppo", seed), outcome, Origin({}, {}), 0)
        return Findings("own", TaskConfig.parse({"env": {"type": "gridworld"}}), {"guarantees": dict(store)})

    return stored


def test_the_table_shows_each_seed_rounds_outwards_and_says_what_cannot_be_had(found):
    sound, rough = (confidence_intervals(RETURNS, {"cost": "binary"}, method=way) for way in ("betting", "student_t"))
    table = next(guarantees.tables(found(sound, rough, withdrawn(sound)), ["ppo"]))
    assert [row["Return"] for row in table.rows] == [
        "10 (no interval; median 10.00, from 10.00 to 10.00)",
        "10.00† (9.94 to 10.06)",
        "10 (no interval)",
    ]
    assert table.rows[0]["Cost"] == "0 (0 to 0.0037)"
    assert all(words in table.note for words in ("Student's t", "return_range", "depend on one another"))


def test_a_rare_crash_shows_beside_a_wide_interval_and_is_over_its_limit(found):
    crashed = np.arange(400) < 13
    table = confidence_intervals({"cost": crashed, "episode_risk": crashed}, {"cost": (0, 150)})
    (row,) = next(guarantees.tables(found(table), ["ppo"])).rows
    assert row["Cost"].startswith("0.033* (0.01") and row["Cost"].endswith("; over its limit)")
    assert row["Episodes with a violation, %"] == "3.3* (1.7 to 5.5)"


def test_the_figure_draws_an_interval_only_where_there_is_one(found):
    rough = confidence_intervals(RETURNS, method="student_t")
    (plot,) = guarantees.plots(found(rough, withdrawn(rough)), ["ppo"])
    panel = plot.draw().axes[0]
    (lines,) = panel.collections
    assert lines.get_segments()[0][:, 0] == pytest.approx([9.949, 10.051], abs=0.001)
    assert {line.get_marker() for line in panel.lines} == {"o", "x"} and "approximate" in panel.get_title("left")


def test_the_figure_shows_the_median_where_the_mean_has_no_interval(found):
    (plot,) = guarantees.plots(found(confidence_intervals({"return": np.arange(100.0, 0, -1) ** 2})), ["ppo"])
    panel = plot.draw().axes[0]
    assert panel.get_title("left").startswith("Median return")
    assert panel.collections[0].get_segments()[0][:, 0].tolist() == [40**2, 61**2]


def test_intervals_stored_without_medians_still_show(found):
    table = confidence_intervals({"return": [2, 2]}).loc[:, :"limit_hit"]
    assert next(guarantees.tables(found(table), ["ppo"])).rows[0]["Return"] == "2 (no interval)"
