"""A frozen encoder from the log, or its scans' peaks, and a look-ahead on its columns that goes on learning."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any, Self

import numpy as np
import torch

from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import HandrailError
from handrail.core.logs import Log
from handrail.core.pixels import WIDE, Pixels
from handrail.core.protocols import Guard
from handrail.core.seeding import derive_seed
from handrail.core.spaces import Observations, images, numbered_parts
from handrail.core.state import State
from handrail.filters.base import FilterSpec, StoredFilter
from handrail.filters.encoded.choices import Choices
from handrail.filters.encoded.encoder import EMBEDDING, Encoder, Stem
from handrail.filters.encoded.guard import EncodedGuard
from handrail.filters.encoded.peaks import Peaks, Scan, peaks_of
from handrail.filters.encoded.stems import stems_for
from handrail.filters.encoded.training import FRAMES, Examples, embeddings, trained
from handrail.filters.lookahead.controller import answers
from handrail.filters.lookahead.filter import MAX_COLUMNS, Lookahead, LookaheadConfig, refuse_if_short
from handrail.filters.lookahead.rehearsal import Rehearsal
from handrail.learning.determinism import reproducible

_MOST_LIMITED, _MOST_BESIDE = 56, 32  # columns that pass: with limits; and in all, with the small parts of a Dict
_QUESTIONS, _SAMPLE = 50_000, 8192


class EncodedConfig(LookaheadConfig):
    type: str = "encoded"

    def unmet(self, spec: FilterSpec) -> str | None:
        if not len(spec.observations.numeric) or len(spec.observations) <= MAX_COLUMNS:
            return f"an observation of over {MAX_COLUMNS} columns, some of them numbers"
        if len(_limited(spec)) > _MOST_LIMITED:
            return f"limits on at most {_MOST_LIMITED} columns"
        return super().unmet(replace(spec, observations=Observations((0,), (0,))))


class _InnerConfig(LookaheadConfig):
    passed: int = 0  # how many of its columns are the observation's own
    peaks: bool = False
    lags: bool = True


class _Inner(Lookahead):
    def _take_in(self, log: Log, kept: np.ndarray) -> np.ndarray:
        """No failure is put down to an encoder's output. It errs most in just such scenes, on any of them."""
        safe = super()._take_in(log, kept)
        self._edges.harmless[self._edges.column >= self.config.passed] = np.inf
        return safe

    @property
    def _lags(self) -> bool:
        return self.config.lags

    def _trust(self, rehearsal: Rehearsal, limited: list[int]) -> tuple[bool, bool]:
        """A clone that sees only peaks cannot replay the log however good the model, so that is no test of it."""
        return (True, True) if self.config.peaks else super()._trust(rehearsal, limited)


class Encoded(StoredFilter):
    """The look-ahead, behind an encoder that turns images or a wide observation into a few columns."""

    Settings = EncodedConfig
    insight = "handrail.filters.encoded.insight:EncodedInsight"
    graph = "handrail.filters.encoded.graph:EncodedPart"
    samples: np.ndarray  # a few logged observations, for a loop that has lost its first and for checking an export
    encoder: Encoder | Peaks
    inner: Lookahead

    def __init__(self, config: EncodedConfig, spec: FilterSpec) -> None:
        super().__init__(config, spec)
        self.actions = spec.actions.whole()

    @classmethod
    def fit(
        cls,
        log: Demonstrations,
        spec: FilterSpec,
        config: EncodedConfig,
        seed: int,
        controller: Callable[[Any], Any] | None = None,
    ) -> Self:
        self, log = cls(config, spec), log.check(spec.observations, spec.actions, annotations=False, pixels=True)
        refuse_if_short(log)
        _refuse_other_shapes(log.obs, spec)
        whole, choices, rng = log.whole, Choices(self.actions), np.random.default_rng(derive_seed(seed, "encoder"))
        position = np.arange(len(whole)) - np.append(0, whole.ends + 1)[whole.episode]
        taken, found = choices.targets(whole.action), images_in(spec)
        sample = log.obs[rng.permutation(len(log))[:_SAMPLE]]
        self.samples = np.asarray(sample[:8], np.float32)
        if not found and (peaks := peaks_of(whole, taken, log.kept, _limited(spec))):
            self.encoder = peaks
            obs, last = (peaks.columns(each, embeddings(peaks, each)) for each in (whole.obs, whole.last_obs))
            narrow = Demonstrations.cut(replace(whole, obs=obs, last_obs=last), log.kept)
            self.inner = _Inner.fit(narrow, *self._inner_terms(), seed)
            return self
        examples = Examples(whole.obs, position, taken, taken, np.flatnonzero(log.kept))
        if asked := controller or config.fallback:
            rows, lesson = np.sort(rng.permutation(len(whole))[:_QUESTIONS]), taken.copy()
            lesson[rows] = choices.targets(answers(asked, whole.obs[rows], spec))
            examples = examples._replace(lesson=lesson, safe=rows)
        with reproducible(0), torch.inference_mode(False), torch.enable_grad():
            stems = stems_for(sample, found, rng)
            frames = FRAMES if found and not asked else 1
            self.encoder, embedded = trained(examples, stems, _passed(spec), choices, frames, rng)
            narrow = Demonstrations.cut(self._encoded(whole, examples, embedded), log.kept)
        first = len(self.encoder.passed)
        self.inner = _Inner.fit(
            narrow, *self._inner_terms(), seed, lambda row: choices.action(row[first : first + choices.width])
        )
        return self

    def start(self, n_rows: int) -> Guard:
        return EncodedGuard(self.encoder, self.inner.start(n_rows), n_rows)

    @property
    def horizon(self) -> int:
        return self.inner.horizon

    @property
    def steps(self) -> int:
        return self.inner.steps

    @property
    def violations(self) -> int:
        return self.inner.violations

    @property
    def needs_cost(self) -> bool:
        return self.inner.needs_cost

    def __repr__(self) -> str:
        return f"Encoded({len(self.observations):,} columns as {len(self.inner.observations)}, for {self.inner!r})"

    def state_dict(self) -> State:
        encoder = [self.encoder.passed, list(map(tuple, self.encoder[1])), *self.encoder[2:]]
        return {"encoder": encoder, "samples": self.samples, "inner": self.inner.state_dict()}

    def load_state_dict(self, state: State) -> None:
        passed, parts, *rest = state["encoder"]
        kinds: Any = (Peaks, Scan) if len(rest) == 1 else (Encoder, Stem)
        kind, part = kinds
        self.encoder, self.samples = kind(passed, [part(*each) for each in parts], *rest), state["samples"]
        if not hasattr(self, "inner"):  # guards may hold it already
            self.inner = _Inner(*self._inner_terms()[::-1])
        self.inner.load_state_dict(state["inner"])

    def _encoded(self, log: Log, examples: Examples, embedded: np.ndarray) -> Log:
        encoder = self.encoder
        history = embedded[examples.windows(np.arange(len(log)), encoder.frames)].reshape(len(log), -1)
        last = np.hstack([embeddings(encoder, log.last_obs), history[log.ends, :-EMBEDDING]])
        return replace(log, obs=encoder.columns(log.obs, history), last_obs=encoder.columns(log.last_obs, last))

    def _inner_terms(self) -> tuple[FilterSpec, LookaheadConfig]:
        passed, latent, outer = self.encoder.passed.tolist(), [0] * self.encoder.width, self.observations
        sizes, starts = ((*(each[c] for c in passed), *latent) for each in (outer.sizes, outer.starts))
        limits = {passed.index(column): self.spec.limits[column] for column in _limited(self.spec)}
        limits |= {len(passed) + output: ends for output, ends in self.encoder.limits.items()}
        spec = FilterSpec(Observations(sizes, starts), self.spec.actions, limits)
        peaks = {"peaks": True, "lags": self.encoder.lags} if isinstance(self.encoder, Peaks) else {}
        return spec, _InnerConfig(budget=self.config.budget, passed=len(passed), **peaks)


def images_in(spec: FilterSpec) -> list[np.ndarray]:
    return [] if spec.observation_space is None else images(spec.observation_space)


def _limited(spec: FilterSpec) -> list[int]:
    return [column for column, ends in spec.limits.items() if np.isfinite(ends).any()]


def _passed(spec: FilterSpec) -> np.ndarray:
    """The columns with limits, then whole parts of the observation, smallest first, while they are few."""
    passed, parts = (
        set(_limited(spec)),
        [] if spec.observation_space is None else numbered_parts(spec.observation_space),
    )
    for columns in sorted((columns.ravel().tolist() for _, columns in parts), key=len):
        passed = more if len(more := passed.union(columns)) <= _MOST_BESIDE else passed
    return np.array(sorted(passed), np.int64)


def _refuse_other_shapes(obs: Any, spec: FilterSpec) -> None:
    """Channels first and channels last have the same number of columns, and nothing else would tell them apart."""
    if isinstance(obs, Pixels) and spec.observation_space is not None:
        shapes = [
            columns.squeeze().shape for _, columns in numbered_parts(spec.observation_space) if columns.size >= WIDE
        ]
        for logged in (tuple(side for side in part.shape[1:] if side > 1) for part in obs.parts):
            if logged[1:] and logged not in shapes and any(x[1:] and prod(x) == prod(logged) for x in shapes):
                raise HandrailError(
                    f"The log's images have the shape {logged}, and the observation space is "
                    f"{spec.observation_space}. Transpose the log's, or give the space that they were logged in."
                )
