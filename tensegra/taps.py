"""Sites inside a network. The output of any named submodule is one, and a `Tap` makes one of any other value.

They are PyTorch's forward hooks, which exist only while an intervention is attached.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, Protocol, runtime_checkable

import torch
from jaxtyping import Bool
from torch import Tensor, nn

from tensegra.errors import InputError

_LISTENERS: ContextVar[tuple[object, ...] | None] = ContextVar("listeners", default=None)
"""Those whose hooks act in this thread. None outside them all, and empty while they are muted."""
_PRESENT: ContextVar[Tensor | None] = ContextVar("present", default=None)


class Tap(nn.Identity):
    """A site for a value that is no module's output. With `self.gate = Tap()`, pass it as `x = self.gate(x)`.

    Args:
        heads, relations: For a value `[batch, row, head or relation, ...]`, their names, or how many there are.
            `at` can then choose among them, and `audit=heads` ablates each.
    """

    def __init__(
        self, *, heads: int | Iterable[str] | None = None, relations: int | Iterable[str] | None = None
    ) -> None:
        super().__init__()
        if heads is not None and relations is not None:
            raise InputError("a Tap names its heads or its relations, and not both")
        given = relations if heads is None else heads
        self.kind: Literal["head", "relation"] | None = None
        if given is not None:
            self.kind = "relation" if heads is None else "head"
        names = [str(name) for name in (range(given) if isinstance(given, int) else given or ())]
        count = Counter(names)
        self.names = tuple(name if count[name] == 1 else f"{name}_{place}" for place, name in enumerate(names))

    @property
    def open(self) -> bool:
        """Whether anything is attached. A value that is costly to form need be formed only then."""
        return is_hooked(self)

    def places(self, chosen: Iterable[int | str]) -> list[int]:
        """Where these heads or relations lie along the axis. Each is given by its name or its number."""
        known = {str(place): place for place in range(len(self.names))}
        known |= {name: place for place, name in enumerate(self.names)}
        chosen = list(chosen)
        if unknown := [one for one in chosen if str(one) not in known]:
            raise InputError(f"unknown {self.kind} {unknown[0]!r}; choose from {', '.join(self.names)}")
        return [one if isinstance(one, int) and one < len(self.names) else known[str(one)] for one in chosen]


@runtime_checkable
class HoldsModules(Protocol):
    """A module that runs others which are not its children, such as a frozen model that it shares."""

    def held_modules(self) -> Iterable[tuple[str, nn.Module]]:
        """Each that can be a site, under a dotted name, as `named_modules` would give them."""


def inner_sites(model: object) -> dict[str, nn.Module]:
    """Every submodule that can be called, by its name in `named_modules`. Its output is the site of that name."""
    found: dict[str, nn.Module] = {}
    for name, module in model.named_modules() if isinstance(model, nn.Module) else ():
        found[name] = module
        if issubclass(type(module), HoldsModules):
            found |= {f"{name}.{path}".lstrip("."): held for path, held in module.held_modules()}
    return {name: module for name, module in found.items() if name and type(module).forward is not nn.Module.forward}


def is_hooked(module: nn.Module) -> bool:
    """Whether a forward hook may read or replace this module's output."""
    return bool(module._forward_hooks) and _LISTENERS.get() != ()


def listening() -> bool:
    """Whether an intervention is attached to some submodule."""
    return bool(_LISTENERS.get())


@contextmanager
def hooked(modules: Mapping[str, nn.Module], site: Callable[[str, Any, Tap | None], Any]) -> Iterator[None]:
    """Inside the block, and in this thread alone, each module's output passes `site(name, output, tap or None)`."""
    if not modules:
        yield
        return
    listener = object()

    def hook(name: str, module: nn.Module, arguments: Any, output: Any) -> Any:
        if listener not in (_LISTENERS.get() or ()):
            return output
        return site(name, output, module if isinstance(module, Tap) else None)

    with ExitStack() as stack:
        stack.callback(_LISTENERS.reset, _LISTENERS.set((*(_LISTENERS.get() or ()), listener)))
        if "torch._dynamo" in sys.modules:  # Compiled code does not see a hook that was added later.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for name, module in modules.items():
            stack.enter_context(module.register_forward_hook(partial(hook, name)))
        yield


@contextmanager
def with_rows(present: Bool[Tensor, "batch row"]) -> Iterator[None]:
    """Inside the block, sites have these rows as their `Moment.present`, and not the candidates. False is padding."""
    token = _PRESENT.set(present)
    try:
        yield
    finally:
        _PRESENT.reset(token)


def declared_rows() -> Bool[Tensor, "batch row"] | None:
    """What the innermost `with_rows` says, if there is one."""
    return _PRESENT.get()


@contextmanager
def muted() -> Iterator[None]:
    """Inside the block, calls are no part of the episode, and pass no site."""
    token = _LISTENERS.set(())
    try:
        yield
    finally:
        _LISTENERS.reset(token)
