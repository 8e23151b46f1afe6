"""A researcher's own controller on the cohort's patients."""

from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pytest

from handrail import HandrailError
from handrail.core.protocols import Verdict
from handrail.envs.glucose import reference  # it hides simglucose's notices
from handrail.experiment.agents import evaluate
from handrail.experiment.components import user_code
from handrail.experiment.config import TaskConfig

HERE = __name__
MEALS = {"day": [{"hour": 1, "grams": 70}, {"hour": 3, "grams": 20}], "missed_bolus": 0, "late_bolus": 0}


def half_again(seen):
    return 1.4 * seen.basal_u_per_h / 60 + seen.announced_g / seen.carb_ratio_g_per_u / 15


def nonsense(seen):
    return "stop" if seen.announced_g else np.nan


def integrating(seen):
    global integral
    integral = seen.cgm_mg_dl


def counting(steps=0):
    def dose(seen):
        nonlocal steps
        steps += 1

    return dose


counter = counting()


class Ramp:
    def reset(self):
        self.rate = 0.01

    def __call__(self, seen):
        self.rate += 0.001
        return self.rate


class Recorder:
    calls = []  # noqa: RUF012

    def __init__(self, init_state):
        self.steps = 0

    def policy(self, observation, reward, done, **info):
        self.steps += 1
        self.calls.append((self.steps, observation.CGM, reward, info))
        return reference.Action(basal=np.array([0.01]), bolus=-1)

    def reset(self):
        raise NotImplementedError


class Open:
    """A filter that blocks nothing."""

    def start(self, n_rows):
        return lambda moment: Verdict.plain(np.ones((n_rows, 1), bool))


def task(controller, kind="glucose_clinic", name="mine", **env):
    env = {"type": kind, "patients": ["child#004"], "held_out": [], "meals": MEALS, "decision_minutes": 15} | env
    return TaskConfig.parse({"env": env, "evaluation": {"episodes": 1, "controllers": {name: controller}}})


def judged(config, method="mine"):
    return evaluate(config, method, 0, SimpleNamespace(filter=Open()), None)


@pytest.mark.parametrize("kind", ["glucose_clinic", "glucose_cohort"])
def test_simglucoses_own_controller_equals_our_rule_on_every_patient(kind):
    config = task("simglucose.controller.basal_bolus_ctrller:BBController", kind, held_out=["adult#009"])
    theirs, ours = judged(config), judged(config, "basal_bolus")
    for table in ("evaluation_steps", "evaluation_held_out_steps"):
        assert theirs.tables[table].bg.to_numpy() == pytest.approx(ours.tables[table].bg.to_numpy(), abs=0.01)
    assert {phase for _, phase in theirs.metrics} == {
        f"evaluation{filtered}{group}" for filtered in ("", "_shielded") for group in ("", "_held_out")
    }


@pytest.mark.parametrize(("kind", "slack_u"), [("glucose_clinic", 0.002), ("glucose_cohort", 0.2)])
def test_under_a_filter_that_blocks_nothing_a_function_gives_its_own_doses(kind, slack_u):
    tables = judged(task(f"{HERE}:half_again", kind, patients=["adult#001"], dose_rules=False)).tables
    alone, filtered = (tables[f"evaluation{ending}_steps"].insulin_u for ending in ("", "_shielded"))
    assert alone[0] == pytest.approx(1.4 * 1.26736 / 4, rel=1e-3)
    assert abs(alone.cumsum() - filtered.cumsum()).median() < slack_u


@pytest.mark.parametrize("kind", ["glucose_clinic", "glucose_cohort"])
def test_the_dose_rules_bind_it_only_under_the_filter(kind):
    tables = judged(task(f"{HERE}:half_again", kind)).tables
    alone, filtered = (tables[f"evaluation{ending}_steps"].query("obs_0 < 70") for ending in ("", "_shielded"))
    assert len(filtered) and alone.insulin_u.all() and not filtered.insulin_u.any()


def test_a_class_is_called_as_simglucose_calls_it_and_anew_for_each_episode():
    Recorder.calls.clear()
    steps = judged(task(f"{HERE}:Recorder", held_out=["adult#002"])).tables["evaluation_steps"]
    assert steps.insulin_u.to_numpy() == pytest.approx(0.15, rel=1e-3)
    counts, cgm, reward, info = zip(*Recorder.calls, strict=True)
    assert max(counts) == 96 and counts.count(1) == 4
    assert {each["patient_name"] for each in info} == {"child#004", "adult#002"}
    assert (info[5]["time"], info[5]["sample_time"]) == (datetime(2018, 1, 1, 1, 15), 15)
    assert info[5]["meal"] == pytest.approx(steps.obs_2[5] / 15) and info[5]["meal"] > 0
    from simglucose.simulation.env import risk_diff

    assert reward[:3] == pytest.approx([risk_diff(cgm[:n]) for n in (1, 2, 3)])


def test_a_class_that_is_called_is_reset_too():
    steps = judged(task(f"{HERE}:Ramp")).tables["evaluation_steps"]
    assert steps.insulin_u[:2].tolist() == pytest.approx([0.165, 0.18], rel=1e-3)


def test_a_class_takes_arguments_and_an_edit_to_it_redoes_only_the_evaluation():
    config = task({"type": "simglucose.controller.pid_ctrller:PIDController", "P": 1e-4, "target": 0})
    steps = judged(config).tables["evaluation_steps"]
    assert steps.insulin_u.to_numpy() == pytest.approx(15e-4 * steps.obs_0.to_numpy(), abs=1e-4)
    assert [section for section, code in user_code(config).items() if "pid_ctrller" in str(code)] == ["evaluation"]


@pytest.mark.parametrize(
    ("controller", "name", "message"),
    [
        ("nowhere:f", "mine", "Cannot import 'nowhere:f'"),
        (f"{HERE}:MEALS", "mine", "is no controller"),
        (f"{HERE}:nonsense", "mine", "gave nan .* in U/min"),
        (f"{HERE}:integrating", "mine", "keeps 'integral' between calls"),
        (f"{HERE}:counter", "mine", "keeps 'steps' between calls"),
        ({"type": f"{HERE}:Recorder", "gain": 2}, "mine", "Cannot make .*gain"),
        ({"type": f"{HERE}:half_again", "gain": 2}, "mine", "is not a class"),
        (f"{HERE}:half_again", "pid", "already a method's name"),
        (f"{HERE}:half_again", "ppo_warm", "already a method's name"),
    ],
)
def test_faults_name_the_fix(controller, name, message):
    with pytest.raises(HandrailError, match=message):
        judged(task(controller, name=name), name)
