from collections import Counter, deque

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from handrail.core.state import CannotResume, CannotSave, Stateful, restored, state_of
from handrail.learning.snapshot import Snapshot

PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.binary(max_size=3)
ARRAYS = arrays(st.sampled_from(["?", "u8", "f4"]), array_shapes(min_dims=0, min_side=0, max_side=3))
VALUES = st.recursive(
    PLAIN | ARRAYS | st.floats(width=32).map(np.float32),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.integers() | st.binary(), inner),
    max_leaves=8,
)


def copied(saved, fresh):
    return restored(fresh, Snapshot.of(state_of(saved)).state())


@given(VALUES, VALUES)
def test_any_value_takes_the_place_of_any_other(saved, fresh):
    assert repr(copied(saved, fresh)) == repr(saved)


class Walker(Stateful):
    stateful = ("buffer", "rng", "count", "seen", "recent", "weight", "adam")

    def __init__(self):
        self.buffer, self.rng, self.count = np.zeros(4), np.random.default_rng(0), 0
        self.view, self.seen, self.recent = self.buffer[2:], Counter(), deque(maxlen=2)
        self.weight = torch.ones((), requires_grad=True)
        self.adam = torch.optim.Adam([self.weight])

    def step(self):
        self.count += 1
        self.buffer += self.rng.random(4)
        self.seen[self.count] += 1
        self.recent.append(self.count)
        self.weight.grad = torch.tensor(float(self.buffer[0]))
        self.adam.step()
        return self.view.tolist(), dict(self.seen), list(self.recent), self.weight.item()


def test_views_generators_optimisers_and_containers_go_on_as_they_would_have():
    first = Walker()
    first.step(), first.step()
    second = copied(first, Walker())
    assert [second.step(), second.step()] == [first.step(), first.step()]


def test_a_new_array_keeps_its_order():
    array = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    assert np.isfortran(copied(array, None)) and (copied(array, None) == array).all()


class Silent(Walker):
    """It may have added state that its parent's list lacks."""


class Child(Silent):
    stateful = ()


@pytest.mark.parametrize("thing", [iter([]), lambda: 0, {1}, np.array([None]), Silent(), Child()])
def test_what_does_not_say_its_state_is_not_saved(thing):
    with pytest.raises(CannotSave):
        Snapshot.of(state_of([thing]))


def test_an_object_that_is_not_there_at_the_start_is_not_replaced_by_its_state():
    with pytest.raises(CannotResume, match="Walker that is not there"):
        copied([Walker()], [])
