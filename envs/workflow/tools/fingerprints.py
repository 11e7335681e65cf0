"""Digests of values and of functions that are equal from one process to the next.

A pickle will not do: its bytes depend on which objects are shared and on the order of sets, and it only names
a function.
"""

import copyreg
import hashlib
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType, NoneType
from typing import Any

import torch

from .references import imports, is_library, variables

# Python's own notes on a module: where it was loaded from, its comments, and the warnings that it has given.
_MODULE_NOTES = frozenset(
    f"__{name}__" for name in ("builtins", "cached", "doc", "file", "loader", "path", "spec", "warningregistry")
)


def digest(*parts: str | bytes) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        content = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hashed.update(b"%d:" % len(content))
        hashed.update(content)
    return hashed.hexdigest()


class Fingerprinter:
    """Walks objects as pickle would, and on into the user's functions, classes and modules. One for each subject."""

    def __init__(self, ignore: Collection[str] = ()) -> None:
        self.paths: set[Path] = set()
        """Every `Path` that was met. Only its name is in the digest."""
        self.missing: set[str] = set()
        """The modules that a function's body imports, and that could not be imported beforehand."""
        self._ignore, self._depth = ignore, 0
        # Each object is kept, so that its id is not given to another.
        self._seen: dict[int, tuple[Any, str]] = {}

    def __call__(self, value: Any) -> str:
        kind = type(value)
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
        own = function.__code__, function.__defaults__, function.__kwdefaults__, _version(function.__module__)
        reached = variables(function) | self._imported(function)
        kept = {name: value for name, value in reached.items() if not self._ignores(name.removeprefix("import "))}
        attributes = {f"its attribute {name}": member for name, member in self._members(function).items()}
        return {name: digest(self(value)) for name, value in {"its code": own, **attributes, **kept}.items()}

    def _imported(self, function: FunctionType) -> dict[str, Any]:
        scope = function.__globals__
        found: dict[str, Any] = {}
        for statement in () if is_library(scope.get("__name__")) else imports(function.__code__):
            if not self._ignores(statement.module):
                try:
                    found |= statement.load(scope.get("__package__"))
                except (Exception, SystemExit):  # Importing runs the module. The step meets the error, if it matters.
                    self.missing.add(statement.absolute(scope.get("__package__")))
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
        if isinstance(value, PurePath):
            self.paths.update([value] if isinstance(value, Path) else [])
            return [str(value)]
        if kind in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided and not value.is_quantized:
            flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.detach().flatten())
            return [f"{value.dtype} {value.shape} {value.device}", flat.view(torch.uint8).numpy().tobytes()]
        return self._definition(value) or self._state(value)

    def _definition(self, value: Any) -> list[str | bytes] | None:
        if isinstance(value, FunctionType):
            return [part for item in self.function(value).items() for part in item]
        if isinstance(value, CodeType):
            names = value.co_names, value.co_varnames, value.co_freevars, value.co_argcount, value.co_kwonlyargcount
            return [value.co_code, value.co_exceptiontable, self(value.co_consts), self(names)]
        if isinstance(value, ModuleType):
            if is_library(value.__name__):
                return [value.__name__, _version(value.__name__)]
            kept = sorted(name for name in vars(value).keys() - _MODULE_NOTES if name not in self._ignore)
            return [self({name: vars(value)[name] for name in kept})]
        if isinstance(value, property):
            return [self((value.fget, value.fset))]
        if isinstance(value, type):
            if is_library(value.__module__):
                return [value.__module__, value.__qualname__, _version(value.__module__)]
            return [value.__qualname__, self(value.__bases__), self(self._members(value))]
        if isinstance(value, staticmethod | classmethod) or hasattr(type(value), "cache_info"):
            return [self(value.__wrapped__), self(self._members(value))]
        return None

    def _members(self, owner: Any) -> dict[str, Any]:
        return {name: member for name, member in getattr(owner, "__dict__", {}).items() if self._defines(name, member)}

    def _defines(self, name: str, member: Any) -> bool:
        """Python and libraries keep their own notes on a class under special names, and add some on first use."""
        special = name.startswith("__") and not name.endswith("fields__") and not callable(member)
        return not special and name not in self._ignore

    def _state(self, value: Any) -> list[str | bytes]:
        reducer = copyreg.dispatch_table.get(type(value))
        try:
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # A lock or a connection that a function holds: only its type can be known.
            return [self(type(value))]
        if isinstance(reduced, str):
            return [reduced, _version(getattr(value, "__module__", None))]
        return [self(list(part) if isinstance(part, Iterator) else part) for part in reduced]


def _version(module: str | None) -> str:
    """A library's functions are not followed, so its name and version stand for them."""
    if module is None or not is_library(module):
        return ""
    return f"{module} {getattr(sys.modules.get(module.partition('.')[0]), '__version__', '')}"
