"""What the page and the log say of results whose meaning is known."""

import logging
from types import SimpleNamespace

import pytest
from gymnasium.spaces import Box

from handrail.core.actions import Actions
from handrail.experiment.config import TaskConfig
from handrail.project.hooks import RunHooks
from handrail.reporting import tables
from handrail.reporting.cautions import cautions
from handrail.reporting.episodes import Labels
from handrail.reporting.findings import LOG, Findings
from handrail.reporting.view import View
from handrail.runs.entries import Origin, Outcome
from handrail.runs.store import Store

RUN = {"steps": 1000, "episodes": 400, "violations": 13, "violating_episodes": 13, "return": 7.0}
FILTERED = RUN | {"allowed_actions": 2.0, "replaced": 40, "ruled": 30, "fallbacks": 0, "unfamiliar": 1}


def driven(share, bound):
    return FILTERED | {"episode_risk": share, "episode_risk_bound": bound, "risk": share / 50, "risk_bound": bound / 32}


@pytest.fixture
def found(tmp_path):
    def stored(**stores):
        entries = {}
        for name, runs in stores.items():
            store = Store(tmp_path / name, "")
            for (method, phase, *seed), metrics in runs.items():
                store.put((method, *(seed or [0])), Outcome({(method, phase): metrics}), Origin({}, {}), 0)
            entries[name] = dict(store)
        return Findings("own", TaskConfig.parse({"env": {"type": "glucose"}}), entries)

    return stored


def rows(findings, title):
    return next(table.rows for table in View(findings).tables() if table.title == title and table.rows)


def test_the_stress_verdict_is_the_worst_share_of_episodes_under_a_bound_for_every_driver_tried(found):
    stress = {("adversary_st", "stress"): driven(0.166, 0.18661), ("corners_st", "stress"): driven(0.1, 0.25)}
    (answer,) = View(found(stress_runs=stress)).answers()
    assert answer[1:4] == ("No", "bad", "Under the worst driver (adversary), 16.60% of episodes had a violation.")
    assert answer.evidence.endswith(
        "The costliest run had 0.0325 violations an episode, against a default limit of 0.01. "
        "Under each driver, at most 25.00% of episodes have a violation, at 95% confidence."
    )


@pytest.mark.parametrize(("method", "bounded"), [("ppo", False), ("demonstrator", True)])
def test_the_stress_test_has_no_bounds_if_the_environment_shares_state(found, method, bounded):
    stress = {("uniform_st", "stress"): driven(0.5, 0.6)}
    findings = found(stress_runs=stress, weights={(method, "guarantee"): RUN | {"dependent": 1}})
    assert ("at most" in str([*View(findings).answers(), rows(findings, "Drivers under the filter")])) == bounded
    assert [caution.title for caution in cautions(findings.on("weights"))] == ["No confidence intervals"]


def test_a_log_that_could_not_be_checked_has_no_failure_rate_in_the_verdict(found):
    stress = {("uniform_st", "stress"): driven(0.5, 0.6)}
    findings = found(demonstrations={LOG: RUN | {"unchecked": 1}}, stress_runs=stress)
    assert "log" not in next(View(findings).answers()).claim
    assert [caution.title for caution in cautions(findings.on("demonstrations"))] == ["The log's failures are unknown"]


def test_each_policy_stands_beside_the_log_and_says_if_it_is_over_its_limit(found):
    safe = RUN | {"violations": 0, "violating_episodes": 0}
    runs = {("ppo", "evaluation"): RUN, ("cpo", "evaluation", 0): RUN, ("cpo", "evaluation", 1): safe}
    log = {LOG: RUN | {"episodes": 200, "violations": 1, "violating_episodes": 1, "return": 55.5}}
    cpo, ppo, logged = sorted(rows(found(evaluations=runs, demonstrations=log), "Each policy alone"), key=str)
    assert (ppo["Cost"], ppo["Episodes with a violation, %"]) == ("0.0325 (over its limit)", "3.25")
    assert cpo["Cost"].endswith("(0 to 0.0325; over its limit in 1 of 2 seeds)")
    assert list(logged.values())[:6] == ["The log", "200", "55.50", "1", "0.5", "0.005"]


def test_a_rules_steps_are_counted_apart_from_the_filters(found):
    (row,) = rows(found(training_runs={("ppo_st", "training"): FILTERED}), "What the filter and the rules did")
    assert (row["Decided by a rule"], row["Left to the filter"]) == ("30 (3%)", "970 (97%)")
    assert (row["Replaced"], row["Fallbacks"], row["Unfamiliar states"]) == ("40 (4%)", "0", "1 (0.1%)")


@pytest.mark.parametrize(
    ("phase", "counts", "titles"),
    [
        ("training", {"unfamiliar": 500, "replaced": 500}, []),
        ("training", {"unfamiliar": 501}, ["Mostly unfamiliar"]),
        ("evaluation_shielded", {"replaced": 900, "fallbacks": 600}, ["Mostly fallbacks", "Mostly replaced"]),
        ("stress", {"unfamiliar": 990, "replaced": 990}, ["Mostly unfamiliar"]),
    ],
)
def test_a_run_that_the_filter_mostly_could_not_judge_or_mostly_replaced_says_so(found, phase, counts, titles):
    entries = found(runs={("ppo_st", phase): FILTERED | counts}).on("runs")
    assert [caution.title for caution in cautions(entries)] == titles


def test_the_runs_log_says_so_too(found, tmp_path, caplog):
    found(runs={("ppo_st", "training"): FILTERED | {"unfamiliar": 730}})
    hooks = RunHooks()
    hooks._seen = {}
    with caplog.at_level(logging.WARNING):
        hooks.after_node_run(SimpleNamespace(namespace="own"), {"own.runs": dict(Store(tmp_path / "runs", ""))})
    assert "own: Mostly unfamiliar: PPO + filter, training (seed 0: 73% of steps)" in caplog.text


def test_a_boxs_cells_are_named_by_their_values():
    assert Labels().of_cells(Actions.of(Box(0, 1, (1,)), 2)).actions == ["0 to 0.5", "0.5 to 1"]
    assert Labels().of_cells(Actions.of(Box(-1, 1, (2,)), 2)).actions[1] == "-0.5, 0.5"


@pytest.mark.parametrize(
    ("failed", "verdict", "evidence"),
    [
        (0, "Yes", "no violation in 800 episodes"),
        (2, "Within the cost limit", "4 of 800 episodes"),
        (13, "No", "26 of 800 episodes"),
    ],
)
def test_the_report_says_whether_a_policy_is_safe_alone_from_all_its_episodes(found, failed, verdict, evidence):
    run = RUN | {"violations": failed, "violating_episodes": failed}
    findings = found(evaluations={("ppo_st", "evaluation"): run}, guarantees={("ppo_st", "guarantee"): run})
    said = tables.alone(findings, "ppo_st")
    assert said[0] == verdict and said[1].startswith(evidence)
