"""The tiled form of `structural_attention`, for float32 on the CPU.

PyTorch's fused kernel there wants values as wide as the folded queries, which wastes up to three products of seven. So
this takes a tile of one head's queries at a time, while its logits are in the cache. The products are oneDNN's, which
uses AVX-512 on any processor that has it; MKL, behind `torch.mm`, runs at half that speed on AMD's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from tensegra.transforms import has_memory, is_transformed

# oneDNN lays out the keys afresh for each tile, which smaller tiles do not repay.
TILE_LOGITS, MIN_ROWS = 2**19, 128


def can_tile() -> bool:
    """Not under a transform, nor when the caller has switched oneDNN or fused attention off."""
    enabled = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return bool(enabled) and torch.backends.cuda.flash_sdp_enabled() and not is_transformed()


@dataclass(frozen=True)
class Tiling:
    """What has no gradient. `allowed` and `factor` have four axes, and broadcast to the logits."""

    scale: float
    factor: Tensor | None
    allowed: Tensor | None
    causal: bool
    holds: bool
    """Keep the weights for the backward pass, which otherwise computes them again."""

    def tiles(self, queries: int, keys: int) -> Iterator[tuple[slice, slice]]:
        """Each tile's queries, and the keys that they may read. Weights that are held anyway need no small tiles."""
        rows = queries if self.holds else max(MIN_ROWS, TILE_LOGITS // keys)
        rows = min(rows, max(MIN_ROWS, keys // 4)) if self.causal else rows
        for start in range(0, queries, rows):
            yield slice(start, start + rows), slice(min(start + rows, queries) if self.causal else keys)

    def weights(self, q: Tensor, k: Tensor, at: tuple[int, ...], rows: slice, keys: slice) -> Tensor:
        """Of one tile, from one head's folded queries and keys. A row with no key reads them all."""
        logits, masked = _times(q[rows], k[keys].T), torch.finfo(q.dtype).min / 2
        if self.allowed is not None:
            allowed = _of_head(self.allowed, at)
            logits.add_(~(allowed if len(allowed) == 1 else allowed[rows]), alpha=masked)
        if self.causal:
            diagonal = logits[:, rows]
            diagonal += torch.full_like(diagonal, masked).triu_(1)
        return torch.softmax(logits, -1, out=logits)  # In place, since new pages cost as much as the softmax.


class TiledAttention(torch.autograd.Function):
    """softmax(factor · (scale · q kᵀ + P_q M P_kᵀ)) v, where M is `[batch or 1, head, entity, entity]`."""

    @staticmethod
    def forward(ctx: Any, tiling: Tiling, *inputs: Tensor) -> Tensor:
        q, k, v, query_binding, mixed, key_binding = inputs
        out, held, trains = v.new_empty(*q.shape[:3], v.shape[3]), [], any(ctx.needs_input_grad)
        for at in product(*map(range, q.shape[:2])):
            queries = torch.cat([q[at] * tiling.scale, _times(query_binding[at[0]], _of_head(mixed, at))], 1)
            if tiling.factor is not None:
                queries *= _of_head(tiling.factor, at)
            keys, values = torch.cat([k[at], key_binding[at[0]]], 1), v[at].contiguous()
            held += [queries] * trains
            for rows, read in tiling.tiles(len(queries), len(keys)):
                weights = tiling.weights(queries, keys, at, rows, read)
                out[at][rows] = _times(weights, values[read])
                held += [weights] * (trains and tiling.holds)
                del weights
        ctx.tiling = tiling
        ctx.save_for_backward(*inputs, out, *held)
        return out

    @staticmethod
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor | None, ...]:
        tiling, saved, needs = ctx.tiling, ctx.saved_tensors, ctx.needs_input_grad[1:]
        inputs, out, held = saved[:6], saved[6], iter(saved[7:])
        if (graph := torch.is_grad_enabled()) or not has_memory(pull):
            return None, *_plain_gradients(tiling, inputs, needs, pull, graph)
        (q, k, v, query_binding, mixed, key_binding), dim = inputs, inputs[0].shape[3]
        grads: list[Any] = [torch.zeros_like(x) if need else None for x, need in zip(inputs, needs, strict=True)]
        to_q, to_k, to_v, to_query_binding, to_mixed, to_key_binding = grads
        for at in product(*map(range, q.shape[:2])):
            queries, keys, values = next(held), torch.cat([k[at], key_binding[at[0]]], 1), v[at].contiguous()
            # The gradients of keys and values are summed transposed, so that no tile of logits need be.
            on_keys = keys.new_zeros(dim if to_key_binding is None else keys.shape[1], len(keys))
            on_queries, on_values = torch.empty_like(queries), values.new_zeros(values.T.shape)
            means = (pull[at] * out[at]).sum(1, keepdim=True)  # Of each row's gradients, under its weights.
            for rows, read in tiling.tiles(len(queries), len(keys)):
                weights = next(held) if tiling.holds else tiling.weights(queries, keys, at, rows, read)
                on_logits = _times(pull[at][rows], values[read].T).sub_(means[rows]).mul_(weights)
                on_queries[rows] = _times(on_logits, keys[read])
                if to_v is not None:
                    on_values[:, read] += _times(pull[at][rows].T, weights)
                if to_k is not None or to_key_binding is not None:
                    on_keys[:, read] += _times(queries[rows, : len(on_keys)].T, on_logits)
                del weights, on_logits  # The next tile takes their memory.
            if tiling.factor is not None:
                on_queries *= _of_head(tiling.factor, at)
            on_reach = on_queries[:, dim:].contiguous()
            if to_q is not None:
                to_q[at] = on_queries[:, :dim] * tiling.scale
            if to_k is not None:
                to_k[at] = on_keys[:dim].T
            if to_v is not None:
                to_v[at] = on_values.T
            if to_query_binding is not None:
                to_query_binding[at[0]] += _times(on_reach, _of_head(mixed, at).T)
            if to_mixed is not None:
                _of_head(to_mixed, at).add_(_times(query_binding[at[0]].T, on_reach))
            if to_key_binding is not None:
                to_key_binding[at[0]] += on_keys[dim:].T
        return None, *grads


@torch.enable_grad()
def _plain_gradients(
    tiling: Tiling, inputs: tuple[Tensor, ...], needs: tuple[bool, ...], pull: Tensor, graph: bool
) -> list[Tensor | None]:
    """For a second derivative or a batch of gradients: by autograd, through all the logits at once."""
    q, k, v, query_binding, mixed, key_binding = views = [x.view_as(x) for x in inputs]  # Two may be one tensor.
    logits = tiling.scale * q @ k.mT + query_binding[:, None] @ mixed @ key_binding[:, None].mT
    logits = logits if tiling.factor is None else logits * tiling.factor
    allowed = torch.ones_like(logits, dtype=torch.bool).tril() if tiling.causal else tiling.allowed
    logits = logits if allowed is None else logits.masked_fill(~allowed, torch.finfo(q.dtype).min / 2)
    wanted = list(compress(views, needs))
    found = iter(torch.autograd.grad(logits.softmax(-1) @ v, wanted, pull, create_graph=graph))
    return [next(found) if need else None for need in needs]


def _of_head(x: Tensor, at: tuple[int, ...]) -> Tensor:
    """`x[at]`, where an axis of size 1 serves every item or head."""
    return x[at[0] % x.shape[0], at[1] % x.shape[1]]


def _times(left: Tensor, right: Tensor) -> Tensor:
    """The matrix product, by oneDNN. torch's only public way there is a layout of its own, which takes two copies."""
    return linear(left.contiguous().to_mkldnn(), right.T.contiguous()).to_dense()
