"""The tiled form of `structural_attention`, for float32 on the CPU: fused attention whose logits have two products.

PyTorch's fused kernel there wants values as wide as the folded queries, which wastes up to three products of seven.
This one takes q kᵀ and the bias's factors apart, with any strides, and is compiled once for all sizes.
"""

from itertools import compress
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import pad

from tensegra.attention.forms import TILE_KEYS
from tensegra.attention.products import by_rows, can_multiply
from tensegra.transforms import has_memory

_INPUTS = ("q", "k", "reach", "key_binding", "v")


def can_tile(*tensors: Tensor) -> bool:
    """Where our products can run, unless the caller has switched fused attention off."""
    return torch.backends.cuda.flash_sdp_enabled() and can_multiply(*tensors)


def tiled_attention(
    q: Float[Tensor, "batch head query dim"],
    k: Float[Tensor, "batch head key dim"],
    reach: Float[Tensor, "batch head query entity"],
    key_binding: Float[Tensor, "batch key entity"],
    v: Float[Tensor, "batch head key value"],
    allowed: Bool[Tensor, "#batch #head #query key"] | None,
    *,
    causal: bool,
    holds: bool,
) -> Float[Tensor, "batch head query value"]:
    """softmax(q kᵀ + reach P_kᵀ) v, and zeros for a row with no key. No size may be 0.

    With `holds`, the logits are kept for the backward pass, which otherwise computes them again.
    """
    inputs = [by_rows(x) for x in (q, k, reach, key_binding, v)]
    inputs[3] = inputs[3][:, None].expand(*k.shape[:3], -1)
    allowed = q.new_ones(1, 1, 1, k.shape[2], dtype=torch.bool) if allowed is None else allowed
    holds = holds and torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
    out: Tensor = TiledAttention.apply(*inputs, allowed, causal, holds)  # type: ignore[no-untyped-call]
    return out


class TiledAttention(torch.autograd.Function):
    """`tiled_attention`, with the keys' bindings repeated for each head."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        from tensegra.attention import tile_kernel

        *inputs, allowed, ctx.causal, holds = arguments
        (*rows, _), (*_, keys, value), new = inputs[0].shape, inputs[4].shape, inputs[0].new_empty
        allowed = pad(allowed, (0, -keys % TILE_KEYS)).contiguous().expand(*rows, -1)
        out: Tensor = new(*rows, value).zero_()
        softmax = new(*rows, 2).zero_()
        softmax[..., 0] = torch.finfo(out.dtype).min
        held = new(*rows[:2], -(-keys // TILE_KEYS) * holds, rows[2], TILE_KEYS)
        ctx.save_for_backward(*(saved := (*inputs, allowed, out, softmax, held)))
        _launch(tile_kernel.forward, saved, _parts(out), causal=ctx.causal)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        from tensegra.attention import tile_kernel

        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad[: len(_INPUTS)]
        inputs, (allowed, out, *_) = saved[: len(_INPUTS)], saved[len(_INPUTS) :]
        if torch.is_grad_enabled() or not has_memory(upstream):
            return *_plain_gradients(inputs, wanted, upstream, allowed, ctx.causal), None, None, None
        parts, found = _parts(out), {}
        for name, x, want in zip(_INPUTS, inputs, wanted, strict=True):
            by_part = () if name in ("q", "reach") else (parts,)
            found[f"d_{name}"] = x.new_zeros(*x.shape[:2], *by_part, x.shape[2], x.shape[3] * want)
        means = (upstream * out).sum(-1)  # Of each row's gradients, under its weights. Autocast would round `vecdot`.
        _launch(tile_kernel.backward, saved, parts, causal=ctx.causal, upstream=by_rows(upstream), means=means, **found)
        summed = (x if x.ndim == 4 else x.sum(2) if parts > 1 else x[:, :, 0] for x in found.values())
        return *(x if want else None for x, want in zip(summed, wanted, strict=True)), None, None, None


def _parts(out: Tensor) -> int:
    """Into how many each head's queries are cut, so that fewer heads than threads still keep them all busy."""
    batch, heads, queries, _ = out.shape
    return max(1, min(torch.get_num_threads() // (batch * heads), queries // TILE_KEYS))


def _launch(kernel: Any, saved: tuple[Tensor, ...], parts: int, **others: Any) -> None:
    from tensegra.jit.compiler import launch_strided

    named = dict(zip((*_INPUTS, "allowed", "out", "softmax", "held"), saved, strict=True))
    batch, heads, queries, _ = named["q"].shape
    bounds = torch.tensor([part * queries // parts for part in range(parts + 1)], device="cpu")
    launch_strided(kernel, batch * heads * parts, batch * heads * parts, bounds=bounds, **named, **others)


def _plain_gradients(
    inputs: tuple[Tensor, ...], wanted: tuple[bool, ...], upstream: Tensor, allowed: Tensor, causal: bool
) -> list[Tensor | None]:
    """For a second derivative or a batch of gradients: by autograd, through all the logits at once."""
    with torch.enable_grad():
        q, k, reach, key_binding, v = views = [x.view_as(x) for x in inputs]  # Two may be one tensor.
        allowed = allowed[..., : k.shape[2]].tril() if causal else allowed[..., : k.shape[2]]
        logits = (q @ k.mT + reach @ key_binding.mT).masked_fill(~allowed, torch.finfo(q.dtype).min / 2)
        out = (logits.softmax(-1) * allowed) @ v
    found = iter(torch.autograd.grad(out, [*compress(views, wanted)], upstream, create_graph=torch.is_grad_enabled()))
    return [next(found) if want else None for want in wanted]
