"""Reads a user's plain annotated functions, and makes a `Function` of each from what its signature says."""

import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType, NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union

import torch

from tensegra.errors import InputError
from tensegra.symbolic.functions import Annotation, Effect, Function
from tensegra.symbolic.operations import Operation

_T = TypeVar("_T")
_CONSUMED = "consumed"

Consumed = Annotated[_T, _CONSUMED]
"""`Consumed[T]` marks the operand whose node leaves the graph when the operation commits."""


@dataclass(frozen=True)
class Adds:
    """`-> Annotated[T, Adds(relation)]`: the result goes to a new node, joined to the graph under this relation."""

    relation: str = ""


@dataclass(frozen=True)
class Rewires:
    """`-> Annotated[T, Rewires(relation)]`: the result is a node's id, to which the proposer's edge now points."""

    relation: str = ""


def functions_of(operations: object, *, without: object = None) -> tuple[Function, ...]:
    """The operations, in the order of their names.

    Args:
        operations: A module, whose own public functions are taken, or those in its `__all__`. Or a list of functions,
            partials, callable objects and `Operation`s. Or a dict of those by name.
        without: A function of the module that is no operation, such as the teacher.
    """
    if isinstance(operations, ModuleType):
        operations = {name: item for name, item in public_functions(operations).items() if item is not without}
    if isinstance(operations, Mapping):
        functions = [_function(item, str(name)) for name, item in operations.items()]
    elif callable(operations) or isinstance(operations, Operation | Function):
        functions = [_function(operations)]
    elif isinstance(operations, Iterable) and not isinstance(operations, str):
        functions = [_function(item) for item in operations]
    else:
        raise InputError(f"operations must be a module or a list of functions, got {operations!r}")
    named: dict[str, Function] = {}
    for function in functions:
        if (first := named.setdefault(function.name, function)) is not function:
            raise InputError(
                f"{function.origin}: another operation is called {function.name!r} ({first.origin}); "
                "give the operations as a dict, by names that differ"
            )
    return tuple(named[name] for name in sorted(named))


def public_functions(module: ModuleType) -> dict[str, object]:
    """By name, those in its `__all__`; or else all that it defines itself, with no underscore before them."""
    if (listed := vars(module).get("__all__")) is not None:
        items = {name: getattr(module, name, None) for name in listed}
    else:
        items = {
            name: item
            for name, item in vars(module).items()
            if not name.startswith("_")
            and (isinstance(item, partial | Operation) or getattr(item, "__module__", None) == module.__name__)
        }
    return {
        name: item
        for name, item in items.items()
        if isinstance(item, Operation) or (callable(item) and not isinstance(item, type) and not _is_alias(item))
    }


def _is_alias(item: object) -> bool:
    return type(item).__module__ in ("typing", "types")


def _function(given: object, name: str | None = None) -> Function:
    if isinstance(given, Function):
        return given
    if isinstance(given, Operation):
        inputs = tuple(Annotation((kind.python,)) for kind in given.inputs)
        origin = _origin(_defined(given.function))
        return Function(
            given.name, given.function, inputs, Annotation((given.output.python,)), origin=origin, source=given
        )
    if not callable(given):
        raise InputError(f"an operation must be a function, got {given!r}")
    defined = _defined(given)
    origin, name = _origin(defined), name or _name(given)
    if getattr(defined, "__name__", "") == "<lambda>":
        raise InputError(f"{origin}: a lambda cannot be annotated; write the operation with `def`")

    def refused(reason: str) -> InputError:
        return InputError(f"{origin}: operation {name} {reason}")

    def read(hint: object, what: str) -> tuple[Annotation, list[object]]:
        if hint is inspect.Signature.empty:
            raise refused(
                f"has no annotation on {what}. Write it as in `def add(a: int, b: int) -> int`; "
                "or, if it is a module's helper, start its name with an underscore"
            )
        marks: list[object] = []
        try:
            classes = tuple(dict.fromkeys(_classes(hint, _namespace(defined), marks)))
        except Exception as error:  # An annotation in quotes is any expression.
            raise refused(f"has an annotation on {what} that cannot be read: {error}") from error
        if not classes:
            raise refused(f"has None for {what}. If it is a module's helper, start its name with an underscore")
        return Annotation(classes, floating=torch.float64 in marks), marks

    if inspect.iscoroutinefunction(defined) or inspect.isgeneratorfunction(defined):
        raise refused("must return its result: it cannot be `async`, or `yield`")
    try:
        signature = inspect.signature(given.forward if isinstance(given, torch.nn.Module) else given)
    except ValueError:
        raise refused("has no annotations; call it from a function that has") from None
    # A parameter with a default keeps it. `*xs` comes last, after any keyword that is required.
    operands = [
        one for one in signature.parameters.values() if one.default is one.empty and one.kind != one.VAR_KEYWORD
    ]
    operands.sort(key=lambda one: one.kind == one.VAR_POSITIONAL)
    read_operands = [read(one.annotation, f"`{one.name}`") for one in operands]
    output, marks = read(signature.return_annotation, "its result")
    consumed = [at for at, (_, on) in enumerate(read_operands) if _CONSUMED in on]
    marks = [Adds() if mark is Adds else Rewires() if mark is Rewires else mark for mark in marks]
    effects = [mark for mark in marks if isinstance(mark, Adds | Rewires)]
    effect = effects[0] if effects else None
    if len(consumed) > 1 or _CONSUMED in marks:
        raise refused("may mark one operand as Consumed, and nothing else")
    if len(effects) > 1 or any(isinstance(mark, Adds | Rewires) for _, on in read_operands for mark in on):
        raise refused("may mark its result with one Adds or Rewires, and nothing else")
    return Function(
        name,
        _by_position(given, signature, operands),
        tuple(kind for kind, _ in read_operands),
        output,
        variadic=any(one.kind == one.VAR_POSITIONAL for one in operands),
        consumed=consumed[0] if consumed else None,
        effect=Effect.WRITE if effect is None else Effect.ADD if isinstance(effect, Adds) else Effect.REWIRE,
        relation="" if effect is None else effect.relation,
        origin=origin,
        source=given,
    )


def _by_position(
    function: Callable[..., Any], signature: inspect.Signature, operands: list[inspect.Parameter]
) -> Callable[..., Any]:
    keywords = tuple(one.name for one in operands if one.kind == one.KEYWORD_ONLY)
    if not operands or operands[-1].kind != inspect.Parameter.VAR_POSITIONAL:
        return partial(_spread, function, keywords, None) if keywords else function
    before = [one for one in signature.parameters.values() if one.kind < one.VAR_POSITIONAL]
    return partial(_spread, function, keywords, tuple(one.default for one in before if one.default is not one.empty))


def _spread(
    function: Callable[..., Any], keywords: Sequence[str], defaults: tuple[Any, ...] | None, *given: Any
) -> Any:
    """Call with the last operands by name. `defaults` are those before `*xs`, or None if it is not variadic."""
    given, rest = (given, ()) if defaults is None else (given[:-1], (*defaults, *given[-1]))
    if not keywords:
        return function(*given, *rest)
    return function(*given[: -len(keywords)], *rest, **dict(zip(keywords, given[-len(keywords) :], strict=True)))


def _classes(hint: Any, namespace: dict[str, Any], marks: list[object]) -> list[type]:
    """The classes that a type hint admits, None apart. What `Annotated` adds is appended to `marks`."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    alternatives: Sequence[Any]
    if hint is None or hint is NoneType:
        return []
    if isinstance(hint, str | typing.ForwardRef):
        alternatives = [eval(hint if isinstance(hint, str) else hint.__forward_arg__, namespace)]
    elif origin is Annotated:
        marks += arguments[1:]
        alternatives = arguments[:1]
    elif origin in (Union, UnionType):
        alternatives = arguments
    elif origin is Literal:
        alternatives = [type(value) for value in arguments]
    elif origin is not None:
        alternatives = [origin]
    elif isinstance(hint, TypeVar):
        alternatives = hint.__constraints__ or [hint.__bound__ or object]
    elif isinstance(hint, typing.NewType):
        alternatives = [hint.__supertype__]
    elif type(hint).__name__ == "TypeAliasType":
        alternatives = [hint.__value__]
    elif type(hint).__module__.startswith("jaxtyping"):
        marks += [torch.float64] if "float64" in hint.dtypes and "int64" not in hint.dtypes else []
        alternatives = [hint.array_type]
    elif hint is Any:
        return [object]
    elif typing.is_typeddict(hint):
        return [dict]
    elif isinstance(hint, type):
        try:
            issubclass(int, hint)
        except TypeError:  # A protocol that cannot be checked.
            return [object]
        return [hint]
    else:
        raise TypeError(f"{hint!r} is not a type")
    return [kind for one in alternatives for kind in _classes(one, namespace, marks)]


def _defined(given: Any) -> Any:
    """The function whose `def` holds the annotations: under any partial, decorator or callable object."""
    given = inspect.unwrap(given)
    if isinstance(given, partial):
        return _defined(given.func)
    if inspect.isroutine(given) or isinstance(given, type):
        return given
    return inspect.unwrap(given.forward if isinstance(given, torch.nn.Module) else type(given).__call__)


def _namespace(defined: Any) -> dict[str, Any]:
    module = sys.modules.get(getattr(defined, "__module__", ""))
    parameters = {one.__name__: one for one in getattr(defined, "__type_params__", ())}
    return {**getattr(defined, "__globals__", vars(module) if module else {}), **parameters}


def _origin(defined: Any) -> str:
    if code := getattr(defined, "__code__", None):
        return f"{code.co_filename}, line {code.co_firstlineno}"
    return f"module {getattr(defined, '__module__', None) or type(defined).__module__}"


def _name(given: Any) -> str:
    if isinstance(given, partial) and not hasattr(given, "__name__"):
        bound = [*map(repr, given.args), *(f"{key}={value!r}" for key, value in given.keywords.items())]
        return f"{_name(given.func)}[{', '.join(bound)}]"
    return str(getattr(given, "__name__", type(given).__name__))
