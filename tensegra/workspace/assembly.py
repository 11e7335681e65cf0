"""Building the workspace agent's parts, and saying how each was built so that a checkpoint can do it again."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import nn

from tensegra.arguments import TARGET, arguments, options_of, parameters
from tensegra.errors import InputError
from tensegra.options import describe
from tensegra.registry import Kind, factory_of, target_of
from tensegra.rollout import Spec
from tensegra.user_code import blamed
from tensegra.workspace.attention import HistoryAttention, RelationAttention
from tensegra.workspace.cell import WorkspaceCell
from tensegra.workspace.config import Recipe, WorkspaceConfig
from tensegra.workspace.encoder import ReturnEncoder
from tensegra.workspace.gates import GlobalGate, LocalGate
from tensegra.workspace.grounding import IndexGrounding, KeyGrounding, check_bindable
from tensegra.workspace.joint import JointProposer, offers_pairs
from tensegra.workspace.parts import PROTOCOLS, PinsOptions
from tensegra.workspace.perception import Perception
from tensegra.workspace.proposer import Proposer

PartFactory = Callable[..., nn.Module]
PartSource = nn.Module | PartFactory
"""A module, or a class, a function or a `functools.partial` that makes one."""


class Assembly:
    """Builds the parts of one agent, and remembers the recipe of each."""

    def __init__(self, spec: Spec, config: WorkspaceConfig) -> None:
        check_bindable(spec)
        if not spec.return_width and (config.transitions, config.returns) != ("protected", "held"):
            raise InputError("this environment has no returns, so the options transitions and returns do not apply")
        if not spec.relations and config.structure != "graph":
            raise InputError("this environment has no graph, so the option structure does not apply")
        if config.aggregation != "softmax" and not (spec.relations and config.structure == "graph"):
            raise InputError("no row attends along a graph here, so the option aggregation does not apply")
        self.spec, self.config = spec, config
        self._built: dict[str, tuple[nn.Module, Recipe]] = {}

    def part(self, role: str, given: PartSource | None) -> Any:
        """The part that is given, or else the config's, or else the stock one. None if the agent needs none."""
        source = vars(self.config)[role] if given is None else given
        if role == "proposer" and offers_pairs(self.spec) and isinstance(source, Mapping | None):
            source = {**(source or {}), TARGET: (source or {}).get(TARGET) or JointProposer.__name__}
        needs, has = {"grounding": ("graph", self.spec.relations), "encoder": ("returns", self.spec.return_width)}.get(
            role, ("", True)
        )
        if not has:
            if source is not None:
                raise InputError(f"this environment has no {needs}, so the agent has no {role} to replace")
            return None
        if source is None:
            self._built[role] = self._make(role, {})
            return self._built[role][0]
        if not isinstance(source, nn.Module):
            with torch.random.fork_rng(devices=[]):
                source, _ = self._built[role] = self._make(role, source)
        # The stock part still takes its draws, so that the parts after it start as they do in the stock agent.
        with suppress(InputError):
            self._make(role, {})
        _check_protocol(role, source)
        self._check_arms(role, source)
        return source

    def with_recipes(self, settings: Mapping[str, Any], parts: Mapping[str, nn.Module]) -> dict[str, Any]:
        """An agent's settings with the recipes of these parts, and with none for a stock part."""
        stored = dict(settings)
        for role, part in parts.items():
            built, recipe = self._built.get(role, (None, {}))
            stored[role] = recipe if part is built else self._recipe_of(role, part)
            if isinstance(part, PinsOptions):
                stored[role] = stored[role] | part.stored_options()
            for name, value in stored[role].items():
                try:
                    json.dumps(value, allow_nan=False)
                except (TypeError, ValueError):
                    raise InputError(f"{role}: {name} must be plain data to be saved, got {describe(value)}") from None
        stock: tuple[object, ...] = (None, {}, {TARGET: None}, {TARGET: None, "model": None})
        return {name: value for name, value in stored.items() if name not in PROTOCOLS or value not in stock}

    def _stock(self, role: str) -> tuple[PartFactory, dict[str, Any]]:
        """A role's stock part, and the arguments that any part in that role may ask for."""
        spec, config = self.spec, self.config
        stock: dict[str, tuple[PartFactory, dict[str, Any]]] = {
            "perception": (Perception, {"blocks": 0 if spec.relations else config.depth}),
            "grounding": (IndexGrounding if spec.bound else KeyGrounding, {}),
            "attention": (RelationAttention, {"aggregation": config.aggregation})
            if spec.relations
            else (HistoryAttention, {"span": config.history}),
            "cell": (WorkspaceCell, {}),
            "encoder": (ReturnEncoder, {"hold": config.returns == "held"}),
            "proposer": (Proposer, {"gate": LocalGate if config.gate == "local" else GlobalGate}),
        }
        sizes = {"features": spec.features, "key_width": spec.key_width, "return_width": spec.return_width}
        return stock[role][0], {"width": config.width, "spec": spec, **sizes, **stock[role][1]}

    def _make(self, role: str, source: Mapping[str, Any] | PartFactory, option: str = "") -> tuple[Any, Recipe]:
        """A part and its recipe. As in Hydra, an `option` of a part may itself name something to build."""
        (stock, offered), place = self._stock(role), role + option
        if isinstance(source, Mapping):
            options = dict(source)
            target = options.pop(TARGET, None)
            factory = stock if target is None else factory_of(Kind.PART, {TARGET: target}, trusted=True, label=place)
        elif isinstance(source, partial) and not source.args:
            factory, options = source.func, dict(source.keywords)
        elif inspect.isclass(source) or inspect.isfunction(source):
            factory, options = source, {}
        else:
            raise InputError(f"{role} must be a module, its class, or a partial with keywords; got {describe(source)}")
        nested = {
            name: self._make(role, value, f"{option}.{name}")[0]
            for name, value in options.items()
            if isinstance(value, Mapping) and value.get(TARGET) is not None
        }
        target = target_of(Kind.PART, factory)
        with blamed(f"{place} {target}", "as it was built"):
            part = factory(**arguments(factory, options | nested, f"{place} {target}", **offered))
        return part, options if factory is stock else {TARGET: target, **options}

    def _check_arms(self, role: str, part: nn.Module) -> None:
        """Refuse an option of the agent that is meant for the stock part, and that this one would ignore."""
        config, taken = self.config, parameters(type(part))
        aggregation = "aggregation" if config.aggregation != "softmax" and "aggregation" not in taken else None
        ignored = {
            "attention": "structure" if config.structure != "graph" else aggregation,
            "encoder": "returns" if config.returns != "held" and "hold" not in taken else None,
            "proposer": "gate" if config.gate != "local" and "gate" not in taken else None,
        }
        if option := ignored.get(role):
            raise InputError(f"the option {option} would do nothing with {label_of(role, part)}; leave one of them out")

    def _recipe_of(self, role: str, part: nn.Module) -> Recipe:
        """The recipe of a part that came ready built.

        Each option is read from the attribute of its name, or else taken to be the default. The recipe is then tried,
        and refused unless it gives the same layers with the same settings.
        """
        kind, attributes = type(part), vars(part)
        wanted = parameters(kind).keys() - self._stock(role)[1].keys()
        if "config" in wanted:
            options = options_of(kind, attributes.get("config"))
        else:
            options = {name: value for name, value in attributes.items() if name in wanted}
        cure = f"keep each argument in an attribute of its name, or give the agent {role}=partial({kind.__name__}, ...)"
        try:
            with torch.random.fork_rng(devices=[]):
                twin, recipe = self._make(role, partial(kind, **options))
        except InputError as error:
            raise InputError(f"{error}, so it could not be built again; {cure}") from None
        own, rebuilt = dict(_layout(part)), dict(_layout(twin))
        for name in own | rebuilt:
            if own.get(name) != rebuilt.get(name) and (name in rebuilt or name.removeprefix("self.") not in options):
                found = f"{name} is {own.get(name)}, and would be {rebuilt.get(name)}"
                raise InputError(f"{label_of(role, part)} could not be built again as it is: {found}; {cure}")
        return recipe


def is_stock(part: object) -> bool:
    """Whether a part's class is one of Tensegra's own."""
    return type(part).__module__.startswith(("tensegra.workspace.", "tensegra.agents.", "tensegra.pretrained."))


def label_of(role: str, part: object) -> str:
    """What a message calls a part, such as `cell idea.Cell`."""
    return f"{role} {target_of(Kind.PART, type(part))}"


def _check_protocol(role: str, part: object) -> None:
    """Refuse a part that is no module, or whose `forward` cannot take its role's arguments."""
    names = list(inspect.signature(vars(PROTOCOLS[role])["forward"]).parameters)[1:]
    expected = f"expected a torch.nn.Module with forward({', '.join(names)})"
    if not isinstance(part, nn.Module):
        raise InputError(f"{label_of(role, part)} is no module; {expected}")
    if type(part).forward is nn.Module.forward:
        raise InputError(f"{label_of(role, part)} has no forward; {expected}")
    if lazy := [name for name, weight in part.named_parameters() if nn.parameter.is_lazy(weight)]:
        raise InputError(f"{label_of(role, part)}: {lazy[0]} has no shape yet; expected a layer that is not lazy")
    signature = inspect.signature(part.forward)
    try:
        signature.bind(*names)
    except TypeError:
        raise InputError(f"{label_of(role, part)} has forward({', '.join(signature.parameters)}); {expected}") from None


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
