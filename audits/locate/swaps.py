"""Playing failed episodes again with the agent shown another return in place of the one that it needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.rollout import Action, Microstep, Moment, Observation, Site
from tensegra.runs import Subject

from .errors import Course
from .playing import SiteReader, play
from .suspects import Suspect


@dataclass(frozen=True)
class Swapped:
    """How an episode went when the agent was shown the other return. The store was left as it was."""

    changed: bool
    workspace: Float[Tensor, "2 width"] | None
    """At the microstep of the decision, or at the last if the episode did not reach it."""


def swap(
    batch: Subject, suspects: Mapping[int, Suspect], courses: Sequence[Course], site: str | None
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
            need, deciding = one.review.need, moment.microstep == one.microstep
            if row in needs and need is not None and need.show_other(seen, row, one.candidate, deciding=deciding):
                shown.add(row)
        return seen

    def watch(step: Microstep) -> None:
        nonlocal commits
        commits = commits + step.action.commit
        for row, need in needs.items():
            candidate, in_time = suspects[row].candidate, step.moment.microstep <= suspects[row].microstep
            if in_time and step.moment.live[row]:
                proposed[row] = _binding(step.action, row, candidate)
                workspaces[row] = tap.read(step, row, need.source, need.reader)
            if row in shown and step.action.commit[row, candidate] and (in_time or row not in committed):
                committed[row] = _binding(step.action, row, candidate)

    play(batch, {Site.OBSERVATION: show_other, **tap.interventions}, watch)

    def changed(row: int) -> bool:
        one = suspects[row]
        if not one.holds(one.review.wrong):
            return courses[row].committed != frozenset(commits[row].nonzero()[:, 0].tolist())
        return committed.get(row, proposed.get(row)) != _binding(one.step.action, row, one.candidate)

    return {row: Swapped(changed(row), workspaces.get(row)) for row in needs}


def _binding(action: Action, row: int, candidate: int) -> tuple[int, ...]:
    return (int(action.operation[row, candidate]), *action.operands[row, candidate].tolist())
