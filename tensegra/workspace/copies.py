"""Copies of large tensors with a few rows replaced, in time for those rows alone."""

import math
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]
# In bytes. A smaller tensor is copied in less time than the bookkeeping takes.
_WORTH_REUSING = 2**17


@dataclass(frozen=True)
class _Copy:
    array: Array
    lent: "weakref.ref[Array]"
    """Alive for as long as any tensor shares the array's memory."""
    rows: NDArray[np.int64]
    """Those in which it differs from the tensor that it was made from."""


class Copies:
    """Makes each version of a named tensor from the last, and never changes one that can still be seen.

    This is double buffering. Once nothing refers to the version before last, its memory is brought up to date and
    becomes the next one. Until then, as when a caller keeps every microstep or branches from one, the whole is copied.
    """

    def __init__(self) -> None:
        self._made: dict[str, tuple[_Copy | None, _Copy]] = {}

    def replacing(self, name: str, whole: Tensor, rows: NDArray[np.int64], values: Array) -> Tensor:
        """`whole`, `[*row, ...]`, with `values`, `[len(rows), ...]`, in these flat rows."""
        source = whole.numpy()
        shape = (math.prod(source.shape[: source.ndim + 1 - values.ndim]), *values.shape[1:])
        if source.nbytes < _WORTH_REUSING:
            array = source.copy()
            array.reshape(shape)[rows] = values
            return torch.from_numpy(array)
        older, last = self._made.pop(name, (None, None))
        if last is not None and not np.may_share_memory(last.array, source):
            last = None
        if older is None or last is None or older.lent() is not None:
            array = source.copy()
        else:
            array = older.array
            array.reshape(shape)[last.rows] = source.reshape(shape)[last.rows]
        array.reshape(shape)[rows] = values
        lent = array.view()
        self._made[name] = last, _Copy(array, weakref.ref(lent), rows)
        return torch.from_numpy(lent)
