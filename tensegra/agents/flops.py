"""Counting compute without running a profiler at every microstep."""

from torch import nn


def row_flops(*parts: nn.Module) -> int:
    """The floating-point operations of passing one row through every linear layer of these parts, once."""
    return sum(2 * layer.weight.numel() for part in parts for layer in part.modules() if isinstance(layer, nn.Linear))
