"""Values and tensor operations on an accelerator, with no step for which the host must read a value.

A slot's type is known only on the device. So each operation is called once for each combination of types that its
operands can have, on every row, and the right result is kept. Rows that it was not meant for must do no harm, which
is why only operations made of arithmetic that cannot raise are taken.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn.functional import pad
from torch.utils._python_dispatch import TorchDispatchMode

from tensegra.batches import batched, pytree
from tensegra.symbolic.functions import Function, wants_floats
from tensegra.symbolic.graph_store import Objects, Sort, Truth
from tensegra.symbolic.guard import Guard, Limits
from tensegra.symbolic.operations import Failure
from tensegra.symbolic.rewriting import edits

MAX_CALLS, MAX_NUMBERS = 64, 256
"""Of operations, over all combinations of types; and in one value."""

_DTYPES = {"b": torch.bool, "i": torch.int64, "f": torch.float64}
_GREATEST = float(2**63 - 1024)  # That is both a float64 and an int64.
# Beside torch's pointwise operators and views.
_HARMLESS = {
    *("all", "amax", "amin", "any", "argmax", "argmin", "logsumexp", "max", "mean", "min", "prod", "std", "sum", "var"),
    *("_log_softmax", "_softmax", "cumprod", "cumsum", "floor_divide", "linalg_vector_norm", "sort"),
    *("_to_copy", "_unsafe_view", "cat", "flip", "roll", "stack"),
    *("full_like", "ones_like", "scalar_tensor", "zeros_like"),
}
_PRODUCTS, _DIVISIONS = {"addmm", "bmm", "dot", "mm", "mv"}, {"div", "floor_divide", "fmod", "remainder"}


class NeedsHost(Exception):
    """Says why these operations or values cannot stay on a device."""


class Layout(NamedTuple):
    """The type of a value, as an operation is handed it."""

    dtype: torch.dtype
    shape: tuple[int, ...]


@batched
class Values:
    """A column of slots."""

    layout: Int64[Tensor, " slot"]
    """1 + its place among the layouts; 0 if the slot is empty."""
    digits: Float[Tensor, "slot digit"]
    """Each number as the nearest float64, then what an integer has beyond that. Rows order as Python's values do."""

    def __getitem__(self, slots: Tensor) -> "Values":
        return Values(self.layout.index_select(0, slots), self.digits.index_select(0, slots))

    def where(self, keep: Bool[Tensor, " slot"], other: "Values") -> "Values":
        return Values(self.layout.where(keep, other.layout), self.digits.where(keep[:, None], other.digits))

    def compared(self, other: "Values") -> Int64[Tensor, " slot"]:
        """-1, 0 or 1, between two numbers or two lists."""
        signs = (self.digits > other.digits).long() - (self.digits < other.digits).long()
        return signs.gather(1, signs.abs().argmax(1, keepdim=True))[:, 0]


class TensorOperations:
    """A problem's operations, for these values and for all that can be computed from them.

    It raises `NeedsHost` unless every operation takes and gives tensors and leaves the graph alone, and the values
    are numbers, truth values, and lists of those that have one shape.
    """

    def __init__(self, functions: Sequence[Function], values: Objects) -> None:
        for function in functions:
            if not on_tensors(function) or function.variadic or edits(function):
                raise NeedsHost(f"{function.name} must take a fixed number of tensors, and only write its slot")
        arrays = [None if value is None else _array(value) for value in values.tolist()]
        layouts = [None if x is None else Layout(_DTYPES[x.dtype.kind], x.shape) for x in arrays]
        self.layouts, self._calls = _closure(functions, dict.fromkeys(filter(None, layouts)))
        shapes = {layout.shape for layout in self.layouts} - {()}
        if len(shapes) > 1 or any(len(shape) > 2 or not 0 < math.prod(shape) <= MAX_NUMBERS for shape in shapes):
            raise NeedsHost(f"lists must have one shape, of 1 to {MAX_NUMBERS} numbers; these have {sorted(shapes)}")
        self.has_lists, self._digits = bool(shapes), 2 * max(map(math.prod, shapes), default=1)

        kinds = torch.tensor([0 if layout is None else 1 + self.layouts.index(layout) for layout in layouts])
        self.given = Values(kinds, torch.zeros(len(kinds), self._digits, dtype=torch.float64))
        """The values, on the host."""
        for number in range(1, len(self.layouts) + 1):
            if rows := (kinds == number).nonzero()[:, 0].tolist():
                self.given.digits[rows] = self._encoded(torch.from_numpy(np.array([arrays[row] for row in rows])))
        sorts = [
            Sort.OTHER if x.shape else Sort.BOOLEAN if x.dtype == torch.bool else Sort.NUMBER for x in self.layouts
        ]
        self.sorts = torch.tensor([Sort.EMPTY, *sorts])
        """The `Sort` of each of `Values.layout`, on the host."""

    def apply(self, function: Int64[Tensor, " call"], operands: Sequence[Values]) -> Values:
        """Each call's result; empty if an operand is, or if the operation fails or gives NaN."""
        result = Values(torch.zeros_like(function), torch.zeros_like(operands[0].digits))
        tensors = [{layout: _decoded(x.digits, layout) for layout in self.layouts} for x in operands]
        for index, given, call, gives in self._calls:
            meant = function == index
            for operand, layout in zip(operands, given, strict=False):
                meant = meant & (operand.layout == 1 + self.layouts.index(layout))
            digits = self._encoded(call(*(own[layout] for own, layout in zip(tensors, given, strict=False))))
            result = Values(~digits.isnan().any(1) * (1 + self.layouts.index(gives)), digits).where(meant, result)
        return result

    def objects(self, values: Values) -> Objects:
        """As Python's, from a column on the host."""
        found = np.full(len(values.layout), None)
        for number, layout in enumerate(self.layouts, 1):
            rows = values.layout == number
            found[rows.numpy()] = np.fromiter(_decoded(values.digits[rows], layout).tolist(), object)
        return found

    def _encoded(self, tensor: Tensor) -> Tensor:
        numbers = tensor.reshape(len(tensor), -1)
        if numbers.is_floating_point():
            near = numbers.double()
            rest = torch.zeros_like(near)
        else:
            near = numbers.double().clamp(max=_GREATEST)
            rest = (numbers.long() - near.long()).double()
        return pad(torch.stack([near, rest], 2).flatten(1), (0, self._digits - 2 * numbers.shape[1]))


def on_tensors(function: Function) -> bool:
    """Whether it has operands, and they and its result are all annotated as tensors."""
    return bool(function.inputs) and all(kind.tensor for kind in (*function.inputs, function.output))


def truths(values: Values, sort: Int64[Tensor, " slot"]) -> Int64[Tensor, " slot"]:
    """The `Truth` of each value, as `classify` gives it."""
    number = values.digits[:, 0].where(sort != int(Sort.OTHER), 1)
    return (int(Truth.FALSE) + (number != 0).long() + (number < 0)) * (sort != int(Sort.EMPTY))


def _decoded(digits: Tensor, layout: Layout) -> Tensor:
    near, rest = digits[:, : 2 * math.prod(layout.shape)].unflatten(1, (-1, 2)).unbind(2)
    numbers: Tensor = near.long() + rest.long() if layout.dtype == torch.int64 else near.to(layout.dtype)
    return numbers.reshape(len(digits), *layout.shape)


def _array(value: Any) -> np.ndarray[Any, Any]:
    """Refuses what an array would not hold exactly, or would compare otherwise than Python does."""
    try:
        array = np.array(value) if type(value) in (bool, int, float, list) else None
    except ValueError:  # Its rows differ in length.
        array = None
    if array is None or array.dtype.kind not in _DTYPES or array.tolist() != value:
        raise NeedsHost(f"the value {value!r:.40} is no number of 64 bits, nor a list of those")
    return array


_Call = tuple[int, tuple[Layout, ...], Callable[..., Tensor], Layout]
"""A function's index, the layouts of its operands, the function on a batch of those, and the layout of its result."""


def _closure(functions: Sequence[Function], given: Iterable[Layout]) -> tuple[list[Layout], list[_Call]]:
    """Every layout that can arise, and every call that has a result."""
    layouts = list(given)
    while sum(len(layouts) ** function.arity for function in functions) <= MAX_CALLS:
        calls = [
            (index, operands, *found)
            for index, function in enumerate(functions)
            for operands in product(layouts, repeat=function.arity)
            if (found := _specialised(function, operands))
        ]
        if not (new := dict.fromkeys(gives for *_, gives in calls if gives not in layouts)):
            return layouts, calls
        layouts += new
    raise NeedsHost(f"its operations and the types of its values make more than {MAX_CALLS} combinations")


@lru_cache(maxsize=1024)
def _specialised(function: Function, operands: tuple[Layout, ...]) -> tuple[Callable[..., Tensor], Layout] | None:
    """The function on a batch of such operands, and what it gives. None if it fails whatever their values."""
    ones = [torch.ones(2, *layout.shape, dtype=layout.dtype) for layout in operands]
    for floating in (False, True):
        call, inspection = partial(_one_row, function, floating), _Inspection(ones)
        with inspection:
            result = Guard(Limits(seconds=10)).once(partial(call, *(x[0] for x in ones)))
        if inspection.harm is not None:
            raise NeedsHost(f"{function.name} uses {inspection.harm}, which may raise, or wait for the host")
        if not isinstance(result, Failure):
            break
        if not (inspection.refused or "dimension" in result.cause.lower()):
            raise NeedsHost(f"{function.name} may fail on some values ({result.cause})")
        if floating or not wants_floats(result.cause):
            return None
    batch = torch.no_grad()(torch.vmap(call))
    try:
        kind = batch(*ones).numpy().dtype.kind.replace("u", "i")
        return batch, Layout(_DTYPES[kind], tuple(result.shape))
    except Exception as error:  # It is the user's function.
        raise NeedsHost(f"{function.name} cannot be run by torch.vmap ({error})") from None


def _one_row(function: Function, floating: bool, *operands: Tensor) -> Tensor:
    """As `Function.apply` calls it for a batch of one, so that no row's result can depend on another's."""
    pairs = zip(operands, function.inputs, strict=True)
    result: Tensor = function.call(*((x.double() if floating or kind.floating else x)[None] for x, kind in pairs))
    return result[0] if result.shape[:1] == (1,) else result


class _Inspection(TorchDispatchMode):
    """Stops a call at its first operator that could raise on some values, wait, or read a tensor of the host's."""

    def __init__(self, operands: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._own = {id(x): x for x in operands}
        self.harm: str | None = None
        self.refused = False
        """A harmless operator has raised, which it does for types and shapes alone."""

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name, tensors = func.overloadpacket.__name__, [x for x in pytree.tree_leaves(args) if isinstance(x, Tensor)]
        # Integers have no matrix product on CUDA, and no quotient by 0 anywhere.
        whole = not any(x.is_floating_point() for x in tensors)
        divides = name in _DIVISIONS and isinstance(args[1], Tensor) and (name != "div" or bool(kwargs))
        if not (func.is_view or torch.Tag.pointwise in func.tags or name in _HARMLESS | _PRODUCTS):
            self.harm = name
        elif func._schema.is_mutable:
            self.harm = f"{name} in place"
        elif whole and (divides or name in _PRODUCTS):
            self.harm = f"{name} on integers"
        elif any(id(x) not in self._own for x in tensors):
            self.harm = "a tensor that is no operand"
        if self.harm is not None:
            raise NeedsHost(self.harm)
        try:
            result = func(*args, **(kwargs or {}))
        except Exception:
            self.refused = True
            raise
        self._own |= {id(x): x for x in pytree.tree_leaves(result) if isinstance(x, Tensor)}
        return result
