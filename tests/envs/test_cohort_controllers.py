import numpy as np
import pytest

from handrail.core.protocols import Moment
from handrail.envs.cohort.controllers import BasalBolus, Pid
from handrail.envs.cohort.env import Seen

USUAL = Seen(120, 0, 0, 0, 0, 0, 70, 1.2, 10, 20)  # 0.02 U/min


def rate(act, t=0, **changes):
    moment = Moment(np.array([USUAL._replace(**changes)], float), np.array([t]), None, np.array([True]), None)
    return act(moment, None)[0]


def test_suspend_stops_the_basal_rate_before_a_low_arrives():
    act = BasalBolus(3, suspend_below_mg_dl=80, foresight_minutes=30).start(1)
    assert rate(act, cgm_mg_dl=100, trend_mg_dl_per_min=-0.5) == pytest.approx(0.02)
    assert rate(act, cgm_mg_dl=100, trend_mg_dl_per_min=-1) == 0


def test_pid_adds_its_terms_does_not_wind_up_and_forgets_between_episodes():
    act = Pid(3, target_mg_dl=120, gain_per_mg_dl=0.02, integral_minutes=30, derivative_minutes=10).start(1)
    assert rate(act, 0, cgm_mg_dl=170, trend_mg_dl_per_min=1) == pytest.approx(0.02 * (1 + 0.02 * (50 + 10)))
    assert rate(act, 1, cgm_mg_dl=40) == 0
    assert rate(act, 2) == pytest.approx(0.02 * (1 + 0.02 * 50 * 3 / 30))
    assert rate(act, 0) == pytest.approx(0.02)
