"""The cohort task through every stage's nodes, at its smoke budgets."""

from pathlib import Path

import pytest
from omegaconf import OmegaConf

from handrail.envs.cohort.config import FreeDosingConfig
from handrail.envs.cohort.patients import patient_table
from handrail.envs.cohort.task import CONTROLLERS
from handrail.experiment.config import RunConfig, TaskConfig
from handrail.experiment.plan import Plan
from handrail.experiment.play import play
from handrail.pipelines.stages import (
    check_demonstrations,
    choose_threshold,
    collect_demonstrations,
    evaluate_policies,
    finish_filter,
    guarantee_policies,
    train_filtered,
    train_transformer,
    train_unfiltered,
)
from handrail.reporting.findings import Findings
from handrail.reporting.guarantees import intervals
from handrail.reporting.page import render, view_of
from handrail.reporting.terms import Glossary
from handrail.runs.store import Store

CONF = Path(__file__).parents[2] / "conf"


def plan(**changes):
    files = [OmegaConf.load(CONF / name) for name in ("base/tasks/glucose_cohort.yml", "smoke/parameters.yml")]
    settings = OmegaConf.to_container(OmegaConf.merge(*(file.glucose_cohort for file in files), changes))
    return Plan("glucose_cohort", TaskConfig.parse(settings), RunConfig(workers=1, methods="ppo_st+ppo"))


def controller(task, method):
    return task.kind.baseline(method, task.kind.tune(method, 0))


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    folder, planned = tmp_path_factory.mktemp("cohort"), plan()
    stores = {name: Store(folder / name, "some_stage") for name in Findings.STORES}
    for node, inputs, output in (
        (collect_demonstrations, [], "demonstrations"),
        (check_demonstrations, ["demonstrations"], "coverage"),
        (train_transformer, ["demonstrations"], "weights"),
        (choose_threshold, ["weights", "demonstrations"], "calibration"),
        (finish_filter, ["calibration"], "safety_transformer"),
        (train_unfiltered, [], "training_runs"),
        (train_filtered, ["safety_transformer", "filters"], "training_runs"),
        (evaluate_policies, ["training_runs", "offline_runs", "safety_transformer", "filters"], "evaluations"),
        (
            guarantee_policies,
            ["evaluations", "training_runs", "offline_runs", "safety_transformer", "filters"],
            "guarantees",
        ),
    ):
        node(planned, *(stores[name] for name in inputs), store=stores[output])
    return Findings.gather(planned, list(stores.values()))


def test_results_keep_training_and_held_out_patients_apart(findings):
    episodes = findings.results().query("metric == 'episodes' and phase.str.startswith('evaluation')")
    found = {method: dict(zip(rows.phase, rows.value, strict=True)) for method, rows in episodes.groupby("method")}
    alone = {"evaluation": 4, "evaluation_held_out": 2}
    both = alone | {"evaluation_shielded": 4, "evaluation_shielded_held_out": 2}
    assert found == dict.fromkeys(CONTROLLERS, alone) | dict.fromkeys(["ppo", "ppo_st", "demonstrator"], both)


def test_intervals_are_of_each_group_of_patients_under_the_tuned_controller(findings):
    found = intervals(findings).query("metric == 'return'").set_index(["method", "phase"])
    assert len(found) == 2 * len(CONTROLLERS) + 4 * 3 and found.sound.all()
    env = FreeDosingConfig(**dict(findings.task.env))
    tuned = controller(findings.task, "pid")
    for phase, group in (("guarantee", env), ("guarantee_held_out", env.only("adolescent#007"))):
        played = play(group, tuned, None, 4, seed=0, purpose="guarantee")
        assert found["mean"]["pid", phase] == pytest.approx(played.metrics["return"])


def test_clinical_metrics_agree_with_the_ledger_and_all_methods_eat_the_same_meals(findings):
    meals = set()
    for method, (entry,) in findings.by_method("evaluations").items():
        patients = entry.table("clinical").query("signal == 'bg' and phase == 'evaluation'")
        for metric in ("tir", "below_70", "below_54", "above_180", "above_250"):
            assert patients[metric].mean() == pytest.approx(findings.values(method, "evaluation", metric)[0])
        assert patients.failed_episodes.sum() == findings.values(method, "evaluation", "failed_episodes")[0]
        if not patients.failed_episodes.any():
            meals.add(tuple(entry.table("evaluation_steps").eaten_g))
    assert len(meals) == 1


def test_the_report_shows_the_clinical_tables_and_figures(findings):
    page = render(findings)
    for text in ("Time in ranges, held-out patients", "CVGA", "One day of adult#001", "adolescent#007 *", "LBGI"):
        assert text in page


def test_the_demonstrators_search_is_stated_in_the_results_the_verdict_and_each_section_that_rests_on_it(findings):
    assert findings.results().query("metric == 'uncounted_episodes'").value.tolist() == [640_000]
    view = view_of(findings)
    assert "640,000" in next(view.answers()).evidence and "640,000" in next(view.doubts())
    for table in view.tables():
        if any("PPO + filter" in words for words in table.words):
            assert "640,000" in Glossary(view.terms).new_in(*table.words)


def test_tuning_beats_the_rule_and_ignores_who_is_held_out():
    def tuned(held_out):
        task = plan(env={"patients": ["child#004"], "held_out": held_out}).task
        env = FreeDosingConfig(**dict(task.env))
        return env, *(controller(task, name) for name in ("basal_bolus", "basal_bolus_tuned"))

    env, *controllers = tuned([])
    rule, better = (play(env, policy, None, 16, seed=1, purpose="test").metrics for policy in controllers)
    assert better["below_70"] < rule["below_70"] / 2
    assert tuned(["adult#002"])[2] == controllers[1]


def test_editing_the_patient_table_makes_stored_work_stale(tmp_path):
    def origin(weight):
        patient_table().iloc[:1].assign(BW=weight).rename_axis("Name").to_csv(tmp_path / "patients.csv")
        env = {"patient_table": str(tmp_path / "patients.csv"), "patients": None, "held_out": None}
        return plan(env=env).origin(settings=[], uses=[])

    assert origin(60) == origin(60) != origin(61)
