"""Parts by name. Packages offer them through entry points, so no stored config ever says what to import."""

import inspect
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from enum import StrEnum
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from types import NoneType
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter, ValidationError

from tensegra.errors import InputError

T = TypeVar("T")


class Kind(StrEnum):
    """The entry-point groups."""

    ENVIRONMENT = "tensegra.envs"
    AGENT = "tensegra.agents"
    ALGORITHM = "tensegra.algorithms"
    AUDIT = "tensegra.audits"
    CHECKPOINT = "tensegra.checkpoints"


@cache
def _registered(kind: Kind) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=kind)}


def look_up(kind: Kind, name: object) -> Any:
    """What an installed package has registered under this name."""
    known = _registered(kind)
    if not isinstance(name, str) or name not in known:
        raise InputError(f"unknown {kind.name.lower()} {name!r}; the installed ones are {', '.join(sorted(known))}")
    return known[name].load()


def build(kind: Kind, settings: Mapping[str, Any], **offered: Any) -> Any:
    """The part that `settings["name"]` names, with the other settings as its config.

    A part is a config dataclass itself, or a class or function whose `config` argument is one. Of `offered`, it gets
    those that it names: a learned agent asks for the `spec` alone, and so never holds the environment.
    """
    options = dict(_group(settings, kind.name.lower()))
    part = look_up(kind, options.pop("name", None))
    label = f"{kind.name.lower()} {settings['name']}"
    if is_dataclass(part) and isinstance(part, type):
        return configure(part, options, label)
    wanted = inspect.signature(part).parameters
    arguments = {name: value for name, value in offered.items() if name in wanted}
    if "config" in wanted:
        hint = inspect.signature(part, eval_str=True).parameters["config"].annotation
        schema = next(option for option in get_args(hint) or (hint,) if option is not NoneType)
        arguments["config"] = configure(schema, options, label)
    elif options:
        raise InputError(f"{label} has no options, but got {', '.join(map(str, options))}")
    return part(**arguments)


def configure(schema: type[T], options: Mapping[str, Any], label: str) -> T:
    """A dataclass from plain data, with its types checked and nothing ignored."""
    known = [field.name for field in fields(schema)]  # type: ignore[arg-type]
    for name in _group(options, label):
        if name not in known:
            raise InputError(f"{label} has no option {name!r}; {suggest(str(name), known)}")
    try:
        return TypeAdapter(schema).validate_python(options)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"]))
        expected = first["msg"].lower().replace("a valid tuple", "a list, such as [1,8]")
        cause = first.get("ctx", {}).get("error") or f"{place}: {expected}, got {first['input']!r:.60}"
        raise InputError(f"{label}: {cause}") from None


def _group(settings: object, label: str) -> Mapping[str, Any]:
    if not isinstance(settings, Mapping):
        raise InputError(f"{label} is a group of settings, but got {settings!r:.60}")
    return settings


def suggest(name: str, known: list[str]) -> str:
    """The likely spelling, or else every valid one."""
    close = get_close_matches(name, known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
