"""The Safety Transformer: a network, a sense of what is familiar, and a threshold."""

import copy
import hashlib
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
import torch
from gymnasium import Space
from scipy.special import softmax

from handrail.core.actions import MAX_ACTIONS, Actions
from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import HandrailError
from handrail.core.files import load_model, save_model
from handrail.core.protocols import Guard, Moment, Redraw, Verdict
from handrail.core.seeding import derive_seed
from handrail.core.spaces import Observations
from handrail.core.state import Names, Stateful
from handrail.filters.deployable import Deployable
from handrail.filters.transformer.bins import Bins
from handrail.filters.transformer.config import ScoreRule, ThresholdConfig, TransformerConfig
from handrail.filters.transformer.evidence import is_thin
from handrail.filters.transformer.examples import CALIBRATION, Examples, split
from handrail.filters.transformer.familiarity import Familiarity, HistorySummaries
from handrail.filters.transformer.fit import Fitted, fit
from handrail.filters.transformer.kv_cache import CachedNetwork
from handrail.filters.transformer.model import Network
from handrail.filters.transformer.threshold import SetBy, Threshold, from_held_out
from handrail.filters.transformer.tokens import Tokenizer
from handrail.learning.determinism import reproducible
from handrail.learning.devices import find_device, on_device
from handrail.logs.analysis import signatures
from handrail.logs.read import read_demonstrations

FORMAT_VERSION = 3
Logs: TypeAlias = Demonstrations | pd.DataFrame | str | Path


@dataclass(frozen=True, eq=False, repr=False)
class SafetyTransformer(Stateful, Deployable):
    """An action filter learned from safe demonstrations. Immutable: methods return changed copies.

    `config` has its settings, with every "auto" resolved, and `threshold` what calibration found. On a Box it has
    `bins` for each dimension or, if a grid was stated, the cells of `actions`.
    """

    FILE: ClassVar = "filter.safetensors"
    stateful = ()  # it is always frozen
    insight = "handrail.filters.transformer.insight:TransformerInsight"
    graph = "handrail.filters.transformer.graph:TransformerPart"

    fitted: Fitted
    actions: Actions
    familiarity: Familiarity
    threshold: Threshold | None  # None until calibrated
    seed: int
    trained_on: str  # a digest of the demonstrations
    learned: np.ndarray  # a hash of each episode that training saw any of
    bins: Bins | None = None  # of a Box with no stated grid, which `actions` then leaves whole
    dosing: dict[str, Any] | None = None  # as in `FilterSpec`

    @classmethod
    def fit(cls, demos: Logs, observation_space: Space, action_space: Space, seed: int = 0, **settings: Any) -> Self:
        """Train and calibrate. `demos` are Demonstrations, a DataFrame or a path.

        `settings` are fields of `TransformerConfig` and `ThresholdConfig`, in `handrail.filters.transformer.config`.
        Too small a log is refused. Episodes that were cut short are not, though they cannot vouch for long ones.
        """
        calibration = {key: settings.pop(key) for key in ThresholdConfig.model_fields if key in settings}
        ThresholdConfig.parse(calibration)
        config, demos = TransformerConfig.parse(settings), _read(demos)
        observations = Observations.of(observation_space)
        actions = Actions.of(action_space, cells=1)
        return cls.train(demos, observations, actions, config, seed).calibrate(demos, **calibration)

    @classmethod
    def train(
        cls,
        demos: Demonstrations,
        observations: Observations,
        actions: Actions,
        config: TransformerConfig,
        seed: int,
    ) -> Self:
        """The first half of `fit`: weights, and no threshold yet."""
        find_device(config.device)
        demos = demos.check(observations, actions, annotations=not actions.edges)
        if demos.allowed is not None and actions.edges:
            raise HandrailError("allowed_* columns need Discrete actions. Leave them out for any other.")
        actions, bins = _cut(actions, demos, config)
        fitted = fit(demos, observations, actions, config, seed, bins)
        usable = split(demos, config, seed)[0] != CALIBRATION
        summaries = _inputs(fitted, actions, demos)[2]
        rng = np.random.default_rng(derive_seed(seed, "landmarks"))
        familiarity = Familiarity.fit(fitted.tokenizer, demos.obs[usable], summaries[usable], rng)
        learned = _hashes(demos)[np.unique(demos.episode[usable])]
        return cls(fitted, actions, familiarity, None, seed, _digest(demos), learned, bins)

    def calibrate(self, demos: Logs, **settings: Any) -> Self:
        """Set the threshold from demonstrations that training did not see; see `ThresholdConfig`.

        Given those that it was fitted on, it uses the part that `fit` held out. Of any others, it leaves out the
        episodes that it learned from.
        """
        config, demos = ThresholdConfig.parse(settings), _read(demos).matched(self.observations)
        if _digest(demos) == self.trained_on:
            part, unit = split(demos, self.config, self.seed)
            held_out = part == CALIBRATION
        else:
            held_out, unit = ~np.isin(_hashes(demos), self.learned)[demos.episode], demos.episode
        if not held_out.any():
            raise HandrailError("The filter learned from all of these episodes. Give its whole log, or new episodes.")
        logits, summaries = self._encode(demos, held_out)
        if self.fitted.targets == "annotated" and demos.allowed is not None:
            safe = demos.allowed[held_out]
        else:  # on bins, each dimension of a step counts as an action
            logits, taken = (
                logits.reshape(-1, logits.shape[-1]),
                (self.bins or self.actions).index(demos.action[held_out]),
            )
            safe = taken.reshape(-1, 1) == np.arange(logits.shape[1])
        unit = unit[held_out].repeat(len(safe) // len(summaries))
        radius = self.familiarity.radius(summaries, config.familiar_share) if config.familiar_share else None
        threshold = from_held_out(logits, safe, unit, config, radius, thin=is_thin(demos), binned=bool(self.bins))
        return replace(self, threshold=threshold)

    def with_threshold(self, value: float, rule: ScoreRule | None = None, *, set_by: SetBy | None = "hand") -> Self:
        """A threshold set by hand, on p / max p ("relative") or on p ("absolute"). A higher one blocks more."""
        old = self.require_threshold()
        new = {"rule": rule or old.rule, "value": value, "radius": old.radius, "set_by": set_by}
        return replace(self, threshold=Threshold.parse(new))

    def with_device(self, device: str) -> Self:
        """To encode whole logs elsewhere. A loaded filter's device is `auto`; masks during a rollout use the CPU."""
        config = TransformerConfig.parse(self.config.model_dump() | {"device": device})
        find_device(config.device)
        return replace(self, fitted=replace(self.fitted, config=config))

    def probabilities(self, demos: Logs) -> np.ndarray:
        """[N, A], or [N, dims, bins]: the distribution over actions at each logged step, given the steps before it."""
        demos = _read(demos).matched(self.observations)
        return softmax(self._encode(demos, np.ones(len(demos), bool))[0], -1)

    def decisions(self, demos: Logs) -> Verdict:
        """What the filter would have allowed at each logged step: actions [N, A], or bins [N, dims, bins]."""
        demos = _read(demos).matched(self.observations)
        logits, summaries = self._encode(demos, np.ones(len(demos), bool))
        return self._decide(logits, demos.obs, demos.step, summaries)

    def start(self, n_rows: int) -> Guard:
        """A guard for `n_rows` episodes at once, whose cost per step does not grow with their length."""
        self.require_threshold()
        return (_BinsGuard if self.bins else _Guard)(self, n_rows)

    @property
    def row_bytes(self) -> int:
        """What a guard keeps for one episode."""
        return self.config.cache_bytes(int(self.config.context))

    def save(self, folder: str | Path) -> None:
        fitted, tokenizer = self.fitted, self.fitted.tokenizer
        arrays = {f"network.{name}": weight.numpy() for name, weight in fitted.network.state_dict().items()}
        arrays |= {f"familiarity.{name}": array for name, array in asdict(self.familiarity).items()}
        arrays |= {f"bins.{name}": array for name, array in (asdict(self.bins) if self.bins else {}).items()}
        description = {
            "config": self.config.model_dump(),
            "observations": asdict(self.observations),
            "actions": asdict(self.actions),
            "action_tokens": tokenizer.action_tokens,
            "clock_tokens": tokenizer.clock_tokens,
            "targets": fitted.targets,
            "curve": fitted.curve.to_dict("list"),
            "threshold": self.threshold and self.threshold.model_dump(),
            "seed": int(self.seed),
            "trained_on": self.trained_on,
            "dosing": self.dosing,
        }
        arrays |= {"mean": tokenizer.mean, "scale": tokenizer.scale, "learned": self.learned}
        save_model(Path(folder) / self.FILE, FORMAT_VERSION, arrays, description)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        arrays, saved = load_model(Path(folder) / cls.FILE, FORMAT_VERSION)

        def under(prefix: str) -> dict[str, np.ndarray]:
            return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

        config, actions = TransformerConfig.parse(saved["config"]), Actions(**saved["actions"])
        tokenizer = Tokenizer(
            Observations(**saved["observations"]),
            *(arrays["mean"], arrays["scale"], saved["action_tokens"], saved["clock_tokens"]),
        )
        bins = Bins(**under("bins.")) if under("bins.") else None
        with reproducible(0):  # leaves the caller's random state alone
            network = Network(config, int(config.context), tokenizer, bins.low.size if bins else actions.n).eval()
        network.load_state_dict({name: torch.tensor(array) for name, array in under("network.").items()})
        return cls(
            Fitted(config, tokenizer, network, saved["targets"], pd.DataFrame(saved["curve"])),
            actions,
            Familiarity(**under("familiarity.")),
            saved["threshold"] and Threshold.parse(saved["threshold"]),
            saved["seed"],
            saved["trained_on"],
            arrays["learned"],
            bins,
            saved.get("dosing"),
        )

    @property
    def config(self) -> TransformerConfig:
        return self.fitted.config

    @property
    def observations(self) -> Observations:
        return self.fitted.tokenizer.observations

    def __repr__(self) -> str:
        config, threshold = self.config, self.threshold
        cut = f"{threshold.rule} threshold {threshold.value:.3g}" if threshold else "not calibrated"
        return (
            f"SafetyTransformer({config.layers} layers, {config.width} wide, context {config.context}, "
            f"{self.fitted.targets} targets, {cut})"
        )

    def require_threshold(self) -> Threshold:
        if self.threshold is None:
            raise HandrailError(
                "These are weights with no threshold. Call calibrate(demos), or load the finished filter "
                "that the calibration stage writes."
            )
        return self.threshold

    def _encode(self, demos: Demonstrations, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Logits and summaries of the wanted steps, by attention over whole sequences."""
        demos.check(self.observations, self.actions)
        tokens, numbers, summaries = _inputs(self.fitted, self.actions, demos)
        network = copy.deepcopy(self.fitted.network)  # the filter's own weights stay where its guards read them
        with reproducible(0), on_device(network, self.config.device):
            logits = Examples(tokens, numbers, demos.position, wanted).logits(network)
        return self._by_dimension(logits), summaries[wanted]

    def _by_dimension(self, logits: np.ndarray) -> np.ndarray:
        return logits.reshape(-1, *self.bins.low.shape) if self.bins else logits

    def _decide(self, logits: np.ndarray, obs: np.ndarray, step: np.ndarray, summaries: np.ndarray) -> Verdict:
        threshold = self.require_threshold()
        if threshold.radius is None:
            return threshold.decide(logits, np.zeros(len(obs), bool))
        strange = self.familiarity.unfamiliar(self.fitted.tokenizer, obs, step, summaries, threshold.radius)
        return threshold.decide(logits, strange)


class _Guard(Stateful):
    stateful: Names = ("_network", "_summaries")

    def __init__(self, model: SafetyTransformer, n_rows: int) -> None:
        self._model, self._tokenizer = model, model.fitted.tokenizer
        self._network = CachedNetwork(model.fitted.network, n_rows)
        self._summaries = HistorySummaries(self._tokenizer, model.fitted.network.context, n_rows)

    def __call__(self, moment: Moment) -> Verdict:
        obs, t, last_action, live, _, last_point = moment
        numbers = self._tokenizer.numbers(obs, last_action, last_point)
        self.scores = logits = self._network(self._tokenizer.tokens(obs, t, last_action), numbers, t, live)
        self.summary = self._summaries(numbers[None], last_action[None], live)
        return self._model._decide(self._model._by_dimension(logits), obs, t, self.summary)


class _BinsGuard(_Guard):
    """Masks nothing, and corrects the point that is then proposed. A row that is not live keeps its allowed bins."""

    stateful = ()

    def __init__(self, model: SafetyTransformer, n_rows: int) -> None:
        super().__init__(model, n_rows)
        assert model.bins
        self._bins, self._allowed = model.bins, np.ones((n_rows, *model.bins.low.shape), bool)
        self._open = Verdict.plain(np.ones((n_rows, 1), bool))

    def __call__(self, moment: Moment) -> Verdict:
        verdict = super().__call__(moment)
        np.copyto(self._allowed, verdict.allowed, where=moment.live[:, None, None])
        return Verdict(self._open.allowed, verdict.fallback, verdict.unfamiliar)

    def levels(self, moment: Moment) -> np.ndarray:
        lattice = self._model.actions.lattice
        assert lattice
        low, high = (np.floor(ends + 0.5)[lattice.dimension] for ends in (self._bins.low, self._bins.high))
        holds = (low <= lattice.values[:, None]) & (lattice.values[:, None] <= high)
        return (self._allowed[:, lattice.dimension] & holds).any(2)

    def correct(self, moment: Moment, proposed: np.ndarray, redraw: Redraw | None) -> tuple[np.ndarray, np.ndarray]:
        return self._bins.nearest(proposed, self._allowed), self._open.fallback


def _cut(actions: Actions, demos: Demonstrations, config: TransformerConfig) -> tuple[Actions, Bins | None]:
    """The actions that the filter tells apart. A Box has a grid only if the settings state one."""
    if config.action_edges:
        return actions.at_edges(config.action_edges), None
    if not actions.edges:
        return actions, None
    if config.action_cells != "auto":
        return actions.at_quantiles(demos.action, config.action_cells), None
    if actions.lattice and math.prod(actions.lattice.sizes.tolist()) <= MAX_ACTIONS:
        return actions.whole().gridded(), None
    return actions.whole(), Bins.of(demos.action)


def _read(demos: Logs) -> Demonstrations:
    return demos if isinstance(demos, Demonstrations) else read_demonstrations(demos)


def _inputs(fitted: Fitted, actions: Actions, demos: Demonstrations) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tokens, numbers and summaries of every step."""
    tokenizer, last_action = fitted.tokenizer, demos.before(actions.index(demos.action))
    numbers = tokenizer.numbers(demos.obs, last_action, np.roll(demos.action, 1, 0))
    summaries = HistorySummaries(tokenizer, fitted.network.context, n_rows=1)(numbers[:, None], last_action[:, None])
    return tokenizer.tokens(demos.obs, demos.step, last_action), numbers, summaries


def _hashes(demos: Demonstrations) -> np.ndarray:
    return np.frombuffer(b"".join(signature[:8] for signature in signatures(demos)), np.int64)


def _digest(demos: Demonstrations) -> str:
    return hashlib.sha256(b"".join(x.tobytes() for x in (demos.episode, demos.obs, demos.action))).hexdigest()
