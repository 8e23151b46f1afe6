"""Pieces of work that share one thread. While one waits for the workers, another goes on.

They change only in `pause`, so none needs a lock, and MLflow and Ctrl-C meet one thread as ever.
"""

from collections.abc import Callable, Mapping, Set
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

Key = TypeVar("Key")


class _Turn(greenlet):
    until: Callable[[], bool]
    busy: Mapping[Future, Any] = {}


_under_way: ContextVar[Mapping[Any, _Turn] | None] = ContextVar("under_way", default=None)


def take_turns(work: Callable[[Key], object], needs: Mapping[Key, Set[Key]]) -> None:
    """Call `work` on each key of `needs`, once those that it needs have ended. They start in the order given.

    Of those that can go on from a pause, the one with the longest chain of others behind it does. After an error
    none starts, and those under way end before it is raised.
    """

    @cache
    def chain(key: Key) -> int:
        return 1 + max((chain(later) for later in needs if key in needs[later]), default=0)

    todo, ended, errors = list(needs), set[Key](), list[Exception]()
    turns: dict[Key, _Turn] = {}
    token = _under_way.set(turns)
    try:
        while turns or (todo and not errors):
            if not errors and (due := [key for key in todo if needs[key] <= ended]):
                todo.remove(key := due[0])
                turns[key] = _Turn(partial(work, key))
                turns[key].gr_context = copy_context()
            elif able := [key for key, turn in turns.items() if turn.until()]:
                key = max(able, key=chain)
            else:
                wait(awaited(), return_when=FIRST_COMPLETED)
                continue
            try:
                turns[key].switch()
            except Exception as error:
                errors.append(error)
            if turns[key].dead:
                ended.add(key)
                del turns[key]
    finally:
        for turn in turns.values():  # after Ctrl-C
            turn.throw()
        _under_way.reset(token)
    if errors:
        raise errors[0]


def pause(until: Callable[[], bool], busy: Mapping[Future, Any]) -> None:
    """Let the others go on. `until` may change only as one of the futures that somebody is `busy` with ends."""
    turn = getcurrent()
    if isinstance(turn, _Turn) and turn.parent is not None:
        turn.until, turn.busy = until, busy
        turn.parent.switch()
    elif not until():
        wait(busy, return_when=FIRST_COMPLETED)


def awaited() -> dict[Future, Any]:
    """What all are busy with."""
    return {future: held for turn in (_under_way.get() or {}).values() for future, held in turn.busy.items()}


def idle_others() -> int:
    """How many others have paused to wait for a first worker."""
    return sum(turn is not getcurrent() and not turn.busy for turn in (_under_way.get() or {}).values())
