"""Which form of `structural_attention` costs least, from sizes alone, and what PyTorch's fused kernels accept.

Costs are those of a forward and a backward pass, in the time of one multiply-add of a large matrix product. The CPU's
constants are fitted to `benchmarks/attention.py`. CUDA's are estimates, which no card has checked: `make gpu` times
each form beside the one that is chosen. The kernels' limits are those of torch's `sdp_utils.cpp`.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum
from typing import NamedTuple

import torch
from torch.backends import cuda

MAX_LOGITS_RATIO = 4
"""Logits are held only up to this many times the size of the folded queries or keys, so memory is linear beyond."""

# FlashAttention takes half precision, no mask, and one width of at most 256 for queries, keys and values. Some cards
# cannot train with a width between 192 and 224.
_FLASH_WIDTH, _FLASH_GAP = 256, 192
# The tiled form's time over that of the same products in torch's BLAS, and the cost of its call from Python. The first
# is near 0.5 where that BLAS leaves AVX-512 unused, but is set so that the choice is no loss where it does not.
_TILED_RATE, _TILED_CALL = 0.9, 3e6
TILE_KEYS = 128


class Form(Enum):
    """Ways to compute the same attention, which agree up to rounding."""

    EXPLICIT = "builds the logits"
    FOLDED = "appends the bias's factors to queries and keys, and calls PyTorch's fused attention"
    TILED = "builds the logits a tile at a time, in a fused kernel of our own"


class Call(NamedTuple):
    """All that the choice depends on. The batch multiplies every form's cost alike."""

    heads: int
    queries: int
    keys: int
    dim: int
    value: int
    entities: int
    relations: int
    device: str = "cpu"
    itemsize: int = 4
    """The bytes of a number in the matrix products."""
    masked: bool = False
    causal: bool = False

    @property
    def holds_logits(self) -> bool:
        """Whether memory allows it."""
        return min(self.queries, self.keys) <= MAX_LOGITS_RATIO * (self.dim + self.entities)

    @property
    def flash(self) -> bool:
        """Whether CUDA's FlashAttention takes it folded. If not, the memory-efficient kernel does."""
        fits = max(self.dim + self.entities, self.value) <= _FLASH_WIDTH
        return self.device == "cuda" and self.itemsize == 2 and not self.masked and fits


def folded_widths(call: Call) -> tuple[int, int]:
    """To what the folded queries and keys, and the values, must be padded for a fused kernel to take them.

    Each is a multiple of 8. Only CUDA's memory-efficient kernel lets the two differ, at any width.
    """
    width, value = (-(-size // 8) * 8 for size in (call.dim + call.entities, call.value))
    if call.device == "cuda" and not call.flash:
        return width, value
    width = max(width, value)
    width = _FLASH_WIDTH if call.flash and width > _FLASH_GAP else width
    return width, width


def costs(call: Call) -> dict[Form, float]:
    """The cost of each form that suits the call, for one item of the batch."""
    if call.device not in ("cpu", "cuda") or (call.device == "cpu" and call.itemsize < 4):
        return {Form.FOLDED: 0.0}
    # One pass over an entry of a large tensor, and a multiply-add inside the fused kernel.
    if call.device == "cpu":
        sweep, fused = 8.0, 1.1
    elif call.itemsize == 2:
        sweep, fused = 200.0, 1.5 if call.flash else 3.0
    else:
        sweep, fused = 30.0, 1.0

    heads, entities, shared = call.heads, call.entities, min(call.heads, call.relations)
    logits, width = heads * call.queries * call.keys, call.dim + entities
    read = 0.6 * logits if call.causal else logits
    reach, folding = 3 * call.queries * entities**2, 4 * sweep * heads * (call.queries + call.keys) * width
    # Each product has two more in the backward pass. A form that holds no logits also computes them again.
    wide, value = folded_widths(call)
    found = {}
    if call.holds_logits:
        products = 3 * (call.dim + call.value + entities * shared / heads)
        found[Form.EXPLICIT] = shared * reach + logits * (products + 12 * sweep)
    if call.device == "cpu" or call.itemsize <= 4 or not found:  # CUDA has no fused kernel for float64.
        found[Form.FOLDED] = shared * reach + folding + read * (fused * (4 * wide + 3 * value) + 6 * sweep)
    if call.device == "cpu" and call.itemsize == 4 and logits * entities * call.value:
        products = read * ((3 if call.holds_logits else 4) * width + 3 * call.value)
        whole_tiles = read * (1 + -call.keys % TILE_KEYS / call.keys)
        found[Form.TILED] = shared * reach + _TILED_RATE * products + 6 * sweep * whole_tiles + _TILED_CALL
    return found


def without_cudnn_attention(device: torch.device) -> AbstractContextManager[None]:
    """Keep fused attention from cuDNN, unless the caller has named the kernels with `sdpa_kernel` and left `MATH` out.

    On some cards torch tries cuDNN first in half precision, and cuDNN builds a plan for every new shape. Our batches
    differ in shape from one to the next. The other kernels need no plan.
    """
    return _without_cudnn() if device.type == "cuda" and not torch.compiler.is_compiling() else nullcontext()


@contextmanager
def _without_cudnn() -> Iterator[None]:
    was = cuda.cudnn_sdp_enabled()
    cuda.enable_cudnn_sdp(was and not cuda.math_sdp_enabled())
    try:
        yield
    finally:
        cuda.enable_cudnn_sdp(was)
