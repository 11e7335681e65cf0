"""Faults in one part of the decisions of `builtin:program`: its gate, pointers, operation or stop."""

from dataclasses import replace

import torch

from tensegra.agents import WorkspaceAgent
from tensegra.rollout import Action, Agent, Context, Observation

from .injection import PROGRAM, Edited, has, injects, operands_of, with_first


@injects("premature_readiness", "development")
def eager_readiness(agent: WorkspaceAgent) -> Agent:
    """Weights: the biases of the readiness and fit heads are raised."""
    assert agent.proposer.fit is not None
    agent.proposer.readiness.bias.data += 20
    agent.proposer.fit.bias.data += 20
    return agent


@injects("premature_readiness", "development")
def impatient_conditionals(agent: WorkspaceAgent) -> Agent:
    """Code: at the third microstep every conditional commits, whatever has returned."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        lazy = has(observation, "if", "and", "or") & (action.operands[..., 0] >= 0)
        return replace(action, commit=action.commit | (lazy & (context.microstep == 2)))

    return Edited(agent, action=edit)


@injects("premature_readiness", "revision")
def eager_stop(agent: WorkspaceAgent) -> Agent:
    """Weights: the bias of the stop head is raised."""
    assert agent.proposer.stop is not None
    agent.proposer.stop.bias.data += 20
    return agent


@injects("premature_readiness", "revision")
def twitchy_gate(agent: WorkspaceAgent) -> Agent:
    """Code: at each microstep, three in ten of the candidates with operands and no record commit regardless."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        empty = has(observation, "empty") & (action.operands[..., 0] >= 0)
        return replace(action, commit=action.commit | (empty & (context.uniform("twitch", empty.shape[1:]) < 0.3)))

    return Edited(agent, action=edit)


@injects("premature_readiness", "revision")
def commits_everything(agent: WorkspaceAgent) -> Agent:
    """Code: every candidate commits at every microstep."""
    return Edited(agent, action=lambda action, observation, _: replace(action, commit=observation.present))


@injects("premature_readiness", "held_out")
def noisy_readiness(agent: WorkspaceAgent) -> Agent:
    """Code: the readiness head's output has loud noise added, which only ever raises it."""
    agent.proposer.readiness.register_forward_hook(lambda _, __, logits: logits + 30 * torch.randn_like(logits).abs())
    return agent


@injects("premature_readiness", "held_out")
def early_answer(agent: WorkspaceAgent) -> Agent:
    """Code: the result commits at every microstep."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        return replace(action, commit=action.commit | has(observation, "result"))

    return Edited(agent, action=edit)


@injects("premature_readiness", "held_out")
def noisy_stop(agent: WorkspaceAgent) -> Agent:
    """Code: the stop head's output has noise added."""
    assert agent.proposer.stop is not None
    agent.proposer.stop.register_forward_hook(lambda _, __, logits: logits + 6 * torch.randn_like(logits))
    return agent


@injects("wrong_operand", "development")
def swapped_operands(agent: WorkspaceAgent) -> Agent:
    """Code: binary operations get their operands in the other order."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        binary = (action.operands >= 0).all(-1, keepdim=True)
        return replace(action, operands=action.operands.flip(-1).where(binary, action.operands))

    return Edited(agent, action=edit)


@injects("wrong_operand", "development")
def inverted_branches(agent: WorkspaceAgent) -> Agent:
    """Code: an `if` copies the branch that its condition does not call for."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        _, then, otherwise = operands_of(observation).unbind(-1)
        return with_first(action, otherwise.where(action.operands[..., 0] == then, then), has(observation, "if"))

    return Edited(agent, action=edit)


@injects("wrong_operand", "revision")
def tied_pointers(agent: WorkspaceAgent) -> Agent:
    """Weights: the second operand's pointer is a copy of the first's."""
    assert agent.proposer.operands is not None
    for weight in agent.proposer.operands.query.parameters():
        first, second = weight.data.chunk(2)
        second.copy_(first)
    return agent


@injects("wrong_operand", "revision")
def stray_pointer(agent: WorkspaceAgent) -> Agent:
    """Code: one first operand in four is a literal drawn at random."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        literal = has(observation, "literal") & observation.present
        stray = (context.uniform("literal", literal.shape[1:]) * literal).argmax(1, keepdim=True)
        return with_first(action, stray.expand_as(literal), context.uniform("stray", literal.shape[1:]) < 0.25)

    return Edited(agent, action=edit)


@injects("wrong_operand", "revision")
def zeroed_pointers(agent: WorkspaceAgent) -> Agent:
    """Weights: the operand pointers' queries are zero, so each picks its first neighbour."""
    assert agent.proposer.operands is not None
    for weight in agent.proposer.operands.query.parameters():
        weight.data.zero_()
    return agent


@injects("wrong_operand", "held_out")
def scrambled_pointers(agent: WorkspaceAgent) -> Agent:
    """Weights: the operand pointers' queries are drawn afresh."""
    assert agent.proposer.operands is not None
    for weight in agent.proposer.operands.query.parameters():
        weight.data.normal_(generator=torch.Generator().manual_seed(0))
    return agent


@injects("wrong_operand", "held_out")
def skipping_pointer(agent: WorkspaceAgent) -> Agent:
    """Code: a first operand that has operands of its own is passed over for the first of those."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        first = action.operands[..., 0]
        further = operands_of(observation)[..., 0].gather(1, first.clamp(min=0))
        return with_first(action, further, (first >= 0) & (further >= 0))

    return Edited(agent, action=edit)


@injects("wrong_operand", "held_out")
def off_by_one(agent: WorkspaceAgent) -> Agent:
    """Code: a second operand is the token before the one that was meant."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        first, second = action.operands.unbind(-1)
        return replace(action, operands=torch.stack([first, second - (second > 0).long()], -1))

    return Edited(agent, action=edit)


@injects("wrong_operation", "later_faults")
def min_for_max(agent: WorkspaceAgent) -> Agent:
    """Weights: the operation head's rows for `min` and `max` are exchanged, and so are those for `add` and `sub`."""
    order = list(range(len(PROGRAM.spec.operations)))
    for one, other in (map(PROGRAM.spec.operations.index, pair) for pair in (("min", "max"), ("add", "sub"))):
        order[one], order[other] = other, one
    for weight in agent.proposer.operation.parameters():
        weight.data = weight.data[order]
    return agent


@injects("never_commits", "later_faults")
def shut_gate(agent: WorkspaceAgent) -> Agent:
    """Weights: the bias of the readiness head is lowered."""
    agent.proposer.readiness.bias.data -= 50
    return agent


@injects("never_commits", "later_faults")
def forgotten_candidates(agent: WorkspaceAgent) -> Agent:
    """Code: no multiplication or subtraction ever commits."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        return replace(action, commit=action.commit & ~has(observation, "mul", "sub"))

    return Edited(agent, action=edit)


@injects("never_stops", "later_faults")
def stuck_stop(agent: WorkspaceAgent) -> Agent:
    """Weights: the bias of the stop head is lowered."""
    assert agent.proposer.stop is not None
    agent.proposer.stop.bias.data -= 50
    return agent


@injects("needless_commit", "later_faults")
def restless_gate(agent: WorkspaceAgent) -> Agent:
    """Code: an operation that holds a value commits again at every microstep."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        filled = ~has(observation, "empty", "literal", "result")
        return replace(action, commit=action.commit | (filled & observation.present))

    return Edited(agent, action=edit)
