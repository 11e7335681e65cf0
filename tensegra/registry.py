"""From settings to an object: an environment, an agent, an algorithm, an audit, a part or a halting strategy.

Settings say what to build with `name` or `_target_`, and their other keys are its options. Either key holds a
registered name, or the import path of the user's own code, such as `idea.Cell`. Importing runs code, so a path is
followed only if the caller says that the settings are `trusted`: typed by the user, and not read from a stored file.

A name is registered by an installed package's entry point, or by a call of `register`. The command line's settings are
composed from `configs/`, and `arguments.py` checks each option against the signature of what it is for.
"""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import is_dataclass
from enum import StrEnum
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from tensegra.arguments import TARGET, arguments, check_group, config_of, configure, options_in, options_of, parameters
from tensegra.errors import InputError
from tensegra.options import describe
from tensegra.user_code import blamed, import_factory, is_users

__all__ = ["Kind", "build", "register"]

Factory = TypeVar("Factory", bound=Callable[..., Any])

_MOST_NAMED = 10
_LOCAL: dict[str, Callable[..., Any]] = {}
"""Classes that were defined inside a function, which no import would find again."""


class Kind(StrEnum):
    """What can be registered. Each value is an entry-point group."""

    ENVIRONMENT = "tensegra.envs"
    AGENT = "tensegra.agents"
    ALGORITHM = "tensegra.algorithms"
    AUDIT = "tensegra.audits"
    PART = "tensegra.parts"
    STRATEGY = "tensegra.halting"
    CHECKPOINT = "tensegra.checkpoints"


def build(kind: Kind, settings: Mapping[str, Any], /, *, trusted: bool = False, **offered: Any) -> Any:
    """Build what the settings name.

    It may be a dataclass of options, a class or function with such a dataclass as its `config` argument, or one that
    takes its options as keywords. Of `offered` and `trusted`, it gets those that it names: a learned agent asks for the
    `spec` alone, and so never holds the environment.
    """
    factory = factory_of(kind, settings, trusted=trusted)
    return assemble(factory, settings, f"{kind.name.lower()} {named(settings)}", trusted=trusted, **offered)


def assemble(factory: Callable[..., Any], settings: Mapping[str, Any], label: str, /, **offered: Any) -> Any:
    """`build`, for a class or function that is already in hand."""
    with blamed(label, "as it was built") if is_users(factory.__module__) else nullcontext():
        if isinstance(factory, type) and is_dataclass(factory):
            return configure(factory, options_in(settings), label)
        return factory(**arguments(factory, options_in(settings), label, **offered))


def check_options(kind: Kind, settings: Mapping[str, Any], /, *offered: str, trusted: bool = False) -> None:
    """Raise as `build` would for these settings and offered arguments, but build no more than a config."""
    factory, label = factory_of(kind, settings, trusted=trusted), f"{kind.name.lower()} {named(settings)}"
    if isinstance(factory, type) and is_dataclass(factory):
        configure(factory, options_in(settings), label)
    else:
        arguments(factory, options_in(settings), label, **dict.fromkeys(("trusted", *offered)))


def register(kind: Kind, factory: Factory, name: str | None = None) -> Factory:
    """Give a class or a function a name in this process, by default its own, and return it.

    A name that is taken is refused, unless this is a new definition from the same place, as when a notebook cell runs
    again.
    """
    if not (inspect.isclass(factory) or inspect.isroutine(factory)):
        raise InputError(f"register takes a {kind.name.lower()} class or a function, got {describe(factory)}")
    name, known = factory.__name__ if name is None else name, _registered(kind)
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(f"a registered name must be a Python identifier, got {describe(name)}")
    if name in known and path_of(_load(known[name])) != path_of(factory):
        raise InputError(f"the name {name!r} is taken by {path_of(known[name])}; pass another as name=")
    known[name] = factory
    return factory


def named(settings: Mapping[str, Any]) -> Any:
    """The name or import path in some settings. `_target_` wins, so that it can replace the class of a config."""
    return settings.get(TARGET) or settings.get("name")


def factory_of(kind: Kind, settings: Mapping[str, Any], *, trusted: bool = False, label: str | None = None) -> Any:
    """The class or function that settings name. Unless they are `trusted`, no part of them may name other code."""
    label = label or kind.name.lower()
    name = named(check_group(settings, label))
    if not trusted:
        check_registered(settings, f"the stored {label}")
    # What `check_registered` lets pass is never imported, even if it is registered as something else.
    if _is_known(name) or not (isinstance(name, str) and ("." in name or settings.get(TARGET))):
        return look_up(kind, name)
    if not trusted:
        raise _untrusted(f"the stored {label}", f"{name:.200}")
    return _LOCAL[name] if name in _LOCAL else import_factory(name, label)


def look_up(kind: Kind, name: object) -> Any:
    """What is registered under this name, or at this import path."""
    if (entry := _entry(kind, name)) is None:
        known = ", ".join(registered_names(kind))
        raise InputError(f"unknown {kind.name.lower()} {name!r}; the registered ones are {known}")
    return _load(entry)


def registered_names(kind: Kind) -> list[str]:
    """Every name that `look_up` knows, in order."""
    return sorted(_registered(kind))


def is_registered(kind: Kind, name: object) -> bool:
    """Whether `look_up` knows this name. Nothing is imported."""
    return _entry(kind, name) is not None


def name_of(kind: Kind, factory: Callable[..., Any]) -> str | None:
    """The name under which exactly this class is registered. Only entries that end in its own name are imported."""
    alike = (item for item in _registered(kind).items() if path_of(item[1]).endswith(factory.__name__))
    return next((name for name, entry in alike if _load(entry) is factory), None)


def path_of(factory: Callable[..., Any] | EntryPoint) -> str:
    """The import path of a class or a function."""
    if isinstance(factory, EntryPoint):
        return factory.value.replace(":", ".")
    return f"{factory.__module__}.{factory.__qualname__}"


def target_of(kind: Kind, factory: Callable[..., Any]) -> str:
    """What settings call this class or function: its registered name, or else its import path.

    A class whose objects are made by calling another names that one as `built_by`.
    """
    factory = getattr(factory, "__dict__", {}).get("built_by", factory)
    if "<" in (path := path_of(factory)):
        _LOCAL[path] = factory
    return name_of(kind, factory) or path


def unregistered(settings: object) -> Iterator[str]:
    """Each `_target_` at any depth of the settings that names unregistered code, as an override would spell it."""
    for place, group in _groups(settings):
        if (target := group.get(TARGET)) is not None and not _is_known(target):
            yield f"{place}{TARGET}={target!s:.200}"


def check_registered(settings: object, source: str) -> None:
    """Refuse settings that name unregistered code, and name all of it. So too if they grant a part `trust_code`."""
    granted = [f"{place}trust_code=true" for place, group in _groups(settings) if group.get("trust_code")]
    if found := [*unregistered(settings), *granted]:
        raise _untrusted(source, ", ".join(found[:_MOST_NAMED]))


def _groups(settings: object, place: str = "") -> Iterator[tuple[str, Mapping[str, Any]]]:
    if isinstance(settings, Mapping):
        yield place, settings
        for key, value in settings.items():
            yield from _groups(value, f"{place}{key}.")
    elif isinstance(settings, list | tuple):
        for index, value in enumerate(settings):
            yield from _groups(value, f"{place}{index}.")


def _untrusted(source: str, code: str) -> InputError:
    return InputError(
        f"{source} names unregistered code, which runs when it is imported: {code}; if you trust it, give "
        "trust_code=true (in Python, trust_code=True; to `run` and `report`, --trust-code)"
    )


@cache
def _registered(kind: Kind) -> dict[str, Any]:
    return {entry.name: entry for entry in entry_points(group=kind)}


def _is_known(name: object) -> bool:
    return any(is_registered(kind, name) for kind in Kind)


def _entry(kind: Kind, name: object) -> Any:
    if not isinstance(name, str):
        return None
    known = _registered(kind)
    return known[name] if name in known else next((entry for entry in known.values() if path_of(entry) == name), None)


def _load(entry: Any) -> Any:
    return entry.load() if isinstance(entry, EntryPoint) else entry


def settings_of(kind: Kind, subject: object) -> dict[str, Any]:
    """The settings from which `build` makes this object again, or none at all if they cannot be told.

    Its options are its config, or else the plain attributes that are named as its constructor's arguments are.
    """
    factory, name = vars(type(subject)).get("built_by", type(subject)), target_of(kind, type(subject))
    wanted = parameters(factory).keys() - {"trusted"}
    with suppress(InputError, TypeError, ValueError, KeyError):
        if is_dataclass(subject) or wanted == {"config"} or ("config" in wanted and is_registered(kind, name)):
            return {"name": name, **options_of(factory, config_of(subject))}
        if factory.__module__ != "builtins":
            kept = {option: vars(subject)[option] for option in sorted(wanted)}
            return {"name": name, **json.loads(json.dumps(kept))}
    return {}
