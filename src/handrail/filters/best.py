"""`handrail.fit`, and the filter `filtered`: whichever kind suits the log and the spaces."""

import logging
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

from gymnasium import Space

from handrail.core.actions import Actions
from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import HandrailError
from handrail.core.spaces import Observations
from handrail.filters.base import FilterSpec, StoredFilter
from handrail.filters.encoded.filter import Encoded, images_in
from handrail.filters.lookahead.filter import MAX_COLUMNS, Lookahead, LookaheadConfig
from handrail.filters.transformer.recipes import RecipeConfig, Transformer
from handrail.logs.failures import by_column
from handrail.logs.read import read_demonstrations

logger = logging.getLogger(__name__)


class BestConfig(LookaheadConfig, RecipeConfig):
    type: str = "filtered"

    def unmet(self, spec: FilterSpec) -> str | None:
        return None


class Best(StoredFilter):
    """The look-ahead, behind an encoder if need be, unless it cannot serve or the log says which actions are safe."""

    Settings = BestConfig

    @classmethod
    def fit(
        cls,
        log: Demonstrations,
        spec: FilterSpec,
        config: BestConfig,
        seed: int,
        controller: Callable[[Any], Any] | None = None,
    ) -> Any:
        kind: Any = Encoded if len(spec.observations) > MAX_COLUMNS else Lookahead
        settings = kind.Settings(budget=config.budget, fallback=config.fallback)
        if images_in(spec):
            if needs := settings.unmet(spec):
                raise HandrailError(f"A filter for images needs {needs}.")
        elif (needs := settings.unmet(spec)) or (log.allowed is not None and not spec.limits):
            if spec.limits or controller or config.fallback:
                logger.warning(
                    "%s, so this is a Safety Transformer. It uses no fallback and keeps no limits: they only say "
                    "which logged steps are unsafe.",
                    f"The look-ahead needs {needs}" if needs else "The log says which actions are allowed",
                )
            return Transformer.fit(log, spec, config, seed)
        return kind.fit(log, spec, settings, seed, controller)


def fit(
    log: Any,
    observation_space: Space,
    action_space: Space,
    *,
    limits: Mapping[int | str, tuple[float | None, float | None]] | None = None,
    fallback: Callable[[Any], Any] | None = None,
    budget: float = 1.0,
    seed: int = 0,
) -> Any:
    """A filter from an ordinary controller's log, failures and all. In a `ShieldedEnv` it goes on learning.

    It is the look-ahead, behind an encoder past 128 columns, and needs 2,000 safe steps. Its `horizon`, `steps` and
    `violations` follow its learning. Its file holds logged steps, so share it only as you would the log.

    It is a Safety Transformer instead, which keeps no limits and asks no fallback, if no column is numeric, there are
    over 64 actions or dimensions, over 56 columns of a wide observation have limits, or the log has `allowed` columns
    and no limit is stated. Images never get one.

    Args:
        log: What `read_demonstrations` returns or takes, such as a DataFrame or a path.
        observation_space: The environment's, as the log has it.
        action_space: Likewise.
        limits: Safe `(low, high)` by observation column or a Dict's key, with None for no bound.
        fallback: A controller `obs -> action` with no memory. It is only asked during the fit, at up to 50,000 states
            in and around the log's, and is not stored. By default, the log's actions are cloned.
        budget: The violations that may be risked in 100,000 steps, where a run of violating steps is one. It is an aim.
            A higher one narrows the margins, and widens the allowed region sooner where no limit is stated.
        seed: Of the fit, and of its later learning.
    """
    if fallback is not None and not callable(fallback):
        raise HandrailError(f"fallback is a function from an observation to an action, not {fallback!r}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise HandrailError(f"seed is a whole number, 0 or more, not {seed!r}.")
    config, observations = BestConfig.parse({"budget": budget}), Observations.of(observation_space)
    actions, demos = (
        Actions.of(action_space, cells=1),
        read_demonstrations(log, limits=limits, observation_space=observation_space),
    )
    stated = by_column(limits or {}, observations.names or demos.names, len(observations))
    return Best.fit(
        demos, FilterSpec(observations, actions, stated, observation_space=observation_space), config, seed, fallback
    )
