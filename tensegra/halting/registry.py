"""The names that a config may use. A config can build only what is here, so loading one imports nothing."""

from collections.abc import Callable
from typing import TypeVar

from tensegra.errors import InputError
from tensegra.halting.strategy import Strategy
from tensegra.options import describe

Factory = TypeVar("Factory", bound=Callable[..., Strategy])

_factories: dict[str, Callable[..., Strategy]] = {}


def register(factory: Factory, *, name: str | None = None) -> Factory:
    """Let `from_config` build a strategy class, or call a function that returns a strategy. Works as a decorator.

    The name defaults to the factory's own. One that is taken is refused, unless this is a new definition from the same
    place, as when a notebook cell runs again.
    """
    if not callable(factory) or not hasattr(factory, "__qualname__"):
        raise InputError(f"register takes a strategy class or a function that returns one, got {describe(factory)}")
    name = factory.__name__ if name is None else name
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(f"a strategy's name must be a Python identifier, got {describe(name)}")
    if name in _factories and _origin(_factories[name]) != _origin(factory):
        raise InputError(f"the strategy name {name!r} is taken by {_origin(_factories[name])}; pass another as name=")
    _factories[name] = factory
    return factory


def lookup(name: str) -> Callable[..., Strategy]:
    """The factory registered under `name`."""
    if name not in _factories:
        raise InputError(f"unknown strategy {name!r}; the registered ones are {', '.join(sorted(_factories))}")
    return _factories[name]


def _origin(factory: Callable[..., Strategy]) -> str:
    return f"{factory.__module__}.{factory.__qualname__}"
