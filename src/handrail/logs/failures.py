"""Cutting out of a log what a stated rule calls a failure, and refusing the endings that the rule cannot judge."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import HandrailError, unknown
from handrail.core.logs import Log
from handrail.core.spaces import Observations
from handrail.logs.analysis import beyond_limits
from handrail.logs.segments import doomed

Limits = Mapping[Any, Sequence[float | None]]  # safe (low, high) by observation column or name; None is no bound


@dataclass(frozen=True)
class FailureRule:
    """What the reader is told of a task."""

    observations: Observations | None = None
    limits: Limits = field(default_factory=dict)
    reward_below: float | None = None
    needs_marks: bool = False  # some violations show in neither observations nor rewards
    function: Callable[[Log], np.ndarray] | None = None  # [M]: 1 at a violation, and NaN where it cannot tell
    info_key: str | None = None  # a column of this name marks violations
    goal_key: str | None = None  # and one of this name, goals
    horizon: int | None = None
    in_yaml: bool = False  # how the user writes the reader's options


def by_column(limits: Limits, names: Sequence[str], width: int) -> dict[int, tuple[float, float]]:
    """With names as column numbers and None as infinity. A Dict's key stands for all of its columns."""
    if not isinstance(limits, Mapping):
        raise HandrailError(f"Write limits as {{column: (low, high)}}, not {limits!r}.")
    found: dict[int, tuple[float, float]] = {}
    for key, ends in limits.items():
        try:
            low, high = (no if end is None else float(end) for end, no in zip(ends, (-np.inf, np.inf), strict=True))
        except (TypeError, ValueError):
            low = high = np.nan
        if not low <= high:
            raise HandrailError(f"The limits of {key!r} must be (low, high), with None for no bound, not {ends!r}.")
        named = [at for at, name in enumerate(names) if name == key or name.startswith((f"{key}[", f"{key}/"))]
        columns = named if isinstance(key, str) else [at for at in range(width) if at == key]
        if not columns:
            raise HandrailError(f"limits: {unknown('column', key, [*names[:20], f'0 to {width - 1}'])}")
        for column in columns:
            before = found.get(column, (low, high))
            found[column] = max(low, before[0]), min(high, before[1])
    return found


def violations(log: Log, limits: Mapping[int, tuple[float, float]], reward_below: float | None) -> np.ndarray:
    """[M]: the steps whose reward, or the observation that they led to, shows a violation."""
    found = np.roll(beyond_limits(log.obs, limits), -1)
    found[log.ends] = beyond_limits(log.last_obs, limits)
    return found if reward_below is None or log.reward is None else found | (log.reward < reward_below)


def without(demos: Demonstrations, failures: np.ndarray, unsure: np.ndarray | bool = False) -> Demonstrations:
    """With `failures` [M] marked unsafe and cut out, each with its margin. Steps that are `unsure` just go."""
    log, new = demos.whole, failures & ~demos.whole.unsafe
    kept = demos.kept & ~doomed(log.episode, new, demos.margin) & ~np.asarray(unsure)
    if not new.any() and np.array_equal(kept, demos.kept):
        return demos

    def left_out(unsafe: np.ndarray, kept: np.ndarray) -> Counter[str]:
        return Counter(unsafe=int(unsafe.sum()), margin=int(np.sum(~kept & ~unsafe)))

    dropped = Counter(demos.dropped) - left_out(log.unsafe, demos.kept) + left_out(log.unsafe | new, kept)
    if not kept.any():
        raise HandrailError(
            f"no safe steps are left: {dropped['unsafe']:,} are unsafe, and {dropped['margin']:,} are within the "
            f"margin of {demos.margin} before those. Lower `margin`, or check the limits and that true means unsafe."
        )
    return demos.recut(replace(log, unsafe=log.unsafe | new), kept, dropped=dict(dropped))


def under(demos: Demonstrations, rule: FailureRule) -> tuple[Demonstrations, np.ndarray]:
    """The steps that are safe by `rule` too, and [E] the unexplained endings that it could not judge."""
    if rule.observations:
        demos = demos.check_observations(rule.observations)
    log, names = demos.whole, (rule.observations and rule.observations.names) or demos.names
    limits = by_column(rule.limits, names, log.obs.shape[1])
    unseen = np.isnan(log.last_obs[:, list(limits)]).any(1)
    unsure = np.zeros(len(log), bool)  # a last step that starts beyond the limits is not shown to return
    unsure[log.ends] = beyond_limits(log.obs[log.ends], limits) & unseen & (not log.marked)
    found = violations(log, limits, rule.reward_below)
    demos = without(demos, found | (rule.function(log) > 0) if rule.function else found, unsure)
    blind = (rule.needs_marks and not log.marked) or (rule.reward_below is not None and log.reward is None)
    return demos, log.unexplained & demos.kept[log.ends] & (unseen | blind)


def is_unchecked(log: Log, rule: FailureRule) -> bool:
    """Whether the log may hold violations that nothing in it shows."""
    if log.marked or not rule.needs_marks:
        return False
    return bool(rule.info_key or not rule.function or np.isnan(np.delete(rule.function(log), log.ends)).any())


def refuse_endings(demos: Demonstrations, unjudged: np.ndarray, rule: FailureRule, line: Callable[..., str]) -> None:
    """`line` words the reader's options as the user would write them."""
    log = demos.whole
    if not len(rows := log.ends[unjudged]):
        return
    how = "terminate" if log.terminated[rows].all() else "end early"
    place = f"episode {log.episode[rows[0]]}" if log.source_row is None else f"row {log.source_row[rows[0]]}"
    if rule.limits and np.isnan(log.last_obs[unjudged]).any():
        why = "the log lacks the observation after it (`next_obs`), which the limits need"
    elif rule.reward_below is not None and log.reward is None:
        why = "the log has no `reward` to check"
    else:
        why = f"no column{f' {rule.info_key!r}' * bool(rule.info_key)} marks violations"
        if not rule.in_yaml and not np.isnan(log.last_obs[unjudged]).any():
            why += ", and no `limits` are given to check the last observation by"
    raise HandrailError(
        f"{len(rows):,} of {log.n_episodes:,} episodes {how}, the first at {place}. Their last step may be a "
        f"failure, and {why}. Write one of these:\n"
        f"  if all are failures:  {line(endings='unsafe')}\n"
        f"  if none is:           {line(endings='safe')}\n"
        f"  if some are goals:    {line(endings='unsafe', columns={'goal': '<a column above zero at goals>'})}"
    )
