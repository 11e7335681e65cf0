"""Parts by name. Packages offer them through entry points, so no stored config ever says what to import."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from enum import StrEnum
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from types import NoneType
from typing import Any, TypeVar, cast, get_args

from pydantic import PydanticSchemaGenerationError, TypeAdapter, ValidationError

from tensegra.errors import InputError, suggest

T = TypeVar("T")
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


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


def registered_names(kind: Kind) -> list[str]:
    """Every name that `look_up` knows, in order."""
    return sorted(_registered(kind))


def is_registered(kind: Kind, name: object) -> bool:
    """Whether `look_up` knows this name."""
    return isinstance(name, str) and name in _registered(kind)


def name_of(kind: Kind, part: type) -> str | None:
    """The name under which exactly this class is registered. Only entries that end in its own name are imported."""
    alike = (entry for entry in _registered(kind).values() if entry.value.endswith(part.__name__))
    return next((entry.name for entry in alike if entry.load() is part), None)


def options_of(part: type, config: object) -> dict[str, Any]:
    """A part's config as the plain data from which `build` makes it again."""
    wanted = parameters(part).get("config")
    if not is_dataclass(part) and (wanted is None or (config is None and wanted.default is None)):
        return {}
    schema = part if is_dataclass(part) else _schema(part)
    if type(config) is not schema:
        raise InputError(f"{part.__name__} must keep a {schema.__name__} as `config` to be saved, got {config!r:.60}")
    try:
        return dict(_adapter(schema).dump_python(config, mode="json"))
    except (PydanticSchemaGenerationError, ValueError) as error:
        raise InputError(f"the config of {part.__name__} is not plain data: {str(error).splitlines()[0]}") from None


def build(kind: Kind, settings: Mapping[str, Any], **offered: Any) -> Any:
    """The part that `settings["name"]` names, with the other settings as its config.

    A part is a config dataclass itself, or a class or function whose `config` argument is one. Of `offered`, it gets
    those that it names: a learned agent asks for the `spec` alone, and so never holds the environment.
    """
    name = _group(settings, kind.name.lower()).get("name")
    return assemble(look_up(kind, name), settings, f"{kind.name.lower()} {name}", **offered)


def assemble(part: Callable[..., Any], settings: Mapping[str, Any], label: str, /, **offered: Any) -> Any:
    """`build`, for a part that is already in hand."""
    config = _config(part, settings, label)
    if is_dataclass(part) and isinstance(part, type):
        return config
    wanted = parameters(part)
    arguments = {name: value for name, value in offered.items() if name in wanted}
    return part(**(arguments | {"config": config} if "config" in wanted else arguments))


def check_part(kind: Kind, settings: Mapping[str, Any]) -> None:
    """Raise as `build` would for these settings, but build no more than the part's config."""
    name = _group(settings, kind.name.lower()).get("name")
    _config(look_up(kind, name), settings, f"{kind.name.lower()} {name}")


def _config(part: Callable[..., Any], settings: Mapping[str, Any], label: str) -> Any:
    options = {option: value for option, value in settings.items() if option != "name"}
    if is_dataclass(part) and isinstance(part, type):
        return configure(part, options, label)
    if "config" in parameters(part):
        return configure(_schema(part), options, label)
    if options:
        raise InputError(f"{label} has no options, but got {', '.join(map(str, options))}")
    return None


def parameters(part: Callable[..., Any], *, eval_str: bool = False) -> dict[str, inspect.Parameter]:
    """The named arguments of a function, or of a class's `__init__` whatever `__new__` the class inherits."""
    called = inspect.getattr_static(part, "__init__") if isinstance(part, type) else part
    listed = list(inspect.signature(called, eval_str=eval_str).parameters.values())[called is not part :]
    return {p.name: p for p in listed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _schema(part: Callable[..., Any]) -> type:
    hint = parameters(part, eval_str=True)["config"].annotation
    schema = next(option for option in get_args(hint) or (hint,) if option is not NoneType)
    if not (isinstance(schema, type) and is_dataclass(schema)):
        raise InputError(f"{part.__name__} must annotate its `config` argument with a dataclass, to be built from data")
    return schema


def configure(schema: type[T], options: Mapping[str, Any], label: str) -> T:
    """A dataclass from plain data, with its types checked and nothing ignored."""
    known = [field.name for field in fields(schema)]  # type: ignore[arg-type]
    for name in _group(options, label):
        if name not in known:
            raise InputError(f"{label} has no option {name!r}; {suggest(str(name), known)}")
    try:
        return cast(T, _adapter(schema).validate_python(options))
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
