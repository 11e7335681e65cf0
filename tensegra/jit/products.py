"""The matrix product in float32, for x86's AVX2 and AVX-512: as a step of another kernel, and as one of its own.

A tile of the result stays in registers while it is summed. Each number of the result is summed in one order, whatever
the rows around it and the threads.
"""

import itertools
from typing import Any

from torch.backends.cpu import get_cpu_capability

from tensegra.jit.compiler import call
from tensegra.jit.control import Code
from tensegra.jit.values import CACHE_LINE, View

# The floats in a register, and the registers across a tile. With its 6 rows, a tile fills 24 of 32, or 12 of 16.
LANES, _ACROSS = (16, 4) if get_cpu_capability() == "AVX512" else (8, 2)
_TILE_ROWS = 6
# A block of the right matrix is this deep and a tile wide, and stays in the cache for this many rows of the left.
_DEPTH, _ROWS = 256, 96
# The registers across each kind of tile, and whether it is clipped. The narrower take the columns that are left over.
_TILES = [*((across, False) for across in (4, 2, 1) if across <= _ACROSS), (1, True)]


def multiply(code: Code, out: View, left: View, right: View, *, add: bool = False) -> None:
    """Write `left @ right` to `out`, or add it. The depth is that of `left`, and must not be 0.

    `left` and `right` may be larger than `out` needs. Along a row of `right` or `out`, numbers must be adjacent.
    """
    call(code, product, out.shape[0] * 0, out.shape[0], out=out, left=left, right=right, start=out if add else out[:0])


def batched(code: Code, first: Any, last: Any, x: Any) -> None:
    """A kernel: `product` for `out`, `left` and `right` with two batch axes. An item is a row of any of them."""
    _, inner, rows, _ = x.out.shape
    for matrix in code.range(first // rows, (last + rows - 1) // rows):
        at = matrix // inner, matrix % inner
        ends = ((item - matrix * rows).at_least(0).at_most(rows) for item in (first, last))
        call(code, product, *ends, out=x.out[at], left=x.left[at], right=x.right[at], start=x.start)


def gradients(code: Code, first: Any, last: Any, x: Any) -> None:
    """A kernel: those of `left @ right + bias`, in one pass over `upstream`. An item is a part of its rows.

    It takes `right` transposed. Each part adds to its own `d_right`, whose last row is the bias's gradient.
    """
    rows, parts, depth = x.left.shape[0], x.d_right.shape[0], x.left.shape[1]
    for part in code.range(first, last):
        end = (part + 1) * rows // parts
        for top in code.range(part * rows // parts, end, _ROWS):
            block = slice(top, (top + _ROWS).at_most(end))
            multiply(code, x.d_left[block], x.upstream[block], x.transposed)
            multiply(code, x.d_right[part, :depth], x.left[block].T, x.upstream[block], add=True)
            multiply(code, x.d_right[part, depth:], x.ones[block].T, x.upstream[block], add=True)


def product(code: Code, first: Any, last: Any, x: Any) -> None:
    """A kernel: these rows of `out = start + left @ right`. A `start` with no rows is 0."""
    columns = x.out.shape[1]
    for deep in code.range(0, x.left.shape[1], _DEPTH):
        depth, start = slice(deep, deep + _DEPTH), x.out.where(deep > 0, x.start)
        for top in code.range(first, last, _ROWS):
            rows, done = slice(top, (top + _ROWS).at_most(last)), 0
            for across, clipped in _TILES:
                lanes = across * LANES
                end = columns if clipped else columns & -lanes
                for at in code.range(done, end, lanes):
                    out, left, right = x.out[rows, at:], x.left[rows, depth], x.right[depth, at:]
                    for row in code.range(0, out.shape[0], _TILE_ROWS):
                        _tile(code, out[row:], left[row:], right, start[top + row :, at:], lanes, clipped)
                done = end


def _tile(code: Code, out: View, left: View, right: View, start: View, lanes: int, clipped: bool) -> None:
    """Past the last row it does that row again, so it reads all of `start` before it writes."""
    rows = [(out.shape[0] - 1).at_most(row) for row in range(_TILE_ROWS)]
    lefts, zeros = [left[row] for row in rows], [left.load().full(lanes, 0)] * _TILE_ROWS

    for row, lane in itertools.product(range(_TILE_ROWS, 2 * _TILE_ROWS), range(0, lanes, CACHE_LINE // 4)):
        out[row, lane].prefetch()

    def begin(_: Any, zeros: list[Any]) -> list[Any]:
        return [start[row].load(lanes, clipped=clipped) for row in rows]

    def step(k: Any, sums: list[Any]) -> list[Any]:
        # In turn, each cache line of the next tile's rows. A step of AVX2 is too short to hide the indexing.
        if LANES > 8:
            left[(k & 7) + _TILE_ROWS, (k & -8) * 2].prefetch()
        across = right[k].load(lanes, clipped=clipped)
        return [across.times_plus(row[k].load(), total) for row, total in zip(lefts, sums, strict=True)]

    sums = code.fold_all(left.shape[1], code.fold_all(start.shape[0].at_most(1), zeros, begin), step)
    for row, total in zip(rows, sums, strict=True):
        out[row].store(total, clipped=clipped)
