"""Finding an episode's first error: the first decision that the oracle would not have made, and that did harm."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Bool, Int64
from torch import Tensor

from tensegra.batches import take
from tensegra.rollout import Blame, Intervention, Microstep, Oracle, Review, Reviewer
from tensegra.rollout.review import compare, judge
from tensegra.runs import Subject

from ..rows import padded
from .playing import Outcome, chosen, outcomes, play


class Error(NamedTuple):
    """A microstep, and the candidates that erred at it."""

    microstep: int
    candidates: tuple[int, ...]
    place: int = -1
    """Where the environment orders a microstep's errors, they are in that order, and this is the first one's place."""

    @property
    def when(self) -> tuple[int, int]:
        return self.microstep, self.place


@dataclass(frozen=True)
class Course:
    """How one playing of an episode went."""

    outcome: Outcome
    errors: list[Error]
    """The first few, in order. With labels alone, every deviation is one."""
    labelled: bool
    """The oracle had some move to offer."""
    first_deviation: int | None
    last_commits: list[int]
    """By candidate, the last microstep at which it committed, or -1."""
    misbinds: bool
    """It misbound some decision that turned on no return, harmlessly or not."""


def trace(
    batch: Subject,
    oracle: Oracle,
    most: int = 1,
    interventions: Mapping[str, Intervention] | None = None,
    blamed: Mapping[int, Error] | None = None,
) -> list[Course]:
    """Play, and give each row's course with its first `most` errors.

    What is `blamed` already stays so while it is wrong, even if the episode now ends in a way that hides its harm.
    """
    tracer = _Tracer(oracle, len(batch.episodes), most, blamed or {})
    return [tracer.course(row, one) for row, one in enumerate(outcomes(play(batch, interventions, tracer)))]


class _Tracer:
    """Keeps each microstep's judgements, since only an episode's end tells which of them mattered."""

    def __init__(self, oracle: Oracle, batch: int, most: int, blamed: Mapping[int, Error]) -> None:
        self.oracle, self.most, self.blamed = oracle, most, blamed
        self.wrong: list[Bool[Tensor, "batch candidate"]] = []
        self.undone_since: Int64[Tensor, "batch candidate"] = torch.zeros(batch, 0, dtype=torch.long)
        self.last_commits = torch.zeros(batch, 0, dtype=torch.long)
        self.first_deviation = torch.full((batch,), -1)
        self.labelled, self.misbinds = torch.zeros(2, batch, dtype=torch.bool)
        self.errors: dict[int, list[Error]] = {}
        self.mistaken: dict[int, Bool[Tensor, " candidate"]] = {}
        """At the microstep that is blamed already. A commit that is only early may be refused, and made again."""

    def __call__(self, step: Microstep) -> None:
        state, now, action = step.moment.state, step.moment.microstep, chosen(step)
        labels, review = self.oracle.labels(state), judge(self.oracle, state, action)
        present = step.observation.present.cpu() & step.moment.live[:, None]
        width = present.shape[1]  # A graph may grow.
        self.wrong.append(review.wrong & present)
        for row in (row for row, error in self.blamed.items() if error.microstep == now):
            self.mistaken[row] = self.wrong[-1][row] & (True if review.early is None else ~review.early[row])
        since = padded(self.undone_since, width, fill=-1)
        undone = review.omitted & ~review.wrong & present
        self.undone_since = since.masked_fill(since < 0, now).masked_fill(~undone, -1)
        self.last_commits = padded(self.last_commits, width, fill=-1).masked_fill(action.commit, now)
        departs = ((compare(labels, action).wrong | review.wrong | review.omitted) & present).any(1)
        self.first_deviation[departs & (self.first_deviation < 0)] = now
        self.labelled |= (((labels.operation >= 0) | labels.ready) & present).any(1)
        self.misbinds |= (_misbinds_unprompted(review) & present).any(1)
        if len(rows := step.ended.nonzero()[:, 0]):
            blame = self.oracle.blame(take(step.transition.state, rows)) if isinstance(self.oracle, Reviewer) else None
            self._close(rows, blame)

    def _close(self, rows: Int64[Tensor, " ended"], blame: Blame | None) -> None:
        undone = self.undone_since[rows]
        width, clock = undone.shape[1], torch.arange(len(self.wrong))[:, None, None]
        wrong = torch.stack([padded(mask[rows], width) for mask in self.wrong])
        omitted = undone == clock
        if blame is not None:
            since = blame.since[:, :width]
            wrong, omitted = wrong & (since >= 0) & (since <= clock), omitted & blame.undone[:, :width]
        orders = torch.full_like(undone, -1) if blame is None or blame.order is None else blame.order
        for row, erred, left, order in zip(rows.tolist(), (wrong | omitted).unbind(1), undone, orders, strict=True):
            if (mistaken := self.mistaken.get(row)) is not None:
                then, candidates = self.blamed[row].microstep, list(self.blamed[row].candidates)
                erred[then, candidates] |= mistaken[candidates] | (left[candidates] == then)
            microsteps = erred.any(1).nonzero()[: self.most, 0].tolist()
            self.errors[row] = [_error(at, erred[at], order.tolist()) for at in microsteps]

    def course(self, row: int, outcome: Outcome) -> Course:
        first, last_commits = int(self.first_deviation[row]), self.last_commits[row].tolist()
        labelled, misbinds = bool(self.labelled[row]), bool(self.misbinds[row])
        return Course(outcome, self.errors[row], labelled, None if first < 0 else first, last_commits, misbinds)


def _error(microstep: int, erred: Bool[Tensor, " candidate"], order: list[int]) -> Error:
    candidates = sorted(erred.nonzero()[:, 0].tolist(), key=order.__getitem__)
    return Error(microstep, tuple(candidates), order[candidates[0]])


def _misbinds_unprompted(review: Review) -> Tensor:
    if review.misbound is None or review.need is None:
        return torch.zeros_like(review.wrong)
    return review.misbound & (review.need.source < 0)
