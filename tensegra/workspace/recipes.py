"""A part's recipe is `{"_target_": name, **options}`: the plain data from which a config or a checkpoint builds it."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from tensegra.errors import InputError
from tensegra.options import describe
from tensegra.registry import TARGET, Kind, arguments, factory_of, options_of, parameters, target_of
from tensegra.workspace.parts import PROTOCOLS

Recipe = dict[str, Any]
PartFactory = Callable[..., nn.Module]


def make_part(
    role: str, source: Mapping[str, Any] | PartFactory, stock: PartFactory, offered: Mapping[str, Any]
) -> tuple[Any, Recipe]:
    """Build a part from a recipe, a class or a `functools.partial` of one, and give its recipe too.

    A recipe with no `_target_` holds options of the `stock` part. The factory gets what it names of `offered`.
    """
    if isinstance(source, Mapping):
        options = dict(source)
        target = options.pop(TARGET, None)
        factory = stock if target is None else factory_of(Kind.PART, {TARGET: target}, trusted=True, label=role)
    elif isinstance(source, partial) and not source.args:
        factory, options = source.func, dict(source.keywords)
    elif inspect.isclass(source) or inspect.isfunction(source):
        factory, options = source, {}
    else:
        raise InputError(f"{role} must be a module, its class, or a partial with keywords; got {describe(source)}")
    label = f"{role} {target_of(Kind.PART, factory)}"
    # As in Hydra, an option may itself name something to build.
    built = {
        name: make_part(f"{role}.{name}", value, stock, offered)[0] if _is_recipe(value) else value
        for name, value in options.items()
    }
    part = factory(**arguments(factory, built, label, **offered))
    return part, options if factory is stock else {TARGET: target_of(Kind.PART, factory), **options}


def check_protocol(role: str, part: object) -> None:
    """Refuse a part that is no module, or whose `forward` cannot take its role's arguments."""
    names = list(inspect.signature(vars(PROTOCOLS[role])["forward"]).parameters)[1:]
    expected = f"expected a torch.nn.Module with forward({', '.join(names)})"
    if not isinstance(part, nn.Module):
        raise InputError(f"{label_of(role, part)} is no module; {expected}")
    if type(part).forward is nn.Module.forward:
        raise InputError(f"{label_of(role, part)} has no forward; {expected}")
    signature = inspect.signature(part.forward)
    try:
        signature.bind(*names)
    except TypeError:
        raise InputError(f"{label_of(role, part)} has forward({', '.join(signature.parameters)}); {expected}") from None


def recipe_of(role: str, part: nn.Module, stock: PartFactory, offered: Mapping[str, Any]) -> Recipe:
    """The recipe of a part that came ready built.

    Each option is read from the attribute of its name, or else taken to be the default. The recipe is then tried, and
    refused unless it gives the same layers with the same settings.
    """
    kind, attributes = type(part), vars(part)
    wanted = parameters(kind)
    if "config" in wanted:
        options = options_of(kind, attributes.get("config"))
    else:
        options = {name: attributes[name] for name in wanted if name in attributes and name not in offered}
    cure = f"keep each argument in an attribute of its name, or give the agent {role}=partial({kind.__name__}, ...)"
    try:
        with torch.random.fork_rng(devices=[]):
            twin, recipe = make_part(role, partial(kind, **options), stock, offered)
    except InputError as error:
        raise InputError(f"{error}, so it could not be built again; {cure}") from None
    own, rebuilt = dict(_layout(part)), dict(_layout(twin))
    for name in own | rebuilt:
        if own.get(name) != rebuilt.get(name) and not (name.removeprefix("self.") in options and name not in rebuilt):
            found = f"{name} is {own.get(name)}, and would be {rebuilt.get(name)}"
            raise InputError(f"{label_of(role, part)} could not be built again as it is: {found}; {cure}")
    return recipe


def check_storable(role: str, recipe: Recipe) -> None:
    """Refuse a recipe that a checkpoint could not hold."""
    for name, value in recipe.items():
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise InputError(f"{role}: {name} must be plain data to be saved, got {describe(value)}") from None


def is_stock(part: object) -> bool:
    """Whether a part's class is one of Tensegra's own."""
    return type(part).__module__.startswith("tensegra.workspace.")


def label_of(role: str, part: object) -> str:
    """What a message calls a part, such as `cell idea.Cell`."""
    return f"{role} {target_of(Kind.PART, type(part))}"


def _is_recipe(value: object) -> bool:
    return isinstance(value, Mapping) and value.get(TARGET) is not None


def _layout(part: nn.Module) -> Iterator[tuple[str, object]]:
    """All that decides what a module computes, but for the values of its weights."""
    for place, module in part.named_modules(prefix="self"):
        yield f"the type of {place}", type(module).__name__
        for name, value in vars(module).items():
            if name == "training":
                continue
            if isinstance(value, int | float | str | tuple):
                yield f"{place}.{name}", repr(value)
            elif inspect.isroutine(value):
                yield f"{place}.{name}", value.__qualname__
    for name, weight in part.state_dict().items():
        yield f"the shape of {name}", list(weight.shape)
