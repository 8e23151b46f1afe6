"""Moving a network to a GPU for a while. Outside `on_device`, weights are always in the CPU's memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import torch
from pydantic import AfterValidator
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from handrail.core.errors import HandrailError


def _known(name: str) -> str:
    if name not in ("auto", "cpu", "cuda") and not (name.startswith("cuda:") and name[5:].isdecimal()):
        raise ValueError(f"{name!r} is not a device. Use auto, cpu, cuda, or one card's number as in cuda:1.")
    return name


DeviceName = Annotated[str, AfterValidator(_known)]


def find_device(name: str) -> torch.device:
    """`auto` is the first CUDA card if there is one, and otherwise the CPU."""
    cards = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "cpu" or (name == "auto" and not cards):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= cards:
        found = f"torch finds {cards} CUDA card(s)" if torch.version.cuda else "this build of torch has no CUDA"
        raise HandrailError(f"device is {name}, but {found}. Set device to auto or cpu.")
    return torch.device("cuda", index)


@contextmanager
def on_device(network: nn.Module, name: str) -> Iterator[None]:
    """Keep the network on the named device for a while. A card's random numbers follow from torch's present seed."""
    device = find_device(name)
    if device.type == "cpu":
        yield
        return
    try:
        # The fused kernels of attention add up gradients in an order that varies from run to run.
        with torch.random.fork_rng([device.index]), torch.cuda.device(device.index), sdpa_kernel(SDPBackend.MATH):
            torch.cuda.manual_seed(torch.initial_seed())
            network.to(device)
            yield
    except torch.OutOfMemoryError as error:
        raise HandrailError(
            f"{device} ran out of memory. Workers share a card: lower workers or batch_steps, or set device to cpu."
        ) from error
    finally:
        network.cpu()
        torch.cuda.empty_cache()  # for the other workers
