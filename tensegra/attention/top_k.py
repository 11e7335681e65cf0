"""The largest entries of a softmax whose logits are too many to hold at once."""

from collections.abc import Iterator
from typing import Any

import torch
from jaxtyping import Float, Int64
from torch import Tensor
from torch.nn.functional import pad

from tensegra.attention.shapes import check_first_order

# About this many logits exist at a time, unless one row of each episode is more.
CHUNK_LOGITS = 2**20


def softmax_top_k(
    rows: Float[Tensor, "batch row width"],
    columns: Float[Tensor, "batch width column"],
    offset: Float[Tensor, "batch 1 column"],
    k: int,
) -> tuple[Float[Tensor, "batch row k"], Int64[Tensor, "batch row k"]]:
    """`softmax(offset + rows @ columns).topk(k)`, padded with zeros if there are fewer than `k` columns."""
    exact = torch.promote_types(offset.dtype, torch.float32)
    found = min(k, columns.shape[2])
    operands = rows.to(exact), columns.to(exact), offset.to(exact)
    weight, index = _SoftmaxTopK.apply(*operands, found)  # type: ignore[no-untyped-call]
    return pad(weight.to(offset.dtype), (0, k - found)), pad(index, (0, k - found))


class _SoftmaxTopK(torch.autograd.Function):
    """Both passes recompute the logits a chunk at a time, in one buffer.

    Checkpointing each chunk would be shorter, but the small results that it keeps between large temporaries fragment
    the CPU heap until the process is as large as if every logit had been kept.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, columns: Tensor, offset: Tensor, k: int) -> tuple[Tensor, Tensor]:
        weight = rows.new_empty(*rows.shape[:2], k)
        index = torch.empty_like(weight, dtype=torch.long)
        for chunk, probability in _probabilities(rows, columns, offset):
            weight[:, chunk], index[:, chunk] = probability.topk(k)
        ctx.save_for_backward(rows, columns, offset, weight, index)
        ctx.mark_non_differentiable(index)
        return weight, index

    @staticmethod
    def backward(ctx: Any, d_weight: Tensor, _: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        check_first_order("top_k", "use dense bindings")
        rows, columns, offset, weight, index = ctx.saved_tensors
        d_rows, d_columns, d_offset = map(torch.zeros_like, (rows, columns, offset))
        pull = d_weight * weight
        for chunk, probability in _probabilities(rows, columns, offset):
            # ∂p_i / ∂logit_j = p_i (δ_ij - p_j)
            d_logits = probability.mul_(-pull[:, chunk].sum(-1, keepdim=True))
            d_logits.scatter_add_(-1, index[:, chunk], pull[:, chunk])
            d_rows[:, chunk] = d_logits @ columns.mT
            d_columns.baddbmm_(rows[:, chunk].mT, d_logits)
            d_offset += d_logits.sum(1, keepdim=True)
        return d_rows, d_columns, d_offset, None


def _probabilities(rows: Tensor, columns: Tensor, offset: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Each chunk of rows with its softmax, which the next chunk overwrites."""
    batch, count, _ = rows.shape
    step = max(1, min(count, CHUNK_LOGITS // max(1, offset.numel())))
    buffer = rows.new_empty(step * offset.numel())
    for start in range(0, count, step):
        size = min(step, count - start)
        chunk = slice(start, start + size)
        logits = buffer[: size * offset.numel()].view(batch, size, columns.shape[2])
        torch.baddbmm(offset, rows[:, chunk], columns, out=logits)
        logits.sub_(logits.amax(-1, keepdim=True)).exp_()
        yield chunk, logits.div_(logits.sum(-1, keepdim=True))
