"""A study: it draws rounds of trials, has their seeds trained in slices, and prunes between slices."""

import itertools
import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from handrail.core import progress
from handrail.core.errors import HandrailError
from handrail.core.files import digest
from handrail.experiment.config import TaskConfig
from handrail.experiment.plan import Plan
from handrail.experiment.tuning.config import check_space
from handrail.experiment.tuning.sampling import Round
from handrail.experiment.tuning.slices import Slice, advance
from handrail.experiment.tuning.study import COMPLETE, FAILED, MEANS, PRUNED, TOTALS, UNTUNED, Trial, method_of
from handrail.runs.parallel import fan_out
from handrail.runs.store import Store, as_one

logger = logging.getLogger(__name__)


def check(plan: Plan) -> None:
    """Find now what would otherwise fail after long work."""
    plan.check()
    for method in plan.methods:
        where = f"{plan.name}.tuning.spaces.{method}"
        if not plan.task.spaces[method]:
            raise HandrailError(
                f"{where}: Every range is dropped, or the agent has none. Give one, or tune other methods."
            )
        check_space(plan.task.spaces[method], plan.task.untuned(method), where)


class Search:
    """The study of one method. `stores` hold the demonstrations and then the filters, for one that needs them."""

    def __init__(self, plan: Plan, method: str, *stores: Store) -> None:
        self.task, self.method, self._plan, kind = plan.task, method, plan, plan.task.method(method)
        self._sources = {
            seed: (
                plan.filter_for(method, seed, *stores[1:]) if kind.filter else None,
                plan.need(stores[0], seed) if kind.reads_log else None,
            )
            for seed in plan.task.tuning.seeds
        }
        inputs = [entry for entries in self._sources.values() for entry in entries if entry]
        if failed := [f"{entry.name}: {entry.failure}" for entry in inputs if entry.failure]:
            raise HandrailError(f"{plan.name}: tuning {method} needs every one of its seeds. {failed[0]}")
        # Without the task's `tuned` values, so that adopting a study's result does not outdate the study.
        self._agent = plan.task.untuned(method)
        settings = [f"agents.{kind.agent}", f"spaces.{method}", "tuning.protocol", "cost_limit"]
        settings += ["evaluation.episodes"] * kind.offline
        self.origin = plan.origin(*inputs, settings=settings, uses=[self])
        # Other settings, inputs or code make another study, in another folder.
        self.name = f"{method}-{digest([self.origin.settings, self.origin.inputs])[:10]}"

    def run(self, store: Store) -> Iterator[Trial]:
        """Yields the stored trials, and then each new one once it is stored."""
        with store.lock():
            yield from self._rounds(store)

    def _rounds(self, store: Store) -> Iterator[Trial]:
        config, label = self.task.tuning, f"{self._plan.name} {self.method}"
        studies = {key[0] for key in store if isinstance(key, tuple) and method_of(key[0]) == self.method}
        if others := ", ".join(sorted(studies - {self.name})):
            logger.info("%s: kept but not used, as made with other settings or code: %s", label, others)
        entries = {key[1]: store[key] for key in store if isinstance(key, tuple) and key[0] == self.name}
        trials = {number: Trial.of(entries[number]) for number in sorted(entries)}
        seconds = self.seconds = {number: entry.manifest["seconds"] for number, entry in entries.items()}
        logger.info("%s: the study %s has %d finished trials", label, self.name, len(trials))
        yield from list(trials.values())
        hours = 0.0
        for first in itertools.count(1, config.round_size):
            end = first + config.round_size
            drawn = range(first, min(end, config.trials + 1) if config.trials else end)
            if not drawn:
                return
            numbers = [UNTUNED] * (config.untuned and first == 1) + list(drawn)
            due = [number for number in numbers if number not in trials]
            if due == numbers and config.timeout_hours and hours >= config.timeout_hours:
                logger.info("%s: no more trials, after %.3g hours. Raise tuning.timeout_hours to go on.", label, hours)
                return
            if due:
                start, earlier = time.monotonic(), [trials[number] for number in range(1, first)]
                round_ = Round(config, self.task.spaces[self.method], self._agent, earlier, drawn)
                for trial in self._play(round_, due, label):
                    trials[trial.number], seconds[trial.number] = trial, time.monotonic() - start
                    store.put((self.name, trial.number), trial.outcome(), self.origin, seconds[trial.number])
                    progress.clear()
                    verdict = trial.reason or f"score {trial.final['score']:,.6g}"
                    logger.info("%s: stored trial %d, %s: %s", label, trial.number, trial.state, verdict)
                    yield trial
            hours += max(seconds[number] for number in numbers) / 3600

    def _play(self, round_: Round, due: list[int], label: str) -> Iterator[Trial]:
        """Yields each trial as it ends."""
        config = self.task.tuning
        budget = self._agent.budget(config.budget_share)
        running: dict[int, tuple[TaskConfig, dict[int, Slice]]] = {}
        for number in due:
            task = self.task.model_copy(update={"tuned": {self.method: round_.drawn(number)["values"] | budget}})
            try:
                task.agent(self.method)
                running[number] = task, {}
            except HandrailError as error:  # each value passed alone, but not with the others
                yield replace(self._trial(round_, number, {}), state=FAILED, reason=str(error))
        faults = []
        for stop in [config.scores] if self.task.method(self.method).offline else round_.stops:
            calls = {}
            for (number, (task, slices)), seed in itertools.product(running.items(), config.seeds):
                if seed not in slices or slices[seed].checkpoint:
                    resume = slices.pop(seed).checkpoint if seed in slices else None
                    name = f"{label}, trial {number}, seed {seed}"
                    work = partial(advance, task, self.method, seed, *self._sources[seed], resume, stop, name)
                    calls[number, seed] = work
            keys = list(calls)
            for place, result, _ in fan_out(calls.values(), self._plan.backend):
                number, seed = keys[place]
                if isinstance(result, Exception):
                    faults.append(HandrailError(f"{label}, trial {number} could not be run on seed {seed}: {result}"))
                    faults[-1].__cause__ = result
                    continue
                slices = running[number][1]
                slices[seed] = result
                if len(slices) == len(config.seeds) and (trial := self._judge(round_, number, slices)):
                    del running[number]
                    yield trial
            if faults:  # not the fault of the values, so nothing is stored against them
                raise as_one([faults[0], HandrailError("The finished trials are kept, and a rerun goes on from them.")])

    def _judge(self, round_: Round, number: int, slices: Mapping[int, Slice]) -> Trial | None:
        """None if the trial is to go on."""
        trial = self._trial(round_, number, slices)
        if diverged := [f"Seed {seed}: {slices[seed].diverged}" for seed in sorted(slices) if slices[seed].diverged]:
            return replace(trial, state=FAILED, reason=" ".join(diverged))
        if any(part.checkpoint for part in slices.values()):
            return replace(trial, state=PRUNED) if round_.should_prune(number, trial.curve.score) else None
        if not np.isfinite(trial.final["score"]):
            return replace(trial, state=FAILED, reason="A seed finished no episode. Raise tuning.budget_share.")
        return trial

    def _trial(self, round_: Round, number: int, slices: Mapping[int, Slice]) -> Trial:
        scores = pd.DataFrame(columns=["point", *MEANS, "seed"], dtype=float)
        if slices:
            scores = pd.concat([slices[seed].scores.assign(seed=seed) for seed in sorted(slices)], ignore_index=True)
        totals = pd.DataFrame([{"seed": s, **slices[s].totals} for s in sorted(slices)], columns=["seed", *TOTALS])
        settings: dict[str, Any] = {"agent": self._agent.model_dump(mode="json"), "tuning": self.task.tuning.protocol}
        return Trial(number, COMPLETE, "", **round_.drawn(number), settings=settings, scores=scores, totals=totals)
