"""Hashes by which a row of a series is recognised in another file, without mistaking a new row for an old one.

A row is known by any of three things: all the rows up to it; its values under any names, if the rows are too varied to
match by chance; or the shape of the last 16 values of one of the first 8 nodes, unless that is smooth or recurs. A
series whose every value was changed, by rounding or by added noise, counts as new data.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_STRETCH, _MOST_NODES = 16, 8
_CHANCE = 1e-4
"""The most, by estimate, that two unrelated series may risk of having a row in common."""

Values = NDArray[np.float64]
Hashes = NDArray[np.int64]


def fingerprint_rows(values: Values) -> Hashes:
    """[row, view] for a series [row, node]. A view gives 0 wherever it could match by chance."""
    # Neither the nodes' names nor the last digits of a file that was saved again make a difference.
    rows = _hashes(np.sort(values + 0.0, 1).astype(np.float32).view(np.int32))
    by_history = _hashes(rows.cumsum()[:, None])
    by_values = rows if _rows_are_distinctive(values, rows) else np.zeros_like(rows)
    return np.stack([by_history, by_values, *map(_by_shape, values.T[:_MOST_NODES])], 1)


def _rows_are_distinctive(values: Values, rows: Hashes) -> bool:
    """Rows of a few small counts are not: any other such series has the same ones."""
    pairs = len(values) ** 2
    counts = (np.unique(column, return_counts=True)[1] for column in values.T)
    chance = np.prod([max((count * (count - 1)).sum(), 1) / pairs for count in counts])
    return len(np.unique(rows)) == len(rows) and bool(chance * pairs < _CHANCE)


def _by_shape(column: Values) -> Hashes:
    """The stretch of one node that ends at each row, in any units. A ramp, a cycle or a flat line tells nothing."""
    found = np.zeros(len(column), np.int64)
    if len(column) < _STRETCH:
        return found
    stretches = sliding_window_view(column, _STRETCH)
    span = np.ptp(stretches, axis=1, keepdims=True)
    shapes = np.round(1e6 * (stretches - stretches[:, :1]) / np.where(span > 0, span, 1)).astype(np.int32)
    steps = np.diff(shapes)
    turns = (np.diff(np.sign(steps)) != 0).sum(1)
    sizes = (np.diff(np.sort(steps)) > 1).sum(1)
    hashes = _hashes(shapes)
    _, which, repeats = np.unique(hashes, return_inverse=True, return_counts=True)
    found[_STRETCH - 1 :] = np.where((turns >= 4) & (sizes >= 8) & (repeats[which] == 1), hashes, 0)
    return found


def _hashes(table: NDArray[np.int32] | Hashes) -> Hashes:
    """One for each row, by multiplying and shifting: a series may have millions."""
    state = np.full(len(table), table.shape[1], np.uint64)
    for column in table.T:
        state = (state + column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
        state ^= state >> np.uint64(29)
    return state.view(np.int64)
