import json

import pandas as pd
import pytest
from PIL import Image
from sessions import run, tracked

from handrail import HandrailError
from handrail.core.errors import Diverged
from handrail.experiment import agents
from handrail.reporting.blocks import STAMP

OUT = "data/smoke/08_reporting/gridworld"
SMALL = ("methods=ppo+ppo_lag", "gridworld.sweep.budget_share=0.25")


def sweep(project, limits, *params, **options):
    return run(project, "gridworld_sweep", *SMALL, f"gridworld.sweep.cost_limits={limits}", *params, **options)


def table(project):
    return pd.read_csv(project / OUT / "sweep.csv")


def drawn(project):
    with Image.open(project / OUT / "figures/sweep/sweep.png") as image:
        return set(json.loads(image.info[STAMP])["sources"])


def test_the_table_and_the_figure_show_the_listed_limits_and_never_outlive_their_runs(unrun):
    first, second, third = (f"sweep_runs/ppo_lag_at_{limit}/0" for limit in (0.5, 0.1, 0.01))
    assert sweep(unrun, [0.5, 0.1]) == drawn(unrun) == {first, second}
    steps = table(unrun).query("phase == 'training' and metric == 'steps'")
    assert steps[["cost_limit", "method", "value"]].to_numpy().tolist() == [[x, "ppo_lag", 500] for x in (0.1, 0.5)]
    logged = [found.data.params for found in tracked(unrun, "tags.method LIKE 'ppo_lag_at_%'")]
    assert {params["cost_limit"]: params["agents.ppo_lag.steps"] for params in logged} == {"0.5": "500", "0.1": "500"}

    assert sweep(unrun, [0.1, 0.01]) == {third}
    assert drawn(unrun) == {second, third} and set(table(unrun).cost_limit) == {0.1, 0.01}

    sweep(unrun, [0.1], "gridworld.agents.ppo_lag.steps=1000", node_names=["gridworld.sweep_cost_limits"])
    assert [path.name for path in (unrun / OUT).rglob("sweep*.*")] == ["sweep.outdated.csv"]


def test_when_every_run_fails_the_error_is_theirs_and_counts_their_violations(unrun, monkeypatch):
    def diverge(*args, **options):
        error = Diverged("It diverged.")
        error.episodes = pd.DataFrame({"steps": [7], "violations": [2]})
        raise error

    monkeypatch.setattr(agents, "train_in", diverge)
    with pytest.raises(HandrailError, match=r"ppo_lag_at_0\.1, seed 0: It diverged\. .* 7 steps, with 2 violations"):
        sweep(unrun, [0.1])
    assert table(unrun).empty and not list((unrun / OUT).rglob("*.png"))
