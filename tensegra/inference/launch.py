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
    Its numbers are whether to validate, the discount, beta and the mixing. A value out of range raises an `InputError`.

    Args:
        name: The kernel's, in `kernels`.
        floats: By name, the shapes of the floats after the belief, A and B.
        indices: The shapes of the action and the observation, or nothing.
        results: By name, the shape of each result. One named `best` holds integers, and comes last.
        work: The number of outcomes that a call predicts.
        sizes: Whole numbers that are passed to the kernel.
        constants: What is built into it, beside the model's structure.
    """

    def __init__(
        self,
        name: str,
        dtype: torch.dtype,
        layout: Layout,
        belief: Shape,
        *,
        floats: dict[str, Shape],
        indices: tuple[Shape, ...],
        results: dict[str, Shape],
        work: int,
        sizes: dict[str, int],
        **constants: Any,
    ) -> None:
        self.dtype, self.keeps = dtype, name == "sequence"
        self._name, self._constants = name, _structure(layout) | constants
        self._count, self._work, self._sizes = math.prod(belief[:-1]), work, sizes | {"each": math.prod(belief[1:-1])}
        floats = {"belief": belief} | _each("A", layout) | _each("B", layout) | floats
        given = floats | dict(zip(("action", "observation"), indices, strict=False))
        real = {key: shape for key, shape in results.items() if key != "best"}
        kept = {"posterior": real["posterior"]} if self.keeps else {}
        self._arrays = given | results, given | kept | {f"d_{key}": shape for key, shape in (real | floats).items()}
        self._shapes = tuple(real.values())
        self._best = torch.empty(results["best"], dtype=torch.long, device=CPU) if "best" in results else None

    def empty_results(self, belief: Tensor) -> Results:
        if self._best is None:
            return (*starmap(belief.new_empty, self._shapes),)
        return belief.new_empty(*self._shapes[0]), torch.empty_like(belief), torch.empty_like(self._best)

    def gradients(
        self, saved: tuple[Tensor, ...], numbers: tuple[Any, ...], upstream: Sequence[Any], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """Of each float that is `wanted`, from those of the results, of which any may be None.

        `saved` are the given arrays; and then, if it `keeps` them, a sequence's posteriors, which would otherwise have
        to be worked out again one after another.
        """
        saved = tuple(map(Tensor.contiguous, saved))  # A hook on saved tensors may give them back with other strides.
        slopes = [slope if slope is None else slope.contiguous() for slope in upstream]
        if slopes[0] is None and not self.keeps:
            slopes[0] = saved[0].new_zeros(self._shapes[0])
        found = [torch.empty_like(saved[place]) if want else None for place, want in enumerate(wanted)]
        self._backward([_ABSENT if array is None else array for array in (*saved, *slopes, *found)], numbers)
        return found

    @cached_property
    def forward(self) -> Callable[[Any, Any], None]:
        """Of the arrays, whose results it fills, and the numbers."""
        return self._bind(self._name, self._arrays[0], min(self._count, self._work // _PART))

    @cached_property
    def _backward(self) -> Callable[[Any, Any], None]:
        return self._bind(f"{self._name}_gradients", self._arrays[1], 1)

    def _bind(self, name: str, shapes: dict[str, Shape], parts: int) -> Callable[[Any, Any], None]:
        from tensegra.inference import kernels
        from tensegra.jit.compiler import bind

        whole = dict.fromkeys(("action", "observation", "best"), torch.long)
        arrays = {key: (whole.get(key, self.dtype), math.prod(shape)) for key, shape in shapes.items()}
        numbers = {"validate": torch.long} | dict.fromkeys(("discount", "beta", "mixing"), self.dtype)
        return bind(getattr(kernels, name), self._count, parts, arrays, numbers, self._sizes, **self._constants)


@lru_cache(256)
def step_launch(
    dtype: torch.dtype, layout: Layout, belief: Shape, horizon: int, cost: Shape | None, *indices: Shape
) -> Launch | None:
    """For a belief, a cost, and any action and observation of these shapes. One index may serve the whole batch.

    None if the kernel does not serve them, or the plain path refuses.
    """
    batch, actions, rewarded, filters = belief[:-1], layout.actions, "R" in layout.shapes, bool(indices)
    if not _serves(layout, batch) or layout.timed or "available" in layout.shapes:
        return None
    if filters and not (indices[0] in ((), batch) and indices[1] in (_observed(layout, ()), _observed(layout, batch))):
        return None
    if belief[-1:] != (sum(layout.states),) or cost not in (None, (actions,), (*batch[:1], actions)):
        return None
    if rewarded and math.prod(layout.states) > MAX_JOINT_STATES:
        return None
    plans = math.prod(batch) * actions**horizon
    if plans * layout.widest > MAX_ENTRIES:
        return None
    nodes = sum(actions**level for level in range(horizon))
    states, outcomes = sum(layout.states), sum(layout.observations)
    # Folding costs as much as emitting from each state, and saves each node the prediction of its next states.
    sharing = math.prod(batch if layout.with_rows.isdisjoint("AB") else batch[1:])
    foldable = layout.B_action_dependencies == (tuple(range(len(layout.control_sizes))),)
    scores = {"scores": (*batch, actions**horizon)}
    return Launch(
        "step",
        dtype,
        layout,
        belief,
        floats=_each("C", layout) | _each("R", layout) | ({} if cost is None else {"cost": cost}),
        indices=indices,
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
    fewest = max(1, times - (not layout.action_dependent))
    if observations != _observed(layout, (batch, times)) or not fewest <= moves <= times:
        return None
    return Launch(
        "sequence",
        dtype,
        layout,
        (batch, states),
        floats={},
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


def _each(name: str, layout: Layout) -> dict[str, Shape]:
    return {f"{name}{index}": shape for index, shape in enumerate(layout.shapes.get(name, ()))}
