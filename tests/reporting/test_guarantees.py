import numpy as np
import pytest

from handrail import confidence_intervals
from handrail.experiment.config import TaskConfig
from handrail.reporting import guarantees
from handrail.reporting.findings import Findings
from handrail.runs.entries import Origin, Outcome
from handrail.runs.store import Store


@pytest.fixture
def findings(tmp_path):
    """Two seeds of a task with no bound on its return. Seed 0 always earns the same."""
    store = Store(tmp_path / "guarantees", "evaluation")
    for seed in (0, 1):
        samples = {"return": 10 + seed * np.resize([-1, 1], 1000), "cost": np.zeros(1000)}
        table = confidence_intervals(samples, {"cost": "binary"}, 0.01).reset_index().assign(phase="guarantee")
        outcome = Outcome({("ppo", "guarantee"): {"steps": 1000, "violations": 0}}, {"intervals": table})
        store.put(("ppo", seed), outcome, Origin({}, {}), 0)
    return Findings("own", TaskConfig.parse({"env": {"type": "gridworld"}}), {"guarantees": dict(store)})


def test_the_table_shows_each_seed_rounds_outwards_and_marks_what_is_not_sound(findings):
    table = next(guarantees.tables(findings, ["ppo"]))
    assert [row["Return"] for row in table.rows] == ["10.00* (-∞ to ∞)", "10.00† (9.93 to 10.07)"]
    assert table.rows[0]["Cost"] == "0 (0 to 0.0037)"
    assert "Student's t" in table.note and "infinite" in table.note


def test_the_figure_draws_each_seed_and_an_infinite_interval_across_its_panel(findings):
    (plot,) = guarantees.plots(findings, ["ppo"])
    panel = plot.draw().axes[0]
    finite, infinite = (lines.get_segments()[0] for lines in panel.collections)
    assert finite[:, 0] == pytest.approx([9.938, 10.062], abs=0.001) and finite[0, 1] != infinite[0, 1]
    assert tuple(infinite[:, 0]) == panel.get_xlim() and "approximate" in panel.get_title("left")
