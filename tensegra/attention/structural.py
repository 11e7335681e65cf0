"""Relation-biased attention over dense bindings, softmax(Q Kᵀ / √d + Σ_r λ_hr P_q A_r P_kᵀ) V, and its plain twin.

It has two forms, which agree up to rounding. The explicit form builds the logits. The folded form appends the factors
of the bias to Q and K and calls PyTorch's fused attention: its products are wider, but the logits never exist.
`benchmarks/fast_paths.py` shows what a shipped agent gains by each.
"""

import math
from typing import Any

import torch
from einops import einsum
from jaxtyping import Bool, Float, Shaped
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from tensegra.attention.shapes import Axes
from tensegra.errors import InputError

# The logits are built only up to this many times the size of the folded queries or keys. That is about where folding
# becomes the faster, and it keeps memory linear in the tokens beyond.
MAX_LOGITS_RATIO = 4
_MASKED_LOGIT = torch.finfo(torch.float32).min / 2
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
    """Attention with a bias for each relation: softmax(Q Kᵀ / √d + Σ_r λ_hr P_q A_r P_kᵀ) V.

    Beyond `MAX_LOGITS_RATIO` × (dim + entities) tokens, memory is linear in them, unless a mask is query × key.

    Args:
        q, k, v: Queries, keys and values. Queries and keys may differ in number.
        query_binding, key_binding: P_q and P_k, each token's weight on each entity.
        relations: A, indexed `[batch or 1, relation, source, target]`. The source reads the target.
        strength: λ.
        allowed: The keys that may be read. It broadcasts to `[batch, head, query, key]`.
        hard, threshold: Read only the keys for which some |P_q A_r P_kᵀ| exceeds `threshold`. The bias still applies.
        reads: The relations that each head sees, for the bias and for the hard mask. By default, all.
        sink: For each head, the logit of an extra key whose value is zero.
        length_scaled: Multiply a row's logits, the sink's too, by 1 + log(the number of keys that it can read).

    Returns:
        What each query has read; zeros for one with nothing to read.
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

    # The sum over relations comes first if that leaves fewer matrices to multiply, and otherwise as late as it can.
    mix_first = strength.shape[0] <= relations.shape[1]
    reach = query_binding.unsqueeze(1) @ (_mix(strength, relations) if mix_first else relations)
    if _builds_logits(q, query_binding, key_binding):
        bias = torch.bmm(reach.flatten(1, 2), key_binding.mT).view(*reach.shape[:3], k.shape[2])
        return _explicit(q, k, v, bias if mix_first else _mix(strength, bias), allowed, scale, factor)
    return _folded(q, k, v, reach if mix_first else _mix(strength, reach), key_binding, allowed, scale, factor)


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
    """`structural_attention` as the formula reads, with the same arguments, in memory quadratic in the tokens.

    Returns the output and the attention weights. A row of weights falls short of 1 by the sink's share.
    """
    allowed = _checked(q, k, v, query_binding, key_binding, relations, strength, allowed, hard, threshold, reads, sink)
    bias = relation_bias(query_binding, relations, key_binding)
    masks: dict[str, Any] = {"allowed": allowed, "hard": hard, "threshold": threshold, "reads": reads}
    weights = biased_weights(q, k, bias, strength=strength, sink=sink, length_scaled=length_scaled, **masks).to(v.dtype)
    return weights @ v, weights


def relation_bias(
    query_binding: Float[Tensor, "batch query entity"],
    relations: Shaped[Tensor, "#batch relation entity entity"],
    key_binding: Float[Tensor, "batch key entity"],
) -> Float[Tensor, "batch relation query key"]:
    """Carry each relation from entity space into token space: P_q A_r P_kᵀ."""
    return query_binding[:, None] @ relations.to(query_binding.dtype) @ key_binding[:, None].mT


def biased_weights(
    q: Float[Tensor, "batch head query dim"],
    k: Float[Tensor, "batch head key dim"],
    bias: Float[Tensor, "batch relation query key"],
    *,
    strength: Float[Tensor, "head relation"],
    allowed: Bool[Tensor, "..."] | None = None,
    hard: bool = False,
    threshold: float = 0.0,
    reads: Bool[Tensor, "head relation"] | None = None,
    sink: Float[Tensor, " head"] | None = None,
    length_scaled: bool = False,
    offset: Tensor | None = None,
) -> Float[Tensor, "batch head query key"]:
    """The weights of `reference_attention`, given the `relation_bias`. Any `offset` is added to the logits."""
    reads = torch.ones_like(strength, dtype=torch.bool) if reads is None else reads
    logits = q @ k.mT / math.sqrt(q.shape[-1])
    logits = logits if offset is None else logits + offset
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
    empty = ~readable.any(-1, keepdim=True)
    weights = logits.masked_fill(~readable, -math.inf).masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0)
    return weights[..., : k.shape[2]]


def length_factor(count: Shaped[Tensor, "*rows"]) -> Float[Tensor, "*rows"]:
    """1 + log n. Under it, a logit that leads n - 1 others by 1 keeps over 73% of the mass, whatever n is."""
    return 1 + count.clamp(min=1).log()


def _builds_logits(q: Tensor, query_binding: Tensor, key_binding: Tensor) -> bool:
    """Whether to take the explicit form, which is known to gain only on an eager CPU in full precision."""
    if not (q.is_cpu and q.dtype is query_binding.dtype is key_binding.dtype and q.dtype.itemsize >= 4):
        return False
    if torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
        return False
    _, keys, entities = key_binding.shape
    return min(q.shape[2], keys) <= MAX_LOGITS_RATIO * (q.shape[3] + entities)


def _explicit(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor, allowed: Tensor | None, scale: float, factor: Tensor | None
) -> Tensor:
    """softmax(factor · (scale · q kᵀ + bias)) v, for a bias `[batch, head, query, key]` and one factor a row."""
    # Scaling takes a pass over the logits or over the queries: whichever are fewer.
    logits = bias.add(q @ k.mT, alpha=scale) if k.shape[2] <= 2 * q.shape[3] else bias + (q * scale) @ k.mT
    if factor is not None:
        logits = logits * factor
    if allowed is None:
        return logits.softmax(-1) @ v
    # Adding is several times faster than filling. A row with no key then reads every key, and is zeroed.
    return (logits.add(~allowed, alpha=_MASKED_LOGIT).softmax(-1) @ v) * allowed.any(-1, keepdim=True)


def _folded(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    reach: Tensor,
    key_binding: Tensor,
    allowed: Tensor | None,
    scale: float,
    factor: Tensor | None,
) -> Tensor:
    """The same for the bias `reach @ key_bindingᵀ`, whose factors become more channels of `q` and `k`."""
    q = torch.cat([q, (reach / scale).to(q.dtype)], -1)  # The kernel scales the bias too.
    k = torch.cat([k, key_binding.unsqueeze(1).expand(-1, k.shape[1], -1, -1).to(k.dtype)], -1)
    if factor is not None:
        q = q * factor.to(q.dtype)
    # The fused kernels want one width for all three (CPU), and a multiple of 8 (CUDA).
    width, value = 8 * math.ceil(max(q.shape[-1], v.shape[-1]) / 8), v.shape[-1]
    q, k, v = (x if x.shape[-1] == width else pad(x, (0, width - x.shape[-1])) for x in (q, k, v))
    if allowed is None:
        return scaled_dot_product_attention(q, k, v, scale=scale)[..., :value]
    # Kernels differ on a row with no key, so such a row reads every key and is then zeroed.
    empty = ~allowed.any(-1, keepdim=True)
    return scaled_dot_product_attention(q, k, v, allowed | empty, scale=scale)[..., :value].masked_fill(empty, 0)


def _mix(strength: Tensor, each: Tensor) -> Tensor:
    """Each head's weighted sum over the relations: `[batch, relation, i, j]` to `[batch, head, i, j]`."""
    batch, _, height, width = each.shape
    return torch.bmm(strength.expand(batch, -1, -1), each.flatten(2)).view(batch, strength.shape[0], height, width)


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
