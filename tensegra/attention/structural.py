"""Relation-biased attention over dense bindings, softmax(Q Kᵀ / √d + Σ_r λ_hr P_q A_r P_kᵀ) V, and its plain twin.

It has three forms, which agree up to rounding, and `tensegra.attention.forms` chooses among them by cost.
`benchmarks/fast_paths.py` shows what a shipped agent gains by each.
"""

import math
from functools import lru_cache
from typing import Any

import torch
from einops import einsum
from jaxtyping import Bool, Float, Shaped
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from tensegra.attention.forms import Call, Form, costs, folded_widths, without_cudnn_attention
from tensegra.attention.products import matmul
from tensegra.attention.shapes import Axes
from tensegra.attention.tiles import can_tile, tiled_attention
from tensegra.errors import InputError
from tensegra.transforms import is_transformed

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
    causal: bool = False,
) -> Float[Tensor, "batch head query value"]:
    """Attention with a bias for each relation: softmax(Q Kᵀ / √d + Σ_r λ_hr P_q A_r P_kᵀ) V.

    Beyond 4 × (dim + entities) tokens, memory is linear in them, unless a mask is query × key. The folded form has no
    second derivative; to have one at any size, call this under `torch.nn.attention.sdpa_kernel(SDPBackend.MATH)`.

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
        causal: Query i reads no key after the i-th. Without `allowed`, `hard` and `sink`, that takes no mask.

    Returns:
        What each query has read; zeros for one with nothing to read.
    """
    allowed = _checked(q, k, v, query_binding, key_binding, relations, strength, allowed, hard, threshold, reads, sink)
    if relations.dtype is not query_binding.dtype or strength.dtype is not query_binding.dtype:
        relations, strength = relations.to(query_binding.dtype), strength.to(query_binding.dtype)
    if hard:
        linked = _linked(query_binding, relations, key_binding, reads, threshold)
        allowed = linked if allowed is None else allowed & linked
    if causal and (allowed is not None or sink is not None):
        earlier = _earlier(q, k)
        allowed, causal = earlier if allowed is None else allowed & earlier, False

    strength = strength if reads is None else strength * reads
    scale, factor = 1 / math.sqrt(q.shape[-1]), None
    if length_scaled:
        factor = length_factor(_readable(q, k, allowed, causal))
    if sink is not None:
        # Lowering every real key by the sink's logit leaves the sink at 0, which a key of zeros gives.
        q = torch.cat([q, (-sink / scale)[:, None, None].expand(*q.shape[:-1], 1).to(q.dtype)], -1)
        k, v, key_binding = (pad(x, (0, 0, 0, 1)) for x in (pad(k, (0, 1), value=1.0), v, key_binding))
        allowed = None if allowed is None else pad(allowed, (0, 1), value=True)

    (_, heads, queries, dim), (_, _, keys, value), (_, count, entities, _) = q.shape, v.shape, relations.shape
    call = Call(heads, queries, keys, dim, value, entities, count, *_arithmetic(q), allowed is not None, causal)
    form = _form(call) if q.dtype is query_binding.dtype is key_binding.dtype or not q.is_cpu else Form.FOLDED
    if form is Form.TILED and not can_tile(q, k, v, query_binding, key_binding, relations, strength):
        form = _ranked(call)[1]

    # The sum over relations comes first if that leaves fewer matrices to multiply, and otherwise as late as it can.
    mix_first = heads <= count
    reach = matmul(query_binding.unsqueeze(1), _mix(strength, relations) if mix_first else relations)
    if form is Form.EXPLICIT:
        bias = matmul(reach.flatten(1, 2), key_binding.mT, torch.bmm).view(*reach.shape[:3], keys)
        allowed = _earlier(q, k) if causal else allowed
        return _explicit(q, k, v, bias if mix_first else _mix(strength, bias), allowed, scale, factor)
    reach = reach if mix_first else _mix(strength, reach)
    if form is Form.FOLDED:
        return _folded(q, k, v, reach, key_binding, allowed, scale, factor, call)
    q, reach = (q * scale, reach) if factor is None else (q * (scale * factor).to(q.dtype), reach * factor.to(q.dtype))
    return tiled_attention(q, k, reach, key_binding, v, allowed, causal=causal, holds=call.holds_logits)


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
    causal: bool = False,
) -> tuple[Float[Tensor, "batch head query value"], Float[Tensor, "batch head query key"]]:
    """`structural_attention` as the formula reads, with the same arguments, in memory quadratic in the tokens.

    Returns the output and the attention weights. A row of weights falls short of 1 by the sink's share.
    """
    allowed = _checked(q, k, v, query_binding, key_binding, relations, strength, allowed, hard, threshold, reads, sink)
    bias = relation_bias(query_binding, relations, key_binding)
    masks: dict[str, Any] = {"allowed": allowed, "hard": hard, "threshold": threshold, "reads": reads}
    masks["causal"] = causal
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
    causal: bool = False,
    offset: Tensor | None = None,
) -> Float[Tensor, "batch head query key"]:
    """The weights of `reference_attention`, given the `relation_bias`. Any `offset` is added to the logits."""
    reads = torch.ones_like(strength, dtype=torch.bool) if reads is None else reads
    logits = q @ k.mT / math.sqrt(q.shape[-1])
    logits = logits if offset is None else logits + offset
    logits = logits + einsum((strength * reads).to(bias.dtype), bias, "h r, b r q k -> b h q k")

    readable = torch.ones_like(logits, dtype=torch.bool) if allowed is None else allowed.expand_as(logits)
    if causal:
        readable = readable & _earlier(q, k)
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


def _arithmetic(q: Tensor) -> tuple[str, int]:
    """The type of the device, and the bytes of a number in its matrix products."""
    if not (q.is_cpu or q.is_cuda):
        return q.device.type, q.itemsize
    device = "cpu" if q.is_cpu else "cuda"
    return device, 2 if q.itemsize == 4 and torch.is_autocast_enabled(device) else q.itemsize


def _form(call: Call) -> Form:
    """The cheapest that can run. A compiled graph serves every size, so it takes the one whose memory is linear."""
    if torch.compiler.is_compiling():
        return Form.FOLDED
    ranked = _ranked(call)
    if ranked[0] is not Form.EXPLICIT and Form.EXPLICIT in ranked and is_transformed():
        return Form.EXPLICIT  # It alone has a forward-mode derivative.
    return ranked[0]


@lru_cache(maxsize=1024)
def _ranked(call: Call) -> list[Form]:
    found = costs(call)
    return sorted(found, key=found.__getitem__)


def _earlier(q: Tensor, k: Tensor) -> Bool[Tensor, "1 1 query key"]:
    """The causal mask."""
    return q.new_ones(1, 1, q.shape[2], k.shape[2], dtype=torch.bool).tril()


def _readable(q: Tensor, k: Tensor, allowed: Tensor | None, causal: bool) -> Tensor:
    """How many keys each query can read, with four axes."""
    if allowed is not None:
        return allowed.sum(-1, keepdim=True)
    if causal:
        return torch.arange(1, q.shape[2] + 1, device=q.device).clamp(max=k.shape[2]).view(1, 1, -1, 1)
    return torch.full((1, 1, 1, 1), k.shape[2], device=q.device)


def _explicit(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor, allowed: Tensor | None, scale: float, factor: Tensor | None
) -> Tensor:
    """softmax(factor · (scale · q kᵀ + bias)) v, for a bias `[batch, head, query, key]` and one factor a row."""
    bias = bias if bias.dtype is q.dtype else bias.to(q.dtype)
    # Scaling takes a pass over the logits or over the queries: whichever are fewer.
    logits = bias.add(q @ k.mT, alpha=scale) if k.shape[2] <= 2 * q.shape[3] else bias + (q * scale) @ k.mT
    if factor is not None:
        logits = logits * factor.to(logits.dtype)
    if allowed is None:
        return logits.softmax(-1) @ v
    # Adding is several times faster than filling. A row with no key then reads every key, and is zeroed.
    logits = logits.add(~allowed, alpha=torch.finfo(logits.dtype).min / 2)
    return (logits.softmax(-1) @ v) * allowed.any(-1, keepdim=True)


def _folded(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    reach: Tensor,
    key_binding: Tensor,
    allowed: Tensor | None,
    scale: float,
    factor: Tensor | None,
    call: Call,
) -> Tensor:
    """The same for the bias `reach @ key_bindingᵀ`, whose factors become more channels of `q` and `k`."""
    q = torch.cat([q, (reach / scale).to(q.dtype)], -1)  # The kernel scales the bias too.
    k = torch.cat([k, key_binding.unsqueeze(1).expand(-1, k.shape[1], -1, -1).to(k.dtype)], -1)
    if factor is not None:
        q = q * factor.to(q.dtype)
    width, value = folded_widths(call)
    padded = zip((q, k, v), (width, width, value), strict=True)
    q, k, v = (x if x.shape[-1] == size else pad(x, (0, size - x.shape[-1])) for x, size in padded)
    # Kernels differ on a row with no key, so such a row reads every key and is then zeroed.
    empty = None if allowed is None else ~allowed.any(-1, keepdim=True)
    mask = None if allowed is None or empty is None else allowed | empty
    with without_cudnn_attention(q.device):
        out = scaled_dot_product_attention(q, k, v, mask, is_causal=call.causal, scale=scale)[..., : call.value]
    return out if empty is None else out.masked_fill(empty, 0)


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
