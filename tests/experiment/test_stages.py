"""The stages through their nodes and stores, with no Kedro session."""

import json
from functools import partial

import pandas as pd
import pytest
from filling import each_seed, filled

from handrail import HandrailError
from handrail.core.drivers import Uniform
from handrail.envs.gridworld.env import GridworldConfig
from handrail.experiment import play as playing
from handrail.experiment.config import RunConfig, StressConfig, TaskConfig
from handrail.experiment.filtering import _stressed
from handrail.experiment.plan import Plan
from handrail.experiment.play import Played
from handrail.pipelines.comparisons import compare_rivals, tabulate_rivals
from handrail.pipelines.stages import choose_threshold, collect_demonstrations, finish_filter, train_transformer
from handrail.reporting import curves
from handrail.runs.entries import Outcome
from handrail.runs.store import Store


def plan(seeds=0, **settings):
    task = {
        "env": {"type": "gridworld"},
        "demonstrations": {"count": 200, "annotated": True},
        "transformer": {"updates": 120, "context": 1},
    }
    return Plan("grid", TaskConfig.parse(task | settings), RunConfig(seeds=seeds, workers=1))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    demos = filled(folder / "demonstrations", collect_demonstrations, plan())
    return filled(folder / "weights", train_transformer, plan(), demos), demos


def test_only_missing_stale_or_damaged_entries_are_made_again(tmp_path):
    done = []

    def work(task, seed):
        done.append(seed)
        return Outcome(tables={"table": pd.DataFrame({"seed": [seed]})})

    def run(planned):
        done.clear()
        filled(tmp_path, partial(each_seed, settings=["transformer"]), planned, work)
        return done

    assert run(plan("0-1")) == [0, 1]
    assert run(plan("0-2", evaluation={"episodes": 5})) == [2]
    (tmp_path / "1" / "table.parquet").write_bytes(b"cut short")
    (tmp_path / "2" / "manifest.json").write_text("{")
    assert run(plan("0-2")) == [1, 2]
    assert run(plan("0-1", transformer={"layers": 3})) == [0, 1]
    assert list(plan().current(Store(tmp_path, "some_stage"))) == [2]


def test_an_entry_of_a_newer_format_is_refused_not_overwritten(tmp_path):
    (tmp_path / "0").mkdir()
    (tmp_path / "0" / "manifest.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(HandrailError, match="Upgrade Handrail"):
        filled(tmp_path, collect_demonstrations, plan())


def test_a_missing_or_stale_input_names_the_stage_and_the_setting(fitted):
    with pytest.raises(HandrailError, match=r"seed 1 is missing\. Run the some_stage stage"):
        choose_threshold(plan(1), *fitted, store=fitted[0])
    with pytest.raises(HandrailError, match=r"stale: it was made with other grid\.demonstrations settings"):
        choose_threshold(plan(demonstrations={"count": 7}), *fitted, store=fitted[0])


def test_a_stated_risk_gets_the_most_permissive_certified_threshold_and_its_rollouts_count(fitted, tmp_path):
    planned = plan(calibration={"risk": 0.02, "episodes": 400, "candidates": [1e-9, 0.3, 0.6], "drivers": ["uniform"]})
    calibration = filled(tmp_path / "calibration", choose_threshold, planned, *fitted)
    assert calibration[0].table("candidates").certified.tolist() == [False, True, True]
    assert filled(tmp_path / "filter", finish_filter, planned, calibration, None)[0].filter.threshold.value == 0.3
    counted = calibration[0].metrics.query("method == 'uniform_st'").set_index("metric").value
    assert counted["episodes"] == 1200 and counted["violations"] > 100


def test_when_nothing_can_be_certified_the_reason_is_given(fitted, tmp_path):
    planned = plan(calibration={"risk": 0.01, "episodes": 400, "candidates": [1e-9], "drivers": ["uniform"]})
    calibration = filled(tmp_path / "calibration", choose_threshold, planned, *fitted)
    with pytest.raises(HandrailError, match=r"No threshold can be certified.*not that safe"):
        filled(tmp_path / "filter", finish_filter, planned, calibration, None)
    with pytest.raises(HandrailError, match=r"too few.*Set episodes to"):
        plan(calibration={"risk": 1e-4})


def test_rivals_are_scored_against_the_truth(fitted, tmp_path):
    planned = plan(rivals={"shares": [1], "episodes": 200})
    table = tabulate_rivals(planned, filled(tmp_path, compare_rivals, planned, fitted[1]), fitted[1])
    score = table[table.driver == "oracle_walks"].pivot(index="rival", columns="metric", values="value")
    assert score.loc["oracle", ["unsafe_admitted_percent", "safe_blocked_percent"]].tolist() == [0, 0]
    assert score.safe_blocked_percent["behaviour_cloning"] > 70  # it keeps one action of about five
    assert score.unsafe_admitted_percent["mlp"] > 10 > score.unsafe_admitted_percent["count_table"]  # no clock


def test_a_rival_that_refuses_a_small_share_is_a_result(fitted, tmp_path):
    planned = plan(rivals={"shares": [0.02], "episodes": 10})
    runs = filled(tmp_path, compare_rivals, planned, fitted[1])
    table = tabulate_rivals(planned, runs, fitted[1])
    assert set(table.rival[table.metric == "refused"]) == {"transformer", "behaviour_cloning", "mlp"}
    assert set(table.rival[table.metric == "unsafe_percent"]) == {"count_table", "oracle"}
    (key,) = curves.rivals({key[0]: [entry] for key, entry in runs.items()}).legends
    assert " at 4" in key.get_title().get_text()


def test_the_worst_episodes_are_kept_whatever_the_batching(monkeypatch):
    def run():
        return playing.play(GridworldConfig(), Uniform(), None, 2500, seed=0, purpose="test", keep=40, worst=True)

    whole = run()
    monkeypatch.setattr(playing, "_WAVE_STEPS", 1)
    waves = run()
    pd.testing.assert_frame_equal(whole.steps, waves.steps)
    kept = waves.episodes.episode.isin(waves.steps.episode)
    assert kept.sum() == 40 and waves.unsafe_shares[kept].min() >= waves.unsafe_shares[~kept].max()


@pytest.mark.parametrize(("given", "seeds"), [(3, (3,)), ("0-2", (0, 1, 2)), ([5, 1, 5], (5, 1))])
def test_seeds_are_one_a_range_or_a_list(given, seeds):
    assert RunConfig.parse({"seeds": given}).seeds == seeds


@pytest.mark.parametrize("values", [{"seeds": "4-1"}, {"seeds": -1}, {"seeds": 1.5}])
def test_bad_run_settings_are_refused(values):
    with pytest.raises(HandrailError, match=next(iter(values))):
        RunConfig.parse(values)


@pytest.mark.parametrize(("failed", "bound"), [(0, 1 - 0.05**0.05), (1, 0.21611), (20, 1)])
def test_the_bound_on_failing_episodes_is_clopper_and_pearsons(failed, bound):
    episodes = pd.DataFrame({"violations": [3] * failed + [0] * (20 - failed), "steps": 10})
    outcome = _stressed(StressConfig(), "uniform_st", None, None, False, Played(episodes, {}))
    metrics = outcome.metrics["uniform_st", "stress"]
    assert (metrics["episode_risk"], metrics["episode_risk_bound"]) == pytest.approx((failed / 20, bound), abs=1e-5)
