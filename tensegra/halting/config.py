"""Build a nest of strategies from plain data, saying where in it a mistake lies."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

from tensegra import registry
from tensegra.arguments import TARGET, arguments
from tensegra.errors import InputError
from tensegra.halting.strategy import Strategy
from tensegra.options import describe
from tensegra.registry import Kind

MAX_DEPTH = 64
# Depth alone is no bound on the work: YAML aliases can double a config at every level.
MAX_STRATEGIES = 10_000

_CHILD = "wrapped"
_CHILDREN = ("policies", "strategies")

Factory = TypeVar("Factory", bound=Callable[..., Strategy])


def register(factory: Factory, *, name: str | None = None) -> Factory:
    """Let `from_config` build a strategy class, or call a function that returns a strategy. Works as a decorator."""
    return registry.register(Kind.STRATEGY, factory, name)


def from_config(config: object) -> Strategy:
    """Build the strategy that a mapping describes: `_target_` names it, and the other keys are its arguments.

    Only the last dotted segment of `_target_` counts. It is looked up among the registered strategies, and no other
    code is imported. `wrapped` holds a nested config; `policies` and `strategies` hold lists of them. Any mistake
    raises an `InputError` that gives its place, such as `halting.policies[1].wrapped`.

    A config may be 64 levels deep and hold 10,000 strategies. To build one with Hydra's `instantiate` instead, pass
    `_convert_="all"`, or Hydra turns the children in a list back into configs.
    """
    return _build(config, "halting", 1, itertools.count(1))


def _build(config: object, path: str, depth: int, built: Iterator[int]) -> Strategy:
    if depth > MAX_DEPTH:
        raise InputError(f"halting: strategies nest more than {MAX_DEPTH} deep, or one contains itself")
    if next(built) > MAX_STRATEGIES:
        raise InputError(f"halting: the config holds more than {MAX_STRATEGIES:,} strategies")
    if not isinstance(config, Mapping):
        raise InputError(f"{path}: expected a mapping with a _target_, got {describe(config)}")
    options = dict(config)
    if not isinstance(target := options.pop(TARGET, None), str):
        raise InputError(f"{path}: _target_ must be the name of a strategy, got {describe(target)}")
    name = target.rpartition(".")[2]
    with _located(path):
        factory = registry.look_up(Kind.STRATEGY, name)
    label = f"{path} ({name})"
    options = arguments(factory, options, label)

    if _CHILD in options:
        options[_CHILD] = _build(options[_CHILD], f"{path}.{_CHILD}", depth + 1, built)
    for key in options.keys() & _CHILDREN:
        if isinstance(children := options[key], str | bytes) or not isinstance(children, Sequence):
            raise InputError(f"{label}: {key} must be a list of strategies, got {describe(children)}")
        if not children:
            raise InputError(f"{label}: {key} must hold at least one strategy")
        options[key] = tuple(_build(child, f"{path}.{key}[{i}]", depth + 1, built) for i, child in enumerate(children))

    with _located(label):
        strategy: Strategy = factory(**options)
        if not callable(strategy):
            raise InputError(f"a strategy must be callable with a view and a counter, got {describe(strategy)}")
    return strategy


@contextmanager
def _located(place: str) -> Iterator[None]:
    """Say which part of the config a refusal is about."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{place}: {error}") from error
