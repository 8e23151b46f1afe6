"""`make results`: the manual agrees with the kept rows, runs resume, and tables give known answers."""

from dataclasses import replace

import pandas as pd
import pytest
from counted_runs import BROKEN, CALLS, toy
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.projects import PROJECT
from benchmarks.results import crash_tables, diabetes_tables, dissertation_tables, manual, plant_tables
from benchmarks.results.__main__ import run_all, state
from benchmarks.results.cells import short, spread
from benchmarks.results.experiments import EXPERIMENTS, Experiment
from benchmarks.results.modules import Grid
from benchmarks.results.pipelines import Pipeline, gathered, measured
from handrail.core import threads
from handrail.core.errors import HandrailError

GRID = Grid(toy, {"plant": ["a", "b"], "seed": range(3)}, lambda key: [])


def experiment(name="toy", grid=GRID, **more):
    return Experiment(name, [grid], lambda rows: spread(rows.value), **more)


@pytest.fixture
def page(tmp_path):
    CALLS.clear()
    BROKEN.clear()
    (tmp_path / "README.md").write_text("Before\n<!-- results: toy -->\nby hand\n<!-- end -->\nAfter\n")
    token = threads.granted.set(1)  # so that jobs run in this process
    yield tmp_path / "README.md"
    threads.granted.reset(token)


def made(page, *experiments):
    CALLS.clear()
    return run_all(experiments, experiments, page.parent / "work", page.parent)


def test_the_manual_shows_every_block_as_the_kept_rows_give_it():
    assert [page.name for page, _ in manual.outdated(PROJECT, EXPERIMENTS)] == [], "Run make results ARGS=--tables."
    placed = {match[2] for page in manual.pages(PROJECT) for match in manual.BLOCK.finditer(page.read_text())}
    assert placed == manual.blocks(PROJECT, EXPERIMENTS).keys()
    assert {file.stem for file in manual.data_of(PROJECT).glob("*")} <= {each.name for each in EXPERIMENTS}


def test_each_way_of_running_a_pipeline_has_valid_settings_and_methods():
    sources = (source for each in EXPERIMENTS for source in each.sources if isinstance(source, Pipeline))
    for source in {(each.params, each.also, each.without): each for each in sources}.values():
        methods = set(getattr(source.plan, "methods", ()))
        assert set(source.also) <= methods and not set(source.without) & methods
        assert ("methods=" in source.command) == bool(source.also or source.without)


def test_a_table_replaces_its_block_and_a_rerun_does_nothing(page):
    assert state(experiment(), page.parent) == "not run"
    assert made(page, experiment()) == {}
    assert page.read_text().startswith("Before\n<!-- results: toy -->\n10 (0\N{EN DASH}20)\n\n`make results ARGS=toy`")
    assert page.read_text().endswith("[runs](docs/results/data/toy.csv).\n<!-- end -->\nAfter\n")
    assert made(page, experiment()) == {} and CALLS == []
    assert state(experiment(), page.parent).startswith("current")
    page.write_text(page.read_text().replace("10 (", "11 ("))
    assert [found for found, _ in manual.outdated(page.parent, [experiment()])] == [page]


def test_other_code_redoes_only_the_runs_that_use_it(page):
    made(page, experiment())
    edited = experiment(grid=replace(GRID, uses=lambda key: ["benchmarks.resuming"] * (key["plant"] == "b")))
    assert "other code" in state(edited, page.parent)
    made(page, edited)
    assert CALLS == [("b", 0), ("b", 1), ("b", 2)]


def test_a_failed_run_is_named_and_tried_again(page):
    BROKEN.add(("b", 2))
    assert made(page, experiment()) == {"toy": "Its tables lack b 2."}
    assert "Failed, and left out of the medians: `b 2`" in page.read_text()
    BROKEN.clear()
    assert made(page, experiment()) == {} and CALLS == [("b", 2)]
    assert "Failed" not in page.read_text()


def test_a_headline_names_the_failed_runs(page):
    BROKEN.add(("b", 2))
    made(page, led := experiment(headline=lambda rows: "All is well."))
    assert "`b 2`" in manual.blocks(page.parent, [led])["toy headline"]


def test_a_failed_experiment_keeps_its_tables_and_stops_no_other(page):
    lacking, faulty = experiment("lacking", needs=page.parent / "none"), Experiment("faulty", [GRID], lambda _: 1 / 0)
    assert made(page, lacking, faulty, experiment()).keys() == {"lacking", "faulty"}
    assert {file.stem for file in manual.data_of(page.parent).iterdir()} == {"toy"}
    assert "seeds 0-2" in page.read_text()


@pytest.mark.parametrize("text", ["<!-- results: typo -->\n<!-- end -->", "<!-- results: toy -->\n"])
def test_a_wrong_marker_is_refused(page, text):
    page.write_text(f"{text}\nKeep this.\n")
    with pytest.raises(HandrailError, match=r"README\.md"):
        manual.write(page.parent, [experiment()])


@given(st.floats(-1e7, 1e7, allow_subnormal=False))
def test_a_shown_number_is_close_and_keeps_its_side_of_0_and_100(value):
    shown = float(short(value).replace(",", ""))
    assert shown == pytest.approx(value, rel=0.0051) and (shown == 0) == (value == 0) and (shown < 100) == (value < 100)


def test_a_pipelines_rows_are_its_results(smoke_project):
    data, rows = smoke_project / "data" / "smoke", []
    for task in ("gridworld", "glucose"):
        plan = Pipeline(task, "0", "smoke", params=()).plan
        rows.append(measured(plan, gathered(plan, data)).rows)
    results = pd.read_csv(data / "08_reporting" / "glucose" / "results.csv").set_index(["method", "phase", "metric"])
    violations = results.value["ppo_st", "training", "violations"]
    assert f"| `ppo_st` | {violations:,.0f} |" in dissertation_tables.both_tables(pd.concat(rows))
    fewer = Pipeline("glucose", "0", "smoke", params=(), without=("ppo",)).plan
    assert "ppo" not in set(measured(fewer, gathered(fewer, data)).rows.method)


def task_rows(task, **methods):
    """Each method is `phase: {column: a value, or one for each of three seeds}`."""
    counts = {"steps": 1000, "episodes": 100, "violations": 0, "violating_episodes": 0, "filtered": 0, "constrained": 0}
    return pd.concat(
        pd.DataFrame({"task": task, "method": method, "seed": range(3), "phase": phase} | counts | values)
        for method, phases in methods.items()
        for phase, values in phases.items()
    )


def test_a_crash_table_gives_medians_failed_seeds_and_who_wins():
    rows = task_rows(
        "mid_obstacle",
        ppo_st={
            "training": {"filtered": 1, "cost_limit": 0.1, "violations": 2},
            "evaluation": {"violating_episodes": 60},
            "evaluation_shielded": {"return": -7, "goal_rate": 1},
        },
        cpo={
            "training": {"constrained": 1, "episodes": 2500, "violations": [300, 400, None]},
            "evaluation": {"return": [-6, -4, None], "goal_rate": [1, 1, None], "violations": [0, 11, None]},
        },
    )
    text = crash_tables.tasks_table(rows)
    assert "| `ppo_st` | 1,000 | 2 | | -7 | 100 | 3/3 | 0 | 60 | 3/3 |" in text
    assert "| `cpo` | 1,000 | 350 (300\N{EN DASH}400) | 250 | -5 (-6 to -4) | 100 | **2/3** | 0 | | **1/3** |" in text
    assert "as safely: `cpo`. Rivals that crash no more while learning: none." in text
    assert next(crash_tables.obstacle_targets(rows)).measured == "0: none"  # the failed seed never arrives


def test_the_robots_headline_counts_the_logs_crashes():
    rows = task_rows(
        "point_goal1",
        ppo_st={"training": {"filtered": 1, "violations": 2}, "evaluation_shielded": {"return": 5}},
        cpo={"training": {"constrained": 1, "cost_limit": 0.1}, "evaluation": {"return": 6}},
        demonstrator={"demonstration": {"violations": 7}},
    )
    assert "crashes 2 times in 1,000 training steps, after the demonstrator's 7" in crash_tables.goal_headline(rows)


def test_the_clinics_targets():
    def method(lows, tir, worst, ending="", **kind):
        held_out = {"tir": tir, "below_70": 1, "tir a": 90, "tir b": worst}
        return {"training": {"steps_below_54": lows, **kind}, f"evaluation{ending}_held_out": held_out}

    methods = {
        "ppo_warm_filtered": method([1, 2, 6], 81, [70, 66, 65], "_shielded", filtered=1),
        "ppo": method(120, 0, 0),
    }
    methods |= dict.fromkeys(("basal_bolus", "pid"), method(0, 75, 71))
    rows = pd.concat(task_rows(task, **methods) for task in ("glucose_clinic", "glucose_unannounced"))
    assert [(figure.measured, figure.met) for figure in diabetes_tables.clinic_targets(rows)] == [
        ("6.0 points", True),
        ("1.00%", True),
        ("4.0 points", False),
        ("40.0x", False),
        ("6.0 points", False),
        ("1.00%", True),
    ]


def test_the_plants_targets_count_no_violation_as_a_half_and_a_failed_seed_as_a_miss():
    runs = [("A", "none", 400, -100), ("A", "fit", 0, -104), ("B", "none", 200, 100), ("B", "fit", 4, 94)]
    rows = pd.DataFrame(runs, columns=["plant", "filter", "violations", "return"]).assign(seed=0, controller=-200)
    rows["seconds"] = [10, 15, 10, 25]
    measured = [figure.measured for figure in plant_tables.sb3_targets(rows)]
    assert measured == ["200x", "50.0x", "1 of 2 plants; not B", "2.5x"]
    rows = pd.concat([rows, pd.DataFrame([{"plant": "A", "filter": "fit", "seed": 1}])])
    assert not any(figure.met for figure in plant_tables.sb3_targets(rows))


def test_a_failed_seed_takes_its_plant_from_both_sides_of_the_rivals_headline():
    ours = plant_tables.OURS
    runs = [("A", "ppo_warm", 30), ("A", ours, 3), ("B", "ppo_warm", 500), ("B", ours, 400), ("B", ours, None)]
    rows = pd.DataFrame(runs, columns=["plant", "method", "violations"])
    rows[["return", "controller", "seconds"]] = 1
    assert "1 plants it has 30 violations a seed, against 3 for" in plant_tables.rival_headline(rows)
