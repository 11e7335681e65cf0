"""Finding the decisions that the oracle would not have made, less those that did no harm."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import torch
from jaxtyping import Float, Int64
from torch import Tensor
from torch.utils._pytree import tree_map

from tensegra.rollout import Action, Decision, Env, Microstep, Oracle
from tensegra.rollout.deviations import compare
from tensegra.rollout.review import Blame, Review, Reviewer
from tensegra.runs import Subject

from .playing import Tap, chosen, play


@dataclass(frozen=True)
class Needed:
    """The return on which a decision turned, and what the workspace held at that microstep."""

    source: int
    reader: int
    content: Float[Tensor, " content"]
    other: Float[Tensor, " content"]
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


class LabelReviewer:
    """For an environment that has only an oracle: any deviation may be the one to blame."""

    def __init__(self, env: Oracle) -> None:
        self.labels = env.labels

    def review(self, state: Any, action: Action) -> Review:
        return compare(self.labels(state), action)


def reviewer_of(env: Env) -> Reviewer | LabelReviewer:
    return env if isinstance(env, Reviewer) else LabelReviewer(cast(Oracle, env))


def hindsight(batch: Subject) -> tuple[dict[str, Tensor], Blame | None]:
    """Play, and ask the environment what was to blame as each episode ends."""
    env, blame = batch.env, None

    def watch(step: Microstep) -> None:
        nonlocal blame
        if isinstance(env, Reviewer) and (ended := step.ended[:, None]).any():
            now = env.blame(step.transition.state)
            blame = now if blame is None else tree_map(lambda new, old: new.where(ended, old), now, blame)

    return play(batch, watch=watch), blame


def investigate(
    batch: Subject, rows: list[int], blame: Blame | None, site: str | None, most: int
) -> tuple[dict[str, Tensor], dict[int, Case]]:
    """Play again, and keep the first `most` decisions to blame in each of these rows."""
    reviewer, tap, cases = reviewer_of(batch.env), Tap(site), {row: Case() for row in rows}
    undone: dict[int, dict[int, Suspect]] = {row: {} for row in rows}
    commits = torch.tensor(0)

    def watch(step: Microstep) -> None:
        nonlocal commits
        state, now, action = step.moment.state, step.moment.microstep, chosen(step)
        labels, review = reviewer.labels(state), reviewer.review(state, action)
        plain, present, commits = compare(labels, action), step.observation.present.cpu(), commits + action.commit
        deviates = ((plain.wrong | plain.omitted | review.wrong) & present).any(1).tolist()
        wrong, omitted = review.wrong & present, review.omitted & present
        if blame is not None:
            wrong, omitted = wrong & (blame.since >= 0) & (blame.since <= now), omitted & blame.undone
        suspect = partial(_suspect, step, labels.action(), review, tap)
        for row in (row for row in rows if step.moment.live[row]):
            case, before = cases[row], undone[row]
            if deviates[row] and case.first_deviation is None:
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


def _suspect(step: Microstep, oracle: Action, review: Review, tap: Tap, row: int, candidate: int) -> Suspect:
    at, needed, need = (row, candidate), None, review.need
    if need is not None and (source := int(need.source[at])) >= 0:
        reader = int(need.reader[at])
        needed = Needed(source, reader, need.content[at], need.other[at], tap.read(step, row, source, reader))
    kept = replace(step, decision=Decision(step.decision.action), action=chosen(step))  # The agent's memory is let go.
    return Suspect(kept, row, candidate, oracle, review, needed)
