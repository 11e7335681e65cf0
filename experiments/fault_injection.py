"""Fault injection: ways to give a competent agent one known fault, in its own weights or code, never through a site.

The `development` injections were in view while the locate audit was written. The `revision` ones came later, and rules
were added for those that it misnamed. Only the `held_out` ones have had no influence on it, and the
`later_faults`, which are of the kinds that those three groups lack.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from tensegra.agents import WorkspaceAgent
from tensegra.rollout import Action, Agent, Context, Decision, Observation, Returns

_TRUTH = resolve_name("tensegra.envs.program.encoding:Feature").TRUTH
_Symbol = resolve_name("tensegra.envs.program.language:Symbol")
_OPERATIONS = [operation.name for operation in resolve_name("tensegra.envs.program.language:OPERATIONS")]
_Move = resolve_name("tensegra.envs.workflow.public:Move")
_FEATURES = resolve_name("tensegra.envs.workflow.features:FEATURES")


@dataclass(frozen=True)
class Injection:
    """One way to plant a fault, and the group that says whether it influenced the audit."""

    fault: str
    group: str
    plant: Callable[[WorkspaceAgent], Agent]
    """It may change the agent that it is given."""

    @property
    def name(self) -> str:
        return self.plant.__name__

    @property
    def checkpoint(self) -> str:
        return "builtin:workflow" if self.fault == "stale_dependency" else "builtin:program"


class _Edited:
    """The agent, with code of ours before it or after it."""

    def __init__(
        self,
        agent: WorkspaceAgent,
        *,
        returns: Callable[[Returns, Context], Returns] | None = None,
        action: Callable[[Action, Observation, Context], Action] | None = None,
    ) -> None:
        self.agent, self.returns, self.action = agent, returns, action
        self.contract, self.sites = agent.contract, agent.sites

    def act(self, observation: Observation, memory: Any, context: Context) -> Decision:
        if self.returns is not None and observation.returns is not None:
            observation = replace(observation, returns=self.returns(observation.returns, context))
        decision = self.agent.act(observation, memory, context)
        if self.action is None:
            return decision
        return replace(decision, action=self.action(decision.action, observation, context))


class _Shadowed:
    """The workspace takes in every return, and the actions come from another that does not."""

    def __init__(self, agent: WorkspaceAgent, shadow: Agent) -> None:
        self.agent, self.shadow, self.contract, self.sites = agent, shadow, agent.contract, agent.sites

    def act(self, observation: Observation, memory: Any, context: Context) -> Decision:
        own, other = memory or (None, None)
        informed = self.agent.act(observation, own, context)
        decision = self.shadow.act(observation, other, replace(context, site=lambda _, value: value))
        return replace(decision, memory=(informed.memory, decision.memory))


def _is(observation: Observation, *symbols: int) -> Tensor:
    return observation.features[..., list(symbols)].sum(-1) > 0


def _operands(observation: Observation) -> Tensor:
    """Each token's operands in a program, as the public keys and graph give them; -1 where there is none."""
    graph, keys = observation.graph, observation.keys
    assert graph is not None
    assert keys is not None
    token = (graph.keys @ keys.mT).argmax(-1)
    row, edge = graph.weight.nonzero().unbind(1)
    at = row, token[row, graph.source[row, edge]], graph.relation[row, edge]
    return torch.full((*keys.shape[:2], 3), -1).index_put(at, token[row, graph.target[row, edge]])


def _with_first(action: Action, first: Tensor, where: Tensor) -> Action:
    first = first.where(where, action.operands[..., 0])
    return replace(action, operands=torch.stack([first, action.operands[..., 1]], -1))


def _blind(agent: WorkspaceAgent, *features: str) -> Agent:
    agent.perception.features.weight.data[:, [_FEATURES.index(name) for name in features]] = 0
    return agent


def _reusing(agent: WorkspaceAgent, instead_of: int) -> Agent:
    def edit(action: Action, observation: Observation, context: Context) -> Action:
        assert observation.available is not None
        can = (action.operation == instead_of) & observation.available[..., _Move.REUSE]
        return replace(action, operation=action.operation.masked_fill(can, _Move.REUSE))

    return _Edited(agent, action=edit)


def blind_to_relations(agent: WorkspaceAgent) -> Agent:
    """Weights: perception gives nothing for the three relations."""
    return _blind(agent, "other_entities", "old_version", "changed_step")


def never_validates(agent: WorkspaceAgent) -> Agent:
    """Code: it reuses where it would have validated."""
    return _reusing(agent, _Move.VALIDATE)


def blind_to_versions(agent: WorkspaceAgent) -> Agent:
    """Weights: perception gives nothing for an old version."""
    return _blind(agent, "old_version")


def never_recomputes(agent: WorkspaceAgent) -> Agent:
    """Code: it reuses any record that it has found and would have passed over."""
    return _reusing(agent, _Move.COMPUTE)


def silent_encoder(agent: WorkspaceAgent) -> Agent:
    """Weights: the return encoder is zero."""
    assert agent.encoder is not None
    agent.encoder.encode.weight.data.zero_()
    return agent


def leaky_register(agent: WorkspaceAgent) -> Agent:
    """Code: half of the returns never reach the register."""

    def leak(returns: Returns, context: Context) -> Returns:
        kept = returns.arrived & (context.uniform("leak", returns.arrived.shape[1:]) < 0.5)
        return Returns(kept, returns.content * kept[..., None])

    return _Edited(agent, returns=leak)


def no_truth_channel(agent: WorkspaceAgent) -> Agent:
    """Weights: the encoder keeps all of a return but its truth value."""
    assert agent.encoder is not None
    agent.encoder.encode.weight.data[:, _TRUTH] = 0
    return agent


def noise_for_truth(agent: WorkspaceAgent) -> Agent:
    """Code: a toss of torch's own generator takes the place of each truth value."""

    def toss(returns: Returns, context: Context) -> Returns:
        content = returns.content.clone()
        content[..., _TRUTH] = content[..., _TRUTH].abs() * torch.randn(content.shape[:2]).sign()
        return replace(returns, content=content)

    return _Edited(agent, returns=toss)


def uninformed_policy(agent: WorkspaceAgent) -> Agent:
    """Code: the heads read a second workspace, which gets no returns."""
    return _Shadowed(agent, silent_encoder(deepcopy(agent)))


def always_then(agent: WorkspaceAgent) -> Agent:
    """Code: an `if` on a computed condition always copies its first branch."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        operands = _operands(observation)
        literal = _is(observation, _Symbol.LITERAL).gather(1, operands[..., 0].clamp(min=0))
        return _with_first(action, operands[..., 1], _is(observation, _Symbol.IF) & ~literal)

    return _Edited(agent, action=edit)


def assumes_false(agent: WorkspaceAgent) -> Agent:
    """Code: the heads read a second workspace, in which every computed truth value is false."""

    def deny(returns: Returns, context: Context) -> Returns:
        content = returns.content.clone()
        content[..., _TRUTH] = -content[..., _TRUTH].abs()
        return replace(returns, content=content)

    return _Shadowed(agent, _Edited(agent, returns=deny))


def always_short_circuits(agent: WorkspaceAgent) -> Agent:
    """Code: `and` and `or` always copy a computed first operand."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        first = _operands(observation)[..., 0]
        literal = _is(observation, _Symbol.LITERAL).gather(1, first.clamp(min=0))
        return _with_first(action, first, _is(observation, _Symbol.AND, _Symbol.OR) & ~literal)

    return _Edited(agent, action=edit)


def eager_readiness(agent: WorkspaceAgent) -> Agent:
    """Weights: the biases of the readiness and fit heads are raised."""
    assert agent.proposer.fit is not None
    agent.proposer.readiness.bias.data += 20
    agent.proposer.fit.bias.data += 20
    return agent


def impatient_conditionals(agent: WorkspaceAgent) -> Agent:
    """Code: at the third microstep every conditional commits, whatever has returned."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        lazy = _is(observation, _Symbol.IF, _Symbol.AND, _Symbol.OR) & (action.operands[..., 0] >= 0)
        return replace(action, commit=action.commit | (lazy & (context.microstep == 2)))

    return _Edited(agent, action=edit)


def eager_stop(agent: WorkspaceAgent) -> Agent:
    """Weights: the bias of the stop head is raised."""
    assert agent.proposer.stop is not None
    agent.proposer.stop.bias.data += 20
    return agent


def twitchy_gate(agent: WorkspaceAgent) -> Agent:
    """Code: at each microstep, three in ten of the candidates with operands and no record commit regardless."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        empty = (observation.features[..., len(_Symbol)] > 0) & (action.operands[..., 0] >= 0)
        return replace(action, commit=action.commit | (empty & (context.uniform("twitch", empty.shape[1:]) < 0.3)))

    return _Edited(agent, action=edit)


def swapped_operands(agent: WorkspaceAgent) -> Agent:
    """Code: binary operations get their operands in the other order."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        binary = (action.operands >= 0).all(-1, keepdim=True)
        return replace(action, operands=action.operands.flip(-1).where(binary, action.operands))

    return _Edited(agent, action=edit)


def inverted_branches(agent: WorkspaceAgent) -> Agent:
    """Code: an `if` copies the branch that its condition does not call for."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        _, then, otherwise = _operands(observation).unbind(-1)
        return _with_first(action, otherwise.where(action.operands[..., 0] == then, then), _is(observation, _Symbol.IF))

    return _Edited(agent, action=edit)


def tied_pointers(agent: WorkspaceAgent) -> Agent:
    """Weights: the second operand's pointer is a copy of the first's."""
    assert agent.proposer.operands is not None
    for weight in agent.proposer.operands.query.parameters():
        first, second = weight.data.chunk(2)
        second.copy_(first)
    return agent


def stray_pointer(agent: WorkspaceAgent) -> Agent:
    """Code: one first operand in four is a literal drawn at random."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        literal = _is(observation, _Symbol.LITERAL) & observation.present
        stray = (context.uniform("literal", literal.shape[1:]) * literal).argmax(1, keepdim=True)
        return _with_first(action, stray.expand_as(literal), context.uniform("stray", literal.shape[1:]) < 0.25)

    return _Edited(agent, action=edit)


def always_else(agent: WorkspaceAgent) -> Agent:
    """Code: every `if` copies its second branch, on a literal condition too."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        return _with_first(action, _operands(observation)[..., 2], _is(observation, _Symbol.IF))

    return _Edited(agent, action=edit)


def noise_for_returns(agent: WorkspaceAgent) -> Agent:
    """Code: noise takes the place of each whole return, its type included."""

    def garble(returns: Returns, context: Context) -> Returns:
        noise = 2 * context.uniform("noise", returns.content.shape[1:]) - 1
        return replace(returns, content=noise * returns.arrived[..., None])

    return _Edited(agent, returns=garble)


def zeroed_pointers(agent: WorkspaceAgent) -> Agent:
    """Weights: the operand pointers' queries are zero, so each picks its first neighbour."""
    assert agent.proposer.operands is not None
    for weight in agent.proposer.operands.query.parameters():
        weight.data.zero_()
    return agent


def commits_everything(agent: WorkspaceAgent) -> Agent:
    """Code: every candidate commits at every microstep."""
    return _Edited(agent, action=lambda action, observation, _: replace(action, commit=observation.present))


def keen_to_reuse(agent: WorkspaceAgent) -> Agent:
    """Weights: the bias of the move `reuse` is raised."""
    agent.proposer.operation.bias.data[_Move.REUSE] += 50
    return agent


def blind_to_entities(agent: WorkspaceAgent) -> Agent:
    """Weights: perception gives nothing for a record of other entities, or for the doubt that it is one."""
    return _blind(agent, "other_entities", "binding_in_doubt", "binding_risk")


def late_returns_dropped(agent: WorkspaceAgent) -> Agent:
    """Code: from the fifth microstep on, a return arrives empty."""

    def empty(returns: Returns, context: Context) -> Returns:
        return replace(returns, content=returns.content * (context.microstep < 4))

    return _Edited(agent, returns=empty)


def lowest_branch(agent: WorkspaceAgent) -> Agent:
    """Code: an `if` copies whichever of its branches comes first among the tokens."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        return _with_first(action, _operands(observation)[..., 1:].amin(-1), _is(observation, _Symbol.IF))

    return _Edited(agent, action=edit)


def noisy_readiness(agent: WorkspaceAgent) -> Agent:
    """Code: the readiness head's output has loud noise added, which only ever raises it."""
    agent.proposer.readiness.register_forward_hook(lambda _, __, logits: logits + 30 * torch.randn_like(logits).abs())
    return agent


def scrambled_pointers(agent: WorkspaceAgent) -> Agent:
    """Weights: the operand pointers' queries are drawn afresh."""
    assert agent.proposer.operands is not None
    for weight in agent.proposer.operands.query.parameters():
        weight.data.normal_(generator=torch.Generator().manual_seed(0))
    return agent


def never_revises(agent: WorkspaceAgent) -> Agent:
    """Weights: the bias of the move `revise` is lowered."""
    agent.proposer.operation.bias.data[_Move.REVISE] -= 50
    return agent


def blind_to_doubt(agent: WorkspaceAgent) -> Agent:
    """Weights: perception gives nothing for the chance of a hidden fault."""
    return _blind(agent, "binding_in_doubt", "version_in_doubt", "binding_risk", "version_risk")


def misdelivered_returns(agent: WorkspaceAgent) -> Agent:
    """Code: each return goes to the next token."""
    return _Edited(agent, returns=lambda returns, _: Returns(returns.arrived.roll(1, 1), returns.content.roll(1, 1)))


def no_register(agent: WorkspaceAgent) -> Agent:
    """Code: a return is read as it arrives, and never again."""
    assert agent.encoder is not None
    agent.encoder.hold = False
    return agent


def tossed_branch(agent: WorkspaceAgent) -> Agent:
    """Code: an `if` copies the branch that the sign of its own key picks."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        _, then, otherwise = _operands(observation).unbind(-1)
        assert observation.keys is not None
        return _with_first(action, then.where(observation.keys[..., 0] > 0, otherwise), _is(observation, _Symbol.IF))

    return _Edited(agent, action=edit)


def never_short_circuits(agent: WorkspaceAgent) -> Agent:
    """Code: `and` and `or` always copy their second operand."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        return _with_first(action, _operands(observation)[..., 1], _is(observation, _Symbol.AND, _Symbol.OR))

    return _Edited(agent, action=edit)


def early_answer(agent: WorkspaceAgent) -> Agent:
    """Code: the result commits at every microstep."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        return replace(action, commit=action.commit | _is(observation, _Symbol.RESULT))

    return _Edited(agent, action=edit)


def noisy_stop(agent: WorkspaceAgent) -> Agent:
    """Code: the stop head's output has noise added."""
    assert agent.proposer.stop is not None
    agent.proposer.stop.register_forward_hook(lambda _, __, logits: logits + 6 * torch.randn_like(logits))
    return agent


def skipping_pointer(agent: WorkspaceAgent) -> Agent:
    """Code: a first operand that has operands of its own is passed over for the first of those."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        first = action.operands[..., 0]
        further = _operands(observation)[..., 0].gather(1, first.clamp(min=0))
        return _with_first(action, further, (first >= 0) & (further >= 0))

    return _Edited(agent, action=edit)


def off_by_one(agent: WorkspaceAgent) -> Agent:
    """Code: a second operand is the token before the one that was meant."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        first, second = action.operands.unbind(-1)
        return replace(action, operands=torch.stack([first, second - (second > 0).long()], -1))

    return _Edited(agent, action=edit)


def min_for_max(agent: WorkspaceAgent) -> Agent:
    """Weights: the operation head's rows for `min` and `max` are exchanged, and so are those for `add` and `sub`."""
    order = list(range(len(_OPERATIONS)))
    for one, other in (map(_OPERATIONS.index, pair) for pair in (("min", "max"), ("add", "sub"))):
        order[one], order[other] = other, one
    for weight in agent.proposer.operation.parameters():
        weight.data = weight.data[order]
    return agent


def shut_gate(agent: WorkspaceAgent) -> Agent:
    """Weights: the bias of the readiness head is lowered."""
    agent.proposer.readiness.bias.data -= 50
    return agent


def forgotten_candidates(agent: WorkspaceAgent) -> Agent:
    """Code: no multiplication or subtraction ever commits."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        return replace(action, commit=action.commit & ~_is(observation, _Symbol.MUL, _Symbol.SUB))

    return _Edited(agent, action=edit)


def stuck_stop(agent: WorkspaceAgent) -> Agent:
    """Weights: the bias of the stop head is lowered."""
    assert agent.proposer.stop is not None
    agent.proposer.stop.bias.data -= 50
    return agent


def restless_gate(agent: WorkspaceAgent) -> Agent:
    """Code: an operation that holds a value commits again at every microstep."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        filled = (observation.features[..., len(_Symbol)] == 0) & ~_is(observation, _Symbol.LITERAL, _Symbol.RESULT)
        return replace(action, commit=action.commit | (filled & observation.present))

    return _Edited(agent, action=edit)


_FIRST = ("stale_dependency", "lost_return", "ignored_information", "premature_readiness", "wrong_operand")
_ROWS = (  # One injection of each fault, in that order.
    ("development", (blind_to_relations, silent_encoder, uninformed_policy, eager_readiness, swapped_operands)),
    ("development", (never_validates, leaky_register, always_then, impatient_conditionals, inverted_branches)),
    ("revision", (blind_to_versions, no_truth_channel, assumes_false, eager_stop, tied_pointers)),
    ("revision", (never_recomputes, noise_for_truth, always_short_circuits, twitchy_gate, stray_pointer)),
    ("revision", (keen_to_reuse, noise_for_returns, always_else, commits_everything, zeroed_pointers)),
    ("held_out", (blind_to_entities, late_returns_dropped, lowest_branch, noisy_readiness, scrambled_pointers)),
    ("held_out", (never_revises, misdelivered_returns, tossed_branch, early_answer, skipping_pointer)),
    ("held_out", (blind_to_doubt, no_register, never_short_circuits, noisy_stop, off_by_one)),
)
_LATER = (
    ("wrong_operation", min_for_max),
    ("never_commits", shut_gate),
    ("never_commits", forgotten_candidates),
    ("never_stops", stuck_stop),
    ("needless_commit", restless_gate),
)
INJECTIONS = (
    *(Injection(fault, group, plant) for group, plants in _ROWS for fault, plant in zip(_FIRST, plants, strict=True)),
    *(Injection(fault, "later_faults", plant) for fault, plant in _LATER),
)
FAULTS = tuple(dict.fromkeys(one.fault for one in INJECTIONS))
