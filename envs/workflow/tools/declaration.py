"""From functions and names to checked, wired tools."""

import csv
import decimal
import inspect
import locale
import logging
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from types import GenericAlias
from typing import Any, get_type_hints

import numpy as np
import torch

from tensegra.errors import InputError, suggest

from .fingerprints import Fingerprinter, Reach, digest
from .hints import fits, spell
from .references import added_methods

# What a library lets its user set for the whole process.
_SETTINGS: dict[str, Callable[[], Any]] = {
    "csv": lambda: [
        inspect.getmembers(csv.get_dialect(name), lambda part: type(part) in (str, int, bool))
        for name in csv.list_dialects()
    ],
    "datetime": lambda: (time.tzname, time.timezone),
    "decimal": lambda: (decimal.getcontext().prec, decimal.getcontext().rounding),
    "matplotlib": lambda: [rc[key] for rc in [import_module("matplotlib").rcParams] for key in rc if key != "backend"],
    "numpy": lambda: (np.get_printoptions(), np.geterr()),
    "pandas": lambda: import_module("pandas").describe_option("", False),
    "time": lambda: (time.tzname, time.timezone),
    "torch": lambda: (torch.get_default_dtype(), torch.get_default_device(), torch.is_grad_enabled()),
}
# These count only for code that has one of the words, which is how it would read them.
_NAMED_SETTINGS: dict[str, tuple[str, Callable[[], Any]]] = {
    "sys.argv": ("argv parse_args parse_known_args", lambda: sys.argv[1:]),
    "the locale": ("getlocale localeconv strftime strptime strxfrm", lambda: locale.setlocale(locale.LC_ALL)),
    "the number of threads": ("get_num_threads", torch.get_num_threads),
    "the recursion limit": ("getrecursionlimit", sys.getrecursionlimit),
    "the temporary folder": ("gettempdir", tempfile.gettempdir),
}


@dataclass(frozen=True)
class Step:
    """A function under a name of its own. A parameter reads what has its name, unless `reads` says otherwise.

    A parameter that reads several names gets a list of their values. With `pure`, you vouch that what cannot be
    watched, such as another process or the clock, has no bearing on the result. All that can be is still checked.
    """

    name: str
    function: Callable[..., Any]
    reads: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    pure: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Recipe:
    """A function as it stands before a call."""

    parts: Mapping[str, str]
    """A digest of the code, and one of each thing that it uses."""
    reach: Reach


@dataclass(frozen=True)
class Tool:
    """A step whose signature has been read. A parameter that is not in `wiring` keeps its default."""

    function: Callable[..., Any]
    signature: inspect.Signature
    hints: Mapping[str, Any]
    wiring: Mapping[str, str | tuple[str, ...]]
    pure: bool

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(name for wire in self.wiring.values() for name in _names(wire)))

    def recipe(self, ignore: frozenset[str]) -> Recipe:
        fingerprint = Fingerprinter(ignore)
        parts = {"its wiring": digest(Fingerprinter()(self.wiring)), "its types": digest(fingerprint(self.hints))}
        reach = fingerprint.reach
        reach.strings -= self.hints.keys()
        parts = fingerprint.function(self.function) | parts
        for library in sorted(reach.libraries):
            parts |= {name: fingerprint(method) for name, method in added_methods(library, reach.words).items()}
        for library in sorted(reach.libraries & _SETTINGS.keys()):
            parts[f"a setting of {library}"] = digest(repr(_SETTINGS[library]()))
        for label, (words, read) in _NAMED_SETTINGS.items():
            if not reach.words.isdisjoint(words.split()):
                parts[label] = digest(fingerprint(read()))
        if "logging" in reach.libraries and reach.words & {"level", "getEffectiveLevel", "isEnabledFor"}:
            parts["a logger's level"] = digest(repr(_log_levels()))
        return Recipe(parts, reach)

    def operands(self, value: Callable[[str], Any]) -> dict[str, Any]:
        wires = self.wiring.items()
        return {name: value(wire) if isinstance(wire, str) else list(map(value, wire)) for name, wire in wires}

    def call(self, operands: Mapping[str, Any]) -> Any:
        bound = self.signature.bind_partial()
        bound.arguments.update(operands)
        bound.apply_defaults()
        return self.function(*bound.args, **bound.kwargs)


def declare(inputs: Mapping[str, Any], steps: Iterable[Step | Callable[..., Any]]) -> dict[str, Tool]:
    """Refuse all that can be known to be wrong before a run, except a cycle."""
    for name, hint in inputs.items():
        if not (hint is None or isinstance(hint, type) or type(hint).__module__ in ("types", "typing")):
            raise InputError(f"input {name!r} needs a type here, got {hint!r:.60}; its value goes to `run`")
    named: dict[str, Step] = {}
    for entry in steps:
        step = entry if isinstance(entry, Step) else Step(getattr(entry, "__name__", ""), entry)
        if not isinstance(step.name, str) or not step.name or not callable(step.function):
            raise InputError(f"{entry!r:.80} is not a named function; declare it as Step(name, function)")
        if step.name in named or step.name in inputs:
            raise InputError(f"{step.name!r} names {'two steps' if step.name in named else 'an input and a step'}")
        named[step.name] = step
    known = dict.fromkeys([*inputs, *named])
    tools = {name: _tool(step, known) for name, step in named.items()}
    gives = {**inputs, **{name: tool.hints["return"] for name, tool in tools.items()}}
    for name, tool in tools.items():
        for parameter, wire in tool.wiring.items():
            for source in _names(wire):
                given = gives[source] if isinstance(wire, str) else GenericAlias(list, gives[source])
                if not fits(given, wanted := tool.hints[parameter]):
                    raise InputError(
                        f"step {name!r} needs {spell(wanted)} for {parameter!r}, but {source!r} gives {spell(given)}"
                    )
    if unread := sorted(inputs.keys() - {source for tool in tools.values() for source in tool.sources}):
        raise InputError(f"no step reads the input {unread[0]!r}")
    return tools


def _tool(step: Step, known: Mapping[str, None]) -> Tool:
    label, annotated = f"step {step.name!r}", step.function
    while isinstance(annotated, partial):
        annotated = annotated.func
    if inspect.iscoroutinefunction(annotated) or inspect.isgeneratorfunction(annotated):
        raise InputError(f"{label} is a coroutine or a generator; a step must return its value")
    try:
        signature = inspect.signature(step.function)
        hints = get_type_hints(annotated if hasattr(annotated, "__name__") else type(annotated).__call__)
    except (NameError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(f"{label}: its signature cannot be read: {error}") from None
    if "return" not in hints:
        raise InputError(f"{label} has no return annotation")
    if strays := sorted(step.reads.keys() - signature.parameters.keys()):
        raise InputError(f"{label} has no parameter {strays[0]!r}; {suggest(strays[0], list(signature.parameters))}")
    fixed = step.function.keywords if isinstance(step.function, partial) else {}
    wiring: dict[str, str | tuple[str, ...]] = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise InputError(f"{label} takes {parameter}; to read several names, take a list")
        if name not in hints:
            raise InputError(f"{label} has no annotation for {name!r}")
        if name in step.reads or parameter.default is parameter.empty or (name in known and name not in fixed):
            wire = step.reads.get(name, name)
            wiring[name] = tuple(wire) if isinstance(wire, Iterable) and not isinstance(wire, str) else wire
            for source in _names(wiring[name]):
                if source not in known:
                    advice = suggest(str(source), list(known))
                    raise InputError(f"{label} reads {source!r}, which is no input or step; {advice}")
    return Tool(step.function, signature, hints, wiring, step.pure)


def _log_levels() -> tuple[int, dict[str, int]]:
    loggers = sorted({**logging.root.manager.loggerDict, "": logging.root}.items())
    return logging.root.manager.disable, {name: level for name, log in loggers if (level := getattr(log, "level", 0))}


def _names(wire: str | tuple[str, ...]) -> tuple[str, ...]:
    return wire if isinstance(wire, tuple) else (wire,)
