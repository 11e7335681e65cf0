"""Judging an agent's decisions against the oracle's, and tracing a failure back to those that caused it."""

from dataclasses import replace

import torch
from jaxtyping import Bool, Int64
from torch import Tensor

from tensegra.rollout import Action, Labels
from tensegra.rollout.review import Blame, Need, Review
from tensegra.symbolic import Status

from . import encoding
from .language import BRANCHES, Symbol, same
from .oracle import Demand
from .state import Ending, ProgramState

_TRUTHS = torch.tensor([encoding.encode(False), encoding.encode(True)])
# By symbol, the operand that is copied when the condition is false, true or a failure.
_TAKEN = torch.tensor([(*BRANCHES.get(symbol, (0, 0)), 0) for symbol in Symbol])
# An agent that stops after this many microsteps with nothing to show has given up, and was not hasty.
_GIVEN_UP = 2


def review(state: ProgramState, action: Action, labels: Labels) -> Review:
    """Compare each token's decision with the oracle's. Stopping counts as the decision of the result's token."""
    assert labels.stop is not None
    demand, written = state.demand, state.layout.operands
    stop = torch.zeros_like(labels.stop) if action.stop is None else action.stop
    commit, result = action.commit & state.tokens.present, state.tokens.symbol == Symbol.RESULT
    first, second = action.operands.unbind(-1)
    operation = (action.operation == labels.operation) & (second == labels.operands[..., 1])
    # For each value of a condition, whether the agent has taken the branch that it calls for.
    takes = (written.gather(2, _TAKEN[state.tokens.symbol]) == first[..., None]) & (operation & demand.lazy)[..., None]
    misbound = commit & ~torch.where(demand.decided, operation & (first == labels.operands[..., 0]), takes.any(-1))
    unready = commit & ~labels.ready
    hasty = result & (stop & ~labels.stop)[:, None]
    # The oracle stops as it answers, but a stop is missed only once there is an answer.
    omitted = (labels.ready & ~commit) | (result & (labels.stop & ~stop & (state.answer >= 0))[:, None])
    early = ~misbound & (hasty | (unready & ((demand.status == Status.EMPTY) | ~demand.supplied)))
    need = _need(state, demand, misbound, takes, omitted & ~result)
    return Review(
        wrong=misbound | unready | hasty,
        omitted=omitted,
        need=_with_operands(need, state, labels.operands, omitted, early) if (omitted | early).any() else need,
        early=early,
        misbound=misbound,
        unsettled=~labels.ready,
        stops=result,
        needless=unready & ((labels.operation < 0) | (demand.supplied & (demand.status != Status.EMPTY))),
    )


def _need(
    state: ProgramState,
    demand: Demand,
    misbound: Bool[Tensor, "batch token"],
    takes: Bool[Tensor, "batch token value"],
    omitted: Bool[Tensor, "batch token"],
) -> Need:
    """A conditional needs its condition's return. So does whatever was left undone in the branch that it calls for.

    A literal condition is needed only by a commit that goes against it.
    """
    symbol, condition = state.tokens.symbol, state.layout.operands[..., 0].clamp(min=0)
    decided = demand.lazy & demand.decided & (state.layout.node >= 0)
    literal = symbol.gather(1, condition) == Symbol.LITERAL
    informed, in_view = decided & ~literal, decided & literal & misbound
    own = torch.arange(symbol.shape[1]).expand_as(symbol)
    conditional = _enclosing(state, informed).where(omitted & ~informed, own) if omitted.any() else own
    needs = (informed & (demand.demanded | misbound)).gather(1, conditional) | in_view
    source = condition.gather(1, conditional)
    content = state.content.gather(1, source[..., None].expand_as(state.content))
    # A failure is neither swapped in nor probed for: it is too rare for a probe to have learned it.
    justified, calling = (takes[..., :2] & misbound[..., None]).max(-1)
    opposite = (_TAKEN[symbol, 1] != demand.branch).long().gather(1, conditional)
    other = _TRUTHS[calling.where(justified, opposite)]
    explains = justified.where(in_view, takes.any(-1)) | ~misbound  # No literal is a failure.
    failure = content[..., encoding.Feature.IS_FAILURE] > 0
    columns = torch.arange(-encoding.WIDTH, 0).expand_as(content)  # A literal's value ends its token's features.
    return Need(source.masked_fill(~needs, -1), conditional, content, other, explains, in_view, failure, columns)


def _with_operands(
    need: Need,
    state: ProgramState,
    operands: Int64[Tensor, "batch token operand"],
    omitted: Bool[Tensor, "batch token"],
    early: Bool[Tensor, "batch token"],
) -> Need:
    """Whatever else was left undone needed a computed operand's return, to know that its type fits.

    Whatever acted early needed the return that it did not wait for: that of an operand, or else of its condition.
    """
    operands = operands.where(state.demand.decided[..., None], state.layout.operands[..., :1])
    symbol, status = (
        column.gather(1, operands.clamp(min=0).flatten(1)).view_as(operands)
        for column in (state.tokens.symbol, state.demand.status)
    )
    passed_over = (symbol == Symbol.LITERAL) | (~omitted[..., None] & (status == Status.AVAILABLE))
    source = operands.masked_fill(passed_over, -1).amax(-1)
    typed = (omitted | early) & (need.source < 0) & (source >= 0)
    content = state.content.gather(1, source.clamp(min=0)[..., None].expand_as(state.content))
    other = _TRUTHS[(content[..., encoding.Feature.TRUTH] < 0).long()]
    return replace(
        need,
        source=source.where(typed, need.source),
        reader=torch.arange(source.shape[1]).where(typed, need.reader),
        content=content.where(typed[..., None], need.content),
        other=other.where(typed[..., None], need.other),
        explains=~typed if need.explains is None else need.explains & ~typed,
        unprobed=typed if need.unprobed is None else need.unprobed | typed,
        awaited=typed & ~omitted,
    )


def _enclosing(state: ProgramState, informed: Bool[Tensor, "batch token"]) -> Int64[Tensor, "batch token"]:
    """For each token, the nearest of these conditionals through whose branch it is demanded; else a token not one."""
    operands = state.layout.operands
    above = torch.arange(operands.shape[1]).repeat(len(operands), 1)
    needs = state.needs.clone()
    needs[..., 0] &= ~informed
    row, consumer, position = needs.nonzero().unbind(1)
    above[row, operands[row, consumer, position]] = consumer
    above = torch.arange(operands.shape[1]).where(informed, above)
    for _ in range(operands.shape[1].bit_length()):
        above = above.gather(1, above)
    return above


def blame(state: ProgramState) -> Blame:
    """The commits that made the answer wrong. With no wrong value to follow, what kept the answer from coming.

    Within a microstep a node comes before those that it reads, since it is what demands them.
    """
    since, undone = torch.full_like(state.layout.node, -1), torch.zeros_like(state.tokens.present)
    demand, result = state.demand, state.tokens.symbol == Symbol.RESULT
    for row, ending in enumerate(state.ending.tolist()):
        if wrong := _wrong_commits(state, row):
            since[row, list(wrong)] = torch.tensor(list(wrong.values()))
        elif ending == Ending.OUT_OF_COMMITS:
            since[row, (state.layout.node[row] >= 0) & (state.tokens.symbol[row] != Symbol.LITERAL)] = 0
        else:
            missing = (demand.demanded[row] & (demand.status[row] == Status.EMPTY)) | result[row]
            since[row, missing] = 0
            given_up = bool(ending != Ending.NO_ANSWER or state.stats.idle[row] >= _GIVEN_UP)
            undone[row] = (missing & given_up) | result[row]  # To stop is right once the answer is due.
    return Blame(since, undone, since.shape[1] - state.layout.node)


def _wrong_commits(state: ProgramState, row: int) -> dict[int, int]:
    """By token, the first microstep at which it wrote a wrong value that reached the answer through wrong values.

    With no answer, any wrong value that is still held may have been in the way.
    """
    if state.reference is None:
        return {}
    records, answer = state.store.records(row), int(state.answer[row])
    right, first = state.reference.values[row], state.layout.operands[row, :, 0].tolist()
    wrong: dict[int, list[int]] = {}
    for record, entry in enumerate(records):
        if entry.operation >= 0 and right[entry.slot] is not None and not same(entry.value, right[entry.slot]):
            wrong.setdefault(entry.slot, []).append(record)

    reached: set[int] = set()
    pending = [answer] if answer >= 0 else [record for record in state.store.latest[row].tolist() if record >= 0]
    while pending:
        entry = records[record := pending.pop()]
        if record not in reached and record in wrong.get(entry.slot, ()):
            reached.add(record)
            pending += [read for read in entry.reads if read >= 0]
            # A conditional's record does not say that it read its condition.
            pending += [earlier for earlier in wrong.get(first[entry.slot], ()) if earlier < record]
    # An answer that is wrong only by its place, on a token that the result does not need, is to blame as well.
    if answer >= 0 and not reached and not same(records[answer].value, state.reference.answer[row]):
        reached.add(answer)
    return {records[record].slot: records[record].committed_at for record in sorted(reached, reverse=True)}


def wrong_values(state: ProgramState) -> Bool[Tensor, " batch"]:
    """Whether some needed node's latest computed value is wrong. A literal that is still provisional is no error."""
    store, wrong = state.store, torch.zeros(len(state.answer), dtype=torch.bool)
    if state.reference is not None:
        row, token = ((store.operation >= 0) & (state.stats.wrong.numpy() > 0)[:, None]).nonzero()
        wrong[row[state.reference.differs(row, token, store.held(row, token))]] = True
    return wrong
