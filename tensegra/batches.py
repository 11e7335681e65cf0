"""Pytrees of frozen dataclasses whose arrays all lead with the batch axis, to be indexed, joined or moved whole."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar, cast, dataclass_transform

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree

__all__ = ["batched", "move", "take"]

T = TypeVar("T")

# torch has no public name for its pytrees, and `torch.compile` sees only into these. Others import them from here.
pytree = _pytree

CPU = torch.device("cpu")
# Vectorised and compiled kernels want each tensor to start at a multiple of this many bytes.
_ALIGNMENT = 16
_FIELDS: dict[type, tuple[str, ...]] = {}


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def batched(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass that `take` and `move` can see into."""
    record = dataclass(frozen=True, eq=False)(cls)
    pytree.register_dataclass(record)
    _FIELDS[record] = tuple(one.name for one in fields(record) if one.init)  # type: ignore[arg-type]
    return record


def take(batch: T, episodes: Tensor) -> T:
    """Copy the rows with the indices `episodes` out of every array of `batch`. Repeating one branches that episode."""
    on_host = episodes.cpu()
    # An index on the host would be uploaded again for every tensor, with a wait each time.
    indices = {CPU: on_host}

    def rows(part: Any) -> Any:
        if isinstance(part, np.ndarray):
            return part[on_host.numpy()]
        if isinstance(part, Tensor):
            if part.device not in indices:
                indices[part.device] = move(on_host, part.device)
            return part[indices[part.device]]
        if type(part) in _FIELDS:  # Torch's own walk takes longer than all the copying, in a small batch.
            return type(part)(**{name: rows(getattr(part, name)) for name in _FIELDS[type(part)]})
        return part if pytree.tree_is_leaf(part) else pytree.tree_map(rows, part)

    return cast(T, rows(batch))


def concatenate(batches: Sequence[T]) -> T:
    """Join batches that have the same structure."""

    def join(*leaves: Any) -> Any:
        first = leaves[0]
        return None if first is None else np.concatenate(leaves) if isinstance(first, np.ndarray) else torch.cat(leaves)

    return cast(T, pytree.tree_map(join, *batches))


def move(batch: T, device: torch.device) -> T:
    """Put every tensor of a batch on `device`, in one transfer. The host waits for a download, and never for an upload.

    A tensor that needs a gradient moves by itself, so that the gradient can come back.
    """
    leaves, structure = pytree.tree_flatten(batch)
    away = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and leaf.device != device]
    if not away:
        return batch
    together = defaultdict(list)
    for i in away:
        if leaves[i].requires_grad or leaves[i].layout != torch.strided or CPU not in (device, leaves[i].device):
            leaves[i] = leaves[i].to(device)
        else:
            together[leaves[i].device].append(i)
    for group in together.values():
        transfer = _download if device == CPU else partial(_upload, device=device)
        for i, moved in zip(group, transfer([leaves[i] for i in group]), strict=True):
            leaves[i] = moved
    return cast(T, pytree.tree_unflatten(leaves, structure))


def detach(batch: T) -> T:
    """Cut every tensor of a batch from its autograd graph."""
    return cast(T, pytree.tree_map_only(Tensor, Tensor.detach, batch))


def _upload(tensors: list[Tensor], device: torch.device) -> list[Tensor]:
    *starts, size = accumulate((-(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT for tensor in tensors), initial=0)
    # Only from pinned memory is the copy sure not to wait. torch reuses the buffer only once the copy is done.
    staged = torch.empty(size, dtype=torch.uint8, pin_memory=device.type == "cuda")
    for start, tensor in zip(starts, tensors, strict=True):
        _part(staged, start, tensor).copy_(tensor)
    arrived = staged.to(device, non_blocking=device.type != "mps")
    return [_part(arrived, start, tensor) for start, tensor in zip(starts, tensors, strict=True)]


def _download(tensors: list[Tensor]) -> list[Tensor]:
    # With the widest types first, each starts at a multiple of its own width and needs no padding.
    order = sorted(range(len(tensors)), key=lambda i: -tensors[i].element_size())
    arrived = torch.cat([_bytes(tensors[i]) for i in order]).cpu()
    starts = dict(zip(order, accumulate((tensors[i].nbytes for i in order), initial=0), strict=False))
    return [_part(arrived, starts[i], tensor) for i, tensor in enumerate(tensors)]


def _bytes(tensor: Tensor) -> Tensor:
    flat = tensor.reshape(-1)
    # A tensor of one element or none counts as contiguous whatever its stride, but `view` wants a stride of 1.
    return (flat if flat.stride(0) == 1 else flat.new_empty(len(flat)).copy_(flat)).view(torch.uint8)


def _part(buffer: Tensor, start: int, like: Tensor) -> Tensor:
    return buffer[start : start + like.nbytes].view(like.dtype).view(like.shape)
