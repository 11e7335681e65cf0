"""Judging an agent's moves. The oracle checks more than it must, so most departures from it are no error at all."""

import torch

from tensegra.rollout import Action, Labels
from tensegra.rollout.review import Blame, Review

from .situation import Move
from .state import WorkflowState

_SETTLING = torch.tensor([Move.COMPUTE, Move.REUSE, Move.REVISE, Move.STOP])


def review(state: WorkflowState, action: Action, labels: Labels) -> Review:
    """A stale dependency is the reuse of an inapplicable record, or the failure to revise one that has become so."""
    public, world, truth = state.public, state.world, state.truth
    plan, graph, taught = public.plan, public.plan.dependencies, labels.operation
    move = action.operation * action.commit
    move = move * public.available.gather(2, move[..., None])[..., 0]
    if action.stop is not None:
        move = move.masked_fill(plan.result & action.stop[:, None], Move.STOP)

    # A validation would have read this requirement, which would then have announced the change that is to come.
    looming = world.silent_at.isfinite() & ~public.checked
    doomed = graph.to_readers(looming.gather(1, graph.read), move.shape[1]) & (taught != Move.REUSE)
    flaws = {**vars(truth.relations(world.cache)), "mislabelled": world.mislabelled, "changes_later": doomed}
    stale = {name: flaw & (move == Move.REUSE) for name, flaw in flaws.items()}
    reuses, keeps = torch.stack(list(stale.values())).any(0), (taught == Move.REVISE) & (move != Move.REVISE)
    idles = (move == Move.WAIT) & (taught != Move.WAIT)
    return Review(
        wrong=reuses | ((move == Move.STOP) & (taught != Move.STOP)),
        omitted=keeps | idles,
        stale=stale | {"not_revised": keeps},
        unsettled=~torch.isin(taught, _SETTLING),
        stops=plan.result,
    )


def blame(state: WorkflowState) -> Blame:
    """The commitments whose values their inputs do not give, and any that spoiled the result. Else what is missing."""
    public = state.public
    # One that is known to be stale may hold the right value, and still keep an agent from going on.
    wrong = state.wrong | (public.stale & (state.made[:, Move.STOP, None] == 0))
    reused = (wrong & public.reused) | (state.world.mislabelled & state.spoiled[:, None])
    unfinished = public.plan.result & (public.open.any(1, keepdim=True) | ~(wrong | reused).any(1, keepdim=True))
    return Blame((reused | unfinished).long() - 1, wrong | public.open | unfinished)
