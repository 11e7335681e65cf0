"""The workspace agent: structural attention and a recurrent cell make typed proposals, and take in what returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn

from tensegra.agents.flops import row_flops
from tensegra.agents.options import MAX_DEPTH, MAX_HISTORY, MAX_WIDTH, check_bindable
from tensegra.agents.perception import KeyGrounding, Perception, public_inputs
from tensegra.agents.plain_attention import PlainAttention
from tensegra.attention import EdgeAttention, EdgePlan, TokenEdges
from tensegra.batches import batched
from tensegra.errors import InputError
from tensegra.options import check_ranges
from tensegra.rollout import Context, Contract, Decision, Observation, Site, Spec
from tensegra.runs.hub import Pretrained
from tensegra.workspace import Proposer
from tensegra.workspace.cell import WorkspaceCell
from tensegra.workspace.critic import Critic
from tensegra.workspace.gates import Gate, GlobalGate, LocalGate
from tensegra.workspace.history import HistoryAttention
from tensegra.workspace.returns import LearnedTransitions, ProtectedTransitions, ReturnEncoder

_GATES: dict[str, type[Gate]] = {"local": LocalGate, "global": GlobalGate}
_CARRIES: dict[str, Callable[[Tensor], Tensor]] = {"recurrent": lambda state: state, "fixed": torch.zeros_like}
_TRANSITIONS: dict[str, Callable[[int, int], nn.Module]] = {
    "protected": lambda return_width, width: ProtectedTransitions(),
    "learned": LearnedTransitions,
}
_HOLDS = {"held": True, "once": False}
_STRUCTURES = ("graph", "none")


@dataclass(frozen=True)
class WorkspaceConfig:
    """Each arm swaps one part."""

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

    def __post_init__(self) -> None:
        for name, choices in (
            ("gate", _GATES),
            ("compute", _CARRIES),
            ("transitions", _TRANSITIONS),
            ("returns", _HOLDS),
            ("structure", _STRUCTURES),
        ):
            if getattr(self, name) not in choices:
                raise InputError(f"unknown {name} {getattr(self, name)!r}; choose {' or '.join(choices)}")
        check_ranges(self, width=(1, MAX_WIDTH), depth=(1, MAX_DEPTH), state_noise=(0, 10), history=(1, MAX_HISTORY))


@batched
class _Memory:
    state: Float[Tensor, "batch row width"]
    held: Float[Tensor, "batch row content"] | None = None
    past: Float[Tensor, "batch row time content_and_key"] | None = None
    neighbours: TokenEdges | None = None
    plan: EdgePlan | None = None


class WorkspaceAgent(nn.Module, Pretrained):
    """One workspace row a candidate, and one attention head for each relation and for each inverse.

    Where the environment has no graph, past observations are rows too, and the relations are those of time.
    """

    sites: tuple[str, ...] = (Site.TOKENS, Site.WORKSPACE, Site.POLICY)

    def __init__(self, spec: Spec, config: WorkspaceConfig | None = None) -> None:
        super().__init__()
        config = config or WorkspaceConfig()
        self.spec, self.config = spec, config
        width, relations = config.width, 2 * len(spec.relations)
        check_bindable(spec)
        if not spec.return_width and (config.transitions, config.returns) != ("protected", "held"):
            raise InputError("this environment has no returns, so the options transitions and returns do not apply")
        if not relations and config.structure != "graph":
            raise InputError("this environment has no graph, so the option structure does not apply")
        self.perception = Perception(spec, width, 0 if relations else config.depth)
        self.grounding = KeyGrounding(spec.key_width) if relations else None
        hold = _HOLDS[config.returns]
        self.encoder = ReturnEncoder(spec.return_width, width, hold=hold) if spec.return_width else None
        self.attention = EdgeAttention(width, relations, relations) if relations else None
        self.history = None if relations else HistoryAttention(width, config.history)
        self.cell = WorkspaceCell(width)
        self.proposer = Proposer(spec, width, _GATES[config.gate])
        # Optional parts come last and draw aside, so that arms of one seed start alike in every part that they share.
        with torch.random.fork_rng(devices=[]):
            self.transitions = _TRANSITIONS[config.transitions](spec.return_width, width)
        with torch.random.fork_rng(devices=[]):
            self.unbiased = PlainAttention(width, math.gcd(width, relations)) if config.structure == "none" else None
        self.attention = self.attention if self.unbiased is None else None
        self.critic = Critic(width) if (not relations if config.critic is None else config.critic) else None
        self.carry = _CARRIES[config.compute]
        once = (self.perception, self.encoder, self.transitions, self.proposer)
        self._row_flops = row_flops(*once) + config.depth * row_flops(self.attention, self.cell)

    @property
    def contract(self) -> Contract:
        spec, config = self.spec, self.config
        shown = "each return as it arrives" if config.transitions == "protected" else "when a return arrives"
        priors = {
            "attention and operand pointers reach graph neighbours only": self.attention,
            "operand pointers reach graph neighbours only": self.unbiased,
            "one attention head a relation and an inverse relation": self.attention,
            f"the first observation and the last {config.history} are kept as workspace rows": self.history,
            "one attention head starts on the first row, and one on each doubling range of ages": self.history,
            "an operation is given as many operands as its signature takes": spec.arity,
            "a register holds each candidate's last return": self.encoder and self.encoder.hold,
        }
        return Contract(public_inputs(spec, shown), priors=tuple(prior for prior, has in priors.items() if has))

    def act(self, observation: Observation, memory: _Memory | None, context: Context) -> Decision:
        inputs = tokens = context.site(Site.TOKENS, self.perception(observation))
        first, prediction_error = memory is None, None
        grounding: tuple[Tensor, ...] = ()
        if memory is None:
            memory, grounding = self._begin(observation, tokens)
        if self.encoder is not None:
            returns, prediction_error = self.transitions(observation.returns, memory.state)
            encoded, held = self.encoder(returns, memory.held)
            inputs, memory = tokens + encoded, replace(memory, held=held)
        memory, read = self._reader(memory, inputs, observation.present)

        state = self.carry(memory.state)
        if self.training and self.config.state_noise and not context.explore:
            state = state.add(torch.randn_like(state), alpha=self.config.state_noise)
        for _ in range(self.config.depth):
            state = self.cell(state, inputs, read)
        state = context.site(Site.WORKSPACE, state)

        # The tokens bypass the cell, which so need not carry what is always in view. Returns have no such bypass.
        seen = state + tokens
        policy = self.proposer(seen, observation, memory.neighbours)
        value = None if self.critic is None else self.critic(seen, observation.present)
        policy = replace(policy, grounding=grounding, self_supervised=prediction_error, value=value)
        policy = context.site(Site.POLICY, policy)
        action, conclusions = policy.choose(context.uniform if context.explore else None)
        flops = self._flops(observation, memory, first)
        return Decision(action, replace(memory, state=state), conclusions, flops=flops, policy=policy)

    def narrowed(self, memory: _Memory, rows: Int64[Tensor, " kept"]) -> _Memory:
        """The memory of these episodes alone, for a loop from which the others have left."""
        held, past = (None if part is None else part.index_select(0, rows) for part in (memory.held, memory.past))
        neighbours = memory.neighbours and memory.neighbours.narrowed(rows)
        edges = None if memory.plan is None else memory.plan.edges.narrowed(rows)
        plan = None if self.attention is None or edges is None else self.attention.plan(edges)
        return _Memory(memory.state.index_select(0, rows), held, past, neighbours, plan)

    def _begin(self, observation: Observation, tokens: Tensor) -> tuple[_Memory, tuple[Tensor, ...]]:
        """An empty workspace with the graph carried onto it, and the grounding logits."""
        if self.grounding is None:
            return _Memory(torch.zeros_like(tokens)), ()
        structure = self.grounding(observation)
        plan = None if self.attention is None else self.attention.plan(structure.both_ways)
        return _Memory(torch.zeros_like(tokens), neighbours=structure.forward, plan=plan), structure.logits

    def _reader(self, memory: _Memory, inputs: Tensor, present: Tensor) -> tuple[_Memory, Callable[[Tensor], Tensor]]:
        """What a row attends to in this microstep: its neighbours in the graph, or else its own past."""
        if self.attention is not None:
            return memory, partial(self.attention, plan=memory.plan)
        if self.unbiased is not None:
            return memory, partial(self.unbiased.among, present=present)
        assert self.history is not None
        past = self.history.write(memory.past, inputs)
        return replace(memory, past=past), partial(self.history, past=past)

    def _flops(self, observation: Observation, memory: _Memory, first: bool) -> Tensor:
        each: Tensor | int = self._row_flops
        if self.unbiased is not None:
            each = each + self.config.depth * self.unbiased.flops(observation.present.sum(1))
        if self.history is not None and memory.past is not None:
            each += self.history.flops(memory.past.shape[2], self.config.depth)
        grounding = self.grounding.flops(observation) if first and self.grounding is not None else 0
        return observation.present.sum(1) * each + grounding
