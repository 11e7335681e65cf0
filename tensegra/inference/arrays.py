"""Turn what a caller brings (nested lists, NumPy arrays, tensors) into tensors, or say what is wrong with it."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.autograd import forward_ad

from tensegra.batches import move
from tensegra.errors import InputError
from tensegra.options import real_number

Array: TypeAlias = Tensor | np.ndarray | np.generic | Sequence[Any] | int | float
Scalar: TypeAlias = Tensor | np.generic | int | float
PLAIN_TENSORS = (Tensor, nn.Parameter)

# Probabilities are raised to this before a logarithm. Its square is still a normal float32.
FLOOR = 1e-16
# Of pymdp's mean-field update, unless a caller asks for others.
ITERATIONS = 16
# How far from 1 a distribution may sum: tables printed to four decimals pass.
TOLERANCE = 5e-4
# The most numbers that one plan or derived table may take: 4 GiB in float32.
MAX_ENTRIES = 2**30


def as_tensor(name: str, value: Any) -> Tensor:
    """A tensor is passed through; anything else is copied, keeping its precision and any gradients."""
    if isinstance(value, Tensor):
        if value.is_complex():
            raise InputError(f"{name} must hold real numbers, got {value.dtype}")
        return value
    value = unboxed(value)
    if isinstance(value, list | tuple) and (tensors := tensors_in(value)):
        device = next((tensor.device for tensor in tensors if not tensor.is_cpu), None)
        rows = [as_tensor(name, row).to(device) for row in value]
        if len({row.shape for row in rows}) > 1:
            raise InputError(f"{name} is ragged: its rows differ in length")
        return torch.stack(rows)
    try:
        array = np.array(value, order="C")
    except ValueError:
        raise InputError(f"{name} is ragged: its rows differ in length") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold only real numbers, got {value!r:.60}")
    # Torch has neither a foreign byte order nor anything wider than a double.
    native = np.float64 if array.itemsize > 8 else array.dtype.newbyteorder("=")
    return torch.from_numpy(array.astype(native, copy=False))


def numpy_view(value: Any) -> np.ndarray | None:
    """A tensor's NumPy view, if it has one that loses nothing: an array carries no gradient and no tangent."""
    if type(value) is not Tensor or not value.is_cpu or value.requires_grad or value.dtype is torch.bfloat16:
        return None
    try:
        array = value.numpy()
    except RuntimeError:  # Under `torch.func`, a tensor has no storage.
        return None
    return array if forward_ad.unpack_dual(value).tangent is None else None


def unboxed(value: Any) -> Any:
    """A NumPy array of objects, which is how pymdp before 1.0 holds a list of arrays, as that list."""
    return value.tolist() if isinstance(value, np.ndarray) and value.dtype.hasobject else value


def is_listed(value: Any, count: int) -> bool:
    """Whether `value` has an entry for each of `count` factors or modalities. For just one, a list is a batch."""
    if isinstance(value, np.ndarray):
        return value.dtype.hasobject and value.ndim == 1 and (count > 1 or nesting(value) > 1)
    return count > 1 and isinstance(value, list | tuple)


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors in a nest of lists."""
    if isinstance(value, list | tuple):
        return [tensor for part in value if type(part) not in (int, float) for tensor in tensors_in(part)]
    return [value] if isinstance(value, Tensor) else []


def nesting(value: Any) -> int:
    """The number of axes of a nest of lists and arrays, read along its first entries."""
    value = unboxed(value)
    if isinstance(value, list | tuple | range):
        return 1 + (nesting(value[0]) if value else 0)
    return int(getattr(value, "ndim", 0))


def parts(value: Any, rank: int) -> tuple[Any, ...]:
    """One array for each factor or modality. A list with more than `rank` axes is a list of arrays."""
    if type(value) is Tensor:
        return (value,)
    if type(value) in (list, tuple) and value and type(value[0]) is Tensor:  # As below, in a third of the time.
        return tuple(value) if value[0].ndim >= rank else (value,)
    value = unboxed(value)
    return tuple(value) if isinstance(value, (list, tuple)) and nesting(value) > rank else (value,)


def matrix(name: str, value: Any, rank: int) -> Tensor:
    """A private copy in double precision."""
    group = parts(value, rank)
    array = as_tensor(name, group[0])
    if len(group) > 1 or array.ndim != rank or array.numel() == 0:
        shape = list(array.shape) if len(group) == 1 else [len(group), *array.shape]
        raise InputError(f"{name} has shape {shape}, expected {rank} non-empty axes (one factor and one modality)")
    return array.detach().to("cpu", torch.float64, copy=True)


def distribution(name: str, value: Any, size: int | None = None) -> Float[Tensor, " size"]:
    vector = matrix(name, value, 1)
    if size not in (None, len(vector)):
        raise InputError(f"{name} has shape {list(vector.shape)}, expected [{size}]")
    check_distribution(name, vector, 0)
    return vector


def check_finite(name: str, array: Tensor) -> None:
    if not array.isfinite().all():
        raise InputError(f"{name} contains {'NaN' if array.isnan().any() else 'an infinite value'}")


def check_non_negative(name: str, array: Tensor) -> None:
    check_finite(name, array)
    if (array < 0).any():
        where = (array < 0).nonzero()[0].tolist()
        raise InputError(f"{name} has a negative entry, {array[tuple(where)].item():.6g} at {where}")


def check_distribution(name: str, array: Tensor, axis: int) -> None:
    """Require probabilities that sum to 1 along `axis`."""
    array = array.detach()
    totals = array.sum(axis)
    low, high, least = torch.stack([*totals.aminmax(), array.min()]).tolist()
    if 1 - TOLERANCE <= low <= high <= 1 + TOLERANCE and least >= 0:
        return
    check_non_negative(name, array)
    worst = (totals - 1).abs().argmax()
    where = [str(int(index)) for index in np.unravel_index(int(worst), totals.shape)]
    where.insert(axis % array.ndim, ":")
    total = totals.flatten()[worst].item()
    raise InputError(f"{name} is not normalised: {name}[{', '.join(where)}] sums to {total:.6g}, expected 1")


def check_size(what: str, entries: int | float, cure: str) -> None:
    if entries > MAX_ENTRIES:
        size = f"{entries:.3g}" if entries < 1e30 else "more than 1e30"
        raise InputError(f"{what} is too large for memory: {size} numbers, and the limit is {MAX_ENTRIES:,}; {cure}")


def placed(tensor: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """`Tensor.to`, with no wait for an upload."""
    return (tensor if tensor.device == device else move(tensor, device)).to(dtype)


def scalar(
    name: str, value: Any, least: int | float, most: int | float = math.inf, *, validate: bool = True
) -> Tensor | float:
    """Like `real_number`, but a tensor stays a tensor so that it can receive a gradient.

    Without `validate`, a value on another device is not read, since the host would wait for it.
    """
    if not validate and isinstance(value, Tensor) and not value.is_cpu and value.ndim == 0:
        return value
    number = real_number(name, value, least, most)
    return value if isinstance(value, Tensor) else number


def safe_log(probability: Tensor) -> Tensor:
    """A logarithm whose value and gradient are finite at 0."""
    return probability.clamp_min(FLOOR).log()
