"""The driver of a study: it draws rounds of trials, has their seeds trained in slices, and prunes between slices."""

import itertools
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from handrail.agents.base import AgentConfig
from handrail.core import progress
from handrail.core.errors import HandrailError
from handrail.experiment.config import TaskConfig
from handrail.experiment.plan import Plan
from handrail.experiment.tuning.config import check_space
from handrail.experiment.tuning.sampling import Round
from handrail.experiment.tuning.slices import Slice, advance
from handrail.experiment.tuning.study import COMPLETE, FAILED, MEANS, PRUNED, TOTALS, UNTUNED, Trial, method_of
from handrail.runs.entries import Entry, Origin
from handrail.runs.fingerprint import digest
from handrail.runs.parallel import fan_out
from handrail.runs.pool import Backend, Failure
from handrail.runs.store import Store

logger = logging.getLogger(__name__)
Listener = Callable[[str, Trial], None]  # is told a study's name, and one of its stored trials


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


@dataclass(frozen=True)
class Search:
    """The study of one method."""

    task_name: str
    task: TaskConfig
    method: str
    sources: Mapping[int, Entry]  # by seed: a filtered method's filters, or an offline one's demonstrations
    origin: Origin
    backend: Backend

    @classmethod
    def of(cls, plan: Plan, method: str, sources: Mapping[int, Entry]) -> "Search":
        settings = [f"agents.{plan.task.method(method).agent}", f"spaces.{method}", "tuning.protocol", "cost_limit"]
        settings += ["evaluation.episodes"] * plan.task.method(method).offline
        code = ["agents", "learning", "shields", "evaluation/score"]
        origin = plan.origin(*sources.values(), settings=settings, code=code)
        return cls(plan.name, plan.task, method, sources, origin, plan.backend)

    @property
    def name(self) -> str:
        """Other settings, inputs or code make another study, in another folder."""
        return f"{self.method}-{digest([self.origin.settings, self.origin.inputs])[:10]}"

    @property
    def _agent(self) -> AgentConfig:
        """Without the task's `tuned` values, so that adopting a study's result does not outdate the study."""
        return self.task.untuned(self.method)

    def run(self, store: Store) -> Iterator[Trial]:
        """Yields the stored trials, and then each new one once it is stored. The caller holds the store's lock."""
        config, label = self.task.tuning, f"{self.task_name} {self.method}"
        studies = {key[0] for key in store if isinstance(key, tuple) and method_of(key[0]) == self.method}
        if others := ", ".join(sorted(studies - {self.name})):
            logger.info("%s: kept but not used, as made with other settings or code: %s", label, others)
        entries = {key[1]: store[key] for key in store if isinstance(key, tuple) and key[0] == self.name}
        trials = {number: Trial.of(entries[number]) for number in sorted(entries)}
        seconds = {number: entry.manifest["seconds"] for number, entry in entries.items()}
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
                    work = partial(advance, task, self.method, seed, self.sources.get(seed), resume, stop, name)
                    calls[number, seed] = work
            keys = list(calls)
            for place, result, _ in fan_out(calls.values(), self.backend):
                number, seed = keys[place]
                if isinstance(result, Failure):
                    faults.append(f"{label}, trial {number} could not be run on seed {seed}: {result.reason}")
                    continue
                slices = running[number][1]
                slices[seed] = result
                if len(slices) == len(config.seeds) and (trial := self._judge(round_, number, slices)):
                    del running[number]
                    yield trial
            if faults:  # not the fault of the values, so nothing is stored against them
                raise HandrailError(f"{faults[0]}\nThe finished trials are kept, and a rerun goes on from them.")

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


@dataclass(frozen=True)
class Searches:
    """What the tuning node returns. Like `Jobs`, it is run by its dataset, which knows what is stored."""

    searches: list[Search]
    listeners: list[Listener] = field(default_factory=list)

    def fill(self, store: Store) -> None:
        with store.lock():
            for search in self.searches:
                for trial in search.run(store):
                    for listener in self.listeners:
                        listener(search.name, trial)
