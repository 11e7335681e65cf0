"""An agent's weights: as bytes, and held strictly against the agent that is to take them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tensegra.errors import InputError

# Enough that an honest mismatch gets the message that names the weight.
_SPARE_ELEMENTS = 2**24


def weights_of(agent: object) -> dict[str, Tensor]:
    """An agent's state dict, which is empty if it is no torch module."""
    return agent.state_dict() if isinstance(agent, nn.Module) else {}


def serialise(weights: Mapping[str, Tensor]) -> bytes:
    """Weights in safetensors' format. That refuses tensors that share memory, so tied ones are stored for each name."""
    return save({name: weight.to("cpu", copy=True).contiguous() for name, weight in weights.items()})


def check_finite(weights: Mapping[str, Tensor], label: str) -> None:
    """Refuse the weights of a run that diverged."""
    for name, weight in weights.items():
        if not weight.isfinite().all():
            raise InputError(f"{label}: {name} holds NaN or infinity")


def check_match(weights: Mapping[str, Tensor], expected: Mapping[str, Tensor], label: str) -> None:
    """Refuse a missing or a stray weight, and one of another shape or type."""
    if strays := sorted(expected.keys() ^ weights.keys()):
        raise InputError(f"{label}: {strays[0]} is {'missing' if strays[0] in expected else 'unexpected'}")
    for name, weight in weights.items():
        if weight.shape != expected[name].shape:
            raise InputError(f"{label}: {name} has shape {list(weight.shape)}, expected {list(expected[name].shape)}")
        if weight.dtype != expected[name].dtype:
            raise InputError(f"{label}: {name} is {weight.dtype}, expected {expected[name].dtype}")


class NoLargerThan(TorchFunctionMode):
    """Stops a constructor before it allocates far more than the stored weights could fill.

    Options that are each within their range can still multiply to hundreds of gigabytes. Layers allocate with
    `torch.empty` or `torch.randn`. A borrowed model, laid out on the meta device and then read from its own files, is
    not counted.
    """

    def __init__(self, weights: Mapping[str, Tensor], label: str) -> None:
        super().__init__()
        self.stored, self.made, self.label = sum(weight.numel() for weight in weights.values()), 0, label

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (torch.empty, torch.randn) and str(kwargs.get("device")) != "meta":
            self.made += math.prod(args[0] if args and not isinstance(args[0], int) else kwargs.get("size", args))
            if self.made > 2 * self.stored + _SPARE_ELEMENTS:
                raise InputError(
                    f"{self.label}: it holds {self.stored:,} numbers, and these sizes need at least {self.made:,}"
                )
        return func(*args, **kwargs)
