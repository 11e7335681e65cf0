"""What annotations allow: of a value, and of another annotation. What cannot be judged, such as a TypeVar, passes."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import repeat
from types import NoneType, UnionType
from typing import Any, Literal, NewType, Union, get_args, get_origin, get_type_hints, is_typeddict

_UNIONS = (Union, UnionType)
_PROMOTIONS: dict[type, tuple[type, ...]] = {float: (float, int), complex: (complex, float, int)}


def spell(hint: Any) -> str:
    """An annotation as it is written."""
    return hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")


def mismatch(value: Any, hint: Any, place: str = "") -> str | None:
    """The first part of a value that the annotation does not allow, in words; None if there is none."""
    origin, arguments = _parts(hint)
    if origin in _UNIONS:
        allowed = any(mismatch(value, option) is None for option in arguments)
    elif origin is Literal:
        allowed = any(type(value) is type(option) and value == option for option in arguments)
    else:
        allowed = _derives(type(value), origin)
    if not allowed:
        found = f"{value!r:.40}" if origin is Literal else type(value).__name__
        return f"expected {spell(hint)}{place and f' at {place}'}, got {found}"
    items: Iterable[tuple[Any, Any, Any]] = ()
    if is_typeddict(origin):
        if missing := sorted(origin.__required_keys__ - value.keys()):
            return f"expected the key {missing[0]!r}{place and f' at {place}'}"
        items = ((key, value[key], kind) for key, kind in get_type_hints(origin).items() if key in value)
    elif origin is tuple and arguments and ... not in arguments:
        if len(value) != len(arguments):
            return f"expected {len(arguments)} items{place and f' at {place}'}, got {len(value)}"
        items = zip(range(len(value)), value, arguments, strict=True)
    elif arguments and _is_container(origin) and isinstance(value, Collection):
        items = _items(value, arguments)
    return next(filter(None, (mismatch(item, kind, f"{place}[{key!r:.40}]") for key, item, kind in items)), None)


def fits(given: Any, wanted: Any) -> bool:
    """Whether what is annotated `given` may be passed as `wanted`. Readers get copies, so containers are covariant."""
    (origin, arguments), (target, targets) = _parts(given), _parts(wanted)
    if origin in _UNIONS:
        return all(fits(option, wanted) for option in arguments)
    if origin is Literal:
        return all(mismatch(option, wanted) is None for option in arguments)
    if origin is Any or not isinstance(origin, type):
        return True
    if target in _UNIONS:
        return any(fits(given, option) for option in targets)
    if target is Literal or not _derives(dict if is_typeddict(origin) else origin, target):
        return False
    if not (arguments and targets and _is_container(origin) and _is_container(target)):
        return True
    if target is tuple and ... not in targets:
        return ... not in arguments and len(arguments) == len(targets) and all(map(fits, arguments, targets))
    if origin is tuple:
        return all(fits(item, targets[0]) for item in arguments if item is not ...)
    return all(map(fits, arguments, targets))


def _parts(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    while isinstance(hint, NewType):
        hint = hint.__supertype__
    return NoneType if hint is None else get_origin(hint) or hint, get_args(hint)


def _derives(kind: type, origin: Any) -> bool:
    if origin is Any or not isinstance(origin, type) or getattr(origin, "_is_protocol", False):
        return True
    return issubclass(kind, dict if is_typeddict(origin) else _PROMOTIONS.get(origin, origin))


def _is_container(origin: Any) -> bool:
    """Only of the standard containers is it known that the parameters describe the items."""
    standard = isinstance(origin, type) and origin.__module__ in ("builtins", "collections", "collections.abc")
    return standard and issubclass(origin, Iterable)


def _items(value: Collection[Any], arguments: tuple[Any, ...]) -> Iterator[tuple[Any, Any, Any]]:
    if isinstance(value, Mapping) and len(arguments) == 2:
        for key, item in value.items():
            yield from ((key, key, arguments[0]), (key, item, arguments[1]))
    else:
        yield from zip(range(len(value)), value, repeat(arguments[0]))
