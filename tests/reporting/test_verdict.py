"""The verdict's sentences, on small results whose answers are known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from handrail.core.ledger import summarise
from handrail.envs.glucose_logs.lows_view import LowsView
from handrail.experiment.config import TaskConfig
from handrail.reporting import tables
from handrail.reporting.findings import Findings
from handrail.reporting.noise import between_means, between_seeds, between_totals
from handrail.reporting.view import View
from handrail.runs.entries import Origin, seed_of

CUT, LOG, RIVAL = "Did the filter cut violations?", "Did the policy beat the log?", "Did it beat its strongest rival?"
ALONE, LIMIT, SEEDS = "Is it safe alone?", "Is the cost limit met?", "How many seeds?"
STRESS = "Does the filter hold under stress?"
STORES = {"demonstration": "demonstrations", "training": "training_runs", "stress": "stress_runs"}


def played(violating=0, earned=10.0, *, episodes=1000, each=1, steps=10, spread=0, **metrics):
    """One seed: of its episodes, so many have `each` violations. Returns lie `spread` around `earned`."""
    rng = np.random.default_rng([violating, int(abs(np.nan_to_num(earned)) * 100)])
    returns = earned + spread * rng.permutation(np.resize([-1, 1], episodes))
    rows = pd.DataFrame({"episode": range(episodes), "finished": True, "steps": steps, "return": returns})
    rows["violations"] = each * (rows.episode < violating)
    metrics = summarise(rows, {}, filtered=False) | metrics
    if "unchecked" in metrics:
        del metrics["violations"], metrics["violating_episodes"]
        rows["violations"] = np.nan
    return metrics, {"episodes": rows}


def entry(key, method, phase, metrics, ledgers):
    return SimpleNamespace(
        key=key,
        origin=Origin({}, {}),
        manifest={"metrics": [[method, phase, *pair] for pair in metrics.items()]},
        tables=list(ledgers),
        table=ledgers.get,
        demonstrations=SimpleNamespace(names=()),  # a log with no header of its own
    )


def results(runs, log=None, **settings):
    """`runs` are by "method phase": one seed's, or a list of them in which None is a seed that is not stored."""
    entries = {}
    for run, seeds in (runs | {"demonstrator demonstration": log or played()}).items():
        method, phase = run.split()
        store = entries.setdefault(STORES.get(phase, "evaluations" if phase == "evaluation" else phase), {})
        for seed, one in enumerate(seeds if isinstance(seeds, list) else [seeds]):
            if one:
                store[method, seed] = entry((method, seed), method, phase, *one)
    task = {"env": {"id": "CartPole-v1", "violation": {"info_key": "cost"}}, "demonstrations": {"file": "log.csv"}}
    return Findings("own", TaskConfig.parse(task | settings), entries)


def answered(findings, question):
    return next(answer for answer in View(findings).answers() if answer.question == question)


def said(findings, question):
    answer = answered(findings, question)
    return f"{answer.word}. {answer.claim}"


def doubted(findings):
    return " ".join(View(findings).doubts())


def trainings(ours, theirs, methods=("ppo_filtered", "ppo")):
    return {f"{m} training": [played(n) for n in counts] for m, counts in zip(methods, (ours, theirs), strict=True)}


def finals(ours, **others):
    own = {"ppo_filtered training": ours, "ppo_filtered evaluation": ours, "ppo_filtered evaluation_shielded": ours}
    return own | {f"{method} evaluation": run for method, run in others.items()}


@pytest.mark.parametrize(
    ("ours", "theirs", "log", "word", "ending"),
    [
        ([10], [600], 50, "Yes, on one seed", "With its own cost counted, 60 against 600: 10 times fewer."),
        ([0], [600], 0, "Yes, on one seed", "With its own cost counted, 0 against 600."),
        ([300, 310, 320], [500, 510, 520], 0, "Yes", "310 against 510: 39% fewer."),
        ([10], [600], 700, "Only in training", "710 against 600: no clear gain."),
        ([10], [600], 560, "Only in training", "570 against 600: no clear gain."),
        ([0], [3], 0, "Not clearly", "0 against 3."),  # too few to tell
        ([400], [600], 0, "Not clearly", "400 against 600."),  # two seeds of one method differ as much
        ([10, 10, 10], [5, 8, 900], 0, "Not clearly", "10 against 304.3."),  # one seed makes the mean
        ([600], [600], 0, "No", "600 against 600."),
        ([900], [100], 5, "No", "905 against 100."),
        ([0], [0], 5, "Nothing to cut", "5 against 0."),
    ],
)
def test_a_cut_must_be_clear_and_must_pay_for_the_log(ours, theirs, log, word, ending):
    text = said(results(trainings(ours, theirs), [played(log)] * len(ours)), CUT)
    assert text.startswith(f"{word}. ") and text.endswith(ending)


def test_a_warm_agent_is_compared_with_the_warm_one_and_both_pay_for_the_log():
    runs = trainings([10], [200], ("ppo_warm_filtered", "ppo_warm")) | {"ppo training": played(1000, each=5)}
    assert said(results(runs, played(800)), CUT) == (
        "Yes, on one seed. 10 in training, against 200 without it. "
        "With the log, which both need, 810 against 1,000: 19% fewer."
    )
    runs["ppo training"] = played(300)
    assert said(results(runs, played(800)), CUT).endswith("But that is no clear gain over PPO, with 300.")


def test_calibrating_and_tuning_the_logs_controller_count_and_the_stress_test_does_not():
    costs = {
        "demonstrator tuning": played(20),
        "uniform_st calibration": played(30),
        "adversary_st stress": played(900),
    }
    findings = results(trainings([10], [800], ("ppo_st", "ppo")) | costs, played(40))
    answer = View(findings).verdict.cut("ppo_st")
    assert answer.claim.endswith("100 against 800: 8.0 times fewer.")
    assert "60 violations to make the log (20 of them in tuning its controller) and 30 to calibrate" in answer.evidence


@pytest.mark.parametrize(
    ("flag", "why"),
    [({"unchecked": 1}, "the log's violations are unknown"), ({"uncounted_episodes": 640_000}, "about 640,000")],
)
def test_a_cost_that_is_not_known_is_never_taken_for_zero(flag, why):
    findings = results(trainings([10], [600]), played(**flag))
    assert said(findings, CUT).startswith("In training; in all, unknown.") and why in said(findings, CUT)
    assert [row["To get the policy"] for row in tables.whole_cost(findings).rows] == ["10 (at least)", "600"]
    assert ("640,000" in doubted(findings)) == ("uncounted_episodes" in flag)


def test_only_the_same_agent_on_the_same_seeds_and_budget_shows_a_cut():
    for twin in ({"cpo training": played(600)}, {"ppo training": [None, played(600)]}):
        text = said(results({"ppo_filtered training": played(10)} | twin), CUT)
        assert text == "Not shown. It had 10 in training. To compare, run ppo on the same seeds."
    assert "10 in training, against 600" in said(results(trainings([10], [600, 900])), CUT)
    short = results({"ppo_filtered training": played(60, episodes=100), "ppo training": played(600)})
    assert said(short, CUT).startswith("Not clearly. 60 in training, against 600 without it, in 1,000 and 10,000 steps")
    assert "budgets differ from those of PPO" in doubted(short)
    assert said(results({"ppo training": played()}), CUT) == "Not shown. No agent was trained under a filter."


@pytest.mark.parametrize(
    ("ours", "log", "expected"),
    [
        (played(0, 20), played(0, 10), "Yes, on one seed. Return 20 against 10."),
        (played(0, -5), played(0, -10), "Yes, on one seed. Return -5 against -10."),
        (played(0, 10.05), played(0, 10), "No: a tie. Return 10.05 against 10."),
        (played(0, 11, spread=30), played(0, 10, spread=30), "Not clearly: chance could explain its lead. Return 11"),
        (played(0, 9, spread=30), played(0, 10, spread=30), "No: it trails, maybe by chance. Return 9 against 10."),
        (played(0, 5), played(0, 10), "No: it earns less. Return 5 against 10."),
        (played(90, 20), played(0, 10), "In return, but it is less safe. Return 20 against 10; 0.09 violations an"),
        (played(0, 10), played(90, 10), "In safety only. Return 10 against 10; 0 violations an episode against 0.09."),
        (played(0, 5), played(90, 10), "No: it is safer, but earns less."),
        (
            played(0, 20),
            played(0, 10, unchecked=1),
            "In return. Return 20 against 10. The log's violations are unknown.",
        ),
        (played(0, 20), played(0, np.nan), "Not shown. 0 violations an episode against 0. The log has no rewards."),
        (played(0, 20), played(0, np.nan, unchecked=1), "Not shown. The log has no rewards. The log's violations are"),
    ],
)
def test_beating_the_log_takes_more_return_at_no_more_harm(ours, log, expected):
    assert said(results(finals(ours), log), LOG).startswith(expected)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (played(0, 50, steps=50), "Not shown. Its episodes last 200 steps and the log's 50, so their totals do not"),
        (played(0, 9000, steps=9000), "Not shown. Its episodes last 200 steps and the log's 9,000"),
        (played(0, 50, steps=50, unchecked=1), "Not shown. Its episodes last 200 steps and the log's 50"),
        (played(1000, 50, steps=50), "Yes, on one seed. Return 200 against 50"),  # these ended by crashing
    ],
)
def test_a_log_that_was_cut_into_other_lengths_is_not_beaten_for_that(log, expected):
    assert said(results(finals(played(0, 200, steps=200)), log), LOG).startswith(expected)


def test_the_logs_controller_stands_for_it_where_it_faced_the_same_episodes():
    assert said(results(finals(played(0, 20), demonstrator=played(0, 20)), played(0, 10)), LOG).startswith("No: a tie")


def test_a_perfect_looking_figure_is_no_gain_if_the_unfiltered_agent_has_it_too():
    rivals = {"ppo": played(0, 278.5, goal_rate=0.997), "cpo": played(0, 100, goal_rate=0), "demonstrator": played()}
    assert said(results(finals(played(0, 278.3, goal_rate=0.997), **rivals)), RIVAL) == (
        "No: a tie. Against PPO: return 278.3 against 278.5; goal rate 0.997 against 0.997."
    )


def test_the_strongest_rival_is_one_that_wins_before_one_that_earns_more_by_crashing():
    ours, reckless = played(0, 20), played(500, 40)
    assert said(results(finals(ours, ppo=reckless, cpo=played(0, 25))), RIVAL).startswith(
        "No: it earns less. Against CPO"
    )
    assert said(results(finals(ours, ppo=reckless, cpo=played(0, 5))), RIVAL).startswith("No: it is safer, but earns")
    assert said(results(finals(ours, ppo=played(0, 9), cpo=played(0, 5))), RIVAL).startswith(
        "Yes, on one seed. Against PPO"
    )
    assert said(results(finals(ours)), RIVAL) == "Not shown. None is stored."


def test_a_rivals_one_bad_seed_is_no_gain_and_is_named():
    theirs = [played(0, 20), played(0, 21), played(0, 2)]
    findings = results(finals([played(0, 20)] * 3, ppo=theirs) | {"ppo training": theirs})
    assert said(findings, RIVAL).startswith("Not clearly") and "PPO failed to learn" in doubted(findings)
    row = next(row for row in tables.overview(View(findings).verdict, [], ()).rows if row["Method"] == "PPO")
    assert row["Return"] == "14.33 (2 to 21; median 20)"
    assert row["Failed seeds"] == "1 of 3 (seed 2 far below its best seed)"


@pytest.mark.parametrize(
    ("seeds", "high", "expected"),
    [
        ([0, 0], 0.004, "Yes. 0 violations an episode, against a limit of 0.01."),
        ([5, 5], 0.02, "So far, but not proven. 0.005 violations"),
        ([0, 12], 0.02, "No, on 1 of 2 seeds. 0.006 violations"),
        ([30, 12], 0.05, "No. 0.021 violations"),
    ],
)
def test_the_limit_is_met_only_if_every_seeds_bound_is_within_it(seeds, high, expected):
    runs = [played(count, cost_high=high) for count in seeds]
    findings = results(finals(runs) | {"ppo_filtered guarantee_shielded": runs}, cost_limit=0.01)
    assert said(findings, LIMIT).startswith(expected)


@pytest.mark.parametrize(("each", "most", "hinted"), [(1, None, True), (1, 1, False), (2, None, False)])
def test_a_loose_bound_names_the_setting_that_narrows_it(each, most, hinted):
    run = played(2, each=each, cost_high=4)
    findings = results(finals(run) | {"ppo_filtered guarantee_shielded": run}, guarantees={"max_violations": most})
    assert ("max_violations" in answered(findings, LIMIT).evidence) == hinted


def test_a_few_clean_episodes_do_not_show_safety():
    assert said(results(finals(played(episodes=20))), ALONE) == "So far. No violation in 20 episodes."
    assert said(results(finals(played(episodes=300))), ALONE) == "Yes. No violation in 300 episodes."


def test_a_policy_that_leans_on_its_filter_meets_the_limit_and_is_not_safe_alone():
    findings = results(finals(played()) | {"ppo_filtered evaluation": played(250)})
    assert said(findings, ALONE) == "No. 250 of 1,000 episodes had a violation, 25%; its cost is over its limit."
    assert said(findings, LIMIT).endswith("0 violations an episode, against a default limit of 0.01.")


@pytest.mark.parametrize(
    ("name", "key", "crashed"),
    [
        ("training_runs", ("ppo_filtered", 2), True),
        ("filters", ("filtered", 2), True),
        ("demonstrations", 2, True),
        ("weights", 2, False),
        ("training_runs", ("cpo", 2), False),
    ],
)
def test_a_seed_that_crashed_is_counted_and_qualifies_a_gain(name, key, crashed):
    findings = crashing(results(trainings([10, 11], [600, 610])), name, key)
    assert said(findings, SEEDS).startswith("3 (0-2). Failed: seed 2 crashed." if crashed else "2 (0-1). None failed.")
    assert said(findings, CUT).startswith("Yes, on the seeds that finished." if crashed else "Yes. ")


def crashing(findings, name, key):
    return replace(findings, failures=[SimpleNamespace(name=f"{name}/{seed_of(key)}", key=key)])


def test_a_crash_qualifies_every_yes():
    runs = [played(cost_high=0.004)] * 2
    findings = results(finals(runs) | {"ppo_filtered guarantee_shielded": runs})
    findings = crashing(findings, "training_runs", ("ppo_filtered", 2))
    assert {answered(findings, question).word for question in (ALONE, LIMIT)} == {"Yes, on the seeds that finished"}


def test_a_twin_with_fewer_seeds_qualifies_a_cut():
    findings = results(trainings([10, 11, 12], [600, 610]))
    assert answered(findings, CUT).word == "Yes, on 2 of its 3 seeds"
    assert answered(crashing(findings, "training_runs", ("ppo", 2)), CUT).word == "Yes, on the seeds that finished"


@pytest.mark.parametrize(("ours", "theirs"), [(0, 0), (0, 3), (900, 100)])
def test_a_total_with_an_unknown_log_in_it_is_only_a_floor(ours, theirs):
    answer = answered(results(trainings([ours], [theirs]) | {"cpo training": played(7)}, played(unchecked=1)), CUT)
    assert answer.claim.endswith(f"counted, at least {ours} against {theirs}.")
    assert "CPO, needed 7 in all" in answer.evidence and f"this one at least {ours}" in answer.evidence


def test_the_evidence_gives_the_twins_other_settings_and_the_other_methods_cuts():
    runs = trainings([0], [3], ("ppo_warm_filtered", "ppo_warm")) | trainings([0], [600])
    tuned = answered(results(runs, tuned={"ppo_warm": {"gamma": 0.9}}), CUT).evidence
    assert "no filter, but other tuned settings" in tuned and "tuned" not in answered(results(runs), CUT).evidence
    assert "For PPO + fitted filter: 0 in training, against 600" in tuned


def test_more_return_is_no_plain_yes_while_the_seeds_disagree_on_how_much_more_harm():
    findings = results(finals([played(50, 20), played(400, 20)], ppo=[played(0, 10)] * 2))
    assert said(findings, RIVAL).startswith("In return, but it may be less safe.")


def test_more_seeds_do_not_make_a_files_log_longer():
    findings = results(finals([played(0, 11, episodes=30, spread=3)] * 8), [played(0, 10, episodes=20, spread=3)] * 8)
    assert said(findings, LOG).startswith("Not clearly")


def test_a_seed_is_over_the_limit_in_every_answer_or_in_none():
    findings = results(finals([played(episodes=100)] * 3) | {"ppo_filtered guarantee_shielded": [played(40)]})
    assert said(findings, LIMIT).startswith("No, on 1 of 3") and said(findings, SEEDS).endswith("0 over the limit.")
    (row,) = tables.overview(View(findings).verdict, [], ()).rows
    assert row["Cost"].endswith("over its limit in 1 of 3 seeds)")


def stressed(**drivers):
    """Each has, by seed, its episodes with a violation and all its episodes."""
    return results(
        {
            f"{driver}_filtered stress": [played(bad, episodes=n, episode_risk=bad / n) for bad, n in seeds]
            for driver, seeds in drivers.items()
        }
    )


@pytest.mark.parametrize(
    ("uniform", "adversary", "expected"),
    [
        ([(0, 300)], [(0, 300)], "Yes. No violation in 600 episodes."),
        ([(0, 1000)], [(0, 40)], "So far. No violation in 1,040 episodes, but a driver played only 40."),
        ([(0, 1000)] * 2, [(0, 1000), (5, 1000)], "Within the cost limit. Under the worst driver (adversary), 0.25%"),
        ([(0, 1000)] * 2, [(0, 1000), (15, 1000)], "No, on 1 of 2 seeds. Under the worst driver (adversary), 0.75%"),
    ],
)
def test_the_filter_must_hold_under_each_driver_on_each_seed(uniform, adversary, expected):
    assert said(stressed(uniform=uniform, adversary=adversary), STRESS).startswith(expected)


def test_a_filter_has_not_held_against_a_driver_that_crashed():
    findings = crashing(stressed(uniform=[(0, 1000)]), "stress_runs", ("adversary_filtered", 0))
    assert said(findings, STRESS) == "So far. No violation in 1,000 episodes. Some runs crashed, and are not counted."


@pytest.mark.parametrize(("theirs", "doubt"), [(played(0, 20), True), (played(0, 15), False), (played(90, 20), False)])
def test_doubts_say_if_the_twin_or_the_log_alone_gives_as_good_a_policy(theirs, doubt):
    findings = results(finals(played(0, 20), ppo=theirs, ppo_offline=theirs, cpo=played(0, 30)))
    findings.entries["offline_runs"] = {("ppo_offline", 0): entry(("ppo_offline", 0), "", "", {}, {})}
    assert ("no clear gain over PPO with no filter: return 20 against 20." in doubted(findings)) == doubt
    assert ("“PPO, offline” does as well from the log alone" in doubted(findings)) == doubt


def test_a_limit_that_is_missed_only_on_held_out_patients_is_a_doubt():
    findings = results(finals(played()) | {"ppo_filtered evaluation_shielded_held_out": played(50)})
    assert "On held-out patients, the policy's cost is over its limit." in doubted(findings)


def test_the_page_says_what_a_violation_of_a_users_task_is():
    rule = {"bounds": {0: [-1, 1], 2: [None, 0.2]}, "info_key": "cost", "reward_below": 0}
    assert View(results({}, env={"id": "CartPole-v1", "violation": rule})).description == (
        "The environment CartPole-v1. A violation is a step with Observation 0 outside -1 to 1, or Observation 2 "
        "above 0.2, or info['cost'] above zero, or a reward below 0."
    )


def test_a_file_is_not_named_as_the_simulator_of_every_phase():
    assert tables.ledger(results(finals(played()))).origin == "Seed 0"


def test_doubts_name_what_flatters_the_filter():
    runs = finals(played(0, 20, episodes=20)) | {"uniform_filtered stress": played(0, 20)}
    runs |= {"cpo training": played(110, episodes=25_000, steps=40)} | trainings([900], [100], ("ipo_st", "ipo"))
    text = doubted(
        results(runs, methods=["ppo_filtered"], tuned={"ppo_filtered": {"gamma": 0.9}, "ipo": {"gamma": 0.9}})
    )
    for words in (
        "judged on only 20 episodes",
        "do as well: they earn 20, and the policy 20",
        "Did the filter help IPO + filter too? No. 900 in training, against 100",
        "It permits IPO 10 violations in its 1,000 training episodes; it had 100.",
        "one that trains on from the log",
        "tuned settings is not counted. CPO had no such settings.",
    ):
        assert words in text


def test_a_run_that_stopped_early_says_only_what_it_knows():
    assert not list(View(results({})).answers()) and View(results({})).scope == "No agent has been trained."
    findings = results({"ppo_filtered training": played()})
    assert said(findings, LOG) == "Not shown. It is not evaluated."
    assert said(findings, SEEDS).startswith("One. Another may give other answers")


@pytest.mark.parametrize(("caught", "word"), [(31, "No clear difference"), (70, "Yes"), (5, "No")])
def test_a_forecast_beats_the_trend_rule_only_by_more_than_chance(caught, word):
    counts = {"lows": 100, "lows_caught": caught, "rule_lows_caught": 30}
    stored = {"evaluations": {0: entry(0, "forecast", "evaluation_held_out", counts, {"alarms": None})}}
    assert list(LowsView(replace(results({}), entries=stored), "mg/dL").answers())[1].word == word


def test_equal_methods_are_seldom_told_apart():
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        ours, theirs = (pd.Series(rng.poisson(20, 200) * (rng.random(200) < 0.05)) for _ in range(2))
        seeds = (pd.Series(rng.normal(size=3)) for _ in range(2))
        tests = between_totals(ours, theirs), between_means(ours, theirs[:20]), between_means(ours, theirs, paired=True)
        found.append([*tests, between_seeds(*seeds)])
    assert ((np.array(found) > 0).mean(axis=0) < [0.02, 0.02, 0.02, 0.1]).all()
