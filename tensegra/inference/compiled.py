"""The engine's fast path: a planning step, the filter over a sequence, or the gradient of either, in one kernel call.

On small models torch's time goes to dispatching operations, and on large ones to moving predictions through memory. The
kernels (see `kernels/`) read the model's own arrays and keep nothing, so a new model costs no more than an old one.
Each is compiled for a structure of model on first use, in a few tenths of a second. They apply when all these hold:

- The model is on the CPU, and any of its arrays may have a row axis. It has at most 8 factors and 8 modalities, with
  256 states in all, 128 observations in each, and 256 actions. No array is over more than 4,096 joint states. For a
  plan, it has no `available` or `C_time_axis`.
- The belief is one tensor, in the model's precision. An action is an `int64` tensor of the batch's shape, and so is an
  observation, with a last axis if there are several modalities. In a step, one of either, or an int, may serve all.
- The objective has no `novelty`, and its discount and beta are Python numbers, as `mixing` is.
- Nothing is tracing or transforming the call: `torch.compile`, `torch.func`, forward-mode derivatives, a dispatch mode.

Anything else, mistakes included, is left to the plain path, which also gives second derivatives. The two differ by
rounding, so of two actions that are equally good, either may score lower. Likewise, where factors share a modality and
two explanations tie, mean-field iteration may settle on either. The forward pass uses torch's threads, and the backward
pass only one.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from tensegra.errors import InputError
from tensegra.inference.arrays import PLAIN_TENSORS
from tensegra.inference.launch import MAX_ACTIONS, Launch, Results, sequence_launch, step_launch
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import Objective
from tensegra.transforms import has_memory, is_eager

PlainStep = Callable[[GenerativeModel, Any, tuple[Any, ...], int, Objective, Any], Results]
PlainSequence = Callable[[GenerativeModel, Any, Any, Any, Any], Results]


def compiled_step(
    plain: PlainStep,
    model: GenerativeModel,
    belief: Any,
    happened: tuple[Any, ...],
    horizon: int,
    objective: Objective,
    mixing: Any,
) -> Results | None:
    """What `plain` gives for the other arguments, or None if they do not suit the kernel.

    `happened` is the action and the observation to filter first, or empty. The results are the scores; after an action
    and an observation, also the posterior and the best action.
    """
    discount, beta, cost = objective.gamma, objective.epistemic_weight, objective.charge
    if not is_eager() or type(belief) not in PLAIN_TENSORS or objective.novelty:
        return None
    if not (type(discount) is type(beta) is type(mixing) is float and 0 <= mixing <= 1):
        return None
    key: tuple[Any, ...] = model.dtype, model.layout, belief.shape, horizon, None if cost is None else cost.shape
    if happened:
        if not type(happened[0]) is type(happened[1]) is Tensor:
            happened = tuple(_index(x) if type(x) is int and 0 <= x < MAX_ACTIONS else x for x in happened)
            if not type(happened[0]) is type(happened[1]) is Tensor:
                return None
        key += happened[0].shape, happened[1].shape
    if (launch := step_launch(*key)) is None:
        return None
    floats = (belief, *model.A, *model.B, *model.C) + (() if model.R is None else (model.R,))
    if cost is not None:
        floats += (cost.to(model.dtype),)
    numbers = bool(model.validate), discount, beta, mixing
    return _run(launch, floats, happened, numbers, (_step_again, plain, model, horizon, objective, mixing))


def compiled_sequence(
    plain: PlainSequence, model: GenerativeModel, observations: Any, actions: Any, mixing: Any, start: Any
) -> Results | None:
    """The posteriors and the free energies that `plain` gives for the other arguments, or None as above."""
    if not is_eager() or not (type(mixing) is float and 0 <= mixing <= 1):
        return None
    if not type(observations) is type(actions) is Tensor:
        return None
    if (launch := sequence_launch(model.dtype, model.layout, observations.shape, actions.shape)) is None:
        return None
    start = model.initial_belief(len(actions)) if start is None else start
    if type(start) not in PLAIN_TENSORS or start.shape != (len(actions), sum(model.states)):
        return None
    floats, numbers = (start, *model.A, *model.B), (bool(model.validate), 1.0, 1.0, mixing)
    return _run(launch, floats, (actions, observations), numbers, (_sequence_again, plain, model, mixing))


class Stepper:
    """`decide` for one agent with a fixed model, in lists. It keeps its buffers, which saves most of the time.

    The model must have one modality and suit the kernel, and there can be no cost. It serves one thread at a time.
    """

    def __init__(self, model: GenerativeModel, horizon: int, objective: Objective, mixing: float) -> None:
        self.arguments = model, horizon, objective, mixing
        belief = model.A[0].new_empty(sum(model.states))
        launch = step_launch(model.dtype, model.layout, belief.shape, horizon, None, (), ())
        if launch is None or len(model.A) > 1 or not belief.is_cpu or objective.charge is not None or objective.novelty:
            raise InputError(f"the compiled planner does not serve {model} with this objective")
        given = [x.detach().contiguous() for x in (*model.A, *model.B, *model.C, model.R) if x is not None]
        indices = torch.zeros(2, dtype=torch.long, device="cpu")
        numbers = bool(model.validate), float(objective.gamma), float(objective.epistemic_weight), float(mixing)
        scores, posterior, _ = results = launch.empty_results(belief)
        self._call = partial(launch.forward, (belief, *given, *indices, *results), numbers)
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


def _run(
    launch: Launch, floats: Results, indices: Results, numbers: tuple[Any, ...], again: tuple[Any, ...]
) -> Results | None:
    """Call the kernel, if it can read these arrays. On the smallest models, these checks are a quarter of a step.

    `again` is a function and its first arguments. With the arrays as its last, it gives the plain path's results.
    """
    dtype, learning, given = launch.dtype, False, floats + indices
    for array in floats:
        if type(array) not in PLAIN_TENSORS or array.dtype is not dtype or not array.is_cpu:
            return None
        learning = learning or array.requires_grad
    for index in indices:
        if index.dtype is not torch.long or not index.is_cpu:
            return None
    if not all(map(Tensor.is_contiguous, given)):
        given = tuple(map(Tensor.contiguous, given))
    results = launch.empty_results(given[0])
    try:
        launch.forward(given + results, numbers)
    except InputError:  # The plain path says which value is at fault.
        return None
    except RuntimeError:
        if all(map(has_memory, given)):
            raise
        return None  # A tensor that has outlived a transform of `torch.func` is still wrapped.
    if not (learning and torch.is_grad_enabled()):
        return results
    if any(map(Tensor.is_inference, given)):  # These cannot be saved.
        return None
    # A copy, so that the caller may change the posteriors in place.
    saved = (*given, results[0].clone()) if launch.keeps else given
    arguments = (launch, numbers, again), (saved, results[:2]), *given[: len(floats)]
    tracked: Results = _Kernel.apply(*arguments)  # type: ignore[no-untyped-call]
    return tracked + results[2:]


@cache
def _index(index: int) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(index, device="cpu")


def _step_again(
    plain: PlainStep, model: GenerativeModel, horizon: int, objective: Objective, mixing: float, given: Iterator[Tensor]
) -> Results:
    belief, model = next(given), _rebuilt(model, given, "ABC" if model.R is None else "ABCR")
    cost = None if objective.charge is None else next(given)
    return plain(model, belief, tuple(given), horizon, Objective(objective.discount, objective.beta, cost), mixing)


def _sequence_again(plain: PlainSequence, model: GenerativeModel, mixing: float, given: Iterator[Tensor]) -> Results:
    start, model, actions = next(given), _rebuilt(model, given, "AB"), next(given)
    return plain(model, next(given), actions, mixing, start)


def _rebuilt(model: GenerativeModel, given: Iterator[Tensor], names: str) -> GenerativeModel:
    """The model with the next of these in place of the arrays that are named."""
    changes = {name: next(given) if name == "R" else [next(given) for _ in getattr(model, name)] for name in names}
    return model.replace(**changes, validate=False)


class _Kernel(torch.autograd.Function):
    """One node from the floats to results that the kernel has already given."""

    @staticmethod
    def forward(ctx: Any, settings: tuple[Any, ...], tensors: tuple[Results, Results], *floats: Tensor) -> Results:
        ctx.settings = settings
        ctx.save_for_backward(*tensors[0])
        ctx.set_materialize_grads(False)
        return tensors[1]

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[Tensor | None, ...]:
        launch, numbers, again = ctx.settings
        saved, wanted, graph = ctx.saved_tensors, ctx.needs_input_grad[2:], torch.is_grad_enabled()
        if not graph and is_eager() and all(slope is None or has_memory(slope) for slope in upstream):
            return None, None, *launch.gradients(saved, numbers, upstream, wanted)

        with torch.enable_grad():
            # Views, or an argument would also get the gradient of those that were computed from it.
            views = [array.view_as(array) for array in saved]
            results = again[0](*again[1:], iter(views))
        used = [place for place, slope in enumerate(upstream) if slope is not None and results[place].requires_grad]
        outputs, slopes = [results[place] for place in used], [upstream[place] for place in used]
        leaves = [view for view, want in zip(views, wanted, strict=False) if want]
        gradients = iter(torch.autograd.grad(outputs, leaves, slopes, create_graph=graph, allow_unused=True))
        return None, None, *(next(gradients) if want else None for want in wanted)
