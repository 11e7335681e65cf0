"""Distributed alignment search: learn the subspace in which a patch from the source gives the counterfactual.

Left to itself, such a search can join a direction that varies with the variable, and that nothing reads, to a dormant
one that is read and never varies. The patch then works by a path that the agent does not use. So the search keeps to
the directions that the agent's decisions depend on, which the gradients show, and can read nothing from any other.
"""

from collections.abc import Callable, Sequence
from itertools import cycle, islice

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from ..vectors import Vectors
from .pairs import Batch, Track

Basis = Float[Tensor, "*batch rank width"]
"""Orthonormal rows."""
_KEPT_ENERGY = 0.99
_LEARNING_RATE, _MOMENTUM = 0.5, 0.5


def within(basis: Basis) -> Callable[[Tensor], Tensor]:
    """The projection of each of a batch of vectors onto a subspace, or onto one of its own."""
    return lambda vectors: (vectors[:, None] @ basis.to(vectors).mT @ basis.to(vectors))[:, 0]


def orthonormal(rows: Float[Tensor, "*batch rank width"]) -> Basis:
    basis: Tensor = torch.linalg.qr(rows.mT).Q.mT
    return basis


def source_tracks(batch: Batch, site: Vectors) -> list[Track]:
    return [place.source.tracks[site] for place in batch.places if place.source is not None]


@torch.enable_grad()
def search(lessons: Sequence[Batch], site: Vectors, rank: int, steps: int) -> Basis:
    """Normalised gradient descent, from the subspace that is best to first order."""
    gradients = normalize(torch.cat([_gradients(lesson, site) for lesson in lessons]), dim=1, eps=1e-30)
    places = [(place, place.source) for lesson in lessons for place in lesson.places if place.source is not None]
    differences = torch.stack([source.tracks[site][0] - place.tracks[site][0] for place, source in places])
    # With fewer pairs than the rank, the span is filled up with directions that no gradient has.
    _, strengths, directions = torch.linalg.svd(gradients, full_matrices=len(gradients) < rank)
    energy = strengths.square().cumsum(0)
    span: Tensor = directions[: max(rank, int((energy < _KEPT_ENERGY * energy[-1]).sum()) + 1)]
    slope = span @ gradients.T @ differences @ span.T
    inner = torch.linalg.eigh(slope + slope.T).eigenvectors.T[:rank]
    velocity = torch.zeros_like(inner)
    for step, lesson in enumerate(islice(cycle(lessons), steps if len(span) > rank else 0)):
        inner = inner.detach().requires_grad_()
        gradient = _gradient(_loss(lesson, site, within(orthonormal(inner) @ span)), inner)
        velocity = velocity.lerp(gradient / gradient.norm().clamp(min=1e-30), 1 - _MOMENTUM)
        inner = normalize(inner - _LEARNING_RATE * rank**0.5 * (1 - step / steps) * velocity, dim=1)
    return orthonormal(inner.detach()) @ span


def _loss(lesson: Batch, site: Vectors, kept: Callable[[Tensor], Tensor]) -> Tensor:
    return lesson.loss(lesson.patch(site, source_tracks(lesson, site), kept))


def _gradients(lesson: Batch, site: Vectors) -> Float[Tensor, "batch width"]:
    """Of each pair's loss, by a shift of the site at its place, with nothing patched."""
    shift = torch.zeros(len(lesson.places), site.width, requires_grad=True)
    return _gradient(_loss(lesson, site, lambda difference: shift.to(difference)), shift)


def _gradient(loss: Tensor, by: Tensor) -> Tensor:
    """Zero at a site that the decisions do not depend on."""
    if not loss.requires_grad:
        return torch.zeros_like(by)
    gradient: Tensor = torch.autograd.grad(loss, by, materialize_grads=True)[0]
    return gradient.nan_to_num(0, 0, 0)
