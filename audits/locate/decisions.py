"""Finding the decisions that the oracle would not have made, less those that did no harm."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from tensegra.batches import pytree
from tensegra.rollout import Action, Blame, Decision, Microstep, Oracle, Review, Reviewer
from tensegra.rollout.review import deviates, judge
from tensegra.runs import Subject

from .playing import SiteReader, chosen, play


@dataclass(frozen=True)
class Needed:
    """The return on which a decision turned, and what the workspace held at that microstep."""

    source: int
    reader: int
    content: Float[Tensor, " content"]
    other: Float[Tensor, " content"]
    in_view: bool
    unprobed: bool
    workspace: Float[Tensor, "2 width"] | None


@dataclass(frozen=True)
class Suspect:
    """One candidate's decision at one microstep."""

    step: Microstep
    row: int
    candidate: int
    oracle: Action
    review: Review
    needed: Needed | None

    @property
    def microstep(self) -> int:
        return self.step.moment.microstep

    def holds(self, mask: Tensor | None) -> bool | None:
        """One of the review's masks, at this decision."""
        return None if mask is None else bool(mask[self.row, self.candidate])


@dataclass
class Case:
    """What one playing of a failed episode showed."""

    first_deviation: int | None = None
    suspects: list[Suspect] = field(default_factory=list)
    """In order of time."""
    commits: Int64[Tensor, " candidate"] = field(default_factory=lambda: torch.empty(0))
    misbinds: bool = False
    """It misbound some decision that turned on no return, harmlessly or not."""


def hindsight(batch: Subject) -> tuple[dict[str, Tensor], Blame | None]:
    """Play, and ask the environment what was to blame as each episode ends."""
    env, blame = batch.env, None

    def watch(step: Microstep) -> None:
        nonlocal blame
        if isinstance(env, Reviewer) and (ended := step.ended[:, None]).any():
            now = env.blame(step.transition.state)
            blame = now if blame is None else pytree.tree_map(lambda new, old: new.where(ended, old), now, blame)

    return play(batch, watch=watch), blame


def investigate(
    batch: Subject, rows: list[int], blame: Blame | None, site: str | None, most: int
) -> tuple[dict[str, Tensor], dict[int, Case]]:
    """Play again, and keep the first `most` decisions to blame in each of these rows."""
    env, tap, cases = cast(Oracle, batch.env), SiteReader(site), {row: Case() for row in rows}
    undone: dict[int, dict[int, Suspect]] = {row: {} for row in rows}
    commits = torch.tensor(0)

    def watch(step: Microstep) -> None:
        nonlocal commits
        state, now, action = step.moment.state, step.moment.microstep, chosen(step)
        labels, review = env.labels(state), judge(env, state, action)
        present, commits = step.observation.present.cpu(), commits + action.commit
        departs = ((deviates(labels, action) | review.wrong) & present).any(1).tolist()
        wrong, omitted = review.wrong & present, review.omitted & present
        if blame is not None:
            wrong, omitted = wrong & (blame.since >= 0) & (blame.since <= now), omitted & blame.undone
        misbinds = _misbinds_unprompted(review).logical_and(present).any(1).tolist()
        suspect = partial(_suspect, step, labels.action(), review, tap)
        for row in (row for row in rows if step.moment.live[row]):
            case, before = cases[row], undone[row]
            case.misbinds |= misbinds[row]
            if departs[row] and case.first_deviation is None:
                case.first_deviation = now
            for candidate in wrong[row].nonzero()[: max(0, most - len(case.suspects)), 0].tolist():
                case.suspects.append(suspect(row, candidate))
            undone[row] = {
                candidate: before.get(candidate) or suspect(row, candidate)
                for candidate in (omitted[row] & ~wrong[row]).nonzero()[:, 0].tolist()
            }

    metrics = play(batch, tap.interventions, watch)
    for row, case in cases.items():
        case.commits = commits[row]
        case.suspects = sorted([*case.suspects, *undone[row].values()], key=lambda one: one.microstep)[:most]
    return metrics, cases


def binding(action: Action, row: int, candidate: int) -> tuple[int, ...]:
    """The operation, then the operands."""
    return (int(action.operation[row, candidate]), *action.operands[row, candidate].tolist())


def _misbinds_unprompted(review: Review) -> Tensor:
    if review.misbound is None or review.need is None:
        return torch.zeros_like(review.wrong)
    return review.misbound & (review.need.source < 0)


def _suspect(step: Microstep, oracle: Action, review: Review, tap: SiteReader, row: int, candidate: int) -> Suspect:
    at, needed, need = (row, candidate), None, review.need
    if need is not None and (source := int(need.source[at])) >= 0:
        reader = int(need.reader[at])
        in_view, unprobed = (mask is not None and bool(mask[at]) for mask in (need.in_view, need.unprobed))
        workspace = tap.read(step, row, source, reader)
        needed = Needed(source, reader, need.content[at], need.other[at], in_view, unprobed, workspace)
    kept = replace(step, decision=Decision(step.decision.action), action=chosen(step))  # The agent's memory is let go.
    return Suspect(kept, row, candidate, oracle, review, needed)
