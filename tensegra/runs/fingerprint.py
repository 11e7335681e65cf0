"""A hash of live objects and of the user's code in them, for what no file describes: a notebook's class, a module that
was reloaded, a part with weights of its own.
"""

import hashlib
import inspect
import io
import pickle
import uuid
from collections.abc import Iterator
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch import Tensor

from tensegra.runs.weights import serialise
from tensegra.user_code import is_users


def fingerprint(*subjects: object) -> str:
    """Equal only if the subjects are. Random if that cannot be told, so that a run is never taken for another."""
    stream = io.BytesIO()
    try:
        _ByValue(stream).dump(subjects)
    except Exception:  # An object's own `__reduce__` may raise anything.
        return uuid.uuid4().hex
    return hashlib.sha256(stream.getvalue()).hexdigest()


class _ByValue(pickle.Pickler):
    """Pickle only names a class or a function. This writes out the user's, and what they use. It is never loaded."""

    def persistent_id(self, obj: Any) -> Any:
        """For what pickle would write differently each time."""
        if isinstance(obj, Tensor):
            return hashlib.sha256(serialise({"tensor": obj.detach()})).hexdigest()
        return repr(sorted(map(repr, obj))) if type(obj) in (set, frozenset) else None

    def reducer_override(self, obj: Any) -> Any:
        # As the state of an empty list, which pickle writes last, the content may refer back to the object.
        return NotImplemented if (content := _content(obj)) is None else (list, (), content)


def _content(obj: Any) -> object:
    if isinstance(obj, CodeType):
        return obj.co_code, obj.co_consts, obj.co_names
    if isinstance(obj, property):
        return [obj.fget]
    if isinstance(obj, cached_property):
        return [obj.func]
    if isinstance(obj, staticmethod | classmethod):
        return [obj.__func__]
    if isinstance(obj, ModuleType):
        return obj.__name__, is_users(obj.__name__) and _members(obj)
    if isinstance(obj, type):
        return (obj.__qualname__, obj.__bases__, _members(obj)) if is_users(obj.__module__) else None
    if isinstance(obj, FunctionType) and is_users(obj.__module__):
        used = {name: obj.__globals__[name] for name in _names(obj.__code__) if name in obj.__globals__}
        cells = [cell.cell_contents for cell in obj.__closure__ or ()]
        return obj.__code__, obj.__defaults__, obj.__kwdefaults__, cells, used
    if inspect.isroutine(obj) and (inner := inspect.unwrap(obj)) is not obj and is_users(inner.__module__):
        return [inner]  # Such as what `functools.cache` gives.
    return None


def _members(holder: object) -> dict[str, Any]:
    """Without what Python itself keeps there."""
    own = vars(holder).items()
    return {name: x for name, x in own if isinstance(x, FunctionType) or not name.startswith(("__", "_abc_"))}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
