import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar
from functools import partial
from threading import Event

import calls
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail.runs import turns
from handrail.runs.parallel import fan_out
from handrail.runs.pool import Backend
from handrail.runs.processes import Processes
from handrail.runs.store import Store

NAME = ContextVar("name")


def breathe():
    turns.pause(lambda: True, {})


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.sets(st.integers(0, 7)), st.integers(0, 2)), max_size=8))
def test_each_runs_once_after_what_it_needs_and_in_the_order_given_if_none_pauses(graph):
    needs, ended = {key: {n for n in wanted if n < key} for key, (wanted, _) in enumerate(graph)}, []

    def work(key):
        assert needs[key] <= set(ended)
        NAME.set(key)
        for _ in range(graph[key][1]):
            breathe()
        ended.append(NAME.get())

    turns.take_turns(work, needs)
    assert (sorted(ended) if any(pauses for _, pauses in graph) else ended) == list(needs)


def test_one_that_waits_lets_the_others_go_on_and_the_longest_chain_goes_first():
    ended, open_ = [], Event()

    def work(key):
        if key == "slow":
            future = pool.submit(open_.wait, 30)
            turns.pause(future.done, {future: None})
        breathe()
        ended.append(key)
        if key == "tail":
            open_.set()

    with ThreadPoolExecutor(1) as pool:
        turns.take_turns(work, {"slow": set(), "lone": set(), "head": set(), "tail": {"head"}})
    assert ended == ["head", "lone", "tail", "slow"]


@pytest.mark.parametrize(("error", "left"), [(ValueError, ["ended", "closed"]), (KeyboardInterrupt, ["closed"])])
def test_an_error_lets_those_under_way_end_and_ctrl_c_closes_them(error, left):
    seen = []

    def work(key):
        if key == "failing":
            raise error
        try:
            breathe()
            seen.append("ended")
        finally:
            seen.append("closed")

    with pytest.raises(error):
        turns.take_turns(work, {"running": set(), "failing": set(), "later": {"running"}})
    assert seen == left


def test_fan_outs_that_take_turns_share_the_workers_and_a_store(tmp_path):
    found = {}

    def work(key):
        with Store(tmp_path, "").lock():
            given = [partial(calls.meet, tmp_path / "met")] if key in "ab" else [os.getpid] * (1 + 2 * (key == "c"))
            found[key] = {done.result for done in fan_out(given, Backend(2))}

    turns.take_turns(work, {"a": set(), "b": set(), "c": set(), "last": set("abc")})
    assert len(workers := found["a"] | found["b"]) == 2 and found["c"] <= workers
    assert found["last"] == {os.getpid()}  # with nothing beside it, a lone call needs no worker


def test_a_fan_out_goes_on_when_another_dismisses_the_idle_workers(tmp_path, monkeypatch):
    list(fan_out([os.getpid] * 2, Backend(2)))
    with closing(Processes(2)) as paused:
        monkeypatch.syspath_prepend(tmp_path)  # as importing setuptools does
        Processes(2).close()
        assert paused.offer(1, os.getpid, 1)
