"""The running half: it encodes each observation once, and hands on to the look-ahead's guard."""

from functools import partial
from typing import Any

import numpy as np

from handrail.core.protocols import Moment, Verdict
from handrail.core.state import Stateful
from handrail.filters.encoded.encoder import EMBEDDING, Encoder
from handrail.filters.encoded.peaks import Peaks


class EncodedGuard(Stateful):
    stateful = ("inner", "history", "columns")

    def __init__(self, encoder: Encoder | Peaks, inner: Any, n_rows: int) -> None:
        self._encoder, self.inner = encoder, inner
        self.history = np.zeros((n_rows, encoder.history), np.float32)
        self.columns = np.zeros((n_rows, len(encoder.passed) + encoder.width), np.float32)
        self._ahead: tuple[np.ndarray, ...] = ()  # what `learn` last saw, and made of it
        for name in ("correct", "levels"):  # the gate asks which of these a guard has
            if hasattr(inner, name):
                setattr(self, name, partial(self._handed_on, name))

    @property
    def scores(self) -> np.ndarray:
        return self.inner.scores

    @property
    def apart(self) -> np.ndarray:
        return self.inner.apart

    def __call__(self, moment: Moment) -> Verdict:
        live, ahead, self._ahead = moment.live, self._ahead, ()
        if ahead and moment.t.all() and not (live > ahead[0]).any() and (ahead[1] == moment.obs).all():
            history, columns = ahead[2:]
        else:
            history, columns = self._next(moment.obs, live, moment.t == 0)
        np.copyto(self.history, history, where=live[:, None])
        np.copyto(self.columns, columns, where=live[:, None])
        return self._handed_on("__call__", moment)

    def learn(
        self, moment: Moment, action: np.ndarray, obs: np.ndarray, violated: np.ndarray, ended: np.ndarray
    ) -> None:
        self._ahead = moment.live.copy(), obs.copy(), *self._next(obs, moment.live, moment.t < 0)
        self._handed_on("learn", moment, action, self._ahead[-1], violated, ended)

    def encoded(self, moment: Moment) -> Moment:
        """The one that was last judged, as the look-ahead sees it."""
        return Moment(self.columns, *moment[1:])

    def _next(self, obs: np.ndarray, live: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The history and the columns, were `obs` seen now."""
        if not live.all():
            obs = np.where(live[:, None], obs, np.float32(0))
        history = embedded = self._encoder.embed(obs)
        if earlier := self._encoder.frames - 1:
            history = np.concatenate([embedded, self.history[:, :-EMBEDDING]], 1)
            if first.any():
                history[first] = np.tile(embedded[first], 1 + earlier)
        return history, self._encoder.columns(obs, history)

    def _handed_on(self, name: str, moment: Moment, *arguments: Any) -> Any:
        return getattr(self.inner, name)(self.encoded(moment), *arguments)
