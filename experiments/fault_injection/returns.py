"""Faults that make `builtin:program` lose a return, or hold it and take no notice."""

from copy import deepcopy
from dataclasses import replace

import torch

from tensegra.agents import WorkspaceAgent
from tensegra.rollout import Action, Agent, Context, Observation, Returns

from .injection import PROGRAM, Edited, Shadowed, has, injects, operands_of, with_first

_TRUTH = PROGRAM.return_names.index("truth")


@injects("lost_return", "development")
def silent_encoder(agent: WorkspaceAgent) -> Agent:
    """Weights: the return encoder is zero."""
    assert agent.encoder is not None
    agent.encoder.encode.weight.data.zero_()
    return agent


@injects("lost_return", "development")
def leaky_register(agent: WorkspaceAgent) -> Agent:
    """Code: half of the returns never reach the register."""

    def leak(returns: Returns, context: Context) -> Returns:
        kept = returns.arrived & (context.uniform("leak", returns.arrived.shape[1:]) < 0.5)
        return Returns(kept, returns.content * kept[..., None])

    return Edited(agent, returns=leak)


@injects("lost_return", "revision")
def no_truth_channel(agent: WorkspaceAgent) -> Agent:
    """Weights: the encoder keeps all of a return but its truth value."""
    assert agent.encoder is not None
    agent.encoder.encode.weight.data[:, _TRUTH] = 0
    return agent


@injects("lost_return", "revision")
def noise_for_truth(agent: WorkspaceAgent) -> Agent:
    """Code: a toss of torch's own generator takes the place of each truth value."""

    def toss(returns: Returns, context: Context) -> Returns:
        content = returns.content.clone()
        content[..., _TRUTH] = content[..., _TRUTH].abs() * torch.randn(content.shape[:2]).sign()
        return replace(returns, content=content)

    return Edited(agent, returns=toss)


@injects("lost_return", "revision")
def noise_for_returns(agent: WorkspaceAgent) -> Agent:
    """Code: noise takes the place of each whole return, its type included."""

    def garble(returns: Returns, context: Context) -> Returns:
        noise = 2 * context.uniform("noise", returns.content.shape[1:]) - 1
        return replace(returns, content=noise * returns.arrived[..., None])

    return Edited(agent, returns=garble)


@injects("lost_return", "held_out")
def late_returns_dropped(agent: WorkspaceAgent) -> Agent:
    """Code: from the fifth microstep on, a return arrives empty."""

    def empty(returns: Returns, context: Context) -> Returns:
        return replace(returns, content=returns.content * (context.microstep < 4))

    return Edited(agent, returns=empty)


@injects("lost_return", "held_out")
def misdelivered_returns(agent: WorkspaceAgent) -> Agent:
    """Code: each return goes to the next token."""
    return Edited(agent, returns=lambda returns, _: Returns(returns.arrived.roll(1, 1), returns.content.roll(1, 1)))


@injects("lost_return", "held_out")
def no_register(agent: WorkspaceAgent) -> Agent:
    """Code: a return is read as it arrives, and never again."""
    assert agent.encoder is not None
    agent.encoder.hold = False
    return agent


@injects("ignored_information", "development")
def uninformed_policy(agent: WorkspaceAgent) -> Agent:
    """Code: the heads read a second workspace, which gets no returns."""
    return Shadowed(agent, silent_encoder.plant(deepcopy(agent)))


@injects("ignored_information", "development")
def always_then(agent: WorkspaceAgent) -> Agent:
    """Code: an `if` on a computed condition always copies its first branch."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        operands = operands_of(observation)
        literal = has(observation, "literal").gather(1, operands[..., 0].clamp(min=0))
        return with_first(action, operands[..., 1], has(observation, "if") & ~literal)

    return Edited(agent, action=edit)


@injects("ignored_information", "revision")
def assumes_false(agent: WorkspaceAgent) -> Agent:
    """Code: the heads read a second workspace, in which every computed truth value is false."""

    def deny(returns: Returns, context: Context) -> Returns:
        content = returns.content.clone()
        content[..., _TRUTH] = -content[..., _TRUTH].abs()
        return replace(returns, content=content)

    return Shadowed(agent, Edited(agent, returns=deny))


@injects("ignored_information", "revision")
def always_short_circuits(agent: WorkspaceAgent) -> Agent:
    """Code: `and` and `or` always copy a computed first operand."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        first = operands_of(observation)[..., 0]
        literal = has(observation, "literal").gather(1, first.clamp(min=0))
        return with_first(action, first, has(observation, "and", "or") & ~literal)

    return Edited(agent, action=edit)


@injects("ignored_information", "revision")
def always_else(agent: WorkspaceAgent) -> Agent:
    """Code: every `if` copies its second branch, on a literal condition too."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        return with_first(action, operands_of(observation)[..., 2], has(observation, "if"))

    return Edited(agent, action=edit)


@injects("ignored_information", "held_out")
def lowest_branch(agent: WorkspaceAgent) -> Agent:
    """Code: an `if` copies whichever of its branches comes first among the tokens."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        return with_first(action, operands_of(observation)[..., 1:].amin(-1), has(observation, "if"))

    return Edited(agent, action=edit)


@injects("ignored_information", "held_out")
def tossed_branch(agent: WorkspaceAgent) -> Agent:
    """Code: an `if` copies the branch that the sign of its own key picks."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        _, then, otherwise = operands_of(observation).unbind(-1)
        assert observation.keys is not None
        return with_first(action, then.where(observation.keys[..., 0] > 0, otherwise), has(observation, "if"))

    return Edited(agent, action=edit)


@injects("ignored_information", "held_out")
def never_short_circuits(agent: WorkspaceAgent) -> Agent:
    """Code: `and` and `or` always copy their second operand."""

    def edit(action: Action, observation: Observation, context: Context) -> Action:
        return with_first(action, operands_of(observation)[..., 1], has(observation, "and", "or"))

    return Edited(agent, action=edit)
