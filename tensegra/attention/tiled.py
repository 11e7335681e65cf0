"""Fused attention on the CPU for keys that are wider than values, with a backward pass of our own.

The CPU's kernel wants one width, so a bias folded into the keys pads the values too. The backward pass here is the same
algorithm, in tiles of logits that stay in the cache, with no product wider than it must be.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from tensegra.attention.shapes import check_first_order

TILE_QUERIES = 256
TILE_KEYS = 512
# Logits are kept in bits, since exp2 is faster than exp.
BITS = 1 / math.log(2)
# The private kernel behind `scaled_dot_product_attention`, which also gives each row's log-sum-exp.
KERNEL = "_scaled_dot_product_flash_attention_for_cpu"


def has_kernel() -> bool:
    """Whether this torch has the kernel, and `sdpa_kernel` allows it. The switch for CUDA is the CPU's too."""
    return hasattr(torch.ops.aten, KERNEL) and torch.backends.cuda.flash_sdp_enabled()


class Tiled(torch.autograd.Function):
    """softmax(scale · q kᵀ + bar) v for `[batch, head, token, width]`. Every row of `bar` must leave some key."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, scale: float, bar: Tensor | None) -> Tensor:
        kernel = getattr(torch.ops.aten, KERNEL)
        q, k, wide = (x.contiguous() for x in (q, k, pad(v, (0, q.shape[-1] - v.shape[-1]))))
        padded, normaliser = kernel(q, k, wide, attn_mask=bar, scale=scale)
        out: Tensor = padded[..., : v.shape[-1]].contiguous()
        ctx.scale = scale
        ctx.save_for_backward(q, k, v, bar, out, normaliser)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        check_first_order("structural_attention", "call it under sdpa_kernel(SDPBackend.MATH)")
        q, k, v, bar, out, normaliser = ctx.saved_tensors
        d_q, d_k, d_v = q.new_zeros(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)
        buffer, spare = q.new_empty(0), q.new_empty(0)
        bar = None if bar is None else bar.expand(*q.shape[:3], -1)
        for head in product(*map(range, q.shape[:2])):
            pull = d_out[head].contiguous()
            columns = (
                q[head],
                pull,
                BITS * normaliser[head][:, None],
                (pull * out[head]).sum(-1, keepdim=True),
                d_q[head],
            )
            tiles = list(zip(_runs(pull, TILE_QUERIES), *(x.split(TILE_QUERIES) for x in columns), strict=True))
            for keys in _runs(k[head], TILE_KEYS):
                key, value = k[head][keys], v[head][keys]
                in_bits = BITS * ctx.scale * key.T
                # Summed transposed, since a product is slower when its large factor is.
                d_key, d_value = key.new_zeros(key.T.shape), value.new_zeros(value.T.shape)
                for queries, query, d_result, log_total, mean, d_query in tiles:
                    logits = torch.mm(query, in_bits, out=buffer.resize_(len(query), len(key)))
                    if bar is not None:
                        logits += bar[head][queries, keys]
                    weights = logits.sub_(log_total).exp2_()
                    d_logits = torch.mm(d_result, value.T, out=spare.resize_as_(weights)).sub_(mean).mul_(weights)
                    d_value.addmm_(d_result.T, weights)
                    d_query.addmm_(d_logits, key, alpha=ctx.scale)
                    d_key.addmm_(query.T, d_logits, alpha=ctx.scale)
                d_k[head][keys], d_v[head][keys] = d_key.T, d_value.T
        return d_q, d_k, d_v, None, None


def _runs(tokens: Tensor, length: int) -> Iterator[slice]:
    return (slice(start, start + length) for start in range(0, len(tokens), length))
