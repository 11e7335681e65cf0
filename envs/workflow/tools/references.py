"""What a function's code reaches outside itself, and which modules are the user's own."""

import builtins
import dis
import pkgutil
import re
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec, resolve_name
from itertools import accumulate, takewhile
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "STORE_GLOBAL", "DELETE_GLOBAL")
_CELLS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_STANDARD = str(Path(dis.__file__).parent)


class Proxy:
    """Stands in for a function or class. It equals the original, and like a built-in it never binds as a method."""

    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        self.__wrapped__, self._call = original, call

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._call(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return bool(other is self or other == self.__wrapped__)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self.__wrapped__.__module__}:{self.__name__}",)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, self.__wrapped__)


@dataclass(frozen=True)
class Import:
    """An import statement in a function's body. `names` are those after `from module import`."""

    module: str
    names: tuple[str, ...]

    def absolute(self, package: str | None) -> str:
        return resolve_name(self.module, package) if package else self.module

    def load(self, package: str | None) -> dict[str, Any]:
        """What it gives access to. The user's module is imported now; a library, which may be slow, is only found."""
        name = self.absolute(package)
        top = name.partition(".")[0]
        if top not in sys.modules and (spec := find_spec(top)):
            library = _is_installed(top, [spec.origin] if spec.has_location else spec.submodule_search_locations)
        else:
            library = is_library(top)
        if library:
            spec = find_spec(top)
            status = Path(spec.origin).stat() if spec and spec.origin and spec.has_location else None
            return {f"import {top}": status and (status.st_size, status.st_mtime_ns)}
        module = __import__(name, fromlist=self.names)
        if self.names:
            found = dict(_follow(module, (name, member)) for member in self.names)
        else:
            found = {prefix: sys.modules[prefix] for prefix in accumulate(name.split("."), "{}.{}".format)}
        return {f"import {label}": value for label, value in found.items()}


def variables(function: FunctionType) -> dict[str, Any]:
    """The outer variables that it uses. `module.name` gives that member; any other use gives the whole module."""
    code = function.__code__
    found: dict[str, Any] = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            value = cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue
        uses = [chain for chain in _chains(code, _CELLS) if chain[0] == name]
        found.update(_follow(value, chain) for chain in uses or [(name,)])
    scope = ChainMap(function.__globals__, vars(builtins))
    chains = () if is_library(function.__globals__.get("__name__")) else (*_chains(code, _GLOBALS), *_quoted(code))
    outer = (chain for chain in chains if chain[0] in function.__globals__ or _is_added_builtin(chain[0]))
    return found | dict(_follow(scope[chain[0]], chain) for chain in outer)


@lru_cache(maxsize=1024)
def words(code: CodeType) -> frozenset[str]:
    """The attributes and strings in the code, its dotted global names, and `name()` for each plain global name."""
    ops = [op for ops in _instructions(code) for op in ops]
    named = [op.argval for op in ops if op.opname in (*_ATTRIBUTES, "IMPORT_FROM", "LOAD_CONST")]
    chains = [".".join(chain[:2]) if chain[1:] else f"{chain[0]}()" for chain in _chains(code, _GLOBALS)]
    return frozenset({*(word for word in named if isinstance(word, str) and word.isidentifier()), *chains})


@lru_cache(maxsize=1024)
def imports(code: CodeType) -> tuple[Import, ...]:
    """The two instructions before an import load its number of leading dots and its names."""
    return tuple(
        Import("." * level.argval + op.argval, names.argval or ())
        for ops in _instructions(code)
        for level, names, op in zip(ops, ops[1:], ops[2:], strict=False)
        if op.opname == "IMPORT_NAME"
    )


def added_methods(library: str, names: set[str]) -> dict[str, Any]:
    """The user's functions of these names on a library's top-level classes, as after `pd.DataFrame.tidy = tidy`."""
    members = getattr(sys.modules.get(library), "__dict__", {})
    return {
        f"{library}.{label}.{name}": method
        for label, owner in list(members.items())
        if issubclass(type(owner), type)
        for name in sorted(names & vars(owner).keys())
        if isinstance(method := vars(owner)[name], FunctionType) and not is_library(method.__globals__.get("__name__"))
    }


def is_library(module: str | None) -> bool:
    """A module with no file of its own, such as part of an extension, goes with its package."""
    top = (module or "").partition(".")[0]
    own, package = (getattr(sys.modules.get(name), "__dict__", {}) for name in (module or "", top))
    file = own.get("__file__") or package.get("__file__")
    return _is_installed(top, [file] if file else own.get("__path__"))


def is_standard(top: str) -> bool:
    return top in sys.stdlib_module_names


def is_installed_file(file: str) -> bool:
    return file.startswith(_STANDARD) or _is_installed("", [file])


def _is_added_builtin(name: str) -> bool:
    value = vars(builtins).get(name)
    stock = isinstance(value, BuiltinFunctionType | type) and value.__name__ == name and is_library(value.__module__)
    return name in vars(builtins) and not stock


def _is_installed(top: str, locations: Any) -> bool:
    places = list(map(str, locations or ()))
    if places and all("site-packages" in place or "dist-packages" in place for place in places):
        return True
    return top in sys.stdlib_module_names and all(place.startswith(_STANDARD) for place in places)


def _follow(value: Any, chain: tuple[str, ...]) -> tuple[str, Any]:
    """Go along a dotted name for as long as it leads through the user's modules, or to what may be set in a library."""
    label, *rest = chain
    for name in rest:
        if not isinstance(value, ModuleType) or name not in vars(value):
            break
        if is_library(value.__name__) and not _is_setting(value, vars(value)[name]):
            break
        label, value = f"{label}.{name}", vars(value)[name]
    return label, value


def _is_setting(library: ModuleType, member: Any) -> bool:
    if isinstance(member, FunctionType):
        return not is_library(member.__globals__.get("__name__"))
    return type(member) in (bool, int, float, str) or (library is not sys and type(member) in (list, dict, tuple))


@lru_cache(maxsize=2048)
def _chains(code: CodeType, loads: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
    """Each name that is loaded, with the attributes that are taken straight from it."""
    return tuple(
        (op.argval, *(after.argval for after in takewhile(lambda after: after.opname in _ATTRIBUTES, ops[at + 1 :])))
        for ops in _instructions(code)
        for at, op in enumerate(ops)
        if op.opname in loads
    )


@lru_cache(maxsize=1024)
def _quoted(code: CodeType) -> tuple[tuple[str], ...]:
    """The variables that its strings may name, as in pandas's `frame.query("size > @LIMIT")`."""
    texts = (op.argval for ops in _instructions(code) for op in ops if isinstance(op.argval, str))
    return tuple((name,) for text in texts for name in re.findall(r"@(\w+)", text))


def _instructions(code: CodeType) -> Iterator[list[dis.Instruction]]:
    """Of the code, and of each function, class or comprehension inside it."""
    yield [op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG"]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
