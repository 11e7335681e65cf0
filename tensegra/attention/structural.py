"""Structural attention over dense bindings: the fast path and its plain twin."""

import math

import torch
from einops import einsum
from jaxtyping import Bool, Float, Shaped
from torch import Tensor
from torch.nn.functional import pad

from tensegra.attention.forms import attend
from tensegra.attention.shapes import Axes
from tensegra.attention.softmax import length_factor, masked_softmax
from tensegra.errors import InputError

_ARGUMENTS = (
    ("q", "batch head query dim", None),
    ("k", "batch head key dim", None),
    ("v", "batch head key value", None),
    ("relations", "#batch relation entity entity", None),
    ("query_binding", "batch query entity", None),
    ("key_binding", "batch key entity", None),
    ("strength", "head relation", None),
    ("reads", "head relation", torch.bool),
    ("sink", "head", None),
    ("allowed", "#batch #head #query #key", torch.bool),
)
_accepted: list[object] = []


def structural_attention(
    q: Float[Tensor, "batch head query dim"],
    k: Float[Tensor, "batch head key dim"],
    v: Float[Tensor, "batch head key value"],
    *,
    query_binding: Float[Tensor, "batch query entity"],
    key_binding: Float[Tensor, "batch key entity"],
    relations: Shaped[Tensor, "#batch relation entity entity"],
    strength: Float[Tensor, "head relation"],
    allowed: Bool[Tensor, "..."] | None = None,
    hard: bool = False,
    threshold: float = 0.0,
    reads: Bool[Tensor, "head relation"] | None = None,
    sink: Float[Tensor, " head"] | None = None,
    length_scaled: bool = False,
) -> Float[Tensor, "batch head query value"]:
    """softmax(Q Kᵀ / √d + Σ_r λ_hr P_q A_r P_kᵀ) V, with zeros for a row that has nothing to read.

    Memory is linear in tokens, unless a mask is query × key: with many, the bias is folded into channels of Q and K.

    allowed: the keys that may be read; it broadcasts to [batch, head, query, key].
    hard: read only the keys for which some |P_q A_r P_kᵀ| exceeds `threshold`. The bias still applies.
    reads: the relations that each head sees, for the bias and for the hard mask. By default, all.
    sink: for each head, the logit of an extra key whose value is zero.
    length_scaled: multiply a row's logits, the sink's too, by 1 + log(the number of keys that it can read).
    """
    allowed = _checked(q, k, v, query_binding, key_binding, relations, strength, allowed, hard, threshold, reads, sink)
    if relations.dtype is not query_binding.dtype or strength.dtype is not query_binding.dtype:
        relations, strength = relations.to(query_binding.dtype), strength.to(query_binding.dtype)
    if hard:
        linked = _linked(query_binding, relations, key_binding, reads, threshold)
        allowed = linked if allowed is None else allowed & linked

    strength = strength if reads is None else strength * reads
    scale, factor = 1 / math.sqrt(q.shape[-1]), None
    if length_scaled:
        factor = length_factor(torch.tensor(k.shape[2]) if allowed is None else allowed.sum(-1, keepdim=True))
    if sink is not None:
        # Lowering every real key by the sink's logit leaves the sink at 0, which a key of zeros gives.
        q = torch.cat([q, (-sink / scale)[:, None, None].expand(*q.shape[:-1], 1).to(q.dtype)], -1)
        k, v, key_binding = (pad(x, (0, 0, 0, 1)) for x in (pad(k, (0, 1), value=1.0), v, key_binding))
        allowed = None if allowed is None else pad(allowed, (0, 1), value=True)
    if factor is not None:
        q = q * factor.to(q.dtype)
    return attend(q, k, v, query_binding, key_binding, relations, strength, allowed, scale, factor)


def reference_attention(
    q: Float[Tensor, "batch head query dim"],
    k: Float[Tensor, "batch head key dim"],
    v: Float[Tensor, "batch head key value"],
    *,
    query_binding: Float[Tensor, "batch query entity"],
    key_binding: Float[Tensor, "batch key entity"],
    relations: Shaped[Tensor, "#batch relation entity entity"],
    strength: Float[Tensor, "head relation"],
    allowed: Bool[Tensor, "..."] | None = None,
    hard: bool = False,
    threshold: float = 0.0,
    reads: Bool[Tensor, "head relation"] | None = None,
    sink: Float[Tensor, " head"] | None = None,
    length_scaled: bool = False,
) -> tuple[Float[Tensor, "batch head query value"], Float[Tensor, "batch head query key"]]:
    """`structural_attention` as the formula reads. Returns the output and the weights, less the sink's share."""
    allowed = _checked(q, k, v, query_binding, key_binding, relations, strength, allowed, hard, threshold, reads, sink)
    reads = torch.ones_like(strength, dtype=torch.bool) if reads is None else reads
    bias = query_binding[:, None] @ relations.to(query_binding.dtype) @ key_binding[:, None].mT
    logits = q @ k.mT / math.sqrt(q.shape[-1])
    logits = logits + einsum((strength * reads).to(bias.dtype), bias, "h r, b r q k -> b h q k")

    readable = torch.ones_like(logits, dtype=torch.bool) if allowed is None else allowed.expand_as(logits)
    if hard:
        readable = readable & (einsum(reads.float(), (bias.abs() > threshold).float(), "h r, b r q k -> b h q k") > 0)
    count = readable.sum(-1, keepdim=True)
    if sink is not None:
        logits = torch.cat([logits, sink[:, None, None].expand_as(count)], -1)
        readable = pad(readable, (0, 1), value=True)
    if length_scaled:
        logits = logits * length_factor(count).to(logits.dtype)
    weights = masked_softmax(logits, readable)[..., : k.shape[2]].to(v.dtype)
    return weights @ v, weights


@torch.no_grad()
def _linked(query: Tensor, relations: Tensor, key: Tensor, reads: Tensor | None, threshold: float) -> Tensor:
    """The hard mask [batch, head or 1, query, key], built a relation at a time to hold one product at most."""
    heads = 1 if reads is None else len(reads)
    linked = query.new_zeros(len(query), heads, query.shape[1], key.shape[1], dtype=torch.bool)
    for number, relation in enumerate(relations.unbind(1)):
        related = (query @ relation @ key.mT).abs_()[:, None] > threshold
        linked |= related if reads is None else related & reads[:, number, None, None]
    return linked


def _checked(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    query_binding: Tensor,
    key_binding: Tensor,
    relations: Tensor,
    strength: Tensor,
    allowed: Tensor | None,
    hard: bool,
    threshold: float,
    reads: Tensor | None,
    sink: Tensor | None,
) -> Tensor | None:
    """Refuse arguments that disagree, and return `allowed` with four axes, the last of full length."""
    given = q, k, v, relations, query_binding, key_binding, strength, reads, sink
    if allowed is not None and allowed.ndim < 4:
        allowed = allowed[(None,) * (4 - allowed.ndim)]
    # Checking takes as long as a small call's arithmetic, so it is done once for the same shapes.
    shapes = [None if x is None else (x.shape, x.dtype) for x in (*given, allowed)]
    if torch.compiler.is_compiling() or shapes != _accepted:
        axes = Axes()
        for (name, names, dtype), tensor in zip(_ARGUMENTS, (*given, allowed), strict=True):
            axes.check(name, tensor, names, dtype)
        if not torch.compiler.is_compiling():
            _accepted[:] = shapes
    check_threshold(hard, threshold)
    return allowed if allowed is None or allowed.shape[3] == k.shape[2] else allowed.expand(-1, -1, -1, k.shape[2])


def check_threshold(hard: bool, threshold: float) -> None:
    """Refuse a threshold that would be ignored, or that would let every pair through."""
    if not threshold >= 0:
        raise InputError(f"threshold must be at least 0, but is {threshold}")
    if threshold and not hard:
        raise InputError("threshold applies only to the hard mask; pass hard=True")
