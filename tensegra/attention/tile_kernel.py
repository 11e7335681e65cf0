"""The loops of `tiles.py`, as kernels of `tensegra.jit`. They are FlashAttention's, and an item is a part of a head.

A head's parts take the queries between `bounds`, and have gradients of their own for keys and values.
`softmax` holds each row's greatest logit and its total mass. `allowed` is padded to whole tiles with False. `held`, the
logits by tile, is empty if they are not kept, and so is a gradient `d_…` that is not wanted.
"""

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from tensegra.attention.forms import TILE_KEYS
from tensegra.jit.control import Code
from tensegra.jit.products import LANES, multiply
from tensegra.jit.values import CACHE_LINE, View

_TILE_QUERIES = 192


def forward(code: Code, first: Any, last: Any, x: Any) -> None:
    """Add to `out`, which comes as zeros. It is scaled down whenever a row's greatest logit rises."""
    tile, panels = _scratch(code, x, _TILE_QUERIES), {name: _panel(code, x, name) for name in ("k", "key_binding")}
    for head in _heads(code, first, last, x):
        for keys in _key_tiles(code, head, panels):
            for rows in _query_tiles(code, head, keys):
                logits = tile[: head.q[rows].shape[0], : head.k[keys].shape[0]]
                _logits(code, head, rows, panels, logits)
                for row, at in _rows(code, logits, rows):
                    masked, state = _masked(head, logits[row], at, keys), head.softmax[at]
                    with code.when(head.held.shape[0] > 0):
                        head.held[keys.start // TILE_KEYS, at].store(masked)
                    peak = state[0].load().at_least(masked.max())
                    mass, fade = (masked - peak).exp(), (state[0].load() - peak).exp()
                    logits[row].store(mass)
                    state[0].store(peak)
                    state[1].store(state[1].load().times_plus(fade, mass.sum()))
                    with code.when(fade < 1):
                        _scale(code, head.out[at], fade)
                multiply(code, head.out[rows], logits, head.v[keys], add=True)
        for at in code.range(head.first, head.last):
            _scale(code, head.out[at], _normaliser(head.softmax[at]))


def backward(code: Code, first: Any, last: Any, x: Any) -> None:
    """Add to each gradient, which comes as zeros."""
    tile, d_tile = (_scratch(code, x, _TILE_QUERIES) for _ in range(2))
    panels = {name: _panel(code, x, name) for name in ("k", "key_binding", "v")}
    for head in _heads(code, first, last, x):
        for keys in _key_tiles(code, head, panels):
            for rows in _query_tiles(code, head, keys):
                shape = slice(head.q[rows].shape[0]), slice(head.k[keys].shape[0])
                weights, d_logits = tile[shape], d_tile[shape]
                with code.when(head.held.shape[0].equals(0)):
                    _logits(code, head, rows, panels, weights)
                multiply(code, d_logits, head.upstream[rows], panels["v"])
                logits = head.held[keys.start // TILE_KEYS, rows].where(head.held.shape[0] > 0, weights)
                for row, at in _rows(code, weights, rows):
                    state = head.softmax[at]
                    weight = (_masked(head, logits[row], at, keys) - state[0].load()).exp() * _normaliser(state)
                    weights[row].store(weight)
                    d_logits[row].store(weight * (d_logits[row].load(TILE_KEYS) - head.means[at].load()))
                for out, left, right in (
                    (head.d_v[head.part, keys], weights.T, head.upstream[rows]),
                    (head.d_q[rows], d_logits, head.k[keys]),
                    (head.d_reach[rows], d_logits, head.key_binding[keys]),
                    (head.d_k[head.part, keys], d_logits.T, head.q[rows]),
                    (head.d_key_binding[head.part, keys], d_logits.T, head.reach[rows]),
                ):
                    multiply(code, out, left, right, add=True)


def _scratch(code: Code, x: Any, rows: Any) -> View:
    """Rows as long as a tile's. Lying a power of two apart, they would crowd into a few sets of the cache."""
    return View.of(code.scratch(x.q.element, rows, TILE_KEYS + CACHE_LINE // 4))[:, :TILE_KEYS]


def _panel(code: Code, x: Any, name: str) -> View:
    return _scratch(code, x, getattr(x, name).shape[3])


def _heads(code: Code, first: Any, last: Any, x: Any) -> Iterator[Any]:
    """The arguments without their batch and head axes, with the `part`, whose queries run from `first` to `last`."""
    heads, parts = x.q.shape[1], x.bounds.shape[0] - 1
    for item in code.range(first, last):
        at, part = (item // parts // heads, item // parts % heads), item % parts
        own = {name: one[at] for name, one in vars(x).items() if name not in ("causal", "bounds")}
        yield SimpleNamespace(
            **own, causal=x.causal, part=part, first=x.bounds[part].load(), last=x.bounds[part + 1].load()
        )


def _key_tiles(code: Code, head: Any, panels: dict[str, View]) -> Iterator[slice]:
    """The keys of each, with their rows of the named tensors transposed into the panels."""
    for start in code.range(0, head.k.shape[0], TILE_KEYS):
        for name, panel in panels.items():
            source = getattr(head, name)[start : start + TILE_KEYS]
            for key in code.range(0, source.shape[0]):
                for channel in code.range(0, source.shape[1]):
                    panel[channel, key].store(source[key, channel].load())
        yield slice(start, start + TILE_KEYS)


def _query_tiles(code: Code, head: Any, keys: slice) -> Iterator[slice]:
    for start in code.range(head.first.at_least(keys.start if head.causal else 0), head.last, _TILE_QUERIES):
        yield slice(start, (start + _TILE_QUERIES).at_most(head.last))


def _rows(code: Code, tile: View, rows: slice) -> Iterator[tuple[Any, Any]]:
    """Each row's place in the tile, and among the queries."""
    for row in code.range(0, tile.shape[0]):
        yield row, rows.start + row


def _logits(code: Code, head: Any, rows: slice, panels: dict[str, View], logits: View) -> None:
    multiply(code, logits, head.q[rows], panels["k"])
    multiply(code, logits, head.reach[rows], panels["key_binding"], add=True)


def _masked(head: Any, logits: View, query: Any, keys: slice) -> Any:
    allowed = ~head.allowed[query, keys].load(TILE_KEYS).equals(0)
    if head.causal:
        allowed &= (query + 1 - keys.start).below(TILE_KEYS)
    return logits.load(TILE_KEYS).where(allowed, -math.inf)


def _normaliser(state: View) -> Any:
    total = state[1].load()
    return (1 / total).where(~total.equals(0), 0)


def _scale(code: Code, row: View, factor: Any) -> None:
    for at in code.range(0, row.shape[0], LANES):
        row[at:].store(row[at:].load(LANES, clipped=True) * factor, clipped=True)
