"""`matmul` and `Linear`, which are torch's, but for large float32 products on AMD's processors with AVX-512.

MKL, behind `torch.mm`, leaves those instructions unused there, and our kernel, `tensegra.jit.products`, is up to twice
as fast. Given the same instructions MKL is level or faster, so elsewhere it serves. The two agree to rounding.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability
from torch.nn.functional import linear

from tensegra.transforms import has_memory, is_eager

# Fewer multiply-adds than this do not repay the call from Python.
_LEAST_WORK = 2**23
# The kernel copies no operand into a better layout, and so slows once two of a product's three sizes pass this.
_WIDEST = 768
# It shares out rows alone, and each thread needs a few tiles of them.
_LEAST_ROWS = 24
# With this many times more rows than the weights have, one pass for all gradients beats a product for each.
_TALL = 16
_HAS_VECTORS = get_cpu_capability() in ("AVX2", "AVX512")


def can_multiply(*tensors: Tensor) -> bool:
    """Whether our kernels may read these: plain float32, with AVX2, and under no compiler, autocast or transform."""
    if not _HAS_VECTORS or not is_eager() or torch.is_autocast_enabled("cpu"):
        return False
    plain = (Tensor, nn.Parameter)
    floats = all(type(x) in plain and x.is_cpu and x.dtype is torch.float32 for x in tensors)
    return floats and all(has_memory(x) and not x.is_neg() for x in tensors)


def matmul(left: Tensor, right: Tensor, plain: Callable[[Tensor, Tensor], Tensor] = torch.matmul) -> Tensor:
    """`left @ right`, for tensors of two to four axes. `plain` serves where the kernel does not."""
    if _may_gain(left, right) and _gains(left.shape, right.shape) and can_multiply(left, right):
        return _product(left, right, None)
    return plain(left, right)


class Linear(nn.Linear):
    """`torch.nn.Linear`, with the same parameters, by the kernel where that gains."""

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if type(input) is Tensor and _may_gain(input, weight) and not input.is_nested:
            (*rows, width), given = input.shape, (input, weight) if bias is None else (input, weight, bias)
            if _gains((math.prod(rows), width), weight.shape[::-1]) and can_multiply(*given):
                return _product(input.reshape(-1, width), weight.T, bias).view(*rows, -1)
        return linear(input, weight, bias)


def by_rows(x: Tensor) -> Tensor:
    """The same, with the numbers of each row adjacent."""
    return x if x.stride(-1) == 1 else x.contiguous()


def _may_gain(left: Tensor, right: Tensor) -> bool:
    """A test that costs small products next to nothing. A compiled graph must not depend on sizes here."""
    return not torch.compiler.is_compiling() and left.numel() * right.numel() >= _LEAST_WORK


def _gains(left: Sequence[int], right: Sequence[int]) -> bool:
    """Whether the kernel is the faster for these shapes."""
    (*_, rows, depth), columns = left, right[-1]
    work = max(math.prod(left) * columns, math.prod(right) * rows)
    if work < _LEAST_WORK or depth != right[-2] or sorted((rows, depth, columns))[1] > _WIDEST:
        return False
    return work >= _LEAST_ROWS * torch.get_num_threads() * depth * columns and _outruns_blas()


@cache
def _outruns_blas() -> bool:
    wide = get_cpu_capability() == "AVX512" and torch.backends.mkl.is_available()
    return bool(wide and torch.cpu.get_capabilities()["sse4a"])  # No processor of Intel's has this extension.


def _product(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    """`left @ right + bias`, by the kernel."""
    if torch.is_grad_enabled():
        return cast(Tensor, _Product.apply(left, right, bias))  # type: ignore[no-untyped-call]
    from tensegra.jit import compiler, products

    rows, columns, right, kernel = left.shape[-2], right.shape[-1], by_rows(right), products.product
    start = left.new_empty(0, columns) if bias is None else by_rows(bias.expand(columns)).expand(rows, columns)
    if left.ndim == right.ndim == 2:
        out = result = left.new_empty(rows, columns)
    else:
        batch = torch.broadcast_tensors(left[..., :1, :1], right[..., :1, :1])[0].shape[:-2]
        result, kernel = left.new_empty(*batch, rows, columns), products.batched
        out, left, right = (x.expand(*(1, *batch)[-2:], -1, -1) for x in (result, left, right))
    compiler.launch_strided(
        kernel, out.numel() // columns, compiler.threads(), out=out, left=left, right=right, start=start
    )
    return result


def _gradients(left: Tensor, right: Tensor, upstream: Tensor, has_bias: bool) -> tuple[Tensor, Tensor, Tensor | None]:
    """A layer's three, while each block of `upstream` is in the cache. Threads share its rows, which are many."""
    from tensegra.jit import compiler, products

    (rows, depth), columns, parts = left.shape, right.shape[1], compiler.threads()
    d_left, d_right = left.new_empty(rows, depth), left.new_zeros(parts, depth + has_bias, columns)
    x = {"left": left, "transposed": by_rows(right.T), "upstream": by_rows(upstream), "ones": left.new_ones(rows, 1)}
    compiler.launch_strided(products.gradients, parts, parts, d_left=d_left, d_right=d_right, **x)
    d_right = d_right.sum(0)
    return d_left, d_right[:depth], d_right[depth] if has_bias else None


class _Product(torch.autograd.Function):
    """Its gradients are products too, so it has derivatives of every order."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(left if ctx.needs_input_grad[1] else None, right if ctx.needs_input_grad[0] else None)
        ctx.transposed = right.stride(-1) != 1
        return _product(left, right, bias)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        """Autograd sums each gradient over the axes that were broadcast."""
        (left, right), wanted = ctx.saved_tensors, ctx.needs_input_grad
        d_left: Tensor | None
        d_right: Tensor | None
        tall = wanted[0] and wanted[1] and upstream.ndim == 2 and len(left) >= _TALL * max(right.shape)
        if tall and not torch.is_grad_enabled() and can_multiply(upstream):
            d_left, d_right, d_bias = _gradients(left, right, upstream, wanted[2])
        else:
            d_left = matmul(upstream, right.mT) if wanted[0] else None
            d_right = matmul(left.mT, upstream) if wanted[1] else None
            d_bias = upstream if wanted[2] else None
        if d_right is not None and d_right.ndim == 2 and ctx.transposed:
            d_right = d_right.T.contiguous().T  # A weight's gradient is contiguous, as torch's is.
        return d_left, d_right, d_bias
