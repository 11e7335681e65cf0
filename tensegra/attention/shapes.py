"""Argument checks: that the tensors of one call agree on each named axis, and that indices and sizes are in range."""

import torch
from torch import Tensor

from tensegra.errors import InputError


class Axes:
    """The sizes of named axes. The first tensor to use a name fixes its size."""

    def __init__(self, **sizes: int) -> None:
        self.sizes = sizes

    def check(self, name: str, tensor: Tensor | None, axes: str, dtype: torch.dtype | None = None) -> None:
        """Refuse a tensor of another shape or type. An axis written `#name` may also have size 1."""
        if tensor is None:
            return
        names = axes.split()
        if tensor.ndim != len(names) or not all(map(self._fits, names, tensor.shape)):
            expected = ", ".join(map(self._describe, names))
            raise InputError(f"{name} must have shape [{expected}], but has {list(tensor.shape)}")
        if dtype is not None and tensor.dtype != dtype:
            raise InputError(f"{name} must have type {dtype}, but has {tensor.dtype}")

    def _fits(self, axis: str, size: int) -> bool:
        return (axis.startswith("#") and size == 1) or self.sizes.setdefault(axis.lstrip("#"), size) == size

    def _describe(self, axis: str) -> str:
        name = axis.lstrip("#")
        if name not in self.sizes:
            return name
        return f"{name}={self.sizes[name]}" + (" or 1" if name != axis else "")


def check_range(name: str, index: Tensor, size: int) -> None:
    """Refuse an index outside 0..size-1, which torch would wrap around or fail on far from the cause."""
    if not index.numel():
        return
    least, most = torch.stack(index.aminmax()).tolist()
    if least < 0 or most >= size:
        outside = index[(index < 0) | (index >= size)]
        raise InputError(f"{name} must be at least 0 and less than {size}, but holds {int(outside[0])}")


def check_positive(**settings: int | float) -> None:
    """Refuse a size or a scale that is not above zero."""
    for name, value in settings.items():
        if not value > 0:
            raise InputError(f"{name} must be positive, but is {value}")
