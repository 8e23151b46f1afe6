import pandas as pd
import pytest
import yaml
from sessions import results, run, tracked

METHODS = ("reinforce_st", "reinforce", "reinforce_offline", "demonstrator")


def intervals(project, task="gridworld"):
    return pd.read_csv(project / "data/smoke/08_reporting" / task / "intervals.csv")


def page(project):
    return (project / "data/smoke/08_reporting/gridworld/report.html").read_text()


@pytest.mark.parametrize(("task", "own"), [("gridworld", {"goals"}), ("glucose", set())])
def test_every_evaluated_policy_has_sound_intervals_whose_episodes_are_counted(smoke_project, task, own):
    table, counted = intervals(smoke_project, task), results(smoke_project, task)
    evaluated = set(counted[counted.phase == "evaluation"].method)
    groups = table.groupby(["method", "phase"])
    assert set(groups.groups) == {(m, phase) for m in evaluated for phase in ("guarantee", "guarantee_shielded")}
    assert table.sound.all() and (table.low < table.high).all() and table["mean"].between(table.low, table.high).all()
    counted = counted.set_index(["method", "phase", "metric"]).value.sort_index()
    for key, rows in groups:
        rows, totals = rows.set_index("metric"), counted[key]
        assert set(rows.index) == {"return", "episode_risk", "cost", "score", "episode_length"} | own
        assert totals["violations"] == pytest.approx(rows["mean"]["cost"] * rows.episodes["cost"])
        assert totals["cost_high"] == rows.high["cost"] > 0


def test_mlflow_and_the_report_hold_the_intervals(smoke_project):
    cost = intervals(smoke_project).query("method == 'reinforce' and phase == 'guarantee' and metric == 'cost'")
    (logged,) = tracked(smoke_project, "tags.task = 'gridworld' and tags.method = 'reinforce'")
    assert logged.data.metrics["guarantee/cost_high"] == pytest.approx(cost.high.item())
    assert 'alt="95% confidence intervals"' in page(smoke_project) and "one trained policy" in page(smoke_project)


def test_new_settings_redo_only_the_intervals_even_under_a_catalog_that_does_not_name_them(project):
    catalog = project / "conf/base/catalog.yml"
    entries = yaml.safe_load(catalog.read_text())
    catalog.write_text(yaml.dump({k: v for k, v in entries.items() if not k.endswith(("guarantees", "intervals"))}))
    stored = run(project, "gridworld", "gridworld.guarantees.max_episodes=30", tags=["evaluation"])
    assert stored == {f"guarantees/{method}/0" for method in METHODS}
    assert (intervals(project).episodes == 30).all() and intervals(project).limit_hit.any()


def test_a_limit_of_zero_turns_them_off(project):
    assert run(project, "gridworld", "gridworld.guarantees.max_episodes=0", tags=["evaluation"]) == set()
    assert intervals(project).empty and "Statistical guarantees" not in page(project)
    assert not results(project, "gridworld").phase.str.startswith("guarantee").any()
