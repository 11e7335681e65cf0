"""Read a caller's beliefs, actions and observations into the engine's layout, and give results back.

Inside the engine a set of beliefs is a matrix `[state, node]`, a node being one belief. With the long axis last, a
shared model acts on every node in one matrix product, and sums over states or observations vectorise. Where rows
differ in their model, the layout is `[row, state, node]`; `...` in a shape stands for that optional axis.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from tensegra.errors import InputError
from tensegra.inference.arrays import as_tensor, check_distribution, is_listed, placed
from tensegra.inference.layout import label
from tensegra.inference.model import GenerativeModel


class Batch:
    """The batch axes of one call, fixed by its first belief. `rows` are the row counts of other arguments."""

    def __init__(self, model: GenerativeModel, belief: Any, name: str = "belief", rows: Sequence[int] = ()) -> None:
        self.model = model
        marginals = self._distributions(name, belief, model.states)
        self.shape = tuple(marginals[0].shape[:-1])
        self.size = math.prod(self.shape)
        counts = [*rows, model.rows] if model.rows else rows
        for count in counts:
            if self.shape[:1] != (count,):
                shape = [*self.shape, sum(model.states)]
                timed = model.C_time_axis is None and any(c.ndim > 1 for c in model.C)
                hint = "; if C varies with time and not by row, give C_time_axis" if timed else ""
                raise InputError(f"{name} has shape {shape}, expected {count} rows: one for each model or cost{hint}")
        self.lead = self.shape[:1] if counts else ()
        self.belief = [self._nodes(name, marginal) for marginal in marginals]

    def read_belief(self, name: str, belief: Any) -> list[Tensor]:
        """`[..., state, node]` for each factor."""
        return [self._nodes(name, marginal) for marginal in self._distributions(name, belief, self.model.states)]

    def read_action(self, action: Any) -> Int[Tensor, "... 1 node"]:
        return self._indices("action", as_tensor("action", action), self.model.actions)

    def read_observation(self, observation: Any) -> list[Tensor]:
        """For each modality, indices `[..., 1, node]` or distributions `[..., observation, node]`."""
        sizes = self.model.observations
        if is_listed(observation, len(sizes)):
            given = _each("observation", observation, len(sizes), "modality")
        elif (whole := _as_indices(as_tensor("observation", observation), sum(sizes))).is_floating_point():
            _check_width("observation (a distribution, since it is not of integers)", whole, sum(sizes))
            given = list(whole.split(list(sizes), -1))
        elif len(sizes) > 1:
            _check_width("observation", whole, len(sizes))
            given = list(whole.unbind(-1))
        else:
            given = [whole]
        read = []
        for index, (part, size) in enumerate(zip(given, sizes, strict=True)):
            name = label("observation", index, len(sizes))
            if (part := _as_indices(part, size)).is_floating_point():
                read.append(self._nodes(name, self._distributions(name, part, (size,))[0]))
            else:
                read.append(self._indices(name, part, size))
        return read

    def restore(self, nodes: Float[Tensor, "... width node"]) -> Tensor:
        """Back to the caller's `[*batch, width]`."""
        return nodes.mT.reshape(*self.shape, nodes.shape[-2]).contiguous()

    def restore_belief(self, marginals: list[Tensor]) -> Tensor:
        return self.restore(marginals[0] if len(marginals) == 1 else torch.cat(marginals, -2))

    def _distributions(self, name: str, value: Any, sizes: tuple[int, ...]) -> list[Tensor]:
        if is_listed(value, len(sizes)):
            given = _each(name, value, len(sizes), "factor")
        else:
            whole = as_tensor(name, value)
            _check_width(name, whole, sum(sizes))
            given = [whole] if len(sizes) == 1 else list(whole.split(list(sizes), -1))
        given = [placed(part, self.model.device, self.model.dtype) for part in given]
        for index, (part, size) in enumerate(zip(given, sizes, strict=True)):
            _check_width(label(name, index, len(sizes)), part, size)
            if self.model.validate:
                check_distribution(label(name, index, len(sizes)), part, -1)
        return given

    def _indices(self, name: str, index: Tensor, size: int) -> Tensor:
        if index.is_floating_point() or index.dtype == torch.bool:
            raise InputError(f"{name} must be of integers, got {index.dtype}")
        if index.ndim and not self._fits(index.shape):
            raise InputError(f"{name} has shape {list(index.shape)}, expected {list(self.shape)} like the belief")
        if self.model.validate:
            for extreme in torch.stack(index.long().aminmax()).tolist():
                if not 0 <= extreme < size:
                    raise InputError(f"{name} {extreme} is out of range: expected 0 to {size - 1}")
        index = placed(index, self.model.device, torch.long)
        return (index if index.ndim else index.expand(self.shape)).reshape(*self.lead, 1, -1)

    def _fits(self, shape: tuple[int, ...]) -> bool:
        """Axes of length 1 make no difference: pymdp keeps one for time, and one for a single modality."""
        return shape == self.shape or [n for n in shape if n != 1] == [n for n in self.shape if n != 1]

    def _nodes(self, name: str, values: Tensor) -> Tensor:
        if not self._fits(values.shape[:-1]):
            raise InputError(f"{name} has shape {list(values.shape)}, expected {[*self.shape, values.shape[-1]]}")
        return values.reshape(*self.lead, -1, values.shape[-1]).mT


def joint(marginals: Sequence[Tensor], factors: Sequence[int]) -> Float[Tensor, "... state node"]:
    """The product distribution over some factors, the first one slowest."""
    product = marginals[factors[0]]
    for factor in factors[1:]:
        product = (product.unsqueeze(-2) * marginals[factor].unsqueeze(-3)).flatten(-3, -2)
    return product


def pick(table: Shaped[Tensor, "... height width"], index: Int[Tensor, "*lead 1 node"]) -> Tensor:
    """One column of `table` for each node: `[..., height, node]`."""
    lead = index.shape[:-2]
    return table.expand(*lead, -1, -1).gather(-1, index.expand(*lead, table.shape[-2], -1))


def for_action(options: Float[Tensor, "... height action node"], action: Int[Tensor, "*lead 1 node"]) -> Tensor:
    """Each node's own action out of all of them: `[..., height, node]`."""
    return options.gather(-2, action.unsqueeze(-3).expand(*options.shape[:-2], 1, -1)).squeeze(-2)


def _as_indices(observation: Tensor, size: int) -> Tensor:
    """pymdp's environments give an index as a float, `[batch, 1]`, which is too narrow to be a distribution."""
    if observation.is_floating_point() and observation.shape[-1:] == (1,) and size > 1:
        return observation.long() if (observation.frac() == 0).all() else observation
    return observation


def _each(name: str, given: Any, count: int, kind: str) -> list[Tensor]:
    if len(given) != count:
        raise InputError(f"{name}, as a list, needs one entry for each {kind}: expected {count}, got {len(given)}")
    return [as_tensor(f"{name}[{index}]", part) for index, part in enumerate(given)]


def _check_width(name: str, array: Tensor, width: int) -> None:
    if array.shape[-1:] != (width,) or array.numel() == 0:
        raise InputError(f"{name} has shape {list(array.shape)}, expected [batch, {width}]")
