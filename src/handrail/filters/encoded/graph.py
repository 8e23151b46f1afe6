"""The encoder as a graph, ahead of the look-ahead's."""

from typing import Any

import numpy as np

from handrail.core.config import import_named
from handrail.filters.encoded.encoder import EMBEDDING
from handrail.filters.export.gate import Part, Seen
from handrail.filters.export.graph import Graph, Value


class EncodedPart(Part):
    def __init__(self, graph: Graph, model: Any) -> None:
        super().__init__(graph, model)
        self._encoder, self._inner = model.encoder, import_named(model.inner.graph)(graph, model.inner)
        self._columns = graph.recall(1, len(model.inner.observations))

    def example(self, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self.model.samples).astype(float)

    def expected(self, last: Seen) -> Value:
        if not len(passed := self._encoder.passed):
            return last.obs
        foreseen = self._inner.expected(last._replace(obs=self._columns))
        return self.graph.ScatterElements(last.obs, passed[None], foreseen[:, : len(passed)], axis=1)

    def see(self, last: Seen, now: Seen) -> None:
        g, encoder = self.graph, self._encoder
        history = embedded = encoder.embed(now.obs, g.Relu)
        if earlier := encoder.frames - 1:
            older = g.recall(1, earlier * EMBEDDING)
            history = g.join([embedded, g.Where(now.t > 0, older, g.Tile(embedded, [1, earlier]))])
            g.keep(older, history[:, :-EMBEDDING])
        columns = encoder.latent(history, g.Relu)
        self._now = g.join([now.obs[:, encoder.passed], columns]) if len(encoder.passed) else columns
        g.keep(self._columns, self._now)
        self._inner.see(last._replace(obs=self._columns), now._replace(obs=self._now))
        self.apart, self.scores = self._inner.apart, self._inner.scores

    def fallback(self, now: Seen) -> Value:
        return self._inner.fallback(now._replace(obs=self._now))

    def mask(self, wanted: Value | None = None, *, ranked: bool = False) -> tuple[Value, Value]:
        return self._inner.mask(wanted, ranked=ranked)

    def correct(self, point: Value) -> Value:
        return self._inner.correct(point)
