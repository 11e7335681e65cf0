"""Playing failed episodes again with one thing changed: a decision, or the return that it needed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.rollout import Action, Microstep, Moment, Observation, Oracle, Site
from tensegra.rollout.review import judge
from tensegra.runs import Subject

from .decisions import Case, Suspect, binding
from .playing import SiteReader, play


def repair(batch: Subject, suspects: Mapping[int, Suspect]) -> dict[int, bool]:
    """Whether each row succeeds when the oracle makes that one decision.

    If the oracle would first wait or check, the candidate is left to it until it has decided.
    """
    env, unsettled = cast(Oracle, batch.env), dict(suspects)

    def mend(action: Action, moment: Moment) -> Action:
        due = [(row, one.candidate) for row, one in unsettled.items() if one.microstep <= moment.microstep]
        if not due:
            return action
        oracle, review = env.labels(moment.state).action(), judge(env, moment.state, action)
        here = torch.zeros_like(action.commit)
        for row, candidate in due:
            here[row, candidate] = True
            if review.unsettled is None or not review.unsettled[row, candidate] or not moment.live[row]:
                del unsettled[row]
        stop = action.stop
        if stop is not None and review.stops is not None:
            # An environment whose oracle stops by an operation has no label for it.
            taught = torch.zeros_like(stop) if oracle.stop is None else oracle.stop
            stop = taught.where((here & review.stops).any(1), stop)
        return replace(
            action,
            operation=oracle.operation.where(here, action.operation),
            operands=oracle.operands.where(here[..., None], action.operands),
            commit=oracle.commit.where(here, action.commit),
            versions=None if action.versions is None else action.versions.masked_fill(here[..., None], -1),
            stop=stop,
        )

    success = play(batch, {Site.PROPOSAL: mend})["success"]
    return {row: bool(success[row] >= 1) for row in suspects}


@dataclass(frozen=True)
class Swapped:
    """How an episode went when the agent was shown the other return. The store was left as it was."""

    changed: bool
    workspace: Float[Tensor, "2 width"] | None
    """At the microstep of the decision, or at the last if the episode did not reach it."""


def swap(
    batch: Subject, suspects: Mapping[int, Suspect], cases: Mapping[int, Case], site: str | None
) -> dict[int, Swapped]:
    """For the decisions that needed a return.

    The other branch may take longer or less long, so a commit is compared with the candidate's commit in the replay
    whenever that comes. An omission has none to compare, and has changed if any candidate commits otherwise.
    """
    needs = {row: one.needed for row, one in suspects.items() if one.needed is not None}
    if not needs:
        return {}
    tap, commits = SiteReader(site), torch.tensor(0)
    shown: set[int] = set()
    proposed: dict[int, tuple[int, ...]] = {}
    committed: dict[int, tuple[int, ...]] = {}
    workspaces: dict[int, Tensor | None] = {}

    def show_other(seen: Observation, moment: Moment) -> Observation:
        for row, one in suspects.items():
            if row in needs and one.review.need is not None and one.review.need.show_other(seen, row, one.candidate):
                shown.add(row)
        return seen

    def watch(step: Microstep) -> None:
        nonlocal commits
        commits = commits + step.action.commit
        for row, need in needs.items():
            candidate, in_time = suspects[row].candidate, step.moment.microstep <= suspects[row].microstep
            if in_time and step.moment.live[row]:
                proposed[row] = binding(step.action, row, candidate)
                workspaces[row] = tap.read(step, row, need.source, need.reader)
            if row in shown and step.action.commit[row, candidate] and (in_time or row not in committed):
                committed[row] = binding(step.action, row, candidate)

    play(batch, {Site.OBSERVATION: show_other, **tap.interventions}, watch)

    def changed(row: int) -> bool:
        one = suspects[row]
        if not one.holds(one.review.wrong):
            return not torch.equal(commits[row] > 0, cases[row].commits > 0)
        return committed.get(row, proposed.get(row)) != binding(one.step.action, row, one.candidate)

    return {row: Swapped(changed(row), workspaces.get(row)) for row in needs}
