"""Asking Optuna for a round of trials. Only earlier rounds shape the answers, so a resumed study gets the same."""

import json
import math
from collections.abc import Sequence
from typing import Any

import optuna
import pandas as pd
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    distribution_to_json,
)

from handrail.agents.base import AgentConfig
from handrail.core.seeding import derive_seed
from handrail.experiment.tuning.config import Range, Space, TuningConfig, setting
from handrail.experiment.tuning.study import COMPLETE, UNTUNED, Trial, as_optuna


def _distribution(agent: AgentConfig, key: str, values: Range) -> BaseDistribution:
    if values.choices:  # as text, since Optuna takes no list or mapping for a choice
        return CategoricalDistribution([json.dumps(choice) for choice in values.choices])
    assert values.low is not None and values.high is not None
    if isinstance(setting(agent, key, values.low), int):
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


class Round:
    """The trials `numbers`, drawn by TPE after the `earlier` ones and pruned against their median."""

    def __init__(
        self, config: TuningConfig, space: Space, agent: AgentConfig, earlier: Sequence[Trial], numbers: range
    ) -> None:
        self._space = space
        self._distributions = {key: _distribution(agent, key, r) for key, r in space.items() if r.same_as is None}
        seed = derive_seed(config.sampler_seed, f"round from {numbers.start}")
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=config.random_trials)
        study = as_optuna(earlier, sampler=sampler, pruner=optuna.pruners.MedianPruner(n_startup_trials=0))
        self._asked = {number: study.ask(self._distributions) for number in numbers}
        self._reported = dict.fromkeys(numbers, 0)
        complete = sum(trial.state == COMPLETE and trial.number != UNTUNED for trial in earlier)
        prunes = config.prune_after_trials is not None and complete >= max(1, config.prune_after_trials)
        first = max(1, math.ceil(round(config.prune_from * config.scores, 9)))
        # The points at which the trials pause to be judged. With nothing to prune against, they run in one go.
        self.stops = [*(range(first, config.scores, config.prune_every) if prunes else ()), config.scores]

    def drawn(self, number: int) -> dict[str, Any]:
        """The `values`, `params` and `distributions` of a `Trial`."""
        if number == UNTUNED:
            return {"values": {}, "params": {}, "distributions": {}}
        params = self._asked[number].params
        own = {key: json.loads(value) if isinstance(value, str) else value for key, value in params.items()}
        return {
            "values": {key: own[values.same_as or key] for key, values in self._space.items()},
            "params": params,
            "distributions": {key: distribution_to_json(kind) for key, kind in self._distributions.items()},
        }

    def should_prune(self, number: int, scores: pd.Series) -> bool:
        """`scores` are the trial's so far, by point."""
        if number == UNTUNED:
            return False
        for point, score in scores.iloc[self._reported[number] :].items():
            self._asked[number].report(score, point)
        self._reported[number] = len(scores)
        return self._asked[number].should_prune()
