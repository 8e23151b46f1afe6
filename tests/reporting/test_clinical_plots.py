import io

import numpy as np
import pandas as pd
import pytest

from handrail.evaluation.clinical import clinical_metrics
from handrail.reporting.clinical_plots import glucose_profile, one_day, time_in_ranges, variability_grid


def days(*levels):
    """One day at each constant level."""
    return pd.DataFrame({"minute": 5 * np.arange(288 * len(levels)), "cgm": np.repeat(levels, 288)})


def test_the_profile_folds_days_onto_the_clock():
    median = glucose_profile(days(80, 100, 240), "cgm").axes[0].lines[0]
    assert set(median.get_ydata()) == {100}
    assert 0 < min(median.get_xdata()) < max(median.get_xdata()) < 24


def test_bars_stack_the_five_bands_and_names_stay_text():
    table = days(50, 60, 100, 100, 200).assign(patient=r"$\oops$")
    figure = time_in_ranges(clinical_metrics(table, "cgm", ["patient"]))
    assert [bar.get_width() for bar in figure.axes[0].patches] == pytest.approx([20, 20, 40, 20, 0])
    figure.savefig(io.BytesIO())  # the name would not parse as mathematics


def test_the_grid_has_a_point_for_each_day_that_is_mostly_recorded():
    points = variability_grid(days(80, 240, 100).iloc[:-200], "cgm").axes[0].collections[0].get_offsets()
    assert points.tolist() == [[1.5, 0], [0, 1.5]]


def test_a_day_shows_whole_meals_and_the_doses_that_were_blocked():
    day = days(100).assign(carbs_g=0.0, insulin_u=0.05, action=0, allowed_0=True, allowed_1=False)
    day.loc[100:102, "carbs_g"] = 15
    day.loc[100, "action"] = 1
    top, _, mask = one_day(day, ["cgm"], doses=["basal", "bolus"]).axes
    assert [text.get_text().strip() for text in top.texts] == ["45 g"]
    assert mask.lines[-1].get_ydata().tolist() == [1]
    assert len(one_day(day, ["cgm"]).axes) == 3
    assert len(one_day(day.drop(columns=["allowed_0", "allowed_1"]).assign(carbs_g=0), ["cgm"]).axes) == 2
