"""Build a nest of strategies from plain data, saying where in it a mistake lies."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tensegra.errors import InputError
from tensegra.halting.registry import lookup
from tensegra.halting.strategy import Strategy
from tensegra.options import describe, real_number, whole_number

MAX_DEPTH = 64
# Depth alone is no bound on the work: YAML aliases can double a config at every level.
MAX_STRATEGIES = 10_000

_CHILD = "wrapped"
_CHILDREN = ("policies", "strategies")


def from_config(config: object) -> Strategy:
    """Build the strategy that a mapping describes: `_target_` names it, and the other keys are its arguments.

    Only the last dotted segment of `_target_` counts. It is looked up among the registered strategies, and nothing is
    imported. `wrapped` holds a nested config; `policies` and `strategies` hold lists of them. Any mistake raises an
    `InputError` that gives its place, such as `halting.policies[1].wrapped`.
    """
    return _build(config, "halting", 1, itertools.count(1))


def _build(config: object, path: str, depth: int, tally: Iterator[int]) -> Strategy:
    if depth > MAX_DEPTH:
        raise InputError(f"halting: strategies nest more than {MAX_DEPTH} deep, or one contains itself")
    if next(tally) > MAX_STRATEGIES:
        raise InputError(f"halting: the config holds more than {MAX_STRATEGIES:,} strategies")
    with _located(path):
        name, options = _split(config)
        factory = lookup(name)
    with _located(f"{path} ({name})"):
        options = _checked(factory, options)

    if _CHILD in options:
        options[_CHILD] = _build(options[_CHILD], f"{path}.{_CHILD}", depth + 1, tally)
    for key in _CHILDREN:
        if key in options:
            options[key] = tuple(
                _build(child, f"{path}.{key}[{index}]", depth + 1, tally) for index, child in enumerate(options[key])
            )

    with _located(f"{path} ({name})"):
        strategy = factory(**options)
        if not callable(strategy):
            raise InputError(f"a strategy must be callable with a view and a counter, got {describe(strategy)}")
    return strategy


def _split(config: object) -> tuple[str, dict[Any, Any]]:
    """The strategy's name, and a copy of its options."""
    if not isinstance(config, Mapping):
        raise InputError(f"expected a mapping with a _target_, got {describe(config)}")
    options = dict(config)
    if "_target_" not in options:
        raise InputError("missing _target_, the name of a strategy")
    target = options.pop("_target_")
    if not isinstance(target, str):
        raise InputError(f"_target_ must be the name of a strategy, got {describe(target)}")
    return target.rpartition(".")[2], options


def _checked(factory: Callable[..., Strategy], options: dict[Any, Any]) -> dict[str, Any]:
    """Hold the options against the factory's signature, so that a user's strategy gets the same checks as ours."""
    parameters = inspect.signature(factory).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    for key in options:
        if key not in named and not (takes_any and isinstance(key, str)):
            raise InputError(f"unknown option {key!r}; it takes {', '.join(named) or 'none'}")
    if missing := [key for key, p in named.items() if p.default is p.empty and key not in options]:
        raise InputError(f"missing {', '.join(missing)}")
    return {key: _typed(key, value, named[key].annotation if key in named else None) for key, value in options.items()}


def _typed(key: str, value: object, annotation: object) -> object:
    if key in _CHILDREN:
        if isinstance(value, str | bytes) or not isinstance(value, Sequence):
            raise InputError(f"{key} must be a list of strategies, got {describe(value)}")
        if not value:
            raise InputError(f"{key} must hold at least one strategy")
    # Annotations are strings under `from __future__ import annotations`.
    elif annotation in (int, "int"):
        return whole_number(key, value)
    elif annotation in (float, "float", int | float, "int | float", "float | int"):
        return real_number(key, value)
    return value


@contextmanager
def _located(place: str) -> Iterator[None]:
    """Say which part of the config a refusal is about."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{place}: {error}") from error
