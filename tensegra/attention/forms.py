"""Biased attention in each of the forms that `costs` chooses among. All give the same values and gradients."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from tensegra.attention.costs import Form, cheapest
from tensegra.attention.tiled import Tiled, has_kernel
from tensegra.batches import may_be_transformed

# `Tiled` takes one head at a time, which many threads share less well than they do PyTorch's kernel.
MOST_TILED_THREADS = 4
_BARRED = torch.finfo(torch.float32).min / 2


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    query_binding: Tensor,
    key_binding: Tensor,
    relations: Tensor,
    strength: Tensor,
    allowed: Tensor | None,
    scale: float,
    factor: Tensor | None,
) -> Tensor:
    """softmax(scale · q kᵀ + factor · bias) v. `allowed` has four axes, and `factor` is one number a row."""
    (batch, heads, queries, dim), keys, (_, count, entities, _) = q.shape, k.shape[2], relations.shape
    form, early = Form.FOLDED, True
    if _is_plain(q, query_binding, key_binding) and batch * heads * queries * keys * count * entities:
        inputs = q, k, v, query_binding, key_binding, relations, strength
        learning = torch.is_grad_enabled() and any([x.requires_grad for x in inputs])  # noqa: C419 (a list is faster)
        form, early = cheapest(batch, heads, queries, keys, dim, entities, count, learning, allowed is not None)
    shared = form is Form.BY_RELATION and factor is None
    folded = form is Form.FOLDED or form is Form.TILED
    if folded:
        strength = strength / scale  # The kernel scales the bias too.

    reach = query_binding.unsqueeze(1) @ (_mix(strength, relations) if early else relations)
    if not (early or shared):
        reach = _mix(strength, reach)
    if factor is not None:
        reach = reach * factor.to(reach.dtype)
    if folded:
        q = torch.cat([q, reach.to(q.dtype)], -1)
        k = torch.cat([k, key_binding.unsqueeze(1).expand(-1, heads, -1, -1).to(k.dtype)], -1)
        tiled = form is Form.TILED and v.shape[-1] < q.shape[-1] and torch.get_num_threads() <= MOST_TILED_THREADS
        return _without_empty_rows(partial(_tiled if tiled and has_kernel() else _folded, q, k, v, scale), allowed)

    bias = torch.bmm(reach.flatten(1, 2), key_binding.mT)
    if shared:
        bias = _mix(strength, bias.view(batch, count, queries, keys))
    if form is Form.MASKED:
        bias = bias.view(batch, heads, queries, keys)
        # On the CPU the kernel itself gives zeros for a row with no key.
        mask = bias if allowed is None else bias.masked_fill_(~allowed, -math.inf)
        return scaled_dot_product_attention(q, k, v, mask, scale=scale)
    bias, q, k = bias.view(-1, queries, keys), q.flatten(0, 1), k.flatten(0, 1).mT
    # The backward pass scales the gradient of the logits, or those of q and k: whichever is smaller.
    logits = bias.add(torch.bmm(q, k), alpha=scale) if keys <= 2 * dim else torch.baddbmm(bias, q, k, alpha=scale)
    if allowed is None:
        return torch.bmm(logits.softmax(-1), v.flatten(0, 1)).view(batch, heads, queries, v.shape[-1])
    # Adding is several times faster than filling. A row with no key then reads every key, and is zeroed.
    weights = logits.view(batch, heads, queries, keys).add(~allowed, alpha=_BARRED).softmax(-1)
    some = allowed.any(-1, keepdim=True)
    return (weights * some) @ v if keys < v.shape[-1] else (weights @ v) * some


def _is_plain(q: Tensor, query_binding: Tensor, key_binding: Tensor) -> bool:
    """The rule's prices are those of an eager CPU in full precision. Everything else is folded."""
    if not (q.is_cpu and q.dtype is query_binding.dtype is key_binding.dtype and q.dtype.itemsize >= 4):
        return False
    return not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu") or may_be_transformed())


def _mix(strength: Tensor, each: Tensor) -> Tensor:
    """`[batch, relation, i, j]` to `[batch, head, i, j]`."""
    batch, relations, height, width = each.shape
    if relations == 1:
        return each * strength.unsqueeze(-1)
    return torch.bmm(strength.expand(batch, -1, -1), each.flatten(2)).view(batch, strength.shape[0], height, width)


def _bar(allowed: Tensor, like: Tensor) -> Tensor:
    """A mask to add. That is several times faster than `masked_fill`, and free in the backward pass."""
    return torch.where(allowed, like.new_zeros(()), -math.inf)


def _without_empty_rows(kernel: Callable[[Tensor | None], Tensor], allowed: Tensor | None) -> Tensor:
    if allowed is None:
        return kernel(None)
    # Kernels differ on a row with no key, so such a row reads every key and is then zeroed.
    empty = ~allowed.any(-1, keepdim=True)
    return kernel(allowed | empty).masked_fill(empty, 0)


def _folded(q: Tensor, k: Tensor, v: Tensor, scale: float, allowed: Tensor | None) -> Tensor:
    # The fused kernels want one width for all three (CPU), and a multiple of 8 (CUDA).
    width, value = 8 * math.ceil(max(q.shape[-1], v.shape[-1]) / 8), v.shape[-1]
    q, k, v = (x if x.shape[-1] == width else pad(x, (0, width - x.shape[-1])) for x in (q, k, v))
    return scaled_dot_product_attention(q, k, v, allowed, scale=scale)[..., :value]


def _tiled(q: Tensor, k: Tensor, v: Tensor, scale: float, allowed: Tensor | None) -> Tensor:
    out: Tensor = Tiled.apply(q, k, v, scale, None if allowed is None else _bar(allowed, q))  # type: ignore[no-untyped-call]
    return out
