"""The open-loop planner's fast path: a whole step, or its gradient, in one call of a compiled CPU kernel.

On small models torch's time goes to dispatching operations, and on large ones to moving predictions through memory. The
kernel (see `kernel.py`) reads the model's own arrays and keeps nothing, so a new model costs no more than an old one.
It is compiled for each size of model on first use, in a tenth or two of a second. It applies when all these hold:

- The model is on the CPU, with one factor and one modality, and no `available` or `C_time_axis`. Any of its arrays may
  have a row axis. It has at most 256 states, 128 observations and 256 actions.
- The belief is a tensor in the model's precision. An action or an observation is an int, or an `int64` tensor of the
  batch's shape.
- The objective has no `novelty`, and its discount and beta are Python numbers, as `mixing` is.
- Nothing is tracing or transforming the call: `torch.compile`, `torch.func`, forward-mode derivatives, a dispatch mode.

Anything else, mistakes included, is left to the plain path, which also gives second derivatives. The two differ by
rounding, so of two actions that are equally good, either may score lower. The forward pass uses torch's threads, and
the backward pass only one.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from tensegra.errors import InputError
from tensegra.inference.arrays import MAX_ENTRIES
from tensegra.inference.model import GenerativeModel, Layout
from tensegra.inference.objective import Objective
from tensegra.transforms import has_memory, is_watched

MAX_STATES, MAX_OBSERVATIONS, MAX_ACTIONS = 256, 128, 256
# A thread is worth waking for about this many predicted outcomes.
_PART = 2**16
_PLAIN_TENSORS = (Tensor, nn.Parameter)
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
    if torch.compiler.is_compiling() or is_watched():
        return None
    if not (type(discount) is type(beta) is type(mixing) is float and 0 <= mixing <= 1):
        return None
    if type(belief) not in _PLAIN_TENSORS or model.available is not None or objective.novelty:
        return None
    if (launch := _launch(dtype, model.layout, belief.shape, horizon)) is None:
        return None
    if cost is not None:
        if cost.shape != (model.actions,) and cost.shape != (*launch.batch[:1], model.actions):
            return None
        cost = cost.to(dtype)

    given: list[Any] = []
    learning = False
    for array in (belief, model.A[0], model.B[0], model.C[0], model.R, cost):
        if array is not None:
            if type(array) not in _PLAIN_TENSORS or array.dtype is not dtype or not array.is_cpu:
                return None
            array, learning = array.contiguous(), learning or array.requires_grad
        given.append(array)
    for index in happened:
        if type(index) is Tensor and index.dtype is torch.long and index.is_cpu and index.shape == launch.batch:
            given.append(index.contiguous())
        elif type(index) is int and 0 <= index < MAX_ACTIONS:
            given.append(_index(index))
        else:
            return None

    numbers = bool(model.validate), discount, beta, mixing
    try:
        if not (learning and torch.is_grad_enabled()):
            return launch.forward(given, numbers)
        if any(array is not None and array.is_inference() for array in given):  # These cannot be saved.
            return None
        results: Results = _Step.apply((launch, numbers, plain, model, horizon), *given)  # type: ignore[no-untyped-call]
        return results
    except InputError:  # The plain path says which value is at fault.
        return None


class Stepper:
    """`decide` for one agent with a fixed model, in lists. It keeps its buffers, which saves most of the time.

    The model and the objective must suit the kernel, and there can be no cost. It serves one thread at a time.
    """

    def __init__(self, model: GenerativeModel, horizon: int, objective: Objective, mixing: float) -> None:
        self.arguments = model, horizon, objective, mixing
        launch = _launch(model.dtype, model.layout, torch.Size(model.states), horizon)
        unsuited = model.available, objective.charge, objective.novelty
        if launch is None or not model.A[0].is_cpu or any(part is not None for part in unsuited):
            raise InputError(f"the compiled planner does not serve {model} with this objective")
        given = [x if x is None else x.detach().contiguous() for x in (*model.A, *model.B, *model.C, model.R)]
        belief, posterior, scores = map(model.A[0].new_empty, (model.states, model.states, launch.scores))
        action, observation, best = indices = torch.zeros(3, dtype=torch.long, device="cpu")
        self._arrays = belief, *given, None, action, observation, scores, posterior, best
        numbers = bool(model.validate), float(objective.gamma), float(objective.epistemic_weight), float(mixing)
        self._call = launch.prepare(self._arrays, numbers)
        self._views = [buffer.numpy() for buffer in (belief, indices, posterior, scores)]

    def __call__(self, belief: list[float], action: int, observation: int) -> tuple[list[float], list[float]]:
        """The posterior, and G of every policy."""
        given, indices, posterior, scores = self._views
        given[:], indices[0], indices[1] = belief, action, observation
        self._call()
        return posterior.tolist(), scores.tolist()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy needs buffers of its own."""
        return Stepper, self.arguments


class _Launch:
    """The kernels and the sizes for one shape of model and of batch. Each kernel is compiled when first called for."""

    def __init__(self, dtype: torch.dtype, batch: torch.Size, horizon: int, shared: bool, **sizes: int) -> None:
        self.batch, self._dtype, self._sizes, self._count = batch, dtype, sizes, batch.numel()
        states, observations, actions = sizes["states"], sizes["observations"], sizes["actions"]
        nodes, each = sum(actions**level for level in range(horizon)), batch[1:].numel()
        # Folding costs as much as emitting from each state, and saves each node the prediction of its next states.
        fold = (self._count if shared else each) * nodes * (states + 16) > states * observations
        self.scores, self._numbers = (*batch, actions**horizon), (nodes, each, fold)
        self._parts = min(self._count, self._count * actions**horizon * observations // _PART)
        self._best = torch.empty(batch, dtype=torch.long, device="cpu")

    def forward(self, given: Sequence[Any], numbers: tuple[Any, ...]) -> Results:
        scores = given[0].new_empty(*self.scores)
        if len(given) > len(_FLOATS):
            results: Results = scores, torch.empty_like(given[0]), torch.empty_like(self._best)
            arrays = *given, *results
        else:
            results, arrays = (scores,), (*given, None, None, scores, None, None)
        self.prepare(arrays, numbers)()
        return results

    def prepare(self, arrays: Sequence[Any], numbers: tuple[Any, ...]) -> Callable[[], None]:
        call: Callable[[], None] = self._forward(self._count, self._parts, arrays, self._numbers + numbers)
        return call

    def backward(
        self, given: Sequence[Any], numbers: tuple[Any, ...], upstream: Sequence[Any], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        found = [torch.empty_like(array) if want else None for array, want in zip(given, wanted, strict=True)]
        d_scores = given[0].new_zeros(self.scores) if upstream[0] is None else upstream[0].contiguous()
        d_posterior = None if len(upstream) == 1 or upstream[1] is None else upstream[1].contiguous()
        absent = [None] * (len(_FLOATS) + 2 - len(given))
        arrays = *given, *absent, d_scores, d_posterior, *found[: len(_FLOATS)]
        self._backward(self._count, 1, arrays, self._numbers + numbers)()
        return found

    @cached_property
    def _forward(self) -> Callable[..., Any]:
        return self._bind("forward", {"scores": self._dtype, "posterior": self._dtype, "best": torch.long})

    @cached_property
    def _backward(self) -> Callable[..., Any]:
        return self._bind("backward", {f"d_{name}": self._dtype for name in ("scores", "posterior", *_FLOATS)})

    def _bind(self, name: str, results: dict[str, torch.dtype]) -> Callable[..., Any]:
        from tensegra import jit
        from tensegra.inference import kernel

        arrays = dict.fromkeys(_FLOATS, self._dtype) | dict.fromkeys(("action", "observation"), torch.long) | results
        whole = dict.fromkeys(("nodes", "each", "fold", "validate"), torch.long)
        real = dict.fromkeys(("discount", "beta", "mixing"), self._dtype)
        return jit.bind(getattr(kernel, name), arrays, whole | real, **self._sizes)


@lru_cache(256)
def _launch(dtype: torch.dtype, layout: Layout, belief: torch.Size, horizon: int) -> _Launch | None:
    """For beliefs of this shape. None if the model does not suit the kernel, or the plain path would refuse them."""
    batch, states, observations, actions = belief[:-1], layout.states[0], layout.observations[0], layout.actions
    if not layout.flat or states > MAX_STATES or observations > MAX_OBSERVATIONS or actions > MAX_ACTIONS:
        return None
    if belief[-1:] != (states,) or (layout.rows is not None and batch[:1] != (layout.rows,)):
        return None
    if not 0 < batch.numel() * actions**horizon * (states + observations) <= MAX_ENTRIES:
        return None
    sizes = {"states": states, "observations": observations, "actions": actions}
    shared = layout.with_rows.isdisjoint("AB")
    return _Launch(dtype, batch, horizon, shared, **sizes, action_dependent=layout.action_dependent)


@cache
def _index(index: int) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(index, device="cpu")


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: tuple[Any, ...], *given: Any) -> Results:
        ctx.settings = settings
        ctx.save_for_backward(*given)
        ctx.set_materialize_grads(False)
        results: Results = settings[0].forward(given, settings[1])
        return results

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[Tensor | None, ...]:
        launch, numbers, plain, model, horizon = ctx.settings
        given, wanted, graph = ctx.saved_tensors, ctx.needs_input_grad[1:], torch.is_grad_enabled()
        direct = not (graph or torch.compiler.is_compiling() or is_watched())
        if direct and all(slope is None or has_memory(slope) for slope in upstream):
            return None, *launch.backward(given, numbers, upstream, wanted)

        with torch.enable_grad():
            # Views, or an argument would also get the gradient of those that were computed from it.
            views: list[Any] = [array if array is None else array.view_as(array) for array in given]
            belief, A, B, C, R, cost, *happened = views
            again, (_, discount, beta, mixing) = model.replace(A=A, B=B, C=C, R=R, validate=False), numbers
            results = plain(again, belief, tuple(happened), horizon, Objective(discount, beta, cost), mixing)
        used = [place for place, slope in enumerate(upstream) if slope is not None and results[place].requires_grad]
        outputs = [results[place] for place in used]
        slopes = [upstream[place] for place in used]
        leaves = [view for view, want in zip(views, wanted, strict=True) if want]
        gradients = iter(torch.autograd.grad(outputs, leaves, slopes, create_graph=graph, allow_unused=True))
        return None, *(next(gradients) if want else None for want in wanted)
