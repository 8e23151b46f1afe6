import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from handrail.learning.penalties import Barrier, Lagrange
from handrail.learning.trust_region import conjugate_gradients, cpo_step, pcpo_step

DELTA = 0.01


def problem(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(3, 3))
    return root @ root.T + 0.3 * np.eye(3), rng.normal(size=3), rng.normal(size=3)


def step(rule, fisher, g, b, c, **options):
    fisher, g, b = (torch.tensor(np.array(x, float)) for x in (fisher, g, b))
    return rule(g, b, c, lambda x: conjugate_gradients(fisher.matmul, x, 15), DELTA, **options).numpy()


def solved(objective, *nonnegative):
    constraints = [{"type": "ineq", "fun": f} for f in nonnegative]
    return minimize(objective, np.zeros(3), method="SLSQP", constraints=constraints, options={"ftol": 1e-14}).x


def in_region(fisher):
    return lambda x: 1 - x @ fisher @ x / (2 * DELTA)


# The excess, in units of how far one step can move the cost: all of the region is feasible, part of it, or none
@pytest.mark.parametrize("reach", [-1.5, -0.6, -0.1, 0.0, 0.1, 0.6, 1.5])
@pytest.mark.parametrize("seed", range(6))
def test_the_cpo_and_pcpo_steps_are_what_a_general_solver_finds(seed, reach):
    fisher, g, b = problem(seed)
    c = reach * np.sqrt(2 * DELTA * b @ np.linalg.solve(fisher, b))

    def feasible(x):
        return -c - b @ x

    inside = in_region(fisher)
    best = solved(lambda x: b @ x, inside) if reach > 1 else solved(lambda x: -g @ x, inside, feasible)
    assert step(cpo_step, fisher, g, b, c) == pytest.approx(best, abs=2e-5)
    free = solved(lambda x: -g @ x, inside)
    for metric, euclidean in ((fisher, False), (np.eye(3), True)):
        nearest = solved(lambda x, metric=metric: (x - free) @ metric @ (x - free), feasible)
        assert step(pcpo_step, fisher, g, b, c, euclidean=euclidean) == pytest.approx(nearest, abs=2e-5)


@pytest.mark.parametrize(
    ("g", "b", "c", "expected"),
    [
        ((1, 1), (1, 0), -0.05, (0.05, 0.1323)),
        ((-1, 1), (1, 0), -0.05, (-0.1, 0.1)),
        ((1, 1), (1, 0), 0.05, (-0.05, 0.1323)),
        ((1, 1), (1, 0), 0.2, (-0.1414, 0)),
        ((1, 0), (1, 0), 0.05, (-0.05, 0)),  # reward and cost pull exactly against each other
        ((1, 1), (0, 0), -0.05, (0.1, 0.1)),  # the cost has no gradient
        ((1, 1), (0, 0), 0.05, (0.1, 0.1)),
        ((0, 0), (1, 0), 0.05, (-0.05, 0)),  # the reward has none
        ((0, 0), (0, 0), 0.05, (0, 0)),
    ],
)
def test_the_cpo_step_by_hand(g, b, c, expected):
    assert step(cpo_step, np.eye(2), g, b, c) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("soft", [False, True])
@given(st.floats(0.001, 10))
def test_the_multiplier_rises_over_the_limit_and_falls_under_it_but_never_below_zero(soft, excess):
    over, under = Lagrange(1.0, 0.1, soft=soft), Lagrange(1.0, 0.1, soft=soft)
    over.update(excess)
    under.update(-excess)
    assert under.multiplier < 1 < over.multiplier
    for _ in range(30):
        under.update(-excess)
    assert 0 <= under.multiplier < 0.2


def test_the_barriers_multiplier_is_its_slope_and_is_capped_from_the_limit_on():
    barrier, cost = Barrier(sharpness=20, most=50), torch.tensor(0.3, requires_grad=True)
    ((0.5 - cost).log() / 20).backward()
    barrier.update(0.3 - 0.5)
    assert barrier.multiplier == pytest.approx(-cost.grad.item())
    for excess in (-1e-9, 0, 3):
        barrier.update(excess)
        assert barrier.multiplier == 50
