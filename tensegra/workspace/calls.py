"""Calling the parts in a microstep, and counting what they cost."""

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from tensegra.attention import IndexBinding, TokenEdges
from tensegra.batches import pytree
from tensegra.errors import InputError
from tensegra.rollout import Observation, Spec
from tensegra.rollout.values import describe
from tensegra.taps import muted
from tensegra.user_code import explain
from tensegra.workspace.assembly import is_stock, label_of
from tensegra.workspace.flops import formula_of, traced_flops
from tensegra.workspace.parts import Binding
from tensegra.workspace.policy import Policy

_ROW_FLOPS: WeakKeyDictionary[nn.Module, dict[object, int]] = WeakKeyDictionary()
"""What each part that is not ours cost a row, by method and by the shapes of its arguments."""


class Calls:
    """Calls an agent's parts by role, within one microstep. `flops` is each episode's total so far, without padding.

    Before a part of the user's meets arguments of a new shape, it has a trial call on them. That checks what it gives,
    and counts its flops unless it has declared them with `costs`. Calls that are not `counted` have neither.
    """

    def __init__(
        self, parts: Mapping[str, nn.Module], spec: Spec, width: int, observation: Observation, *, counted: bool = True
    ) -> None:
        self.counted = counted
        self.parts, self.spec, self.shape = parts, spec, (*observation.present.shape, width)
        self.rows = observation.present.sum(1)
        self.flops = torch.zeros_like(self.rows)
        self.edges: TokenEdges | None = None
        """The agent sets these once it has them."""
        self._in_doubles = observation.features.dtype == torch.float64

    def __call__(self, role: str, *arguments: Any, method: str = "forward", part: nn.Module | None = None) -> Any:
        part = self.parts[role] if part is None else part
        if self.counted:
            self._count(role, part, method, arguments)
        return (part if method == "forward" else getattr(part, method))(*arguments)

    def _count(self, role: str, part: nn.Module, method: str, arguments: tuple[Any, ...]) -> None:
        formula = formula_of(part, method)
        if formula is None or not is_stock(part):
            known = _ROW_FLOPS.setdefault(part, {})
            key = (method, *self._sizes(role, arguments))
            if key not in known:
                known[key] = self._trial(role, part, method, arguments)
        cost = self.rows * known[key] if formula is None else formula(part, self.rows, *arguments)
        self.flops = self.flops + cost

    def _sizes(self, role: str, arguments: tuple[Any, ...]) -> list[object]:
        """All that a row's cost may depend on, so that no count depends on the batches that came before."""
        sizes = [leaf.shape[1:] if isinstance(leaf, Tensor) else type(leaf) for leaf in pytree.tree_leaves(arguments)]
        pairs = len(self.edges.query) / self.shape[0] if self.edges and role in ("attention", "proposer") else None
        return [self.shape[1], pairs, *sizes]

    def _trial(self, role: str, part: nn.Module, method: str, arguments: tuple[Any, ...]) -> int:
        """The flops for one row. The call leaves no trace: in the part's statistics, in its sites, or in any draw."""
        # What the cell reads is the attention's cost, and the attention has a trial of its own.
        arguments = (*arguments[:2], self._unread) if role == "cell" else arguments
        arguments = pytree.tree_map_only(Tensor, lambda x: x.detach().clone(), arguments)  # It may work in place.
        modes = {module: module.training for module in part.modules()}
        try:
            with muted(), torch.random.fork_rng(devices=[]), torch.enable_grad():
                result, flops = traced_flops(lambda: getattr(type(part), method)(part.eval(), *arguments))
        except Exception as error:
            shape = f"[batch, row, width] = {list(self.shape)}"
            raise InputError(f"{label_of(role, part)} failed in {method}, with {shape}: {explain(error)}") from error
        finally:
            for module, training in modes.items():
                module.training = training
        if method == "forward" and (fault := _FAULTS.get(role, Calls._rows_fault)(self, result)):
            raise InputError(f"{label_of(role, part)}: expected {fault}")
        return round(flops / (self.shape[0] * self.shape[1]))

    def _unread(self, rows: Tensor) -> Tensor:
        if fault := self._rows_fault(rows, "read to be given"):
            raise ValueError(f"expected {fault}")
        return rows.clone()

    def _rows_fault(self, rows: object, what: str = "it to give") -> str | None:
        if isinstance(rows, Tensor) and rows.dtype == torch.float64 and not self._in_doubles:
            return f"{what} a float32 tensor, got {describe(rows)}"
        return _fault(what, rows, "batch, row, width", self.shape)

    def _encoding_fault(self, result: object) -> str | None:
        if not (isinstance(result, tuple) and len(result) == 2):
            return f"it to give the pair (encoding, held), got {describe(result)}"
        return self._rows_fault(result[0], "its encoding to be")

    def _binding_fault(self, binding: object) -> str | None:
        if not isinstance(binding, Binding):
            return f"it to give a Binding, got {describe(binding)}"
        for name, side in (("query", binding.query), ("key", binding.key)):
            if not isinstance(side, IndexBinding):
                return f"Binding.{name} to be an IndexBinding, got {describe(side)}"
            shape = (*self.shape[:2], *(side.entity.shape[2:3] or (1,)))
            for field, value in vars(side).items():
                if fault := _fault(f"Binding.{name}.{field} to be", value, "batch, row, k", shape, field == "weight"):
                    return fault
        return None

    def _policy_fault(self, policy: object) -> str | None:
        if not isinstance(policy, Policy):
            return f"it to give a Policy, got {describe(policy)}"
        spec, heads = self.spec, vars(policy)
        needs = {"pointer": spec.arity, "stop": spec.stoppable, "report": spec.reports}
        for head, needed in (needs | {"readout": spec.readout, "pooled": spec.pooled}).items():
            if needed and heads[head] is None:
                return f"Policy.{head}, which this environment needs, got None"
        shape = (*self.shape[:2], len(spec.operations))
        return _fault("Policy.operation to be", policy.operation, "batch, row, operation", shape)


_FAULTS: dict[str, Callable[[Calls, object], str | None]] = {
    "encoder": Calls._encoding_fault,
    "grounding": Calls._binding_fault,
    "proposer": Calls._policy_fault,
}


def _fault(what: str, value: object, axes: str, shape: tuple[int, ...], floating: bool = True) -> str | None:
    if isinstance(value, Tensor) and value.shape == shape and value.is_floating_point() == floating:
        return None
    return f"{what} {'a float' if floating else 'an integer'} tensor [{axes}] = {list(shape)}, got {describe(value)}"
