from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from toys import noisy_logs

from handrail.core.errors import HandrailError
from handrail.experiment.config import RunConfig, TaskConfig
from handrail.experiment.plan import Plan
from handrail.filters.transformer.filter import SafetyTransformer
from handrail.learning import devices

SPACES = spaces.Tuple([spaces.Box(-9, 9, (1,)), spaces.Discrete(3)]), spaces.Discrete(4)
LOGS = noisy_logs([40] * 25)
SMALL = {"width": 8, "heads": 2, "context": 6, "updates": 3, "dropout": 0.1, "threshold": 0.5}


def cards(monkeypatch, count):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)


class PretendCard(TorchDispatchMode):
    """Makes torch's `meta` device as strict as a card about mixing with the CPU. What is read back is made up."""

    def __init__(self):
        super().__init__()
        self.used = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        places = {x.device.type for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.ndim}
        assert len(places) < 2, f"{operation} mixes devices"
        if args and isinstance(args[0], torch.Tensor) and args[0].is_meta:
            self.used.add(name)
            if name == "_local_scalar_dense":
                return 1.0
            if name == "_to_copy" and kwargs.get("device") == torch.device("cpu"):
                return torch.rand(args[0].shape)
        return operation(*args, **kwargs)


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(devices, "find_device", lambda name: torch.device("meta"))
    monkeypatch.setattr(torch.cuda, "device", lambda index: nullcontext())
    monkeypatch.setattr(torch.random, "fork_rng", lambda devices: nullcontext())
    monkeypatch.setattr(import_module("torch.optim.adam"), "_device_dtype_check_for_fused", lambda w: None)
    with PretendCard() as mode:
        yield mode


@pytest.mark.parametrize("annotated", [False, True])
def test_no_tensor_is_left_behind_on_the_cpu_and_the_weights_come_back(card, annotated, tmp_path):
    logs = replace(LOGS, allowed=np.ones((len(LOGS), 4), bool)) if annotated else LOGS
    model = SafetyTransformer.fit(logs, *SPACES, **SMALL)
    assert {"embedding", "embedding_dense_backward", "addmm"} <= card.used
    card.used.clear()
    assert model.probabilities(logs).shape == (len(logs), 4) and "addmm" in card.used
    network = model.fitted.network
    assert {x.device.type for x in (*network.parameters(), *network.buffers())} == {"cpu"}
    model.save(tmp_path)


def test_a_full_card_is_reported_with_the_ways_out(card):
    layer = torch.nn.Linear(2, 2)
    with pytest.raises(HandrailError, match="lower workers or batch_steps"), devices.on_device(layer, "auto"):
        raise torch.OutOfMemoryError
    assert layer.weight.is_cpu


@pytest.mark.parametrize(
    ("count", "name", "found"),
    [(0, "auto", "cpu"), (2, "auto", "cuda:0"), (2, "cpu", "cpu"), (2, "cuda", "cuda:0"), (2, "cuda:1", "cuda:1")],
)
def test_the_device_that_a_name_stands_for(monkeypatch, count, name, found):
    cards(monkeypatch, count)
    assert devices.find_device(name) == torch.device(found)


@pytest.mark.parametrize(("count", "name"), [(0, "cuda"), (2, "cuda:2"), (1, "gpu"), (1, "cuda:-1")])
def test_a_missing_device_is_refused_before_any_work(monkeypatch, count, name):
    cards(monkeypatch, count)
    with pytest.raises(HandrailError, match=f"{name}.*auto"):
        SafetyTransformer.fit(LOGS, *SPACES, device=name)
    with pytest.raises(HandrailError, match=f"{name}.*auto"):
        Plan(
            "task", TaskConfig.parse({"env": {"type": "gridworld"}, "transformer": {"device": name}}), RunConfig()
        ).check()


def test_the_device_is_not_stored_and_makes_no_result_stale(tmp_path):
    SafetyTransformer.fit(LOGS, *SPACES, device="cpu", **SMALL).save(tmp_path)
    loaded = SafetyTransformer.load(tmp_path)
    assert (loaded.config.device, loaded.with_device("cpu").config.device) == ("auto", "cpu")
    tasks = (TaskConfig.parse({"env": {"type": "gridworld"}, "transformer": {"device": x}}) for x in ("cpu", "cuda"))
    first, second = (Plan("task", task, RunConfig()).job(print, 0, settings=["transformer"]).origin for task in tasks)
    assert first == second


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
def test_a_card_gives_the_masks_of_the_cpu():
    model = SafetyTransformer.fit(LOGS, *SPACES, device="cuda", **SMALL | {"updates": 100})
    on_cpu = model.with_device("cpu")
    chances = on_cpu.probabilities(LOGS)
    np.testing.assert_allclose(model.probabilities(LOGS), chances, atol=1e-5)
    ranked = np.sort(chances, 1)
    clear = (abs(chances / ranked[:, -1:] - 0.5) > 1e-4).all(1) & (ranked[:, -1] - ranked[:, -2] > 1e-4)
    assert clear.mean() > 0.9
    assert (model.decisions(LOGS).allowed == on_cpu.decisions(LOGS).allowed)[clear].all()
