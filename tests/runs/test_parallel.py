import os
import subprocess
import sys
import time
import traceback
from functools import partial
from pathlib import Path

import calls
import joblib
import psutil
import pytest

from benchmarks.servers import wait_until
from handrail import HandrailError
from handrail.core import threads
from handrail.runs.parallel import fan_out
from handrail.runs.pool import Backend, WorkerDied


def results(given, workers):
    return [done.result for done in sorted(fan_out(given, Backend(workers)))]


@pytest.mark.parametrize("workers", [1, 2])
def test_each_call_gives_its_result_or_its_failure(workers):
    three, refused, broken, four = results([partial(calls.square, x) for x in (3, -1, 13, 4)], workers)
    assert (three, str(refused), four) == (9, "Give a number from 0 up.", 16)
    assert type(refused) is HandrailError and type(broken) is ZeroDivisionError
    assert traceback.extract_tb(broken.__traceback__)[-1].line == "return 1 // (x != 13) * x * x"


def test_an_exception_keeps_its_cause_and_one_that_cannot_be_pickled_its_words():
    odd, locked = results([partial(calls.fail, lock) for lock in (False, True)], 2)
    assert (type(odd), odd.code, type(odd.__cause__)) == (calls.OddError, 7, KeyError)
    assert str(locked) == "OddError: Odd." and traceback.extract_tb(locked.__traceback__)[-1].name == "fail"


@pytest.mark.parametrize("workers", [1, 2])
def test_a_split_call_joins_its_parts_in_order_and_fails_with_any_of_them(workers):
    given = [partial(calls.squares, *xs) for xs in ((5, 1, 3), (), (2, -1))]
    assert list(map(str, results(given, workers))) == ["[25, 1, 9]", "[]", "Give a number from 0 up."]


def test_the_cores_are_divided_among_the_calls_that_run_at_once():
    cores = joblib.cpu_count()
    assert results([calls.n_threads], 2) == [cores]
    assert results([calls.n_threads] * 2, 2) == [max(1, cores // 2)] * 2
    assert threads.available() == cores


def test_a_dead_worker_loses_no_other_call_and_its_own_is_tried_three_times(tmp_path):
    given = [partial(calls.die, times, tmp_path / str(times)) for times in (1, 99)] + [partial(calls.square, 3)]
    once, always, other = results(given, 2)
    assert (once, other) == ("lived", 9)
    assert isinstance(always, WorkerDied) and (tmp_path / "99").read_text() == "xxx"


def test_a_worker_that_has_grown_is_replaced_in_silence_and_loses_no_call(recwarn, caplog):
    results([os.getpid] * 2, 2)
    *grown, three, four = results([calls.grow] * 2 + [partial(calls.square, x) for x in (3, 4)], 2)
    assert (three, four) == (9, 16) and not set(grown) & set(results([os.getpid] * 2, 2))
    assert not recwarn.list and not caplog.records


def test_the_death_of_a_worker_that_replaced_an_idle_one_is_noticed(tmp_path):
    results([os.getpid] * 2, 2)
    grown = results([calls.grow] * 2, 2)
    wait_until(lambda: not any(map(psutil.pid_exists, grown)))
    assert results([partial(calls.die, 1, tmp_path / name) for name in "ab"], 2) == ["lived"] * 2


def test_workers_end_with_a_driver_that_is_killed(tmp_path):
    program = (
        "import calls, functools; from handrail.runs.parallel import *\n"
        f"list(fan_out([functools.partial(calls.linger, {str(tmp_path)!r})] * 2, Backend(2)))"
    )
    with subprocess.Popen([sys.executable, "-c", program], cwd=Path(calls.__file__).parent) as driver:
        while len(list(tmp_path.iterdir())) < 2 and driver.poll() is None:
            time.sleep(0.05)
        workers = [psutil.Process(int(file.name)) for file in tmp_path.iterdir()]
        driver.kill()
    _, left = psutil.wait_procs(workers, timeout=5)
    assert len(workers) == 2 and all(worker.status() == psutil.STATUS_ZOMBIE for worker in left)
