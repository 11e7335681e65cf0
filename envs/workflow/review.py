"""An episode judged against the hidden truth, for the audits and the episode viewer."""

import torch

from tensegra.rollout import Action, Caption, Labels
from tensegra.rollout.review import Blame, Review

from .graphs import Workflow
from .public import Move
from .simulation import WorkflowState

_SETTLING = torch.tensor([Move.COMPUTE, Move.REUSE, Move.REVISE, Move.STOP])


def review(state: WorkflowState, action: Action, labels: Labels) -> Review:
    """Find the stale dependencies: reuses of an inapplicable record, and failures to revise one that has become so.

    The oracle checks more than it must, so most other departures from it are no error.
    """
    public, world, truth = state.public, state.world, state.truth
    instance, graph, taught = public.instance, public.instance.dependencies, labels.operation
    move = action.operation * action.commit
    move = move * public.available.gather(2, move[..., None])[..., 0]
    if action.stop is not None:
        move = move.masked_fill(instance.result & action.stop[:, None], Move.STOP)

    # A validation would have read this requirement, which would then have announced the change that is to come.
    looming = world.silent_at.isfinite() & ~public.checked
    doomed = graph.to_readers(looming.gather(1, graph.read), move.shape[1]) & (taught != Move.REUSE)
    flaws = {**vars(truth.relations(world.cache)), "mislabelled": world.mislabelled, "changes_later": doomed}
    stale = {name: flaw & (move == Move.REUSE) for name, flaw in flaws.items()}
    reuses, keeps = torch.stack(list(stale.values())).any(0), (taught == Move.REVISE) & (move != Move.REVISE)
    idles = (move == Move.WAIT) & (taught != Move.WAIT)
    quits = (move == Move.STOP) & (taught != Move.STOP)
    return Review(
        wrong=reuses | quits,
        early=quits,
        omitted=keeps | idles,
        stale=stale | {"not_revised": keeps},
        unsettled=~torch.isin(taught, _SETTLING),
        stops=instance.result,
    )


def blame(state: WorkflowState) -> Blame:
    """The commitments whose values their inputs do not give, and any that spoiled the result. Else what is missing."""
    public = state.public
    # One that is known to be stale may hold the right value, and still keep an agent from going on.
    wrong = state.wrong | (public.stale & (state.made[:, Move.STOP, None] == 0))
    reused = (wrong & public.reused) | (state.world.mislabelled & state.spoiled[:, None])
    unfinished = public.instance.result & (public.open.any(1, keepdim=True) | ~(wrong | reused).any(1, keepdim=True))
    return Blame((reused | unfinished).long() - 1, wrong | public.open | unfinished)


def captions(state: WorkflowState, workflow: Workflow) -> dict[int, Caption]:
    """Each requirement and step by name, with its progress, and any flaw, even one hidden from the agent."""
    public, world, truth = state.public, state.world, state.truth
    instance, held = public.instance, public.validity.current.held
    found = public.open & public.records.held
    values = {  # The first that applies.
        "checked": instance.requirement & public.checked,
        "unchecked": instance.requirement,
        "validated, reused": held & public.reused & public.checked,
        "reused unchecked": held & public.reused,
        "computed": held,
        "record validated": found & public.checked,
        "record found": found,
        "no record": public.retrieved,
    }
    flaws = {
        "changed unseen": instance.requirement & (state.versions != public.validity.current.stamp),
        "mislabelled record": (public.reused | found) & world.mislabelled,
        "inapplicable record": found & public.ready & truth.relations(world.cache).any(),
        "stale": state.wrong,
    }
    rows = [{text: mask[0].tolist() for text, mask in masks.items()} for masks in (values, flaws)]
    told = {}
    for slot, name in enumerate(workflow.names):
        prices = {"cost": instance.cost, "check": instance.check, "risk": instance.risk}
        terms = ", ".join(f"{term} {float(price[0, slot]):.2g}" for term, price in prices.items() if price[0, slot])
        value, flaw = (next((text for text, row in masks.items() if row[slot]), "") for masks in rows)
        told[slot] = Caption(name, terms, value, flaw)
    return told | {len(workflow.names): Caption("result", "stops the episode", "right" * bool(state.delivered))}
