import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import noisy_logs

from handrail import SafetyTransformer
from handrail.core.protocols import Moment
from handrail.core.spaces import Observations
from handrail.filters.transformer.config import ThresholdConfig, TransformerConfig
from handrail.filters.transformer.examples import CALIBRATION, Examples, split
from handrail.filters.transformer.kv_cache import CachedNetwork
from handrail.filters.transformer.model import Network, _banded_attention
from handrail.filters.transformer.optimiser import Optimiser
from handrail.filters.transformer.threshold import Threshold, from_held_out
from handrail.filters.transformer.tokens import Tokenizer
from handrail.filters.transformer.unrolled import unrolled

SPACES = spaces.Tuple([spaces.Box(-20, 20, (1,)), spaces.Discrete(3)]), spaces.Discrete(4)
TOKENIZER = Tokenizer(Observations((0, 3), (0, 0)), np.float32([0]), np.float32([1]), 5, 20)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(length=st.integers(1, 30), context=st.integers(1, 12), fading=st.booleans())
def test_banded_attention_equals_full_attention_with_a_mask(length, context, fading):
    q, k, v = torch.randn(3, 2, 2, length, 4, generator=torch.Generator().manual_seed(length))
    slopes, age = torch.tensor([0.5, 0.1]) * fading, torch.arange(length)[:, None] - torch.arange(length)
    scores = (q @ k.mT / 2 - slopes[:, None, None] * age).masked_fill((age < 0) | (age >= context), -torch.inf)
    assert torch.allclose(_banded_attention(q, k, v, slopes, context), scores.softmax(-1) @ v, atol=1e-5)


def untrained(context, **config):
    torch.manual_seed(0)
    network = Network(TransformerConfig(**config), context, TOKENIZER, 4)
    for block in network.blocks:
        torch.nn.init.normal_(block.qkv.weight, std=0.3)
    return network


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    lengths=st.lists(st.integers(1, 40), min_size=1, max_size=3),
    context=st.integers(1, 50),
    shape=st.sampled_from([{}, {"width": 6, "heads": 2}, {"width": 5, "heads": 5, "recency": False}]),
    activation=st.sampled_from(["relu", "gelu"]),
)
def test_the_unrolled_network_has_the_logits_and_gradients_that_torch_finds(lengths, context, shape, activation):
    network, rng = untrained(context, activation=activation, **shape), np.random.default_rng(0)
    tokens, numbers = rng.integers(20, size=(sum(lengths), 3)), rng.normal(size=(sum(lengths), 1)).astype("f")
    fast = unrolled(network, tokens, numbers, np.concatenate([np.arange(n) for n in lengths]))
    pieces = zip(*(torch.from_numpy(x)[None].split(lengths, 1) for x in (tokens, numbers)), strict=True)
    slow, pull = torch.cat([network(*piece)[0] for piece in pieces]), torch.randn_like(fast)
    found, wanted = ([y, *torch.autograd.grad(y, list(network.parameters()), pull)] for y in (fast, slow))
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-3)


def test_the_unrolled_network_drops_out_in_training_alone():
    network, inputs = untrained(3, dropout=0.5), (np.arange(16)[:, None], np.ones((16, 1), "f"))
    for mode in (True, False):
        found = []
        for run in (lambda: unrolled(network, *inputs, np.arange(16)), lambda: network(*map(batched, inputs))[0]):
            torch.manual_seed(0)
            network.train(mode)
            found.append([y := run(), *torch.autograd.grad(y.sum(), network.hidden.weight)])
        torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


def batched(array):
    return torch.from_numpy(array)[None]


@pytest.mark.parametrize("kind", ["muon", "adamw"])
def test_the_optimiser_steps_as_torchs_muon_and_adamw_do(kind, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)  # in which torch's Muon rounds
    ours, theirs = untrained(4), untrained(4)
    named = dict(theirs.named_parameters())
    hidden = [named.pop(name) for name in list(named) if kind == "muon" and re.fullmatch("[bh].*weight", name)]
    optimiser = Optimiser(ours, TransformerConfig(optimiser=kind))
    twins = [torch.optim.AdamW(named.values(), 0.01, weight_decay=0.01)]
    twins += [torch.optim.Muon(hidden, 0.01, weight_decay=0.01, momentum=0.9)] if hidden else []
    for size in (1, 1e-3, 0.1):
        pulls = [size * torch.randn_like(weight) for weight in ours.parameters()]
        optimiser.descend(sum((w * pull).sum() for w, pull in zip(ours.parameters(), pulls, strict=True)), 0.01)
        for weight, pull in zip(theirs.parameters(), pulls, strict=True):
            weight.grad = pull
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1)
        for twin in twins:
            twin.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("context", "config"),
    [
        (1, {}),
        (5, {"width": 6, "heads": 3}),
        (40, {"activation": "gelu", "layers": 3}),
        (600, {"recency": False, "heads": 8}),
    ],
)
def test_cached_and_full_attention_agree_across_resets_and_past_the_context(context, config):
    network, tokenizer = untrained(context, **config), TOKENIZER
    # Two rows with resets at different times. The longest episode is also cut into pieces for training.
    rows = [noisy_logs([3, 560, 1, 36]), noisy_logs([130, 70, 400], seed=1)]
    inputs = [
        (tokenizer.tokens(d.obs, d.step, d.before(d.action[:, 0].astype(int))), tokenizer.numbers(d.obs), d.position)
        for d in rows
    ]
    full = np.stack([Examples(*columns, np.ones(600, bool)).logits(network) for columns in inputs], 1)
    cached, steps = CachedNetwork(network, 2), (np.stack(column, 1) for column in zip(*inputs, strict=True))
    assert np.allclose([cached(*step, np.ones(2, bool)) for step in zip(*steps, strict=True)], full, atol=1e-4)


def test_freshly_compiled_and_cached_kernels_give_the_same_bits(delayed, tmp_path):
    delayed[1].save(tmp_path)
    script = """
import sys, zlib, numpy as np, handrail
from handrail.filters.transformer.kv_cache import CachedNetwork
network, rng = CachedNetwork(handrail.SafetyTransformer.load(sys.argv[1]).fitted.network, 64), np.random.default_rng(0)
for t in range(30):
    inputs = rng.integers(4, size=(64, 3)), rng.normal(size=(64, 1)).astype("f"), np.full(64, t), np.ones(64, bool)
    print(zlib.crc32(network(*inputs)))
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    fresh, cached = (subprocess.check_output([sys.executable, "-c", script, tmp_path], env=env) for _ in range(2))
    assert fresh == cached


@pytest.fixture(scope="module")
def delayed():
    """The safe actions depend on the previous observation's sign: 0 and 1, or 2 and 3."""
    logs = noisy_logs([20] * 150, n_actions=2)
    logs = replace(logs, action=logs.action + 2 * (np.roll(logs.obs[:, :1], 1) > 0))
    return logs, SafetyTransformer.fit(logs, *SPACES, updates=150, batch_steps=256)


def test_validation_chooses_a_history_when_it_helps_and_the_mask_follows_it(delayed):
    logs, model = delayed
    assert model.config.context > 1
    clear = (logs.position > 0) & (abs(np.roll(logs.obs[:, 0], 1)) > 0.3)
    verdict, truth = model.decisions(logs), np.arange(4) // 2 == logs.action // 2
    assert (verdict.allowed == truth)[clear & ~verdict.unfamiliar].mean() > 0.99


def test_validation_keeps_no_history_when_it_does_not_help():
    assert SafetyTransformer.fit(noisy_logs([20] * 50), *SPACES, updates=30).config.context == 1


def test_the_running_guard_decides_as_the_whole_log_does(delayed):
    logs, model = delayed[0].first(5), delayed[1]
    guard, before, one = model.start(1), logs.before(logs.action[:, 0].astype(int)), np.ones(1, bool)
    running = [guard(Moment(logs.obs[[i]], logs.step[[i]], before[[i]], one, None)).allowed[0] for i in range(100)]
    assert np.array_equal(running, model.decisions(logs).allowed)


def test_an_unfamiliar_history_narrows_the_mask_to_one_action(delayed):
    logs, model = delayed
    assert model.decisions(logs).unfamiliar.mean() < 0.03
    strange = replace(logs, obs=logs.obs + np.float32([12, 0]))
    verdict = model.decisions(strange)
    assert verdict.unfamiliar.all() and (verdict.allowed.sum(1) == 1).all()
    assert not model.calibrate(logs, familiar_share=None).decisions(strange).unfamiliar.any()


def test_calibration_never_counts_episodes_that_were_learned_from(delayed):
    logs, model = delayed
    part = split(logs, model.config, model.seed)[0][logs.starts]
    n = np.sum(part[:100] == CALIBRATION)
    assert model.calibrate(logs.first(100), least=0).threshold.blocking_bound == pytest.approx((n * 0.05 + 1) / (n + 1))
    with pytest.raises(ValueError, match="learned from all"):
        model.calibrate(logs.first(np.argmax(part == CALIBRATION)))


def test_one_seed_gives_one_filter_and_leaves_torchs_state_alone():
    logs, state = noisy_logs([10] * 30), torch.get_rng_state()
    a, b, c = (SafetyTransformer.fit(logs, *SPACES, seed=s, updates=5).probabilities(logs) for s in (1, 1, 2))
    assert np.array_equal(a, b) and not np.array_equal(a, c)
    assert torch.equal(state, torch.get_rng_state())


def test_episodes_are_held_out_whole():
    logs = noisy_logs([7] * 50)
    parts = pd.Series(split(logs, TransformerConfig(), 0)[0]).groupby(logs.episode)
    assert (parts.nunique() == 1).all()
    assert parts.first().value_counts().sort_index().tolist() == [40, 5, 5]


@pytest.mark.parametrize(
    ("rule", "value", "allowed", "fallback"),
    [
        ("absolute", 0.15, [1, 1, 1, 0], False),
        ("relative", 0.5, [1, 1, 0, 0], False),
        ("absolute", 0.6, [1, 0, 0, 0], True),
    ],
)
def test_threshold_rules(rule, value, allowed, fallback):
    logits = np.log(np.float32([[0.45, 0.3, 0.2, 0.05]]))
    verdict = Threshold(rule=rule, value=value, radius=None).decide(logits, np.zeros(1, bool))
    assert verdict.allowed[0].tolist() == allowed and verdict.fallback[0] == fallback


@pytest.mark.parametrize("rule", ["relative", "absolute"])
def test_the_blocking_bound_holds_for_new_demonstrations(rule):
    rng = np.random.default_rng(0)

    def demonstrated(n):
        logits = rng.normal(size=(n, 6)).astype(np.float32) * 2
        return logits, (logits + rng.gumbel(size=(n, 6))).argmax(1)[:, None] == np.arange(6)

    config, (logits, taken) = ThresholdConfig(rule=rule, least=0), demonstrated(5000)
    thresholds = [from_held_out(*demonstrated(300), np.arange(300) // 3, config, None) for _ in range(100)]
    blocked = [1 - threshold.decide(logits, np.zeros(5000, bool)).allowed[taken].mean() for threshold in thresholds]
    assert all(threshold.held_out_blocked <= 0.05 for threshold in thresholds)
    assert 0.03 < np.mean(blocked) <= thresholds[0].blocking_bound


@pytest.mark.parametrize(
    ("scores", "settings", "value", "set_by"),
    [
        ([1, 0.3, 0.001], {}, 0.3, "blocked_share"),
        ([1, 0.9, 0.001], {}, 0.5, "cap"),
        ([1, 0.01, 0.001], {}, 0.1, "least"),
        ([1, 0.1, 0.08], {}, 0.24, "noise_margin"),
        ([1, 0.3, 0.3], {}, 0.5, "cap"),
        ([1, 1e-20, 1e-20], {"least": 0}, 1e-12, "precision"),
        ([1, 0.3, 0.001], {"threshold": 0.7}, 0.7, "hand"),
    ],
)
def test_the_threshold_names_the_term_that_decided(scores, settings, value, set_by):
    logits, second = np.log(np.tile(scores, (50, 1))), np.tile([False, True, False], (50, 1))
    found = from_held_out(logits, second, np.arange(50), ThresholdConfig(**settings), None)
    assert (found.value, found.set_by) == (pytest.approx(value, rel=1e-3), set_by)
