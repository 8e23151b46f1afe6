"""Teaching an encoder from a log: the controller's action, then what else foretells that and the passed columns."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from handrail.core.pixels import BLOCK
from handrail.filters.encoded.choices import Choices
from handrail.filters.encoded.encoder import EMBEDDING, Encoder, Layer, Stem, through
from handrail.filters.encoded.stems import layer

FRAMES = 4  # of an image: one shows no speed
_HIDDEN, _RATE, _DECAY = 128, 3e-3, 0.05
_WORTH_A_PAST = 0.85  # a clone that sees motion can copy its last action, so it must cut the error to this share
_AHEAD, _MOST_STATES, _WORTH_A_STATE = (1, 4, 16), 8, 0.03
_MOST_UPDATES = 4000


class Examples(NamedTuple):
    obs: Any  # [M, D], whole episodes one after another
    position: np.ndarray  # [M]: how many steps of its episode come before each
    action: np.ndarray  # [M, width]: what was taken, as `Choices.targets` has it
    lesson: np.ndarray  # [M, width]: what the fallback should take
    safe: np.ndarray  # the rows to learn from

    def windows(self, rows: np.ndarray, frames: int) -> np.ndarray:
        """[len(rows), frames]: each row and those before it. Before an episode, its first observation stands."""
        return rows[:, None] - np.minimum(np.arange(frames), self.position[rows, None])

    def later(self, rows: np.ndarray, steps: int) -> np.ndarray:
        """The rows so many steps on, or else their episodes' last."""
        ends = np.flatnonzero(np.append(self.position[1:], 0) == 0)
        return np.minimum(rows + steps, ends[ends.searchsorted(rows)])


def trained(
    examples: Examples, stems: list[Stem], passed: np.ndarray, choices: Choices, frames: int, rng: np.random.Generator
) -> tuple[Encoder, np.ndarray]:
    """The encoder, which may read up to so many `frames`, and its embeddings of the examples."""
    stems, hidden, output = _cloned(examples, stems, passed, choices, frames, rng)
    wanted = output[0][:, : choices.width], output[1][: choices.width]
    shortcut, reach = (
        np.zeros((len(hidden[0][0]), choices.width), np.float32),
        np.full(choices.width, choices.reach, "f"),
    )
    encoder = Encoder(passed, stems, hidden, wanted, shortcut, reach)
    embedded = embeddings(encoder, examples.obs)
    return _with_states(encoder, examples, embedded, rng), embedded


def embeddings(encoder: Any, obs: Any) -> np.ndarray:
    return np.vstack([encoder.embed(np.asarray(obs[at : at + BLOCK])) for at in range(0, len(obs), BLOCK)])


def _cloned(
    examples: Examples, stems: list[Stem], passed: np.ndarray, choices: Choices, frames: int, rng: np.random.Generator
) -> tuple[list[Stem], list[Layer], Layer]:
    """The stems learn under a head that sees motion and one that does not. Each also foretells the passed columns."""
    width, safe = choices.width, examples.safe
    stems = [stem._replace(layers=_learnable(stem.layers)) for stem in stems]
    sizes = (_HIDDEN, _HIDDEN), (_HIDDEN, width + len(passed))
    heads = {
        seen: _learnable([layer(seen * EMBEDDING, _HIDDEN, rng), layer(*sizes[0], rng), layer(*sizes[1], rng, 0.1)])
        for seen in sorted({1, frames})
    }
    lesson, change = torch.from_numpy(examples.lesson), torch.from_numpy(_unexplained_change(examples, passed))

    def history(rows: np.ndarray) -> Tensor:
        needed, where = np.unique(examples.windows(rows, frames), return_inverse=True)
        obs = np.asarray(examples.obs[needed])
        embedded: Any = sum(stem(torch.from_numpy(stem.standardised(obs)), torch.relu) for stem in stems)
        return embedded.index_select(0, torch.from_numpy(where.ravel())).view(len(rows), frames, -1)

    def outputs(seen: int, past: Tensor) -> Tensor:
        *hidden, (weights, biases) = heads[seen]
        return through(hidden, (motion[:seen, :seen] @ past[:, :seen]).flatten(1), torch.relu) @ weights + biases

    motion = _motion(history(rng.choice(safe, 256)).detach())
    held = (np.arange(len(safe)) * 200 // len(safe) % 16 == 8) & (frames > 1)
    taught, run = safe[~held], 1 if frames == 1 else 6  # steps in a row share their frames
    layers = [each for part in (*(stem.layers for stem in stems), *heads.values()) for each in part]
    adam = torch.optim.AdamW([x for each in layers for x in each], betas=(0.9, 0.99), weight_decay=_DECAY, fused=True)
    updates = int(np.clip(len(safe) // 12, 300, _MOST_UPDATES))
    for done in range(updates):
        starts = rng.integers(len(taught), size=(256 if frames == 1 else 12, 1))
        rows = taught[(starts + np.arange(run)).ravel() % len(taught)]
        past, loss = history(rows), torch.zeros(())
        for seen in heads:
            found = outputs(seen, past)
            loss += choices.misfit(found[:, :width], lesson[rows])
            if len(passed):
                loss += 0.1 * torch.nn.functional.smooth_l1_loss(found[:, width:], change[rows])
        adam.zero_grad()
        loss.backward()
        adam.param_groups[0]["lr"] = _RATE * min(1 - done / updates, (done + 1) / 50)
        adam.step()

    best = 1
    if frames > 1:
        with torch.no_grad():
            rows = safe[held][:: 1 + held.sum() // 4096]
            past = torch.cat([history(some) for some in np.array_split(rows, len(rows) // 128 + 1)])
            still, moving = (choices.misfit(outputs(seen, past)[:, :width], lesson[rows]) for seen in heads)
        best = frames if moving < _WORTH_A_PAST * still else 1
    (first, biases), second, output = _frozen(heads[best])
    first = np.kron(motion[:best, :best].T.numpy(), np.eye(EMBEDDING, dtype="f")) @ first
    return [stem._replace(layers=_frozen(stem.layers)) for stem in stems], [(first, biases), second], output


def _learnable(layers: list[Layer]) -> list[Layer]:
    return [(torch.tensor(weights, requires_grad=True), torch.tensor(b, requires_grad=True)) for weights, b in layers]


def _frozen(layers: list[Layer]) -> list[Layer]:
    return [(weights.detach().numpy(), biases.detach().numpy()) for weights, biases in layers]


def _motion(past: Tensor) -> Tensor:
    """[frames, frames]: it turns embeddings into the latest and their differences, enlarged to a like size."""
    frames = past.shape[1]
    gain = (past[:, 0].var(0).mean() / (past[:, 0] - past[:, min(1, frames - 1)]).square().mean()).sqrt()
    matrix = (torch.eye(frames).roll(-1, 1).tril() - torch.eye(frames)) * gain.nan_to_num(1).clamp(1, 20) / 2
    matrix[0, 0] = 1
    return matrix


def unexplained(targets: np.ndarray, causes: np.ndarray) -> np.ndarray:
    """What a linear regression leaves of them."""
    causes = _standard(causes)
    gains = np.linalg.solve(causes.T @ causes + 1e-6 * len(causes) * np.eye(causes.shape[1]), causes.T @ targets)
    return targets - targets.mean(0) - causes @ gains


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(0, float)) / (values.std(0, float) + 1e-9)


def _unexplained_change(examples: Examples, passed: np.ndarray) -> np.ndarray:
    """[M, len(passed)]: the part of each one's next change that the action does not account for."""
    values = examples.obs[:, passed]
    change = values[examples.later(np.arange(len(values)), 1)] - values
    return unexplained(_standard(change), examples.action).astype(np.float32)


def _with_states(encoder: Encoder, examples: Examples, embedded: np.ndarray, rng: np.random.Generator) -> Encoder:
    """With columns for what else foretells the others' changes, by a regression of low rank on all that it computes."""
    rows, frames = rng.permutation(examples.safe)[:20_000], encoder.frames
    passed = examples.obs[:, encoder.passed]

    def history(at: np.ndarray) -> np.ndarray:
        return embedded[examples.windows(at, frames)].reshape(len(at), -1)

    def columns(at: np.ndarray) -> np.ndarray:
        return np.hstack([passed[at], encoder.latent(history(at))])

    now, features = columns(rows), np.hstack([through(encoder.hidden, history(rows)), history(rows)]).astype(float)
    known = np.hstack([now, examples.action[rows]])
    changes = np.hstack([_standard(columns(examples.later(rows, steps)) - now) for steps in _AHEAD])
    changes, rest = unexplained(changes, known), unexplained(features, known)
    gram = rest.T @ rest
    gains = np.linalg.solve(gram + 1e-3 * np.diag(features.var(0) + 1e-6) * len(rows), rest.T @ changes)
    explained, axes = np.linalg.eigh(gains.T @ gram @ gains / len(rows))
    readout = gains @ axes[:, explained > _WORTH_A_STATE * len(_AHEAD)][:, ::-1][:, :_MOST_STATES]
    readout /= (features @ readout).std(0)
    (weights, biases), parts = encoder.output, np.split(readout, [_HIDDEN])
    return encoder._replace(
        output=(np.hstack([weights, parts[0]], dtype="f"), np.hstack([biases, -features.mean(0) @ readout], dtype="f")),
        shortcut=np.hstack([encoder.shortcut, parts[1]], dtype="f"),
        reach=np.hstack([encoder.reach, np.full(readout.shape[1], 20.0)], dtype="f"),
    )
