"""The inner look-ahead's guesses and reasons, in the observation's own columns."""

from typing import Any

import numpy as np

from handrail.core.protocols import Moment
from handrail.filters.insight import Insight, Reason
from handrail.filters.lookahead.insight import LookaheadInsight


class EncodedInsight(Insight):
    def __init__(self, model: Any, guard: Any) -> None:
        super().__init__(model, guard)
        self._inner, self._passed = LookaheadInsight(model.inner, guard.inner), model.encoder.passed.tolist()
        self._inner.name = self._inner_name  # type: ignore[method-assign]

    @property
    def typical(self) -> np.ndarray:
        return self.model.samples[0]

    def expected(self, moment: Moment) -> np.ndarray:
        """The model foresees only the passed columns. The others are held."""
        obs = moment.obs[0].copy()
        obs[self._passed] = self._inner.expected(self.guard.encoded(moment))[: len(self._passed)]
        return obs

    def fallback(self, moment: Moment) -> np.ndarray:
        return self._inner.fallback(self.guard.encoded(moment))

    def why(self, moment: Moment, proposed: np.ndarray, *, unfamiliar: bool) -> Reason:
        reason = self._inner.why(self.guard.encoded(moment), proposed, unfamiliar=unfamiliar)
        if reason.column is not None and reason.column < len(self._passed):
            return reason._replace(column=self._passed[reason.column])
        return reason._replace(column=None, limit=None)

    def _inner_name(self, column: int) -> str:
        latent = column - len(self._passed)
        return self.name(self._passed[column]) if latent < 0 else self.model.encoder.name(latent)
