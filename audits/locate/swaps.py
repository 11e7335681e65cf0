"""Playing failed episodes again, with the agent shown another return than the one that it needed, or its returns again.

The environment gets the actions that it got the first time, whatever the agent now proposes. So two replays differ in
nothing but what was shown, and the same decision comes up in each at the same microstep.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.rollout import Action, Microstep, Moment, Observation, Oracle, Returns, Site
from tensegra.rollout.review import judge
from tensegra.runs import Subject

from ..rows import padded
from .playing import SiteReader, chosen, play
from .suspects import Suspect


@dataclass(frozen=True)
class Swapped:
    """What came of showing a decision the other return, and of repeating the returns that came."""

    followed: bool
    """With the other, the reader proposes another operation or operands at the decision."""
    changed: bool
    """That; or, for an omission, any candidate commits otherwise at any time. Either counts with the returns repeated
    too, since one that has faded changes nothing without being ignored."""
    faded: bool
    """The decision is right if every return arrives again at each later microstep, unless this one is the other."""
    arrival: Float[Tensor, "place shown width"] | None
    """The workspace as the return arrived, and as the other did. None if there is no site, or nothing arrived."""


@dataclass
class _Response:
    """What the agent made of one replay of one episode."""

    right: bool = False
    proposal: tuple[int, ...] = ()
    """The reader's, at the decision."""
    commits: list[list[bool]] = field(default_factory=list)
    workspaces: dict[int, Float[Tensor, "place width"]] = field(default_factory=dict)
    """By microstep, up to the decision."""
    swapped_at: int = -1
    """The last of those at which the other return was shown."""


def swap(batch: Subject, oracle: Oracle, suspects: Mapping[int, Suspect], site: str | None) -> dict[int, Swapped]:
    """By row, for the decisions that needed a return."""
    suspects, course = {row: one for row, one in suspects.items() if one.needed is not None}, list[Action]()
    intact = _replay(batch, oracle, suspects, site, course)
    other = _replay(batch, oracle, suspects, site, course, other=True)
    again = _replay(batch, oracle, suspects, None, course, again=True)
    # Any disturbance may mend a decision that was close, so the other return is repeated too, as a control.
    control = _replay(batch, oracle, suspects, None, course, other=True, again=True)

    def swapped(row: int, suspect: Suspect) -> Swapped:
        before, after = intact[row], other[row]
        followed = before.proposal != after.proposal
        faded = again[row].right and not (before.right or control[row].right)
        # The other branch may be ready sooner or later. So the time of a commit that was made says nothing.
        undone = not suspect.holds(suspect.review.wrong)
        pairs = (before, after), (again[row], control[row])
        changed = any(one.proposal != two.proposal or (undone and one.commits != two.commits) for one, two in pairs)
        rows = [one.workspaces[after.swapped_at] for one in (before, after) if after.swapped_at in one.workspaces]
        return Swapped(followed, changed, faded, torch.stack(rows, 1) if rows else None)

    return {row: swapped(row, one) for row, one in suspects.items()}


def _replay(
    batch: Subject,
    oracle: Oracle,
    suspects: Mapping[int, Suspect],
    site: str | None,
    course: list[Action],
    *,
    other: bool = False,
    again: bool = False,
) -> dict[int, _Response]:
    """Show the `other` return in place of the needed one, and whatever has arrived `again` at each later microstep.

    The environment gets the actions of `course`. The first replay finds it empty, and fills it.
    """
    responses, tap = {row: _Response() for row in suspects}, SiteReader(site)
    needs = {row: one.needed for row, one in suspects.items() if one.needed is not None}
    repeat = _Repeater()
    proposed: list[Action] = []

    def show(seen: Observation, moment: Moment) -> Observation:
        seen = repeat(seen) if again else seen
        for row, one in suspects.items():
            need, early = one.review.need, one.microstep - moment.microstep
            if other and need and need.show_other(seen, row, one.candidate, deciding=not early) and early >= 0:
                responses[row].swapped_at = moment.microstep
        return seen

    def hold(action: Action, moment: Moment) -> Action:
        proposed.append(action)
        if moment.microstep == len(course):
            course.append(action)
        return course[moment.microstep]

    def watch(step: Microstep) -> None:
        now, own, review = step.moment.microstep, chosen(replace(step, action=proposed.pop())), None
        for row in (row for row in suspects if step.moment.live[row]):
            one, need, response = suspects[row], needs[row], responses[row]
            response.commits.append(own.commit[row].tolist())
            if now <= one.microstep and (rows := tap.read(step, row, need.source, need.reader)) is not None:
                response.workspaces[now] = rows
            if now == one.microstep:
                review = review or judge(oracle, step.moment.state, own)
                response.right = not (review.wrong | review.omitted)[row, one.candidate]
                response.proposal = (int(own.operation[row, need.reader]), *own.operands[row, need.reader].tolist())

    if suspects:
        play(batch, {Site.OBSERVATION: show, Site.PROPOSAL: hold, **tap.interventions}, watch)
    return responses


class _Repeater:
    """Makes each candidate's last return arrive again at every microstep. An agent that keeps them sees no change."""

    def __init__(self) -> None:
        self.held: Returns | None = None

    def __call__(self, seen: Observation) -> Observation:
        if (new := seen.returns) is None:
            return seen
        if self.held is not None:
            arrived, content = (padded(one, new.arrived.shape[1]) for one in (self.held.arrived, self.held.content))
            new = Returns(new.arrived | arrived, new.content.where(new.arrived[..., None], content))
        self.held = new
        return replace(seen, returns=deepcopy(new))
