"""The workspace agent: structural attention and a recurrent cell make typed proposals, and take in what returns."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Int64
from torch import Tensor, nn

from tensegra.arguments import configure, options_in
from tensegra.batches import take
from tensegra.options import plain
from tensegra.registry import assemble
from tensegra.rollout import Context, Contract, Decision, HasSupervision, Observation, Site, Spec
from tensegra.rollout.declarations import as_lines, priors_of
from tensegra.runs.hub import Pretrained
from tensegra.workspace.assembly import Assembly, PartSource, is_stock, label_of
from tensegra.workspace.attention import ContentAttention, HistoryAttention, NoAttention
from tensegra.workspace.calls import Calls
from tensegra.workspace.config import WorkspaceConfig
from tensegra.workspace.encoder import LearnedTransitions
from tensegra.workspace.frontier import may_rest, on_frontier
from tensegra.workspace.grounding import token_edges
from tensegra.workspace.memory import Memory
from tensegra.workspace.parts import PROTOCOLS, Binding, Prepares, Reads, Rows, Scope
from tensegra.workspace.perception import public_inputs
from tensegra.workspace.proposer import Critic, Proposer


class WorkspaceAgent(nn.Module, Pretrained):
    """A recurrent workspace with one row a candidate, made of the six parts of `tensegra.workspace.parts`.

    Each keyword replaces a stock part. It may be a module, or a class (or a `functools.partial` of one) to be built
    with the arguments that it names, such as `width`. The agent's contract, flops and sites follow from its parts.

    In a large episode, a row rests until something reaches it: see `tensegra.workspace.frontier`. Its state counts as
    still when a microstep moves it by a length under `tolerance`. That is half of the noise which imitation adds along
    every direction at every microstep, and so too faint a signal to have been learned. After
    `accelerate(agent, resting=False)`, every row is computed.
    """

    sites: tuple[str, ...] = (Site.TOKENS, Site.WORKSPACE, Site.POLICY)
    _stored_arguments = tuple(PROTOCOLS)

    def __init__(
        self,
        spec: Spec,
        config: WorkspaceConfig | None = None,
        *,
        perception: PartSource | None = None,
        grounding: PartSource | None = None,
        attention: PartSource | None = None,
        cell: PartSource | None = None,
        encoder: PartSource | None = None,
        proposer: PartSource | None = None,
    ) -> None:
        super().__init__()
        if isinstance(config, Mapping):  # Such as Hydra's.
            config = configure(WorkspaceConfig, options_in(plain(config)), "config")
        config = config or WorkspaceConfig()
        self.spec, self.config, self._assembly = spec, config, Assembly(spec, config)
        part = self._assembly.part
        self.perception = part("perception", perception)
        self.grounding = part("grounding", grounding)
        self.encoder = part("encoder", encoder)
        # Stored weights know the stock attention by three names: `attention`, `history` and `unbiased`.
        reader = part("attention", attention)
        self.attention: Any = None if type(reader) is HistoryAttention else reader
        self.history = reader if self.attention is None else None
        self.cell = part("cell", cell)
        self.proposer = part("proposer", proposer)

        # Optional layers come last and draw aside, so that arms of one seed start alike in all that they share.
        self.transitions = self.unbiased = None
        if config.transitions == "learned":
            with torch.random.fork_rng(devices=[]):
                self.transitions = LearnedTransitions(spec.return_width, config.width)
        if config.structure == "none":
            with torch.random.fork_rng(devices=[]):
                heads = math.gcd(config.width, 2 * len(spec.relations))
                self.attention, self.unbiased = None, ContentAttention(config.width, heads)
        if config.structure == "local":
            self.attention = NoAttention()
        has_critic = not spec.relations if config.critic is None else config.critic
        self.critic = Critic(config.width) if has_critic else None
        self.resting, self.tolerance = True, config.state_noise / 2 if config.compute == "recurrent" else 0.0

    def act(self, observation: Observation, memory: Memory | None, context: Context) -> Decision:
        """One microstep. In a large workspace, the rows that nothing has reached may rest."""
        if memory is None or not self.resting or not may_rest(self, observation, memory, context):
            return self._microstep(observation, memory, context)
        return on_frontier(self._microstep, observation, memory, context, self.config.depth, self.tolerance)

    def _microstep(
        self, observation: Observation, memory: Memory | None, context: Context, *, window: bool = False
    ) -> Decision:
        """Perceive, ground, take in the returns, update the workspace, and propose. A `window` comes grounded."""
        call = Calls(self.parts, self.spec, self.config.width, observation, counted=not window)
        tokens, reading = self._perceive(call, observation, memory and memory.reading)
        tokens = context.site(Site.TOKENS, tokens)
        memory = memory or Memory(torch.zeros_like(tokens))
        memory, bound = (memory, None) if window else self._ground(call, observation, memory)
        call.edges = memory.edges or memory.neighbours
        memory, inputs, prediction_error = self._encode(call, observation, memory, tokens)
        memory = self._update(call, observation, memory, inputs, context)
        # The tokens bypass the cell, which so need not carry what is always in view. Returns have no such bypass.
        seen = memory.state + tokens
        policy = call("proposer", seen, observation, memory.neighbours)

        losses = [loss for loss in (policy.self_supervised, prediction_error, bound and bound.loss) if loss is not None]
        policy = replace(
            policy,
            grounding=bound.logits if bound else (),
            self_supervised=sum(losses) if losses else None,
            value=policy.value if self.critic is None else self.critic(seen, observation.present),
        )
        policy = context.site(Site.POLICY, policy)
        action, conclusions = policy.choose(context.uniform if context.explore else None)
        return Decision(action, replace(memory, reading=reading), conclusions, flops=call.flops, policy=policy)

    def _perceive(self, call: Calls, observation: Observation, previous: Any) -> tuple[Rows, Any]:
        """The tokens, and what the perception keeps for the next microstep."""
        if not issubclass(type(self.perception), Reads):
            return call("perception", observation), None
        reading = call("perception", observation, previous, method="prepare")
        return call("perception", observation, reading), reading

    def _ground(self, call: Calls, observation: Observation, memory: Memory) -> tuple[Memory, Binding | None]:
        """Carry the graph's edges onto the rows. Also gives a new binding whole, with what a trainer needs of it."""
        if self.grounding is None:
            return memory, None
        memory, rewired = memory.following(observation)
        binding = call("grounding", observation, memory.state, memory.binding)
        # Edges that carry a gradient are made again, since a trainer may have spent their graph.
        spent = any(edges and edges.weight.requires_grad for edges in (memory.neighbours, memory.edges))
        if binding is memory.binding and not (spent or rewired):
            return memory, None
        config, neighbours, edges = self.config, None, None
        if self.spec.arity or type(self.proposer) is not Proposer:
            neighbours = token_edges(observation, binding)
        if config.structure == "graph":
            edges = token_edges(observation, binding, inverses=True, apart=config.aggregation != "softmax")
        kept = replace(binding, logits=(), loss=None)
        return replace(memory, binding=kept, neighbours=neighbours, edges=edges), binding

    def _encode(
        self, call: Calls, observation: Observation, memory: Memory, tokens: Rows
    ) -> tuple[Memory, Rows, Tensor | None]:
        """Add each row's return to its token. With learned transitions, also gives the error of predicting them."""
        if self.encoder is None:
            return memory, tokens, None
        returns, error = observation.returns, None
        if self.transitions is not None:
            returns, error = call("transitions", returns, memory.state, part=self.transitions)
        encoded, held = call("encoder", returns, memory.held)
        return replace(memory, held=held), tokens + encoded, error

    def _update(self, call: Calls, observation: Observation, memory: Memory, inputs: Rows, context: Context) -> Memory:
        """Apply the cell, which reads the other rows through the attention."""
        config, scope, prepared = self.config, Scope(observation.present, memory.edges), None
        if issubclass(type(call.parts["attention"]), Prepares):
            scope = prepared = call("attention", inputs, scope, memory.prepared, method="prepare")
        state = memory.state if config.compute == "recurrent" else torch.zeros_like(inputs)
        if self.training and config.state_noise and not context.explore:
            state = state.add(torch.randn_like(state), alpha=config.state_noise)
        for _ in range(config.depth):
            state = call("cell", state, inputs, lambda rows: call("attention", rows, scope))
        return replace(memory, state=context.site(Site.WORKSPACE, state), prepared=prepared)

    def narrowed(self, memory: Memory, rows: Int64[Tensor, " kept"]) -> Memory:
        """The memory of these episodes alone, for a loop from which the others have left."""
        if self.spec.bound:  # The narrowed graph is a new one, and will be indexed as such.
            return replace(take(memory, rows), shown=None)
        neighbours, edges = (edges and edges.narrowed(rows) for edges in (memory.neighbours, memory.edges))
        shown = memory.shown and memory.shown.narrowed(rows)
        return replace(take(memory, rows), neighbours=neighbours, edges=edges, shown=shown)

    @property
    def parts(self) -> dict[str, nn.Module]:
        """The parts that it has now, by role. It has no grounding without a graph, and no encoder without returns."""
        reader = next(part for part in (self.attention, self.history, self.unbiased) if part is not None)
        parts = (self.perception, self.grounding, reader, self.cell, self.encoder, self.proposer)
        return {role: part for role, part in zip(PROTOCOLS, parts, strict=True) if part is not None}

    @property
    def contract(self) -> Contract:
        """What it is shown, and what each of its parts declares."""
        shown = "each return as it arrives" if self.transitions is None else "when a return arrives"
        priors, supervision = list[str](), list[str]()
        for role, part in self.parts.items():
            if not is_stock(part):
                priors.append(f"its own {label_of(role, part)}")
            priors += priors_of(part)
            supervision += as_lines(part.supervision) if isinstance(part, HasSupervision) else ()
        inputs = public_inputs(self.spec, shown, edge_features=self.config.structure == "graph" or self.spec.arity > 0)
        return Contract(inputs, tuple(supervision), tuple(priors))

    def stored_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings with a recipe for each part that is not the stock one, however it was put there."""
        parts = {role: part for role, part in self.parts.items() if part is not self.unbiased}
        parts = {role: part for role, part in parts.items() if type(part) is not NoAttention}
        if type(self).__init__ is not WorkspaceAgent.__init__:  # What a subclass puts in by itself needs no recipe.
            with torch.random.fork_rng(devices=[]):
                own = assemble(type(self), settings, type(self).__name__, spec=self.spec).parts
            parts = {role: part for role, part in parts.items() if type(part) is not type(own.get(role))}
        return self._assembly.with_recipes(settings, parts)
