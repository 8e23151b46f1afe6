import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from toys import Constant, Corridor, FixedMask, Shortcut

from handrail.core.actions import Actions
from handrail.core.drivers import Nearest, Uniform
from handrail.core.layers import layered
from handrail.core.protocols import Correcting
from handrail.core.rollout import Rollout

GRID = Actions(6, 0, ((-1, 0, 0.5, 1), (0, 4, 10)))


def one_step(policy, shield):
    rollout = Rollout(Shortcut(1, continuous=True), policy, shield, seed=0, purpose="test")
    return rollout.collect(episodes=1), rollout.finish()


class Negating:
    def start(self, n_rows):
        return Correcting(self.correct, n_rows)

    def correct(self, moment, proposed, redraw):
        return -proposed, np.ones(len(proposed), bool)


@given(st.floats(-1, 1), st.floats(0, 10), st.lists(st.booleans(), min_size=6, max_size=6).filter(any))
def test_a_projection_is_allowed_and_no_allowed_point_is_nearer(x, y, allowed):
    (point,), (cell,) = GRID.project(np.array([[x, y]]), np.array([allowed]))
    others = np.random.default_rng(0).uniform([-1, 0], [1, 10], (500, 2))
    others = others[np.array(allowed)[GRID.index(others)]]
    distances = np.linalg.norm((np.vstack([point, others]) - (x, y)) / GRID.half_width, axis=1)
    assert allowed[cell] and GRID.index(point) == cell and distances[0] <= distances.min() + 1e-6


def test_the_proposal_is_recorded_beside_the_action_that_a_mask_or_the_box_made_of_it():
    masked, _ = one_step(Constant(0.8), FixedMask([1, 0, 0, 0]))
    assert masked.proposed.item() == 0.8 and -0.5001 < masked.action.item() < -0.5 and not masked.violated.item()
    free, _ = one_step(Constant(7), None)
    assert (free.proposed.item(), free.action.item()) == (7, 1)


def test_a_driver_that_names_a_cell_gets_its_centre():
    batch, _ = one_step(Nearest(2), None)
    assert (batch.proposed.item(), batch.action.item()) == (2, 0.25)


def test_a_correction_comes_before_the_mask_and_its_fallbacks_are_counted():
    batch, ledger = one_step(Constant(-0.8), Negating())
    assert batch.action.item() == 0.8 and ledger.fallbacks.item() == 1
    batch, _ = one_step(Constant(-0.8), layered(Negating(), FixedMask([1, 1, 1, 0])))
    assert 0.4999 < batch.action.item() < 0.5


def test_layered_masks_allow_what_both_do_and_else_what_the_outer_does():
    for inner, allowed, fallbacks in (([0, 1, 1, 0], [0, 1, 0, 0], 0), ([0, 0, 1, 0], [1, 1, 0, 0], 1)):
        batch, ledger = one_step(Uniform(), layered(FixedMask(inner), FixedMask([1, 1, 0, 0])))
        assert batch.allowed.ravel().tolist() == allowed and ledger.fallbacks.item() == fallbacks


def test_each_finished_episode_reaches_the_agent_once_with_the_ledgers_totals():
    rollout = Rollout(Corridor(2), Uniform(), seed=0, purpose="test")
    finished = [rollout.collect(steps=14).finished.tolist() for _ in range(3)]
    assert finished == [[], [[10, 3], [10, 3]], [[10, 3], [10, 3]]]
