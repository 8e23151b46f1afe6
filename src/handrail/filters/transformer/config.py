"""Settings of the Safety Transformer. Those left at "auto" are chosen from the demonstrations."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from handrail.core.config import Config, OpenShare, Share
from handrail.core.methods import Driver
from handrail.core.sizes import Count, check_weights
from handrail.evaluation.bounds import episodes_needed
from handrail.learning.devices import DeviceName

Auto = Literal["auto"]
ScoreRule = Literal["relative", "absolute"]


class TransformerConfig(Config):
    layers: int = Field(2, ge=1, le=48)
    heads: PositiveInt = 4
    width: int = Field(32, ge=2, le=4096)
    activation: Literal["relu", "gelu"] = "relu"
    dropout: float = Field(0.0, ge=0, lt=1)  # in the output head
    # Steps that a layer attends to. Auto is 1, unless up to 64 validate clearly better
    context: Annotated[int, Field(ge=1, le=4096)] | Auto = "auto"
    recency: bool = True  # attention fades with age, which is what tells positions apart
    clock: bool | Auto = "auto"  # a learned embedding of the step's number; auto is where time is seen to matter
    past_actions: bool | Auto = "auto"  # whether it reads the last action; auto is where the context is over 1
    # kl fits sets of safe actions, annotated or pooled; cross_entropy fits the action taken
    loss: Literal["kl", "cross_entropy"] | Auto = "auto"
    action_cells: Annotated[int, Field(ge=2)] | Auto = "auto"  # a dimension, of a grid over a Box; auto is no grid
    action_edges: tuple[tuple[float, ...], ...] | None = None  # where to cut each, in place of the log's quantiles

    xavier: bool = False  # start from Xavier-normal layers and small embeddings
    projection_scale: PositiveFloat = 0.3  # the spread of the numeric columns' first weights; less for many columns
    updates: Count | Auto = "auto"  # gradient steps; auto is 600 to 2,000, by the log's size
    batch_steps: PositiveInt = 1024
    optimiser: Literal["muon", "adamw"] = "muon"  # Muon takes the hidden matrices, and AdamW the rest
    learning_rate: PositiveFloat = 1e-2  # the peak, after a warm-up and before a cosine decay
    weight_decay: NonNegativeFloat = 0.01
    gradient_clip: PositiveFloat = 1.0
    validation_share: float = Field(0.1, gt=0, le=0.4)  # of the episodes, held out to pick the weights
    calibration_share: float = Field(0.1, gt=0, le=0.4)  # likewise, to set the threshold
    require_enough: bool = True  # refuse a log that is too small for a safe filter
    # For training and for encoding whole logs. It is not stored with a filter, and makes no result stale,
    # though a card rounds differently and so trains other weights from the same seed.
    device: DeviceName = Field("auto", exclude=True)

    @model_validator(mode="after")
    def _buildable(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")
        check_weights(self.layer_weights, f"width ({self.width}) or layers ({self.layers})")
        return self

    @property
    def layer_weights(self) -> int:
        return 12 * self.layers * self.width**2

    def cache_bytes(self, context: int) -> int:
        """The keys and values that a guard keeps for one episode."""
        return 8 * self.layers * self.width * context


class ThresholdConfig(Config):
    rule: ScoreRule = "relative"  # relative compares p / max p with the threshold; absolute compares p
    threshold: OpenShare | None = None  # fixed by hand; otherwise set from held-out demonstrations
    blocked_share: OpenShare | Auto = "auto"  # of held-out demonstrated actions, at most; auto is 0.05, or 0.25 on bins
    # The threshold is never set below either of these, whatever it then blocks.
    least: Share = 0.1  # of the likeliest action's score
    noise_margin: NonNegativeFloat = 3.0  # times the score that every action gets anyway
    familiar_share: OpenShare | None = 0.99  # of held-out steps; null never narrows the mask


class CalibrationConfig(ThresholdConfig):
    """With a `risk`, the threshold comes from rollouts, by Learn then Test."""

    risk: OpenShare | None = None  # an episode's expected share of unsafe steps, at most
    confidence: OpenShare = 0.95  # that no certified threshold exceeds the risk
    # The thresholds that are tried
    candidates: tuple[OpenShare, ...] = Field((0.001, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7), min_length=1)
    episodes: Count = 2000  # for each candidate and driver
    # The risk is certified under these, and no others. An adversary is trained for each candidate.
    drivers: tuple[Driver, ...] = Field(("uniform", "lowest", "highest"), min_length=1)

    @model_validator(mode="after")
    def _attainable(self) -> Self:
        if self.risk and self.threshold:
            raise ValueError("Set risk or threshold, not both; threshold: null clears one that is set.")
        if self.risk:
            needed = episodes_needed(self.risk, (1 - self.confidence) / len(self.candidates))
            if self.episodes < needed:
                raise ValueError(
                    f"No threshold can be certified: {self.episodes:,} episodes are too few to show a risk of "
                    f"{self.risk:g} at confidence {self.confidence:g}, even with no violation. Set episodes to "
                    f"{needed:,} or more."
                )
        return self
