"""Softmaxes whose empty rows give zeros and finite gradients, and the factor that keeps long rows sharp."""

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor


def length_factor(count: Int64[Tensor, "*rows"]) -> Float[Tensor, "*rows"]:
    """1 + log n. Under it, a logit that leads n - 1 others by 1 keeps over 73% of the mass, whatever n is."""
    return 1 + count.clamp(min=1).log()


def masked_softmax(logits: Float[Tensor, "*rows key"], allowed: Bool[Tensor, "..."]) -> Float[Tensor, "*rows key"]:
    """Softmax over the allowed entries of the last axis."""
    empty = ~allowed.any(-1, keepdim=True)
    return logits.masked_fill(~allowed, -torch.inf).masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0)


def segment_softmax(
    logits: Float[Tensor, " entry"], segment: Int64[Tensor, " entry"], segments: int, *, sink: bool
) -> Float[Tensor, " entry"]:
    """Softmax among the entries of each segment. With `sink`, each segment has one more entry, of logit 0."""
    peak = logits.new_zeros(segments).scatter_reduce_(0, segment, logits.detach(), "amax", include_self=sink)
    mass = (logits - peak.index_select(0, segment)).exp()
    rest = peak.neg().exp() if sink else torch.zeros_like(peak)
    return mass / rest.index_add(0, segment, mass).index_select(0, segment)
