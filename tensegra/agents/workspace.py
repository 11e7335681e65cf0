"""The workspace agent: structural attention and a recurrent cell make typed proposals, and take in what returns."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from jaxtyping import Int64
from torch import Tensor, nn

from tensegra.agents.options import MAX_DEPTH, MAX_HISTORY, MAX_WIDTH, check_bindable
from tensegra.attention import TokenEdges
from tensegra.batches import batched, take
from tensegra.errors import InputError
from tensegra.options import check_ranges, plain
from tensegra.registry import TARGET, assemble, configure, options_in, parameters
from tensegra.rollout import Context, Contract, Decision, HasPriors, HasSupervision, Observation, Site, Spec
from tensegra.runs.hub import Pretrained
from tensegra.workspace.attention import ContentAttention, HistoryAttention, RelationAttention
from tensegra.workspace.calls import Calls
from tensegra.workspace.cell import WorkspaceCell
from tensegra.workspace.critic import Critic
from tensegra.workspace.encoder import LearnedTransitions, ReturnEncoder
from tensegra.workspace.gates import GlobalGate, LocalGate
from tensegra.workspace.grounding import KeyGrounding, token_edges
from tensegra.workspace.parts import PROTOCOLS, Binding, Prepares, Rows, Scope, Tap
from tensegra.workspace.perception import Perception, public_inputs
from tensegra.workspace.proposer import Proposer
from tensegra.workspace.recipes import (
    PartFactory,
    Recipe,
    check_protocol,
    check_storable,
    is_stock,
    label_of,
    make_part,
    recipe_of,
)

_CHOICES = {
    "gate": ("local", "global"),
    "compute": ("recurrent", "fixed"),
    "transitions": ("protected", "learned"),
    "returns": ("held", "once"),
    "structure": ("graph", "none"),
}
"""The default comes first."""
_ARMS = {"encoder": ("returns", "hold"), "proposer": ("gate", "gate")}
"""The options that reach a part, and the argument by which each does."""
_STOCK: tuple[object, ...] = (None, {}, {TARGET: None})


@dataclass(frozen=True)
class WorkspaceConfig:
    """The size of a `WorkspaceAgent`, the options of its stock parts, and the recipes of any others."""

    width: int = 48
    depth: int = 1
    """Applications of the one shared cell in a microstep. With no graph, perception has as many layers too."""
    gate: str = "local"
    """`local`: each candidate decides whether to commit. `global`: the workspace picks at most one."""
    compute: str = "recurrent"
    """`recurrent`: the state is carried on. `fixed`: each microstep starts afresh, and has only its `depth`."""
    transitions: str = "protected"
    """`protected`: the executor's returns are encoded. `learned`: the agent's own predictions of them are."""
    returns: str = "held"
    """`held`: a return is read again at every microstep. `once`: only as it arrives."""
    structure: str = "graph"
    """`graph`: a row attends along the relations. `none`: to every row, by content. Pointers keep to neighbours."""
    state_noise: float = 0.1
    """Added to the carried state in training, so that the cell learns to pull a drifting state back.

    Not while the agent explores: a sampled action must have the same probability when its episode is replayed.
    """
    history: int = 32
    """With no graph: how many past observations stay in the workspace as rows, beside the first."""
    critic: bool | None = None
    """Whether there is a value head. By default there is one only where there is no graph."""
    perception: Recipe | None = None
    """Like the next five: `{"_target_": "idea.Cell", **options}`. With no `_target_`, options of the stock part."""
    grounding: Recipe | None = None
    attention: Recipe | None = None
    cell: Recipe | None = None
    encoder: Recipe | None = None
    proposer: Recipe | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if vars(self)[name] not in choices:
                raise InputError(f"unknown {name} {vars(self)[name]!r}; choose {' or '.join(choices)}")
        check_ranges(self, width=(1, MAX_WIDTH), depth=(1, MAX_DEPTH), state_noise=(0, 10), history=(1, MAX_HISTORY))
        for role in PROTOCOLS:  # A config file has `_target_: null`, so that one override can name a part.
            recipe = {key: value for key, value in (vars(self)[role] or {}).items() if (key, value) != (TARGET, None)}
            object.__setattr__(self, role, recipe or None)


@batched
class _Memory:
    state: Rows
    binding: Binding | None = None
    neighbours: TokenEdges | None = None
    edges: TokenEdges | None = None
    """The neighbours, and their inverses."""
    held: Any = None
    """The encoder's."""
    prepared: Any = None
    """The attention's."""


class WorkspaceAgent(nn.Module, Pretrained):
    """A recurrent workspace with one row a candidate, made of the six parts of `tensegra.workspace.parts`.

    Each keyword replaces a stock part. It may be a module, or a class (or a `functools.partial` of one) to be built
    with the arguments that it names, such as `width`. The agent's contract, flops and sites follow from its parts.
    """

    _stored_arguments = tuple(PROTOCOLS)

    def __init__(
        self,
        spec: Spec,
        config: WorkspaceConfig | None = None,
        *,
        perception: nn.Module | PartFactory | None = None,
        grounding: nn.Module | PartFactory | None = None,
        attention: nn.Module | PartFactory | None = None,
        cell: nn.Module | PartFactory | None = None,
        encoder: nn.Module | PartFactory | None = None,
        proposer: nn.Module | PartFactory | None = None,
    ) -> None:
        super().__init__()
        if isinstance(config, Mapping):  # Such as Hydra's.
            config = configure(WorkspaceConfig, options_in(plain(config)), "config")
        config = config or WorkspaceConfig()
        self.spec, self.config = spec, config
        check_bindable(spec)
        if not spec.return_width and (config.transitions, config.returns) != ("protected", "held"):
            raise InputError("this environment has no returns, so the options transitions and returns do not apply")
        if not spec.relations and config.structure != "graph":
            raise InputError("this environment has no graph, so the option structure does not apply")
        self._recipes: dict[str, tuple[nn.Module, Recipe]] = {}
        self.perception = self._part("perception", perception)
        self.grounding = self._part("grounding", grounding)
        self.encoder = self._part("encoder", encoder)
        # Stored weights know the stock attention by three names: `attention`, `history` and `unbiased`.
        reader = self._part("attention", attention)
        self.attention: Any = None if type(reader) is HistoryAttention else reader
        self.history = reader if self.attention is None else None
        self.cell = self._part("cell", cell)
        self.proposer = self._part("proposer", proposer)
        # Optional layers come last and draw aside, so that arms of one seed start alike in all that they share.
        with torch.random.fork_rng(devices=[]):
            learned = config.transitions == "learned"
            self.transitions = LearnedTransitions(spec.return_width, config.width) if learned else None
        self.unbiased = None
        if config.structure == "none":
            if attention is not None or config.attention:
                raise InputError("structure=none replaces the attention, so it cannot go with attention of your own")
            with torch.random.fork_rng(devices=[]):
                heads = math.gcd(config.width, 2 * len(spec.relations))
                self.attention, self.unbiased = None, ContentAttention(config.width, heads)
        has_critic = not spec.relations if config.critic is None else config.critic
        self.critic = Critic(config.width) if has_critic else None

    @property
    def parts(self) -> dict[str, nn.Module]:
        """The parts that it has now, by role. It has no grounding without a graph, and no encoder without returns."""
        reader = next(part for part in (self.attention, self.history, self.unbiased) if part is not None)
        parts = (self.perception, self.grounding, reader, self.cell, self.encoder, self.proposer)
        return {role: part for role, part in zip(PROTOCOLS, parts, strict=True) if part is not None}

    def act(self, observation: Observation, memory: _Memory | None, context: Context) -> Decision:
        parts, call = self.parts, Calls(self.spec, self.config.width, observation)
        with _tapped(parts, context):
            inputs = tokens = context.site(Site.TOKENS, call("perception", parts["perception"], observation))
            memory = memory or _Memory(torch.zeros_like(tokens))
            grounding_logits: tuple[Tensor, ...] = ()
            if "grounding" in parts:
                binding = call("grounding", parts["grounding"], observation, memory.state, memory.binding)
                # Edges that carry a gradient are made again, since a trainer may have spent their graph.
                if binding is not memory.binding or (memory.edges and memory.edges.weight.requires_grad):
                    neighbours, edges = token_edges(observation, binding)
                    kept, grounding_logits = replace(binding, logits=()), binding.logits
                    memory = replace(memory, binding=kept, neighbours=neighbours, edges=edges)

            held = prediction_error = None
            if "encoder" in parts:
                returns = observation.returns
                if self.transitions is not None:
                    returns, prediction_error = call("transitions", self.transitions, returns, memory.state)
                encoded, held = call("encoder", parts["encoder"], returns, memory.held)
                inputs = tokens + encoded

            scope, prepared = Scope(observation.present, memory.edges), None
            if issubclass(type(attention := parts["attention"]), Prepares):
                scope = prepared = call("attention", attention, inputs, scope, memory.prepared, method="prepare")
            state = memory.state if self.config.compute == "recurrent" else torch.zeros_like(tokens)
            if self.training and self.config.state_noise and not context.explore:
                state = state.add(torch.randn_like(state), alpha=self.config.state_noise)
            for _ in range(self.config.depth):
                state = call(
                    "cell", parts["cell"], state, inputs, lambda rows: call("attention", attention, rows, scope)
                )
            state = context.site(Site.WORKSPACE, state)

            # The tokens bypass the cell, which so need not carry what is always in view. Returns have no such bypass.
            seen = state + tokens
            policy = call("proposer", parts["proposer"], seen, observation, memory.neighbours)
        if self.critic is not None:
            policy = replace(policy, value=self.critic(seen, observation.present))
        if prediction_error is not None and policy.self_supervised is not None:
            prediction_error = prediction_error + policy.self_supervised
        loss = policy.self_supervised if prediction_error is None else prediction_error
        policy = context.site(Site.POLICY, replace(policy, grounding=grounding_logits, self_supervised=loss))
        action, conclusions = policy.choose(context.uniform if context.explore else None)
        memory = replace(memory, state=state, held=held, prepared=prepared)
        return Decision(action, memory, conclusions, flops=call.flops, policy=policy)

    def narrowed(self, memory: _Memory, rows: Int64[Tensor, " kept"]) -> _Memory:
        """The memory of these episodes alone, for a loop from which the others have left."""
        neighbours, edges = (edges and edges.narrowed(rows) for edges in (memory.neighbours, memory.edges))
        return replace(take(memory, rows), neighbours=neighbours, edges=edges)

    @property
    def sites(self) -> tuple[str, ...]:
        """The tokens, the workspace, the policy, and each `Tap` inside a part."""
        return (Site.TOKENS, Site.WORKSPACE, Site.POLICY, *_taps(self.parts))

    @property
    def contract(self) -> Contract:
        shown = "each return as it arrives" if self.transitions is None else "when a return arrives"
        priors, supervision = list[str](), list[str]()
        for role, part in self.parts.items():
            if not is_stock(part):
                priors.append(f"its own {label_of(role, part)}")
            priors += part.priors if isinstance(part, HasPriors) else ()
            supervision += part.supervision if isinstance(part, HasSupervision) else ()
        return Contract(public_inputs(self.spec, shown), tuple(supervision), tuple(priors))

    def stored_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings with a recipe for each part that is not the stock one, however it was put there."""
        stored, own = dict(settings), {}
        if type(self).__init__ is not WorkspaceAgent.__init__:  # A subclass may put parts in by itself.
            with torch.random.fork_rng(devices=[]):
                own = assemble(type(self), settings, type(self).__name__, spec=self.spec).parts
        for role, part in self.parts.items():
            if type(own.get(role)) is not type(part) and part is not self.unbiased:
                made, recipe = self._recipes.get(role, (None, {}))
                stored[role] = recipe if part is made else recipe_of(role, part, *self._stock(role))
                check_storable(role, stored[role])
        return {name: value for name, value in stored.items() if name not in PROTOCOLS or value not in _STOCK}

    def _stock(self, role: str) -> tuple[PartFactory, dict[str, Any]]:
        """A role's stock part, and the arguments that any part in that role may ask for."""
        spec, config = self.spec, self.config
        stock: dict[str, tuple[PartFactory, dict[str, Any]]] = {
            "perception": (Perception, {"blocks": 0 if spec.relations else config.depth}),
            "grounding": (KeyGrounding, {}),
            "attention": (RelationAttention, {}) if spec.relations else (HistoryAttention, {"span": config.history}),
            "cell": (WorkspaceCell, {}),
            "encoder": (ReturnEncoder, {"hold": config.returns == "held"}),
            "proposer": (Proposer, {"gate": LocalGate if config.gate == "local" else GlobalGate}),
        }
        sizes = {"features": spec.features, "key_width": spec.key_width, "return_width": spec.return_width}
        return stock[role][0], {"width": config.width, "spec": spec, **sizes, **stock[role][1]}

    def _part(self, role: str, given: nn.Module | PartFactory | None) -> Any:
        """The part that was given, or else the one in the config, or else the stock one."""
        source = vars(self.config)[role] if given is None else given
        for needs, has in (("grounding", self.spec.relations), ("encoder", self.spec.return_width)):
            if role == needs and not has:
                if source is not None:
                    lacks = "graph" if role == "grounding" else "returns"
                    raise InputError(f"this environment has no {lacks}, so the agent has no {role} to replace")
                return None
        stock, offered = self._stock(role)
        own = source if isinstance(source, nn.Module) else None
        if source is not None and own is None:
            with torch.random.fork_rng(devices=[]):
                own, _ = self._recipes[role] = make_part(role, source, stock, offered)
        if own is None:
            part, _ = self._recipes[role] = make_part(role, {}, stock, offered)
            return part
        # The stock part still takes its draws, so that the parts after it start as they do in the stock agent.
        with suppress(InputError):
            make_part(role, {}, stock, offered)
        check_protocol(role, own)
        option, argument = _ARMS.get(role, ("", ""))
        if option and vars(self.config)[option] != _CHOICES[option][0] and argument not in parameters(type(own)):
            raise InputError(f"{label_of(role, own)} takes no `{argument}`, so the option {option} would do nothing")
        return own


def _taps(parts: Mapping[str, nn.Module]) -> dict[str, Tap]:
    modules = (item for role, part in parts.items() if not is_stock(part) for item in part.named_modules(prefix=role))
    return {name: module for name, module in modules if isinstance(module, Tap)}


@contextmanager
def _tapped(parts: Mapping[str, nn.Module], context: Context) -> Iterator[None]:
    """Join each tap to its site for one microstep, so that no intervention outlives its rollout."""
    taps = _taps(parts)
    for name, tap in taps.items():
        tap.site = partial(context.site, name)
    try:
        yield
    finally:
        for tap in taps.values():
            tap.site = None
