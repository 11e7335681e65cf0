"""A linear probe that reads a needed return from the workspace. It is fitted on other episodes than it judges."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.rollout import Microstep, Oracle
from tensegra.rollout.review import judge
from tensegra.runs import Subject

from .playing import SiteReader, chosen, play

PLACES = ("source", "reader")
"""The rows that are read, each by itself: that to which the return came, and that which must act on it."""
FEWEST = 32
_RIDGE = 0.01
_FOLDS = 5


@dataclass(frozen=True)
class ReturnProbe:
    """Ridge regression from each place to the return's features."""

    centre: Float[Tensor, "place 1 width"]
    weight: Float[Tensor, "place width content"]
    mean: Float[Tensor, " content"]

    @classmethod
    def fit(cls, rows: Float[Tensor, "place sample width"], content: Float[Tensor, "sample content"]) -> "ReturnProbe":
        centre, mean = rows.mean(1, keepdim=True), content.mean(0)
        rows = rows - centre
        # One penalty for all channels, so that a faint trace in a quiet one is not blown up.
        penalty = _RIDGE * rows.square().sum(1).mean(1).clamp(min=1e-12)
        gram = rows.mT @ rows + penalty[:, None, None] * torch.eye(rows.shape[2])
        return cls(centre, torch.linalg.solve(gram, rows.mT @ (content - mean)), mean)

    def margin(
        self,
        rows: Float[Tensor, "place sample width"],
        content: Float[Tensor, "sample content"],
        other: Float[Tensor, "sample content"],
    ) -> Float[Tensor, "place sample"]:
        """Where the reading lies between two returns: 1 at `content`, and -1 at `other`."""
        reading, apart = (rows - self.centre) @ self.weight + self.mean, content - other
        return ((2 * reading - content - other) * apart).sum(-1) / apart.square().sum(-1).clamp(min=1e-12)


@dataclass(frozen=True)
class ProbeFit:
    """`probe` is None if there were too few decisions to fit it on."""

    probe: ReturnProbe | None
    decisions: int
    accuracy: dict[str, float]
    """By place, cross-validated over episodes."""


def fit_probe(batches: Iterable[Subject], oracle: Oracle, site: str) -> ProbeFit:
    """On the decisions that needed a return, each at the microstep at which that arrived."""
    samples = [sample for batch in batches for sample in _samples(batch, oracle, site)]
    if len(samples) < FEWEST:
        return ProbeFit(None, len(samples), {})
    if len({sample[1].shape for sample in samples}) > 1:  # A site with no row a candidate, and no fixed size.
        return ProbeFit(None, 0, {})
    episode, rows, content, other = (torch.stack(column) for column in zip(*samples, strict=True))
    rows, fold = rows.transpose(0, 1).nan_to_num(0, 0, 0), episode.unique(return_inverse=True)[1] % _FOLDS
    right = [
        ReturnProbe.fit(rows[:, ~out], content[~out]).margin(rows[:, out], content[out], other[out]) > 0
        for out in (fold == one for one in range(_FOLDS))
    ]
    accuracy = dict(zip(PLACES, torch.cat(right, 1).double().mean(1).tolist(), strict=True))
    return ProbeFit(ReturnProbe.fit(rows, content), len(samples), accuracy)


def _samples(batch: Subject, oracle: Oracle, site: str) -> list[tuple[Tensor, Tensor, Tensor, Tensor]]:
    tap, samples = SiteReader(site), []
    arrivals: dict[tuple[int, int], SiteReader] = {}  # A return may come long before anything needs it.
    seen: set[tuple[int, int]] = set()

    def watch(step: Microstep) -> None:
        returns = step.observation.returns
        if returns is None or (need := judge(oracle, step.moment.state, chosen(step)).need) is None:
            return
        arrivals.update(dict.fromkeys(map(tuple, returns.arrived.nonzero().tolist()), deepcopy(tap)))
        needs = (need.source >= 0) & step.moment.live[:, None]
        for unread in (need.in_view, need.unprobed):
            needs = needs if unread is None else needs & ~unread
        for row, candidate in needs.nonzero().tolist():
            at = row, candidate
            source, reader = int(need.source[at]), int(need.reader[at])
            if (row, source) in arrivals and (row, reader) not in seen:
                seen.add((row, reader))
                rows = arrivals[row, source].read(step, row, source, reader)
                assert rows is not None
                samples.append((batch.episodes.index[row], rows, need.content[at].double(), need.other[at].double()))

    play(batch, tap.interventions, watch)
    return samples
