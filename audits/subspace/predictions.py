"""Interchange pairs in a supervised task. An example is an episode of one microstep, and needs no oracle.

The counterfactual is the example as `assign` gives it, whose targets say what the prediction should then be.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from tensegra.batches import move, pytree
from tensegra.rollout import Episodes, Examples, Intervention, Moment, Predictor, Task, device_of, intervene
from tensegra.rollout.evaluation import batch_size_of

from ..vectors import Vectors
from .pairs import Batch, Behaviour, Pairing, Place, differ


@dataclass(frozen=True)
class TaskPairing(Pairing):
    """Makes pairs of a task's examples."""

    def batch(self, places: Sequence[Place]) -> Batch:
        return _Predictions(self, places)

    def visit(self, episodes: Episodes, visitor: Callable[[Moment], None]) -> None:
        task = cast(Task, self.subject.env)
        for batch in episodes.batches(self.subject.batch_size or batch_size_of(task)):
            visitor(Moment(0, batch, torch.ones(len(batch), dtype=torch.bool), task.examples(batch)))


class _Predictions(Batch):
    """A prediction's behaviour is whether it succeeds by the base's targets, and whether by the counterfactual's."""

    def __init__(self, pairing: Pairing, places: Sequence[Place]) -> None:
        super().__init__(pairing, places)
        self.task, self.predictor = cast(Task, self.subject.env), cast(Predictor, self.subject.agent)
        base = self.task.examples(self.subject.episodes)
        self.base, self.edited = move((base, self.assign(base, self.all)), device_of(self.predictor))

    def usable(self, sites: Sequence[Vectors]) -> list[Place]:
        own, shown = self.record_base(sites), differ(self.base.inputs, self.edited.inputs)
        with torch.no_grad():
            tracks = [place.counterfactual_tracks for place in self.places]
            self._predict(self.edited, self.recording(sites, tracks, self.assigned))
        changed = torch.zeros(len(own), dtype=torch.bool)
        for ours, theirs in zip(*(pytree.tree_leaves(one.targets) for one in (self.base, self.edited)), strict=True):
            if isinstance(ours, Tensor):
                changed |= ~ours.isclose(theirs, equal_nan=True).reshape(len(own), -1).all(1).cpu()
        for place, behaviour in zip(self.places, own, strict=True):
            place.unpatched, place.factual, place.counterfactual = behaviour, (True, False), (False, True)
            place.shown = shown
        fits = (changed & ~self.spread(self.base, self.edited)).tolist()
        return [place for place, fit in zip(self.places, fits, strict=True) if fit and place.unpatched != (True, True)]

    @torch.no_grad()
    def behaviours(self, interventions: Mapping[str, Intervention]) -> list[Behaviour]:
        prediction = self._predict(self.base, interventions)
        right = (self.task.scores(prediction, one.targets)["success"] >= 1 for one in (self.base, self.edited))
        return list(zip(*(one.tolist() for one in right), strict=True))

    def loss(self, interventions: Mapping[str, Intervention]) -> Tensor:
        """The task's own, against the counterfactual's targets."""
        losses = self.task.losses(self._predict(self.base, interventions), self.edited.targets)
        return torch.stack(list(losses.values())).sum()

    def _predict(self, examples: Examples, interventions: Mapping[str, Intervention]) -> Any:
        with intervene(self.predictor, interventions, self.subject.episodes, state=examples, must_apply=False):
            return self.predictor.predict(examples.inputs)
