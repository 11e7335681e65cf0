"""Between plain options and a constructor's arguments, both ways. Every option is checked, and none is ignored."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType
from typing import Any, Protocol, TypeVar, cast, get_args, runtime_checkable

from pydantic import PydanticSchemaGenerationError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError

from tensegra.errors import InputError, suggest
from tensegra.options import plain, real_number, whole_number

T = TypeVar("T")
TARGET = "_target_"

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def options_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings without the keys that say what to build."""
    return {option: value for option, value in settings.items() if option not in ("name", TARGET)}


def arguments(factory: Callable[..., Any], options: Mapping[str, Any], label: str, /, **offered: Any) -> dict[str, Any]:
    """The keywords to call a factory with: its options, held against its signature, and what it names of `offered`."""
    wanted = parameters(factory)
    given = {name: value for name, value in offered.items() if name in wanted}
    if "config" in wanted:
        schema = schema_of(factory)
        # A config holds every option of the class that brings it in. A subclass may add others beside it.
        first = next(parameters(base) for base in reversed(bases_of(factory)) if "config" in parameters(base))
        beside = wanted.keys() - {*first, *offered, *(field.name for field in fields(schema))}
        given["config"] = configure(schema, {name: options[name] for name in options if name not in beside}, label)
        options = {name: options[name] for name in options if name in beside}
    own = [name for name in wanted if name not in given]
    takes_any = any(p.kind is p.VAR_KEYWORD for p in _signature(factory))
    for name in options:
        if name not in own and (name in given or not takes_any):
            raise InputError(f"{label} has no option {name!r}; {suggest(str(name), own) if own else 'it takes none'}")
    if missing := [name for name in own if name not in options and wanted[name].default is inspect.Parameter.empty]:
        free = ", ".join(name for name in offered if name != "trusted")
        raise InputError(
            f"{label} is missing {', '.join(missing)}" + (free and f"; beside options, it may take {free}")
        )
    for name, value in options.items():
        hint = wanted[name].annotation if name in own else None
        # Annotations are strings under `from __future__ import annotations`.
        if hint in (int, "int"):
            value = whole_number(f"{label}: {name}", value)
        elif hint in (float, "float", int | float, "int | float", "float | int"):
            value = real_number(f"{label}: {name}", value)
        elif isinstance(value, list) and name in own and _is_tuple(wanted[name]):
            value = tuple(value)  # Neither an override nor JSON has tuples.
        given[name] = value
    return given


def _is_tuple(parameter: inspect.Parameter) -> bool:
    return isinstance(parameter.default, tuple) or "tuple" in str(parameter.annotation).lower()


def configure(schema: type[T], options: Mapping[str, Any], label: str) -> T:
    """A dataclass from plain data, with its types checked and nothing ignored."""
    known = [field.name for field in fields(schema)]  # type: ignore[arg-type]
    for name in check_group(options, label):
        if name not in known:
            raise InputError(f"{label} has no option {name!r}; {suggest(str(name), known)}")
    try:
        return cast(T, _adapter(schema).validate_python(options))
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"]))
        expected = first["msg"].lower().replace("a valid tuple", "a list, such as [1,8]")
        expected = expected.replace("a valid dictionary", f"a group, set as {place}.OPTION=… or {place}.{TARGET}=…")
        cause = first.get("ctx", {}).get("error") or f"{place}: {expected}, got {first['input']!r:.60}"
        raise InputError(f"{label}: {cause}") from None


@runtime_checkable
class HasConfig(Protocol):
    """An object that keeps the dataclass of options that it was built with."""

    @property
    def config(self) -> Any: ...


def config_of(subject: object) -> object:
    """The dataclass of options that it is, or that it keeps. None if there is none."""
    return subject if is_dataclass(subject) else subject.config if isinstance(subject, HasConfig) else None


def options_of(factory: type, config: object) -> dict[str, Any]:
    """A config, which may have been filled from Hydra's containers, as the plain data that `build` takes."""
    wanted = parameters(factory).get("config")
    if not is_dataclass(factory) and (wanted is None or (config is None and wanted.default is None)):
        return {}
    schema, label = factory if is_dataclass(factory) else schema_of(factory), f"the config of {factory.__name__}"
    if type(config) is not schema and not isinstance(config, Mapping):
        raise InputError(f"{factory.__name__} must keep a {schema.__name__} as `config`, got {config!r:.60}")
    try:
        options = options_in(plain(config)) if isinstance(config, Mapping) else plain(config)
        return dict(_adapter(schema).dump_python(configure(schema, options, label), mode="json"))
    except (PydanticSchemaGenerationError, PydanticSerializationError) as error:
        raise InputError(f"{label} is not plain data: {str(error).splitlines()[0]}") from None


def parameters(factory: Callable[..., Any], *, eval_str: bool = False) -> dict[str, inspect.Parameter]:
    """The named arguments of a function, or of a class's `__init__`."""
    return {p.name: p for p in _signature(factory, eval_str) if p.kind not in _VARIADIC}


def bases_of(factory: Callable[..., Any]) -> tuple[Callable[..., Any], ...]:
    """A class and its bases, nearest first; or a function by itself."""
    return factory.__mro__ if isinstance(factory, type) else (factory,)


def schema_of(factory: Callable[..., Any]) -> type:
    """The dataclass with which a factory's `config` argument is annotated, or else that of its nearest base."""
    found = (parameters(base, eval_str=True)["config"] for base in bases_of(factory) if "config" in parameters(base))
    hint = next((config.annotation for config in found if config.annotation is not config.empty), object)
    schema = next(option for option in get_args(hint) or (hint,) if option is not NoneType)
    if not (isinstance(schema, type) and is_dataclass(schema)):
        raise InputError(
            f"{factory.__name__} must annotate its `config` argument with a dataclass, to be built from data"
        )
    return schema


def _signature(factory: Callable[..., Any], eval_str: bool = False) -> list[inspect.Parameter]:
    """A class that takes `**kwargs` is taken to pass them on, if it names no argument or its base takes a `config`."""
    if not isinstance(factory, type):
        return list(inspect.signature(factory, eval_str=eval_str).parameters.values())
    own: list[inspect.Parameter] = []
    for initialiser in (vars(base)["__init__"] for base in factory.__mro__[:-1] if "__init__" in vars(base)):
        listed, names = _signature(initialiser, eval_str)[1:], {p.name for p in own if p.kind not in _VARIADIC}
        if not names:
            own = listed
        elif "config" in {p.name for p in listed} - names:
            own = [*(p for p in own if p.name in names), *(p for p in listed if p.name not in names)]
        if all(p.kind is not p.VAR_KEYWORD for p in own):
            break
    return own if any(p.kind not in _VARIADIC for p in own) else []


def check_signature(label: str, name: str, method: Callable[..., Any], declared: Callable[..., Any]) -> None:
    """Refuse a method that cannot take the arguments which its protocol has `declared`."""
    names, signature = list(parameters(declared))[1:], inspect.signature(method)
    try:
        signature.bind(*names)
    except TypeError:
        found = ", ".join(signature.parameters)
        raise InputError(f"{label} has {name}({found}); expected {name}({', '.join(names)})") from None


def check_group(settings: object, label: str) -> Mapping[str, Any]:
    """The settings, unless they are no mapping."""
    if not isinstance(settings, Mapping):
        raise InputError(f"{label} is a group of settings, but got {settings!r:.60}")
    return settings
