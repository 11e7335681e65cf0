"""A pytest plug-in that has jaxtyping check each distinct call once.

Whether a call fits its annotations turns on the types, shapes and dtypes of its arguments and its result. A rollout
repeats those at every microstep, and to check them again each time makes it take two thirds longer.
"""

import threading
from dataclasses import is_dataclass
from enum import Enum
from functools import cache, wraps

import jaxtyping
import numpy as np
from jaxtyping import config, jaxtyped
from torch import Tensor
from torch.nn import Parameter

_checkers, _current = {}, threading.local()


class _Checker:
    """jaxtyping's check of one function, and the results that have passed it for each kind of arguments."""

    def __init__(self, function, typechecker):
        stand_in = wraps(function)(lambda *arguments, **keywords: _current.outcome())
        self.passed, self._check = {}, cache(lambda: jaxtyped(stand_in, typechecker=typechecker))

    def check(self, outcome, arguments, keywords):
        """Check the arguments, call `outcome`, and check and give its result."""
        _current.outcome = outcome
        try:
            return self._check()(*arguments, **keywords)
        finally:
            _current.outcome = None


def checked_once(function=None, *, typechecker):
    """As `jaxtyped`, for what its import hook decorates: plain functions and classes."""
    if function is None:
        return lambda function: checked_once(function, typechecker=typechecker)
    if isinstance(function, type):
        if is_dataclass(function) and not hasattr(function.__init__, "__wrapped__"):
            function.__init__ = checked_once(function.__init__, typechecker=typechecker)
        return function
    place = function.__module__, function.__qualname__, function.__code__  # An inner function is made at every call.
    checker = _checkers.get(place) or _checkers.setdefault(place, _Checker(function, typechecker))

    @wraps(function)
    def call(*arguments, **keywords):
        __tracebackhide__ = True
        if config.jaxtyping_disable:
            return function(*arguments, **keywords)
        given = _kinds((*arguments, *keywords.values())), *keywords
        if (results := checker.passed.get(given)) is None:
            result = checker.check(lambda: function(*arguments, **keywords), arguments, keywords)
            checker.passed[given] = {_kinds([result])}
        elif (kind := _kinds([result := function(*arguments, **keywords)])) not in results:
            checker.check(lambda: result, arguments, keywords)
            results.add(kind)
        return result

    return call


def _kinds(values, depth=5):
    """All that an annotation can ask of these values. None is nested so deep, and a container may hold itself."""
    kinds = []
    for value in values if depth else ():
        if (kind := type(value)) is Tensor:
            kinds.append((value.shape, value.dtype))
        else:
            kinds.append(kind if (details := _details(kind)) is None else (kind, details(value, depth - 1)))
    return tuple(kinds)


@cache
def _details(kind):
    if kind is Parameter or kind is np.ndarray:
        return lambda array, depth: (array.shape, array.dtype)
    if issubclass(kind, Tensor | np.ndarray):  # A traced tensor's sizes may be symbols, which have no hash.
        return lambda array, depth: (str(array.shape), array.dtype)
    if issubclass(kind, str | bool | Enum | type):  # For `Literal` and `type[...]`.
        return lambda value, depth: value
    if issubclass(kind, dict):
        return lambda mapping, depth: _kinds((*mapping, *mapping.values()), depth)
    return _kinds if issubclass(kind, tuple | list | set | frozenset) else None


jaxtyping.jaxtyped = checked_once  # The import hook's decorators look it up here.
