"""The workspace agent: structural attention and a recurrent cell make typed proposals, and take in what returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor, nn

from tensegra.agents.flops import row_flops
from tensegra.agents.perception import KeyGrounding, Perception
from tensegra.attention import EdgeAttention, EdgePlan, TokenEdges
from tensegra.batches import batched
from tensegra.errors import InputError
from tensegra.rollout import Context, Contract, Decision, Observation, Site, Spec
from tensegra.workspace import (
    GlobalGate,
    LearnedTransitions,
    LocalGate,
    Proposer,
    ProtectedTransitions,
    ReturnEncoder,
    WorkspaceCell,
)
from tensegra.workspace.gates import Gate

_GATES: dict[str, type[Gate]] = {"local": LocalGate, "global": GlobalGate}
_CARRIES: dict[str, Callable[[Tensor], Tensor]] = {"recurrent": lambda state: state, "fixed": torch.zeros_like}
_TRANSITIONS: dict[str, Callable[[int, int], nn.Module]] = {
    "protected": lambda return_width, width: ProtectedTransitions(),
    "learned": LearnedTransitions,
}
_HOLDS = {"held": True, "once": False}


@dataclass(frozen=True)
class WorkspaceConfig:
    """Each arm swaps one part."""

    width: int = 48
    depth: int = 1
    """Applications of the one shared cell in a microstep."""
    gate: str = "local"
    """`local`: each candidate decides whether to commit. `global`: the workspace picks at most one."""
    compute: str = "recurrent"
    """`recurrent`: the state is carried on. `fixed`: each microstep starts afresh, and has only its `depth`."""
    transitions: str = "protected"
    """`protected`: the executor's returns are encoded. `learned`: the agent's own predictions of them are."""
    returns: str = "held"
    """`held`: a return is read again at every microstep. `once`: only as it arrives."""
    state_noise: float = 0.1
    """Added to the carried state in training, so that the cell learns to pull a drifting state back."""

    def __post_init__(self) -> None:
        for name, choices in (
            ("gate", _GATES),
            ("compute", _CARRIES),
            ("transitions", _TRANSITIONS),
            ("returns", _HOLDS),
        ):
            if getattr(self, name) not in choices:
                raise InputError(f"unknown {name} {getattr(self, name)!r}; choose {' or '.join(choices)}")
        for name, least, most in (("width", 1, 8192), ("depth", 1, 256), ("state_noise", 0, 10)):
            if not least <= getattr(self, name) <= most:
                raise InputError(f"{name} must be between {least} and {most:,}, got {getattr(self, name)}")


@batched
class _Memory:
    state: Float[Tensor, "batch row width"]
    held: Float[Tensor, "batch row content"] | None
    neighbours: TokenEdges
    plan: EdgePlan


class WorkspaceAgent(nn.Module):
    """One workspace row a candidate, and one attention head for each relation and for each inverse."""

    sites: tuple[str, ...] = (Site.TOKENS, Site.WORKSPACE, Site.POLICY)

    def __init__(self, spec: Spec, config: WorkspaceConfig | None = None) -> None:
        super().__init__()
        self.spec, self.config = spec, config or WorkspaceConfig()
        width, relations = self.config.width, 2 * len(spec.relations)
        self.perception = Perception(spec, width)
        self.grounding = KeyGrounding(spec.key_width)
        self.encoder = ReturnEncoder(spec.return_width, width, hold=_HOLDS[self.config.returns])
        self.attention = EdgeAttention(width, relations, relations)
        self.cell = WorkspaceCell(width)
        self.proposer = Proposer(spec, width, _GATES[self.config.gate])
        # Made last, so that arms of one seed start from the same weights in every part that they share.
        self.transitions = _TRANSITIONS[self.config.transitions](spec.return_width, width)
        self.carry = _CARRIES[self.config.compute]
        once = (self.perception, self.encoder, self.transitions, self.proposer)
        self._row_flops = row_flops(*once) + self.config.depth * row_flops(self.attention, self.cell)

    @property
    def contract(self) -> Contract:
        shown = "each return as it arrives" if self.config.transitions == "protected" else "when a return arrives"
        return Contract(
            inputs=("token features", "identity keys", "the relation graph", "verdicts", shown),
            priors=(
                "attention and operand pointers reach graph neighbours only",
                "one attention head a relation and an inverse relation",
                "an operation is given as many operands as its signature takes",
                *(("a register holds each candidate's last return",) if self.encoder.hold else ()),
            ),
        )

    def act(self, observation: Observation, memory: _Memory | None, context: Context) -> Decision:
        tokens = context.site(Site.TOKENS, self.perception(observation))
        first = memory is None
        grounding: tuple[Tensor, ...] = ()
        if memory is None:
            structure = self.grounding(observation)
            grounding = structure.logits
            memory = _Memory(
                torch.zeros_like(tokens), None, structure.forward, self.attention.plan(structure.both_ways)
            )
        returns, prediction_error = self.transitions(observation.returns, memory.state)
        encoded, held = self.encoder(returns, memory.held)

        state, inputs = self.carry(memory.state), tokens + encoded
        if self.training and self.config.state_noise:
            state = state + self.config.state_noise * torch.randn_like(state)
        for _ in range(self.config.depth):
            state = self.cell(state, inputs, partial(self.attention, plan=memory.plan))
        state = context.site(Site.WORKSPACE, state)

        # The tokens bypass the cell, which so need not carry what is always in view. Returns have no such bypass.
        policy = self.proposer(state + tokens, observation, memory.neighbours)
        policy = replace(policy, grounding=grounding, self_supervised=prediction_error)
        policy = context.site(Site.POLICY, policy)
        action, conclusions = policy.choose(context.uniform if context.explore else None)
        memory = replace(memory, state=state, held=held)
        return Decision(action, memory, conclusions, flops=self._flops(observation, first), policy=policy)

    def _flops(self, observation: Observation, first: bool) -> Tensor:
        rows = observation.present.sum(1)
        return rows * self._row_flops + (self.grounding.flops(observation) if first else 0)
