"""Counting compute: by a formula where a part gives one, and else by torch's counter."""

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from jaxtyping import Int64
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

Method = TypeVar("Method", bound=Callable[..., Any])
Formula = Callable[..., Tensor | int]

_FORMULAS: dict[object, Formula] = {}
_LINEAR: WeakKeyDictionary[nn.Module, int] = WeakKeyDictionary()


def row_flops(*parts: nn.Module | None) -> int:
    """The floating-point operations of passing one row through every linear layer of these parts, once."""
    layers = (layer for part in parts if part is not None for layer in part.modules())
    return sum(2 * layer.weight.numel() for layer in layers if isinstance(layer, nn.Linear))


def costs(formula: Formula) -> Callable[[Method], Method]:
    """Declare the flops of a part's method, as `formula(part, rows, *arguments)`.

    `rows` is the `[batch]` number of rows that are not padding, and the result is each episode's count. A subclass
    does not inherit the formula, since it may compute more.

    Without one, torch counts the part's matrix products in a trial call on each new shape, and each row gets an equal
    share. That is exact if the cost is linear in the rows, and otherwise includes padding.
    """

    def declare(method: Method) -> Method:
        _FORMULAS[method] = formula
        return method

    return declare


def row_wise(part: nn.Module, rows: Int64[Tensor, " batch"], *arguments: Any) -> Int64[Tensor, " batch"]:
    """The formula of a method that passes each row through each linear layer once."""
    if part not in _LINEAR:
        _LINEAR[part] = row_flops(part)
    return rows * _LINEAR[part]


def formula_of(part: nn.Module, method: str) -> Formula | None:
    """What the part's own class has declared for this method."""
    return _FORMULAS.get(vars(type(part)).get(method))


def traced_flops(call: Callable[[], Any]) -> tuple[Any, int]:
    """The result of a call, and the flops of its matrix products and convolutions."""
    from torch.utils.flop_counter import FlopCounterMode

    # The counter does not know the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        result = call()
    return result, counter.get_total_flops()
