"""Frozen records whose arrays all lead with the batch axis, so that any nest of them can be moved or indexed."""

from dataclasses import dataclass, field
from typing import TypeVar, cast, dataclass_transform

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

T = TypeVar("T")


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def batched(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass that `take` and `move` can see into."""
    record = dataclass(frozen=True, eq=False)(cls)
    pytree.register_dataclass(record)
    return record


def take(batch: T, episodes: Tensor) -> T:
    """Copy the given episodes out of a batch. Repeating an index branches that episode."""
    index = episodes.cpu().numpy()
    return cast(T, pytree.tree_map_only((Tensor, np.ndarray), lambda leaf: leaf[index], batch))


def move(batch: T, device: torch.device) -> T:
    """Put every tensor of a batch on `device`."""
    return cast(T, pytree.tree_map_only(Tensor, lambda leaf: leaf.to(device), batch))


def detach(batch: T) -> T:
    """Cut every tensor of a batch from its autograd graph."""
    return cast(T, pytree.tree_map_only(Tensor, Tensor.detach, batch))
