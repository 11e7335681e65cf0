"""Counting compute without running a profiler at every microstep."""

from torch import nn


def row_flops(*parts: nn.Module | None) -> int:
    """The floating-point operations of passing one row through every linear layer of these parts, once."""
    layers = (layer for part in parts if part is not None for layer in part.modules())
    return sum(2 * layer.weight.numel() for layer in layers if isinstance(layer, nn.Linear))
