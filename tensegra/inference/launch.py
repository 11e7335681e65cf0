"""Which shapes of model and of batch the kernels serve, and how each is called."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import starmap
from typing import Any

import torch
from torch import Tensor

from tensegra.batches import CPU
from tensegra.inference.arrays import ITERATIONS, MAX_ENTRIES
from tensegra.inference.layout import Layout, Shape
from tensegra.inference.tables import part_index

MAX_STATES, MAX_OBSERVATIONS, MAX_ACTIONS = 256, 128, 256
# The code, and the time to compile it, grow with the number of factors and of modalities.
MAX_PARTS, MAX_JOINT_STATES = 8, 4096
# A thread is worth waking for about this many predicted outcomes.
_PART = 2**16

_ABSENT = torch.empty(0, device=CPU)

Results = tuple[Tensor, ...]


class Launch:
    """A kernel and its gradient for one shape of model and of batch. Each is compiled when first called for.

    A kernel's arrays are the floats, with the belief first; then any action and observation; and then the results.

    Args:
        name: The kernel's, in `kernels`.
        floats: The names of the floats after the belief, A and B.
        indices: The shapes of the action and the observation, or nothing.
        results: By name, the shape of each result. One named `best` holds integers.
        work: The number of outcomes that a call predicts.
        sizes: Whole numbers that are passed to the kernel.
        constants: What is built into it, beside the model's structure.
    """

    def __init__(
        self,
        name: str,
        dtype: torch.dtype,
        layout: Layout,
        batch: Shape,
        *,
        floats: Sequence[str],
        indices: tuple[Shape, ...],
        results: dict[str, Shape],
        work: int,
        sizes: dict[str, int],
        **constants: Any,
    ) -> None:
        self.dtype, self.batch, self.indices = dtype, batch, indices
        self._name, self._constants, self._count = name, _structure(layout) | constants, math.prod(batch)
        self._floats = ["belief", *_each("A", layout.observations), *_each("B", layout.states), *floats]
        self._results = {name: shape for name, shape in results.items() if name != "best"}
        self._best = torch.empty(results["best"], dtype=torch.long, device="cpu") if "best" in results else None
        self._keeps = name == "sequence"
        self._sizes = sizes | {"each": math.prod(batch[1:])}
        self._numbers, self._parts = tuple(self._sizes.values()), min(self._count, work // _PART)

    def forward(self, given: Sequence[Tensor], numbers: tuple[Any, ...]) -> Results:
        """The results. `numbers` are whether to validate, the discount, beta and the mixing."""
        results, call = self.prepare(given, numbers)
        call()
        return results

    def prepare(self, given: Sequence[Tensor], numbers: tuple[Any, ...]) -> tuple[Results, Callable[[], None]]:
        """Empty results, and a call that fills them for as long as they and the given arrays are kept."""
        results = tuple(starmap(given[0].new_empty, self._results.values()))
        if self._best is not None:
            results += (torch.empty_like(self._best),)
        return results, self._forward(self._count, self._parts, (*given, *results), self._numbers + numbers)

    def kept(self, results: Results) -> Results:
        """What the gradient would otherwise have to work out again, one after another: a sequence's posteriors."""
        return (results[0].clone(),) if self._keeps else ()

    def gradients(
        self,
        given: Sequence[Tensor],
        kept: Results,
        numbers: tuple[Any, ...],
        upstream: Sequence[Any],
        wanted: Sequence[bool],
    ) -> list[Tensor | None]:
        """Of each array that is `wanted`, from those of the results, of which any may be None."""
        found = [torch.empty_like(array) if want else None for array, want in zip(given, wanted, strict=True)]
        slopes = [slope if slope is None else slope.contiguous() for slope in upstream[: len(self._results)]]
        if slopes[0] is None and "scores" in self._results:
            slopes[0] = given[0].new_zeros(self._results["scores"])
        arrays = [_ABSENT if x is None else x for x in (*given, *kept, *slopes, *found[: len(self._floats)])]
        self._backward(self._count, 1, arrays, self._numbers + numbers)()
        return found

    @cached_property
    def _forward(self) -> Callable[..., Any]:
        best = {} if self._best is None else {"best": torch.long}
        return self._bind(self._name, dict.fromkeys(self._results, self.dtype) | best)

    @cached_property
    def _backward(self) -> Callable[..., Any]:
        slopes = {f"d_{name}": self.dtype for name in (*self._results, *self._floats)}
        return self._bind(f"{self._name}_gradients", {"posterior": self.dtype} | slopes if self._keeps else slopes)

    def _bind(self, name: str, results: dict[str, torch.dtype]) -> Callable[..., Any]:
        from tensegra.inference import kernels
        from tensegra.jit import compiler

        indices = dict.fromkeys(("action", "observation") if self.indices else (), torch.long)
        arrays = dict.fromkeys(self._floats, self.dtype) | indices | results
        whole = dict.fromkeys((*self._sizes, "validate"), torch.long)
        real = dict.fromkeys(("discount", "beta", "mixing"), self.dtype)
        return compiler.bind(getattr(kernels, name), arrays, whole | real, **self._constants)


@lru_cache(256)
def step_launch(
    dtype: torch.dtype, layout: Layout, belief: Shape, horizon: int, filters: bool, cost: Shape | None
) -> Launch | None:
    """For a belief and a cost of these shapes. None if the kernel does not serve them, or the plain path refuses."""
    batch, actions, rewarded = belief[:-1], layout.actions, "R" in layout.given
    if not _serves(layout, batch) or layout.timed or "available" in layout.given:
        return None
    if belief[-1:] != (sum(layout.states),) or cost not in (None, (actions,), (*batch[:1], actions)):
        return None
    if rewarded and math.prod(layout.states) > MAX_JOINT_STATES:
        return None
    plans = math.prod(batch) * actions**horizon
    if plans * layout.widest > MAX_ENTRIES:
        return None
    nodes, states, outcomes = (
        sum(actions**level for level in range(horizon)),
        sum(layout.states),
        sum(layout.observations),
    )
    # Folding costs as much as emitting from each state, and saves each node the prediction of its next states.
    sharing = math.prod(batch if layout.with_rows.isdisjoint("AB") else batch[1:])
    foldable = layout.B_action_dependencies == (tuple(range(len(layout.control_sizes))),)
    scores = {"scores": (*batch, actions**horizon)}
    return Launch(
        "step",
        dtype,
        layout,
        batch,
        floats=[*_each("C", layout.observations), *["R"] * rewarded, *["cost"] * (cost is not None)],
        indices=(batch, _observed(layout, batch)) if filters else (),
        results=scores | {"posterior": belief, "best": batch} if filters else scores,
        work=plans * outcomes,
        sizes={"nodes": nodes},
        filters=filters,
        rewarded=rewarded,
        charged=cost is not None,
        fold=foldable and sharing * nodes * (states + 16) > states * outcomes,
    )


@lru_cache(256)
def sequence_launch(dtype: torch.dtype, layout: Layout, observations: Shape, actions: Shape) -> Launch | None:
    """For observations and actions of these shapes. None as above."""
    if len(actions) != 2 or len(observations) < 2 or not _serves(layout, actions[:1]):
        return None
    (batch, moves), times, states = actions, observations[1], sum(layout.states)
    # A likelihood that depends on the action needs one before the first observation too.
    if (
        observations != _observed(layout, (batch, times))
        or not max(1, times - (not layout.action_dependent)) <= moves <= times
    ):
        return None
    return Launch(
        "sequence",
        dtype,
        layout,
        (batch,),
        floats=(),
        indices=(actions, observations),
        results={"posterior": (batch, times, states), "free_energy": (batch, times)},
        work=batch * times * states * layout.actions,
        sizes={"times": times, "moves": moves},
    )


def _serves(layout: Layout, batch: Shape) -> bool:
    states, observations = layout.states, layout.observations
    joint = max(math.prod(states[f] for f in parents) for parents in (*layout.A_dependencies, *layout.B_dependencies))
    small = sum(states) <= MAX_STATES and max(observations) <= MAX_OBSERVATIONS and layout.actions <= MAX_ACTIONS
    few = max(len(states), len(observations)) <= MAX_PARTS and joint <= MAX_JOINT_STATES
    return small and few and 0 not in batch and (layout.rows is None or batch[:1] == (layout.rows,))


def _structure(layout: Layout) -> dict[str, Any]:
    """As the kernels name it. `settings` has, for each factor, the joint setting of its controls under each action."""
    settings = [part_index(layout.control_sizes, controls, CPU).tolist() for controls in layout.B_action_dependencies]
    return {
        **{name: getattr(layout, name) for name in ("states", "observations", "actions", "action_dependent")},
        "A_on": layout.A_dependencies,
        "B_on": layout.B_dependencies,
        "settings": tuple(map(tuple, settings)),
        "iterations": ITERATIONS,
    }


def _observed(layout: Layout, batch: Shape) -> Shape:
    return batch if len(layout.observations) == 1 else (*batch, len(layout.observations))


def _each(name: str, sizes: Shape) -> list[str]:
    return [f"{name}{index}" for index in range(len(sizes))]
