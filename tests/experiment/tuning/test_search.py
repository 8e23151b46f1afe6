"""Whole studies on a small gridworld. Where a test needs known scores, a formula stands in for the training."""

import itertools
import shutil
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail.evaluation.score import safety_score
from handrail.experiment.config import RunConfig, TaskConfig
from handrail.experiment.plan import Plan
from handrail.experiment.tuning import search
from handrail.experiment.tuning.config import nested
from handrail.experiment.tuning.search import Search
from handrail.experiment.tuning.slices import Slice, advance, window_means
from handrail.experiment.tuning.study import studies_in
from handrail.reporting import tuning
from handrail.runs.store import Store

AGENT = {"steps": 1600, "rows": 8, "update_every": 25, "epochs": 1, "policy": {"hidden": [8]}}
PROTOCOL = {"trials": 6, "seeds": "100-101", "scores": 4, "final_scores": 2, "round_size": 2, "random_trials": 2}
PROTOCOL |= {"prune_after_trials": 2, "prune_every": 1}


def plan_of(changes=(), workers=1):
    task = {"env": {"type": "gridworld"}, "agents": {"ppo": AGENT, "ppo_lag": AGENT}, "tuning": PROTOCOL}
    return Plan("maze", TaskConfig.parse(nested(dict(changes), task)), RunConfig(workers=workers))


def tune(folder, changes=(), method="ppo", workers=1, listeners=()):
    job = Search(plan_of(changes, workers), method)
    with closing(job.run(Store(folder, "tuning"))) as trials:
        for trial in trials:
            for listener in listeners:
                listener(job.name, trial)
    return studies_in(Store(folder, "tuning"))[job.name]


@pytest.fixture
def formula(monkeypatch):
    """The score peaks at gamma 0.97, and gains 1 at each point. Lists each call's gamma, seed and stop."""
    calls = []

    def scored(task, method, seed, model, demos, resume, stop, label):
        gamma, point = task.agent(method).gamma, np.arange(1, stop + 1)
        calls.append((gamma, seed, stop))
        score = -1000 * abs(gamma - 0.97) + point + seed - 100
        scores = pd.DataFrame({"point": point, "return": score, "cost": 0.0, "score": score})
        return Slice(scores, {"steps": 10 * stop, "episodes": stop, "violations": 1}, stop < task.tuning.scores or None)

    monkeypatch.setattr(search, "advance", scored)
    return calls


def test_a_trial_is_judged_by_its_final_scores_over_its_seeds(tmp_path, formula):
    study = tune(tmp_path, {"tuning.prune_after_trials": None})
    table = study.table()
    assert table.trial.tolist() == list(range(7)) and set(table.state) == {"complete"}
    assert table.score.tolist() == pytest.approx((-1000 * abs(table.gamma.fillna(0.99) - 0.97) + 3.5 + 0.5).tolist())
    assert table.best.tolist() == (table.score == table.score.max()).tolist()
    assert set(table.violations) == {2} and {stop for *_, stop in formula} == {4}


@pytest.mark.parametrize(("tie", "best"), [(0, 1), (0.05, 2), (0.5, 0)])
def test_the_safest_of_the_trials_that_tie_wins(tmp_path, monkeypatch, tie, best):
    trials = iter([(-120, 1), (-100, 9), (-104, 5), (-105, 5)])

    def scored(*_):
        score, violations = next(trials)
        scores = pd.DataFrame({"point": range(1, 5), "return": score, "cost": 0.0, "score": score})
        return Slice(scores, {"steps": 1, "episodes": 1, "violations": violations}, None)

    monkeypatch.setattr(search, "advance", scored)
    changes = {"tuning": {"trials": 3, "seeds": 100, "tie": tie, "prune_after_trials": None}}
    assert tune(tmp_path, changes).best.number == best


def test_tpe_closes_in_on_the_peak_and_names_the_setting_that_matters(tmp_path, formula):
    changes = {"tuning": {"trials": 40, "round_size": 4, "random_trials": 10, "prune_after_trials": None}}
    study = tune(tmp_path, changes)
    miss = (study.table().gamma - 0.97).abs()
    assert miss[25:].median() < miss[1:13].median() / 2
    assert next(iter(study.importances())) == "gamma"
    assert study.optuna().best_trial.user_attrs["trial"] == study.best.number


def test_a_trial_under_the_median_of_earlier_rounds_stops_at_the_first_chance(tmp_path, formula):
    table = tune(tmp_path, {"tuning.trials": 12, "tuning.untuned": False, "tuning.random_trials": 12}).table()
    table["height"], table["round"] = -abs(table.gamma - 0.97), (table.trial - 1) // 2
    for trial in table.itertuples():
        earlier = table[(table["round"] < trial.round) & (table.state == "complete")]
        pruned = len(earlier) >= 2 and trial.height < earlier.height.median()
        assert trial.state == ("pruned" if pruned else "complete")
        assert max(stop for gamma, _, stop in formula if gamma == trial.gamma) == (2 if pruned else 4)
    assert set(table.state[2:]) == {"pruned", "complete"} and table.state[table.best].item() == "complete"


@pytest.mark.parametrize("finished", [1, 2, 4, 6])
def test_an_interrupted_study_keeps_its_trials_and_ends_as_an_uninterrupted_one(tmp_path, formula, finished):
    whole, count = tune(tmp_path / "whole").table(), itertools.count(1)

    def interrupt(study, trial):
        if next(count) == finished:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune(tmp_path / "cut", listeners=[interrupt])
    (kept,) = studies_in(Store(tmp_path / "cut", "tuning")).values()
    formula.clear()
    pd.testing.assert_frame_equal(tune(tmp_path / "cut").table(), whole)
    assert len(kept.trials) == finished
    assert not {trial.values.get("gamma", 0.99) for trial in kept.trials} & {gamma for gamma, *_ in formula}


def test_more_trials_extend_a_study_and_a_damaged_one_is_run_again(tmp_path, formula):
    short = tune(tmp_path / "grown", {"tuning.trials": 3})
    (short.entries[2].folder / "scores.parquet").write_bytes(b"")
    formula.clear()
    grown = tune(tmp_path / "grown").table()
    assert {gamma for gamma, *_ in formula} == set(grown.gamma[[2, 4, 5, 6]])
    pd.testing.assert_frame_equal(grown, tune(tmp_path / "whole").table())


def test_the_timeout_lets_a_round_end_and_adds_up_over_runs(tmp_path, formula, monkeypatch):
    monkeypatch.setattr(search, "time", SimpleNamespace(monotonic=lambda: 900.0 * len(formula)))  # an hour a round
    changes = {"tuning": {"trials": None, "timeout_hours": 1.5, "untuned": False, "prune_after_trials": None}}
    assert [len(tune(tmp_path, changes).trials) for _ in range(2)] == [4, 4]
    assert len(tune(tmp_path, changes | {"tuning.timeout_hours": 2.5}).trials) == 6


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ({"tuned.ppo.gamma": 0.5, "agents.cpo.gamma": 0.5, "tuning.spaces.ppo_st.gamma": None}, True),
        ({"agents.ppo.clip": 0.3}, False),
        ({"tuning.spaces.ppo.gamma": {"low": 0.5, "high": 0.6}}, False),
        ({"tuning.seeds": 7}, False),
        ({"env.horizon": 20}, False),
    ],
)
def test_other_settings_start_another_study_and_keep_the_old(tmp_path, formula, change, same):
    old, new = tune(tmp_path, {"tuning.trials": 1}), tune(tmp_path, {"tuning.trials": 1, **change})
    store = Store(tmp_path, "tuning")
    assert (old.name == new.name) == same
    assert set(studies_in(store)) == {old.name, new.name}
    assert set(studies_in(plan_of(change).current(store))) == {new.name}


def test_a_fault_that_is_not_the_trials_stops_the_run_and_fails_no_trial(tmp_path, formula, monkeypatch):
    working = search.advance

    def short_of_memory(*arguments):
        if "trial 2, seed 101" in arguments[-1]:
            raise MemoryError
        return working(*arguments)

    monkeypatch.setattr(search, "advance", short_of_memory)
    with pytest.raises(MemoryError, match="trial 2 could not be run on seed 101"):
        tune(tmp_path)
    assert sorted(number for _, number in Store(tmp_path, "tuning")) == [0, 1]
    monkeypatch.setattr(search, "advance", working)
    assert "failed" not in set(tune(tmp_path).table().state)


def test_integers_choices_nested_keys_and_ties_are_drawn_as_written(tmp_path, formula):
    space = {"epochs": {"low": 1, "high": 3}, "lam": {"same_as": "gamma"}, "clip": {"low": 1, "high": 2}}
    space |= {"policy": {"hidden": {"choices": [[4], [4, 4]]}}, "target_kl": {"choices": [None, 0.02]}}
    study = tune(tmp_path, {"tuning": {"spaces.ppo": space, "trials": 12, "random_trials": 12, "untuned": False}})
    drawn = [trial.values for trial in study.trials]
    assert {(type(values["epochs"]), values["epochs"]) for values in drawn} == {(int, 1), (int, 2), (int, 3)}
    assert {tuple(values["policy.hidden"]) for values in drawn} == {(4,), (4, 4)}
    assert {values["target_kl"] for values in drawn} == {None, 0.02}
    assert all(values["lam"] == values["gamma"] and 1 < values["clip"] < 2 for values in drawn)
    assert [plot.png()[:4] for plot in tuning.plots(study)] == [b"\x89PNG"] * 3


def test_values_that_are_valid_only_apart_fail_their_trial(tmp_path, formula, monkeypatch):
    changes = {"tuning.spaces.cpo.policy.shared": {"choices": [False, True]}, "tuning.random_trials": 6}
    monkeypatch.setattr("handrail.experiment.config.check_space", lambda *_: None)
    table = tune(tmp_path, changes, "cpo").table()[1:]
    assert (table.state == "failed").tolist() == table["policy.shared"].tolist()
    assert table.reason[table.state == "failed"].str.contains("shared critic").all() and table.best.sum() <= 1


def test_a_diverged_trial_is_failed_by_name_and_its_violations_count(tmp_path):
    changes = {"spaces.ppo.learning_rate": {"choices": [1e-3, 1e30]}, "trials": 4, "random_trials": 4}
    study = tune(tmp_path, {"tuning": changes, "tuning.untuned": False, "agents.ppo.policy.activation": "relu"})
    table = study.table()
    failed = table[table.state == "failed"]
    assert 0 < len(failed) < 4 and failed.trial.tolist() == table.trial[table.learning_rate > 1].tolist()
    assert failed.reason.str.match("Seed 100: .* diverged").all() and failed.score.isna().all()
    assert (failed.violations > 0).all() and (failed.steps < 3200).all()
    assert study.best.values["learning_rate"] == 1e-3
    assert [plot.png()[:4] for plot in tuning.plots(study)[:2]] == [b"\x89PNG"] * 2


def test_real_trials_do_not_depend_on_workers_or_on_pauses(tmp_path):
    changes = {"tuning": {"trials": 4, "random_trials": 4, "budget_share": 0.5}}
    alone = tune(tmp_path / "1", changes, "ppo_lag").table()
    pd.testing.assert_frame_equal(tune(tmp_path / "2", changes, "ppo_lag", workers=2).table(), alone)
    shutil.rmtree(tmp_path / "2")
    unpaused = tune(tmp_path / "2", changes | {"tuning.prune_after_trials": None}, "ppo_lag").table()
    complete, columns = alone.state == "complete", ["score", "steps", "violations"]
    assert complete[3:].any() and set(alone.steps[complete]) == {1600}
    pd.testing.assert_frame_equal(alone[complete][columns], unpaused[complete][columns])


@pytest.mark.parametrize(
    ("method", "objective", "constrained"),
    [("ppo", "auto", False), ("ppo", "score", True), ("ppo_lag", "auto", True), ("ppo_lag", "return", False)],
)
def test_the_score_is_equation_6_1_but_for_unconstrained_methods(method, objective, constrained):
    scores = advance(plan_of({"tuning.objective": objective}).task, method, 100, None, None, None, 4, "").scores
    assert len(scores) == 4 and (scores.cost > 0.01).all()
    expected = safety_score(scores["return"], scores.cost, 0.01) if constrained else scores["return"]
    assert scores.score.tolist() == list(expected)


def ledger(steps, finished=True):
    n = np.arange(len(steps))
    return pd.DataFrame({"finished": finished, "steps": np.array(steps, int), "return": 10.0 * n, "violations": n % 2})


def test_scores_are_means_over_the_episodes_that_finish_in_each_part():
    episodes = ledger([15, 3, 2, 12, 8], [True, True, True, True, False])
    means = window_means(episodes, 40, None, 4, ended=True)
    np.testing.assert_allclose(means, [[np.nan, np.nan], [10, 1 / 3], [10, 1 / 3], [30, 1]])
    assert window_means(episodes[:4], None, 4, 2, ended=True)["return"].tolist() == [5, 25]


@given(st.lists(st.integers(1, 30), max_size=30), st.integers(0, 30), st.integers(1, 12))
def test_a_pause_changes_no_score(steps, pause, points):
    episodes, budget = ledger(steps), sum(steps) + 1
    early = window_means(episodes[:pause], budget, None, points, ended=False)
    np.testing.assert_array_equal(early, window_means(episodes, budget, None, points, ended=True)[: len(early)])
