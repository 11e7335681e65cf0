"""Digests of values and of functions that are equal from one process to the next.

A pickle will not do: its bytes depend on which objects are shared and on the order of sets, and it only names
a function.
"""

import copyreg
import hashlib
import os
import sys
import threading
import weakref
from abc import ABC
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, ModuleType, NoneType
from typing import Any

import torch

from .references import Proxy, imports, is_library, variables, words

# Python's own notes on a module: where it was loaded from, its comments, and the warnings that it has given.
_MODULE_NOTES = frozenset(
    f"__{name}__" for name in ("builtins", "cached", "doc", "file", "loader", "path", "spec", "warningregistry")
)
_CLASS_NOTES = "__module__", "__qualname__", "__firstlineno__"
_LABELS = "__name__", "__qualname__", "__doc__"
"""A function's count only for code that reads them."""
# These cannot be pickled, and hold nothing that a result could turn on.
_STATELESS = type(threading.Lock()), type(threading.RLock()), type(vars(ABC)["_abc_impl"])
_VIEWS: tuple[type, ...] = type({}.keys()), type({}.values()), type({}.items())
_LONGEST_PATH = 4096


def digest(*parts: str | bytes) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        content = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hashed.update(b"%d:" % len(content))
        hashed.update(content)
    return hashed.hexdigest()


@dataclass
class Reach:
    """What a walk met that its digest does not settle."""

    paths: set[Path] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    """Those that could name a file."""
    opaque: set[str] = field(default_factory=set)
    """The types of the objects whose state cannot be read."""
    libraries: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    """The `words` of the user's code, and `built-in module.name` for each built-in function that is held."""
    caches: set[Any] = field(default_factory=set)
    """The user's functions under `functools.cache`."""
    missing: set[str] = field(default_factory=set)
    """The modules that a function's body imports, and that could not be imported beforehand."""

    @classmethod
    def union(cls, reaches: Iterable["Reach"]) -> "Reach":
        whole = cls()
        for reach in reaches:
            for name, part in vars(reach).items():
                vars(whole)[name] |= part
        return whole


class Fingerprinter:
    """Walks objects as pickle would, and on into the user's functions, classes and modules. One for each subject."""

    def __init__(self, ignore: Collection[str] = ()) -> None:
        self.reach = Reach()
        self._ignore, self._depth = ignore, 0
        # Each object is kept, so that its id is not given to another.
        self._seen: dict[int, tuple[Any, str]] = {}

    def __call__(self, value: Any) -> str:
        kind = type(value)
        if kind is Proxy:  # A module that was imported during a call may have kept one.
            return self(value.__wrapped__)
        if kind is str and len(value) < _LONGEST_PATH and "\n" not in value:
            self.reach.strings.add(value)
        if kind in (NoneType, bool, int, float, str):
            return f"{kind.__name__}:{hex(value) if kind is int else value}"
        if id(value) not in self._seen:
            self._seen[id(value)] = value, f"cycle:{self._depth}"
            self._depth += 1
            self._seen[id(value)] = value, digest(kind.__qualname__, *self._parts(value))
            self._depth -= 1
        return self._seen[id(value)][1]

    def function(self, function: Any) -> dict[str, str]:
        """A digest of the code, and one of each variable from outside that it uses. Comments do not count."""
        if not isinstance(function, FunctionType):
            return {"its code": digest(self(function))}
        own = function.__code__, function.__defaults__, function.__kwdefaults__, self._version(function.__module__)
        reached, members = variables(function) | self._imported(function), self._members(function)
        if is_library(function.__globals__.get("__name__")):
            # `singledispatch` fills these from its registry, which counts.
            reached.pop("dispatch_cache", None)
            members.pop("_clear_cache", None)
            self.reach.words.add(function.__name__)
        else:
            self.reach.words |= words(function.__code__)
        kept = {name: value for name, value in reached.items() if not self._ignores(name.removeprefix("import "))}
        attributes = {f"its attribute {name}": member for name, member in members.items()}
        return {name: digest(self(value)) for name, value in {"its code": own, **attributes, **kept}.items()}

    def _imported(self, function: FunctionType) -> dict[str, Any]:
        scope = function.__globals__
        found: dict[str, Any] = {}
        for statement in () if is_library(scope.get("__name__")) else imports(function.__code__):
            if not self._ignores(statement.module):
                try:
                    found |= statement.load(scope.get("__package__"))
                except (Exception, SystemExit):  # Importing runs the module. The step meets the error, if it matters.
                    self.reach.missing.add(statement.absolute(scope.get("__package__")))
                # A library gives one entry, under its own name, and it is no module.
                if type(found.get(f"import {(top := statement.module.partition('.')[0])}", top)) in (tuple, NoneType):
                    self.reach.libraries.add(top)
        return found

    def _ignores(self, dotted: str) -> bool:
        return any(part in self._ignore for part in dotted.split("."))

    def _parts(self, value: Any) -> Iterable[str | bytes]:
        kind = type(value)
        if kind in (bytes, bytearray):
            return [bytes(value)]
        if kind in (list, tuple):
            return map(self, value)
        if kind in (dict, MappingProxyType):
            return [self(part) for item in value.items() for part in item]
        if kind in (set, frozenset):
            return sorted(map(self, value))
        if kind in _VIEWS:
            return map(self, value)
        if kind is weakref.ref:
            return [self(value())]
        if isinstance(value, _STATELESS) or any(value is known for known in (os.environ, sys.stdout, sys.stderr)):
            return []  # The environment is watched as it is read.
        if isinstance(value, PurePath):
            self.reach.paths.update([value] if isinstance(value, Path) else [])
            return [str(value)]
        if kind in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided and not value.is_quantized:
            flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.detach().flatten())
            form = f"{value.dtype} {value.shape} {value.device} {value.requires_grad}"
            return [
                form,
                flat.view(torch.uint8).numpy().tobytes(),
                self((value.grad if value.is_leaf else None, vars(value))),
            ]
        return self._definition(value) or self._state(value)

    def _definition(self, value: Any) -> list[str | bytes] | None:
        if isinstance(value, FunctionType):
            labels = [repr(getattr(value, name)) for name in _LABELS if name in self.reach.words]
            return [*labels, *(part for item in self.function(value).items() for part in item)]
        if isinstance(value, CodeType):
            names = value.co_names, value.co_varnames, value.co_freevars, value.co_argcount, value.co_kwonlyargcount
            return [value.co_code, value.co_exceptiontable, self(value.co_consts), Fingerprinter()(names)]
        if isinstance(value, ModuleType):
            if is_library(value.__name__):
                return [value.__name__, self._version(value.__name__)]
            kept = sorted(name for name in vars(value).keys() - _MODULE_NOTES if name not in self._ignore)
            return [self({name: vars(value)[name] for name in kept})]
        if isinstance(value, property):
            return [self((value.fget, value.fset))]
        if isinstance(value, type):
            if is_library(value.__module__):
                return [value.__module__, value.__qualname__, self._version(value.__module__)]
            return [value.__qualname__, self((type(value), *value.__bases__)), self(self._members(value))]
        if isinstance(value, BuiltinFunctionType):
            self.reach.words |= {value.__name__, f"built-in {value.__module__}.{value.__name__}"}
        if hasattr(type(value), "cache_clear") and not is_library(getattr(value, "__module__", None)):
            self.reach.caches.add(value)
        if isinstance(value, staticmethod | classmethod) or hasattr(type(value), "cache_info"):
            return [self(value.__wrapped__), self(self._members(value))]
        return None

    def _members(self, owner: Any) -> dict[str, Any]:
        return {name: member for name, member in getattr(owner, "__dict__", {}).items() if self._defines(name, member)}

    def _defines(self, name: str, member: Any) -> bool:
        """Python and libraries keep their own notes on a class under special names, and add some on first use."""
        special = name.startswith("__") and not name.endswith("fields__") and not callable(member)
        if type(member) in (str, int, float) and name not in _CLASS_NOTES:
            special = " at 0x" in str(member)  # A dataclass's own docstring may show where a default is in memory.
        return not special and name not in self._ignore

    def _state(self, value: Any) -> list[str | bytes]:
        reducer = copyreg.dispatch_table.get(type(value))
        try:
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # Each class refuses in its own way.
            self.reach.opaque.add(type(value).__qualname__)
            return [self(type(value))]
        if isinstance(reduced, str):  # It is pickled by name.
            module = getattr(value, "__module__", None)
            known = is_library(module) or is_library(type(value).__module__)
            return [reduced, self._version(module), *([] if known else [self((type(value), self._members(value)))])]
        # A class of the user's may leave out of its pickle what a step goes on to read.
        own = [] if is_library(type(value).__module__) else [getattr(value, "__dict__", None)]
        return [self(list(part) if isinstance(part, Iterator) else part) for part in (*reduced, *own)]

    def _version(self, module: str | None) -> str:
        """A library's functions are not followed, so its name and version stand for them."""
        if module is None or not is_library(module):
            return ""
        self.reach.libraries.add(top := module.partition(".")[0])
        return f"{module} {getattr(sys.modules.get(top), '__version__', '')}"
