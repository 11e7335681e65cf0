"""The open-loop planner's fast path: a whole step, or its gradient, in one call of a compiled CPU kernel.

On small models torch's time goes to dispatching operations, and on large ones to moving predictions through memory. The
kernel (see `kernel.py`) reads the model's own arrays and keeps nothing, so a new model costs no more than an old one. It
is compiled for each size of model on first use, in a few tenths of a second. It applies when all of these hold:

- The model is on the CPU, with one factor and one modality, and no `available` or `C_time_axis`. Any of its arrays may
  have a row axis. It has at most 128 states, 128 observations and 256 actions.
- The belief is a tensor in the model's precision. An action or an observation is an int, or `int64` in the batch's shape.
- The objective has no `novelty`, and its discount and beta are Python numbers, as `mixing` is.
- Nothing is tracing or transforming the call: `torch.compile`, `torch.func`, forward-mode derivatives, a dispatch mode.

Anything else, mistakes included, is left to the plain path, which also gives second derivatives. The two differ by
rounding, so of two actions that are equally good, either may score lower. The forward pass uses torch's threads, and
the backward pass only one.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from tensegra.errors import InputError
from tensegra.inference.arrays import MAX_ENTRIES
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import Objective

MAX_STATES = MAX_OBSERVATIONS = 128
MAX_ACTIONS = 256
# A thread is worth waking for about this many predicted outcomes.
_PART = 2**16
_FLOATS = ("belief", "A", "B", "C", "R", "cost")

Results = tuple[Tensor, ...]
"""The scores; after an action and an observation, also the posterior and the best action."""
Plain = Callable[[GenerativeModel, Any, tuple[Any, ...], int, Objective, Any], Results]


def compiled_step(
    plain: Plain,
    model: GenerativeModel,
    belief: Any,
    happened: tuple[Any, ...],
    horizon: int,
    objective: Objective,
    mixing: Any,
) -> Results | None:
    """What `plain` gives for the other arguments, or None if they do not suit the kernel.

    `happened` is the action and the observation to filter first, or empty.
    """
    discount, beta, cost, dtype = objective.gamma, objective.epistemic_weight, objective.charge, model.dtype
    if (
        not (type(discount) is type(beta) is type(mixing) is float and 0 <= mixing <= 1)
        or objective.novelty is not None
    ):
        return None
    if _transformed() or type(belief) not in _PLAIN_TENSORS or not model.flat or model.available is not None:
        return None
    kernels = _kernels(dtype, model.states[0], model.observations[0], model.actions, model.action_dependent)
    if kernels is None or (size := _size(kernels, belief.shape, horizon, model.rows)) is None:
        return None
    if cost is not None:
        if cost.shape != (model.actions,) and cost.shape != (*size.batch[:1], model.actions):
            return None
        cost = cost.to(dtype)

    given: list[Any] = [belief, model.A[0], model.B[0], model.C[0], model.R, cost]
    learning = False
    for place, array in enumerate(given):
        if array is not None:
            if type(array) not in _PLAIN_TENSORS or array.dtype is not dtype or not array.is_cpu:
                return None
            given[place], learning = array.contiguous(), learning or array.requires_grad
    for index in happened:
        if type(index) is int and 0 <= index < MAX_ACTIONS:
            given.append(_index(index))
        elif type(index) is Tensor and index.dtype is torch.long and index.is_cpu and index.shape == size.batch:
            given.append(index.contiguous())
        else:
            return None

    numbers = size.nodes, size.each, bool(model.validate), discount, beta, mixing
    try:
        if not (learning and torch.is_grad_enabled()):
            return _forward(kernels, size, numbers, given)
        if any(array is not None and array.is_inference() for array in given):  # These cannot be saved.
            return None
        results: Results = _Step.apply((kernels, size, numbers, plain, model, horizon), *given)
        return results
    except InputError:  # The plain path says which value is at fault.
        return None


_PLAIN_TENSORS = (Tensor, nn.Parameter)


def _transformed() -> bool:
    return (
        torch.compiler.is_compiling()
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
    )


class _Kernels:
    """For one size of model. Each is compiled when it is first called for."""

    def __init__(
        self, dtype: torch.dtype, states: int, observations: int, actions: int, action_dependent: bool
    ) -> None:
        self.states, self.observations, self.actions = states, observations, actions
        self._dtype, self._action_dependent = dtype, action_dependent

    @cached_property
    def forward(self) -> Callable[..., None]:
        return self._bind("forward", {"scores": self._dtype, "posterior": self._dtype, "best": torch.long})

    @cached_property
    def backward(self) -> Callable[..., None]:
        return self._bind("backward", {f"d_{name}": self._dtype for name in ("scores", "posterior", *_FLOATS)})

    def _bind(self, name: str, results: dict[str, torch.dtype]) -> Callable[..., None]:
        from tensegra import jit
        from tensegra.inference import kernel

        return jit.bind(
            getattr(kernel, name),
            dict.fromkeys(_FLOATS, self._dtype) | dict.fromkeys(("action", "observation"), torch.long) | results,
            dict.fromkeys(("nodes", "each", "validate"), torch.long)
            | dict.fromkeys(("discount", "beta", "mixing"), self._dtype),
            states=self.states,
            observations=self.observations,
            actions=self.actions,
            action_dependent=self._action_dependent,
        )


@cache
def _kernels(dtype: torch.dtype, states: int, observations: int, actions: int, dependent: bool) -> _Kernels | None:
    fits = states <= MAX_STATES and observations <= MAX_OBSERVATIONS and actions <= MAX_ACTIONS
    return _Kernels(dtype, states, observations, actions, dependent) if fits else None


class _Size(NamedTuple):
    batch: tuple[int, ...]
    scores: tuple[int, ...]
    beliefs: int
    each: int
    """The beliefs in a row."""
    nodes: int
    parts: int


@lru_cache(256)
def _size(kernels: _Kernels, shape: torch.Size, horizon: int, rows: int | None) -> _Size | None:
    """For beliefs of this shape, or None if the plain path would refuse them."""
    batch, policies = shape[:-1], kernels.actions**horizon
    if shape[-1:] != (kernels.states,) or (rows is not None and batch[:1] != (rows,)):
        return None
    if not 0 < (beliefs := batch.numel()) * policies * (kernels.states + kernels.observations) <= MAX_ENTRIES:
        return None
    nodes = sum(kernels.actions**level for level in range(horizon))
    parts = min(beliefs, beliefs * policies * kernels.observations // _PART)
    return _Size(tuple(batch), (*batch, policies), beliefs, batch[1:].numel(), nodes, parts)


@cache
def _index(index: int) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(index, device="cpu")


def _slots(arrays: Sequence[Tensor | None]) -> list[int]:
    slots: list[int] = []
    for array in arrays:
        slots += (0, 0) if array is None else (array.data_ptr(), array.numel())
    return slots


def _forward(kernels: _Kernels, size: _Size, numbers: tuple[Any, ...], given: Sequence[Any]) -> Results:
    belief = given[0]
    results: Results = (belief.new_empty(size.scores),)
    if len(given) > len(_FLOATS):
        results += torch.empty_like(belief), given[-1].new_empty(size.batch)
        slots = _slots((*given, *results))
    else:
        slots = _slots((*given, None, None, *results, None, None))
    kernels.forward(size.beliefs, size.parts, *slots, *numbers)
    return results


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: tuple[Any, ...], *given: Any) -> Results:
        ctx.settings = settings
        ctx.save_for_backward(*given)
        return _forward(*settings[:3], given)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        kernels, size, numbers, plain, model, horizon = ctx.settings
        given, wanted, upstream = ctx.saved_tensors, ctx.needs_input_grad[1:], upstream[:2]
        graph = torch.is_grad_enabled()
        # A gradient that is batched, as for a vectorised Jacobian, has no storage.
        if not (graph or _transformed()) and all(map(torch._C._has_storage, upstream)):
            found = [torch.empty_like(array) if want else None for array, want in zip(given, wanted, strict=True)]
            absent = [None] * (len(_FLOATS) + 2 - len(given))
            arrays = *given, *absent, *[slope.contiguous() for slope in upstream], *absent[:1], *found[: len(_FLOATS)]
            kernels.backward(size.beliefs, 1, *_slots(arrays), *numbers)
            return None, *found

        with torch.enable_grad():
            # Views, or an argument would also get the gradient of those that were computed from it.
            views = [array if array is None else array.view_as(array) for array in given]
            belief, A, B, C, R, cost, *happened = views
            again, (discount, beta, mixing) = model.replace(A=A, B=B, C=C, R=R, validate=False), numbers[-3:]
            results = plain(again, belief, tuple(happened), horizon, Objective(discount, beta, cost), mixing)
        pairs = [(result, slope) for result, slope in zip(results, upstream, strict=False) if result.requires_grad]
        outputs, slopes = zip(*pairs, strict=True)
        leaves = [view for view, want in zip(views, wanted, strict=True) if want]
        gradients = iter(torch.autograd.grad(outputs, leaves, slopes, create_graph=graph, allow_unused=True))
        return None, *(next(gradients) if want else None for want in wanted)
