import json
from collections import Counter, deque
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from handrail.learning.replay import Replay
from handrail.learning.snapshot import CannotResume, Snapshot

PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.binary(max_size=3)
ARRAYS = arrays(st.sampled_from(["?", "u8", "f4"]), array_shapes(min_dims=0, min_side=0, max_side=3))
VALUES = st.recursive(
    PLAIN | ARRAYS | st.floats(width=32).map(np.float32),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.integers() | st.binary(), inner),
    max_leaves=8,
)


@given(VALUES, VALUES)
def test_any_value_takes_the_place_of_any_other(saved, fresh):
    root = [fresh]
    Snapshot.of([saved]).restore(root)
    assert repr(root) == repr([saved])


def build():
    """A closure over a buffer, a view of it, generators and containers."""
    buffer, rng, count = np.zeros(4), np.random.default_rng(0), 0
    view, seen, recent, tensor = buffer[2:], Counter(), deque(maxlen=2), torch.from_numpy(buffer)

    def step():
        nonlocal count
        count += 1
        buffer[:] += rng.random(4)
        seen[b"key"] += 1
        recent.append(count)
        return view.tolist(), tensor.tolist(), dict(seen), list(recent)

    return step


def test_closures_views_and_generators_go_on_as_they_would_have():
    first, second = build(), build()
    first(), first()
    Snapshot.of([first]).restore([second])
    assert [second(), second()] == [first(), first()]


def test_a_new_array_keeps_its_order_and_its_sharing():
    array, root = np.asfortranarray(np.arange(6.0).reshape(2, 3)), [None, None]
    Snapshot.of([array, array]).restore(root)
    assert root[0] is root[1] and np.isfortran(root[0]) and (root[0] == array).all()


def test_the_unused_end_of_a_buffer_takes_no_room():
    buffer, root = np.zeros(1 << 20), [Replay(3)]
    buffer[:5] = 1
    snapshot = Snapshot.of([buffer])
    snapshot.restore(root)
    assert snapshot.data.nbytes <= buffer.nbytes / 100 and (root[0] == buffer).all()


def test_what_cannot_be_restored_is_refused():
    with pytest.raises(CannotResume, match="cannot be saved"):
        Snapshot.of([iter([])]).restore([None])
    shared = np.zeros(2)
    with pytest.raises(CannotResume, match="share their memory"):
        Snapshot.of([np.ones(2), np.zeros(2)]).restore([shared, shared[:]])
    foreign = [{"type": "builtins:list", "parts": [[0, [1]]]}, {"type": "pathlib:PosixPath", "parts": []}]
    with pytest.raises(CannotResume, match="cannot be made anew"):
        replace(Snapshot.of([]), graph=json.dumps(foreign).encode()).restore([])
