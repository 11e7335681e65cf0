"""Mixed precision, compilation and resting rows, switched from outside, so that the plain path pays for none.

A module names its own methods: `autocast_methods` may run in bfloat16, and `compiled_methods` are worth compiling. What
they give back is float32, and so is everything between them: carried state, beliefs, heads, key matching and sites.
A predictor's whole `predict` runs under autocast, but for key matching, narrow layers and any `float32_methods`.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from tensegra.attention import Grounding
from tensegra.attention.forms import without_cudnn_attention
from tensegra.attention.graph_input import GraphInput
from tensegra.batches import pytree
from tensegra.errors import InputError
from tensegra.options import check_choice
from tensegra.rollout import Predictor
from tensegra.rollout.loop import device_of
from tensegra.taps import listening

_PRECISIONS = ("fp32", "bf16")
_TORCH_BLOCKS = (nn.Sequential, nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)
_KEY_MATCHING = {Grounding: ("forward", "logits", "top_k"), GraphInput: ("describe",)}
# A narrower layer takes in raw values or gives out a figure. It gains nothing from bfloat16, and would lose digits.
_NARROWEST = 16


@runtime_checkable
class Autocasts(Protocol):
    """A module with methods that may run in bfloat16."""

    autocast_methods: tuple[str, ...]


@runtime_checkable
class Compiles(Protocol):
    """A module with methods that are worth compiling."""

    compiled_methods: tuple[str, ...]


@runtime_checkable
class StaysFloat32(Protocol):
    """A module, inside a predictor, with methods that must not run in bfloat16."""

    float32_methods: tuple[str, ...]


@runtime_checkable
class Rests(Protocol):
    """A module that, while `resting`, leaves out the rows that nothing has reached."""

    resting: bool


def accelerate(agent: object, *, precision: str = "fp32", compile: bool = False, resting: bool = True) -> None:
    """Set how an agent or a predictor computes, in place of any earlier setting. Its weights stay in float32.

    Its `state_dict` is unchanged, a deep copy is accelerated alike, and it may move between devices afterwards. An
    agent that is no `torch.nn.Module` has no network, and is left alone.

    Args:
        resting: In a large episode on the CPU, compute only the rows near a change. `tensegra.workspace.frontier` says
            what that approximates. An agent that was never accelerated rests too.
    """
    check_choice("precision", precision, _PRECISIONS)
    for name, switch in (("compile", compile), ("resting", resting)):
        if not isinstance(switch, bool):
            raise InputError(f"{name} must be true or false, got {switch!r:.60}")
    if not isinstance(agent, nn.Module):
        return
    if precision == "bf16" and (device := device_of(agent)).type == "cuda":
        with torch.cuda.device(device):
            if not torch.cuda.is_bf16_supported(including_emulation=False):
                raise InputError(f"{torch.cuda.get_device_name()} has no bfloat16 in hardware; use precision=fp32")

    halved = dict(_precisions(agent, inside=False)) if precision == "bf16" else {}
    compiling = [part for part in agent.modules() if compile and isinstance(part, Compiles)]
    compiled = [(part, name) for part in compiling for name in _checked(part, part.compiled_methods)]
    for part in agent.modules():
        for name in [name for name, value in vars(part).items() if isinstance(value, _Method)]:
            delattr(part, name)
        if isinstance(part, Rests):
            part.resting = resting
    for part, name in (*halved, *compiled):
        setattr(part, name, _Method(part, name, halved.get((part, name)), (part, name) in compiled))
    for asked, found, kind in ((precision == "bf16", halved, "autocast"), (compile, compiled, "compiled")):
        if asked and not found:
            warnings.warn(f"no part of {type(agent).__name__} has {kind}_methods, so it runs as before", stacklevel=2)


@dataclass(frozen=True, eq=False, repr=False)
class _Method:
    """Stands in for a method of one module. A closure would go on calling the original from a deep copy."""

    module: nn.Module
    name: str
    halved: bool | None
    """True turns autocast on, False turns it off, and None leaves it as it is."""
    compiled: bool

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        method = getattr(type(self.module), self.name)
        method = _compile(method) if self.compiled and not listening() else method
        if self.halved is None:
            return method(self.module, *args, **kwargs)
        if not self.halved:
            args, kwargs = _widened((args, kwargs))
        # No cache: under a caller's own autocast it would outlive this call, and an optimiser may step before the next.
        device = device_of(self.module)
        rounding = torch.autocast(device.type, torch.bfloat16, enabled=self.halved, cache_enabled=False)
        with rounding, without_cudnn_attention(device):
            return _widened(method(self.module, *args, **kwargs))


def _precisions(part: nn.Module, inside: bool) -> Iterator[tuple[tuple[nn.Module, str], bool]]:
    """The methods at which autocast starts and, `inside` a predictor's `predict`, those at which it pauses."""
    names = _checked(part, part.autocast_methods) if isinstance(part, Autocasts) else ()
    if not inside and (names or isinstance(part, _TORCH_BLOCKS)):
        yield from (((part, name), True) for name in names or ("forward",))
    elif inside and (exact := _exact_methods(part)):
        yield from (((part, name), False) for name in exact)
    elif not names:
        if starts := not inside and isinstance(part, Predictor):
            yield (part, "predict"), True
        for child in part.children():
            yield from _precisions(child, inside or starts)


def _exact_methods(part: nn.Module) -> tuple[str, ...]:
    if isinstance(part, nn.Linear) and min(part.weight.shape) < _NARROWEST:
        return ("forward",)
    known = next((names for kind, names in _KEY_MATCHING.items() if isinstance(part, kind)), ())
    return (*known, *(_checked(part, part.float32_methods) if isinstance(part, StaysFloat32) else ()))


def _checked(part: nn.Module, methods: tuple[str, ...]) -> tuple[str, ...]:
    for name in methods:
        if not callable(getattr(type(part), name, None)):
            raise InputError(f"{type(part).__name__} names {name!r} among its methods, and has no such method")
    return tuple(methods)


@cache
def _compile(method: Callable[..., Any]) -> Callable[..., Any]:
    # Batches differ in their numbers of episodes, candidates and edges, so no size may be built in.
    return torch.compile(method, dynamic=True)


def _widened(values: Any) -> Any:
    return pytree.tree_map_only(Tensor, lambda x: x.float() if x.dtype == torch.bfloat16 else x, values)
