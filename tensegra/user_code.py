"""The user's own code: importing it from a loose file, telling it from a library's, and saying where it failed."""

import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from importlib.machinery import PathFinder
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, cast

from tensegra.errors import InputError


@contextmanager
def on_path(*folders: str) -> Iterator[None]:
    """Import from these folders first. They then stay on the path, but last, so as to shadow no later import."""
    sys.path[:0] = folders
    invalidate_caches()
    try:
        yield
    finally:
        for folder in folders:
            sys.path.remove(folder)
            if folder not in sys.path:
                sys.path.append(folder)


def module_at(place: str, label: str) -> ModuleType:
    """Import a module of the user's: by its name, from the working folder first, or by the path of its file."""
    file = Path(place).expanduser().absolute()
    if place.endswith(".py") or "/" in place or os.sep in place:
        file = file.with_name(f"{file.name.removesuffix('.py')}.py")
        if not file.is_file() or "." in file.stem:
            raise InputError(f"{label}: {place} {'has a dot in its name' if file.is_file() else 'does not exist'}")
        folder, name = str(file.parent), file.stem
    else:
        folder, name = os.getcwd(), place
    top, loose = name.partition(".")[0], PathFinder.find_spec(name.partition(".")[0], [folder])
    if loose is not None and loose.origin and top in sys.modules:
        loaded = vars(sys.modules[top]).get("__file__")
        if not (loaded and os.path.realpath(loaded) == os.path.realpath(loose.origin)):
            if not is_users(top) or top == "__main__":
                raise InputError(f"{label}: another module called {top} is already in use, so give yours another name")
            del sys.modules[top]  # One of that name from another folder.
    try:
        with on_path(folder):
            return import_module(name)
    except (Exception, SystemExit) as error:
        absent = isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")
        cause = f"there is no {name}.py in the working folder, and no such package" if absent else explain(error)
        raise InputError(f"{label}: cannot import {place}: {cause}") from error


def import_factory(path: str, label: str) -> Callable[..., Any]:
    """The class or function at an import path, found as `python -m` would: in the working folder first."""
    try:
        with on_path(folder := os.getcwd()):
            # Given a module's name, `resolve_name` reports what that module fails to import, and does not pass over it.
            module, _, attribute = path.rpartition(".")
            try:
                found = resolve_name(path if ":" in path or not module else f"{module}:{attribute}")
            except ModuleNotFoundError as missing:
                if missing.name != module or "." not in module:
                    raise
                found = resolve_name(path)  # A class within a class.
    except Exception as error:
        raise InputError(f"{label}: cannot import {path}: {explain(error)}; {_advice(path, folder)}") from error
    if not (inspect.isclass(found) or inspect.isroutine(found)):
        raise InputError(
            f"{label}: {path} is a {type(found).__name__}; expected a class or a function, as MODULE.CLASS"
        )
    return cast(Callable[..., Any], found)


def _advice(path: str, folder: str) -> str:
    name = re.split("[.:]", path)[0]
    loose, loaded = PathFinder.find_spec(name, [folder]), sys.modules.get(name)
    if loose is not None and loose.origin and loaded is not None and vars(loaded).get("__file__") != loose.origin:
        return f"another module called {name} is already in use, so give yours another name"
    return "expected MODULE.CLASS, such as idea.Cell for the class Cell in idea.py in the working folder"


def is_users(module: str | None, file: str = "") -> bool:
    """Whether a module is the user's own: a script, a notebook or a file that is not installed."""
    if module is None or module.partition(".")[0] in ("tensegra", *sys.stdlib_module_names):
        return False
    loaded = sys.modules.get(module)
    return not is_installed(file if loaded is None else vars(loaded).get("__file__") or "")


def is_installed(file: str | Path) -> bool:
    """Whether a file or a folder lies among Python's installed packages."""
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


@contextmanager
def blamed(label: str, doing: str) -> Iterator[None]:
    """Make an error of the user's code an `InputError` that says whose it is."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{label} failed {doing}: {explain(error)}") from error


def explain(error: BaseException) -> str:
    """An error in one line, with the last place in the user's code that it passed."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if is_users(frame.f_globals.get("__name__"), file := frame.f_code.co_filename):
            place = f" ({Path(file).name}, line {line})"
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300}{place}"
