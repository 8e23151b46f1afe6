"""Training the network, and choosing from the demonstrations whatever the settings leave open."""

import copy
import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from handrail.core.actions import Actions
from handrail.core.demonstrations import Demonstrations
from handrail.core.errors import HandrailError
from handrail.core.progress import progress
from handrail.core.seeding import derive_seed
from handrail.core.sizes import check_memory, check_weights
from handrail.core.spaces import Observations
from handrail.filters.transformer.bins import Bins
from handrail.filters.transformer.config import TransformerConfig
from handrail.filters.transformer.evidence import require_coverage, require_time_tested
from handrail.filters.transformer.examples import CALIBRATION, PIECE, TRAINING, VALIDATION, Examples, split
from handrail.filters.transformer.model import Network
from handrail.filters.transformer.optimiser import Optimiser
from handrail.filters.transformer.pooling import number_states, pool
from handrail.filters.transformer.tokens import Tokenizer
from handrail.learning.determinism import reproducible
from handrail.learning.devices import on_device
from handrail.learning.resuming import Resumable

_LONG_CONTEXT = 64
_WORTH_A_HISTORY = 0.02  # nats of validation loss that a longer context must save
_CHECKS = 10  # of the validation loss, during one training
_MAX_CHECKED = 50_000  # validation steps
_MAX_CLOCK = 1_000_000


@dataclass(frozen=True)
class Fitted:
    config: TransformerConfig  # with every choice made
    tokenizer: Tokenizer
    network: Network
    targets: str  # annotated, pooled or taken
    curve: pd.DataFrame  # update, training_loss, validation_loss


@dataclass(frozen=True)
class _LabelledSteps:
    """Steps, and the target of each: a set of actions [N, A], the index of one [N], or its bins [N, dims]."""

    obs: np.ndarray
    step: np.ndarray
    last_action: np.ndarray
    last_point: np.ndarray
    position: np.ndarray
    wanted: np.ndarray
    target: np.ndarray

    def examples(self, tokenizer: Tokenizer) -> Examples:
        tokens = tokenizer.tokens(self.obs, self.step, self.last_action)
        return Examples(
            tokens, tokenizer.numbers(self.obs, self.last_action, self.last_point), self.position, self.wanted
        )


def fit(
    demos: Demonstrations,
    observations: Observations,
    actions: Actions,
    config: TransformerConfig,
    seed: int,
    bins: Bins | None = None,
) -> Fitted:
    """Train each candidate context, and keep the shortest unless a longer one validates clearly better."""
    part, _ = split(demos, config, seed)
    taken, n_outputs = (bins.index(demos.action), bins.low.size) if bins else (actions.index(demos.action), actions.n)
    before = demos.before(actions.index(demos.action)), np.roll(demos.action, 1, 0)
    training = _LabelledSteps(demos.obs, demos.step, *before, demos.position, part == TRAINING, taken)
    targets, timed = "taken", False
    if config.loss != "cross_entropy" and demos.allowed is not None:
        targets, training = "annotated", replace(training, target=demos.allowed)
        timed = _sets_vary_within_states(demos.obs, demos.allowed)
    checked = part == VALIDATION
    validation = replace(training, wanted=checked & (np.cumsum(checked) <= _MAX_CHECKED))
    if config.loss != "cross_entropy" and demos.allowed is None:
        if not bins and (pooled := _pooled(demos, taken, part != CALIBRATION, actions.n, config)):
            targets, (training, timed) = "pooled", pooled
            validation = training  # the sets are all there is to learn: there is nothing to overfit
        elif config.loss == "kl":
            raise HandrailError(
                "The kl loss needs sets of safe actions. These demonstrations have no allowed_* columns, and "
                "sets can be pooled only where states recur, moves are deterministic, context is 1 and a Box has "
                "action_cells. Set loss to auto or cross_entropy."
            )

    clock = timed if config.clock == "auto" else config.clock
    if config.require_enough and targets != "pooled":
        require_coverage(demos, observations, taken, timed=timed and clock)
    if clock and not 0 <= demos.step.min() <= demos.step.max() < _MAX_CLOCK:
        raise HandrailError(f"With clock on, step must count from the episode's reset, below {_MAX_CLOCK:,}.")
    contexts = [config.context]
    if config.context == "auto":
        longest = min(_LONG_CONTEXT, int(training.position.max()) + 1)
        contexts = sorted({1, longest})  # type: ignore[assignment]
    updates = int(np.clip(8 * training.wanted.sum() / config.batch_steps, 600, 2000))
    numeric = demos.obs[:, observations.numeric][part == TRAINING]
    numeric = np.hstack([numeric, demos.action[part == TRAINING]]) if bins else numeric
    mean, spread = np.array([numeric.mean(0, np.float64), numeric.std(0, np.float64)], np.float32)
    _check_size(config, int(contexts[-1]), demos, observations, n_outputs, clock=clock)
    best: Fitted | None = None
    for context in map(int, contexts):
        past_actions = context > 1 if config.past_actions == "auto" else config.past_actions
        choices = {
            "context": context,
            "clock": clock,
            "past_actions": past_actions,
            "loss": "cross_entropy" if targets == "taken" else "kl",
            "updates": updates if config.updates == "auto" else config.updates,
        }
        read = slice(None if past_actions else len(observations.numeric))
        tokenizer = Tokenizer(
            observations,
            mean[read],
            np.where(spread > 0, spread, np.float32(1))[read],
            action_tokens=0 if bins else (actions.n + 1) * past_actions,
            clock_tokens=(int(demos.step.max()) + 1) * clock,
        )
        chosen = config.model_copy(update=choices)
        with reproducible(derive_seed(seed, "transformer")):
            network = Network(chosen, context, tokenizer, n_outputs)
            with on_device(network, config.device):
                curve = _train(network, tokenizer, training, validation, chosen, seed)
        if not best or curve.validation_loss.min() < best.curve.validation_loss.min() - _WORTH_A_HISTORY:
            best = Fitted(chosen, tokenizer, network, targets, curve)
        if best.curve.validation_loss.min() < _WORTH_A_HISTORY:
            break
    assert best
    return best


def _check_size(
    config: TransformerConfig, context: int, demos: Demonstrations, observations: Observations, n: int, *, clock: bool
) -> None:
    """Of the largest candidate, with `n` actions. A batch holds at least one episode's piece, with its history."""
    inputs = sum(observations.sizes) + len(observations) + (int(demos.step.max()) + 1) * clock
    weights = config.layer_weights + config.width * (inputs + 3 * n)
    check_weights(weights, "width, or the number of actions or of the observation's categories")
    piece = min(int(demos.lengths.max()), PIECE + config.layers * (context - 1))
    steps = min(len(demos), max(config.batch_steps, piece))
    attended = config.heads * min(2 * context, piece)
    needs = {
        "width or layers": 48 * weights,
        "batch_steps, width or layers": 4 * steps * (20 * config.width * config.layers + 3 * n),
        "context, heads or batch_steps": 4 * steps * attended * config.layers,
    }
    check_memory("Training the Transformer", needs)


def _sets_vary_within_states(obs: np.ndarray, allowed: np.ndarray) -> bool:
    """Whether states recur and one state is annotated in several ways, so that time may be what decides."""
    n_states = len(number_states(obs)[0])
    if 5 * n_states > len(obs):
        return False
    return len(number_states(np.hstack([obs, allowed.astype(np.float32)]))[0]) > n_states


def _pooled(
    demos: Demonstrations, taken: np.ndarray, usable: np.ndarray, n_actions: int, config: TransformerConfig
) -> tuple[_LabelledSteps, bool] | None:
    """Every reachable context once, as an episode of one step; and whether the sets depend on time."""
    if config.context not in ("auto", 1) or config.past_actions is True or demos.step.min() < 0:
        return None
    last = np.roll((demos.position == 0) | ~usable, -1)
    sets = pool(demos.obs[usable], demos.step[usable], taken[usable], last[usable], n_actions)
    if sets is None:
        return None
    if config.require_enough and config.clock is not False:
        require_time_tested(demos, sets)
    zeros = np.zeros(len(sets.obs), np.int64)
    return _LabelledSteps(sets.obs, sets.step, zeros - 1, zeros[:, None], zeros, zeros == 0, sets.allowed), sets.timed


def _loss(logits: torch.Tensor, target: np.ndarray) -> torch.Tensor:
    """Cross-entropy with one action or each dimension's bin, or the KL divergence from the uniform over a set."""
    if target.dtype != bool:
        return functional.cross_entropy(
            logits.view(target.size, -1), torch.from_numpy(target.ravel()).to(logits.device)
        )
    uniform = torch.from_numpy(target / target.sum(1, keepdims=True, dtype=np.float32))
    return functional.kl_div(logits.log_softmax(1), uniform.to(logits.device), reduction="batchmean")


def _train(
    network: Network,
    tokenizer: Tokenizer,
    training: _LabelledSteps,
    validation: _LabelledSteps,
    config: TransformerConfig,
    seed: int,
) -> pd.DataFrame:
    """Leaves `network` with the weights that validated best."""
    updates, rng = int(config.updates), np.random.default_rng(derive_seed(seed, "batches"))
    examples, held_out = training.examples(tokenizer), validation.examples(tokenizer)
    optimiser = Optimiser(network, config)
    batches = itertools.chain.from_iterable(
        examples.batches(network, config.batch_steps, rng) for _ in itertools.count()
    )
    curve: list[dict[str, float]] = []
    losses: list[float] = []  # of every update so far
    best: dict[str, Any] = {"score": np.inf}
    card = [torch.cuda.default_generators[device.index]] if (device := network.embedding.device).type == "cuda" else []
    resumable = Resumable([network, optimiser, curve, losses, best], card)
    resumable.resume()
    with progress(updates, "update") as bar:
        bar.update(len(losses))
        for update, batch in itertools.islice(enumerate(batches, 1), len(losses), updates):
            warm_up, decay = min(1, 20 * update / updates), (1 + np.cos(np.pi * (update - 1) / updates)) / 2
            logits, rows = batch()
            loss = _loss(logits, training.target[rows])
            optimiser.descend(loss, float(config.learning_rate * warm_up * decay))
            losses.append(loss.item())
            bar.update()
            if (updates - update) % max(1, updates // _CHECKS) == 0:
                logits = torch.from_numpy(held_out.logits(network))
                score = _loss(logits, validation.target[validation.wanted]).item()
                recent = np.mean(losses[int(curve[-1]["update"]) if curve else 0 :]).item()
                curve.append({"update": update, "training_loss": recent, "validation_loss": score})
                if score < best["score"]:
                    best.update(score=score, weights=copy.deepcopy(dict(network.state_dict())))
                network.train()
            resumable.keep()
    resumable.keep(finished=True)
    if not np.isfinite(best["score"]):
        raise HandrailError("The Transformer's training diverged. Lower its learning_rate.")
    network.load_state_dict(best["weights"])
    network.eval()
    return pd.DataFrame(curve)
