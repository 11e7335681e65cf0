"""The loops of `torch.ops.tensegra.edge_attention`, as kernels of `tensegra.jit`. `x` holds the operator's arguments.

An entry is a pair with a head that reads it, and its gate is its weight before the pair's certainty. The forward pass
keeps the gates, and no gathered row. No two threads write to one place, and the shapes fix the order of every sum.
"""

import math
from collections.abc import Iterator
from typing import Any

from tensegra.jit.control import Code

# Senders lie anywhere in memory. Asking for their rows this many pairs early halves the time on a large graph.
_AHEAD = 6
# Up to this many features are unrolled. Round a loop, LLVM carries a vector lane by lane unless its width is a power of
# two, which takes four times as long.
_UNROLLED = 32


def forward(code: Code, first: Any, last: Any, x: Any) -> None:
    """Fill `out` and `gates` for these readers. `peak` and `total` are scratch space for the softmax.

    Logits, exponentials and messages each have a loop, since in one loop each entry is a long chain of waits.
    """
    for reader in code.range(first, last):
        # A sink is one more entry, of logit 0 and value 0.
        x.peak[reader, :] = x.lowest if x.sink is None else 0
        for pair, sender in _pairs(code, x, reader, x.qkv):
            x.gates[pair, :] = -math.inf
            for head in _heads(code, x, pair):
                score = _score(x, pair, reader, head, _carried(code, x, pair, sender, head, "key"))
                x.gates[pair, head] = _scaled(x, reader, head, score) if x.aggregation == "softmax" else score
        if x.aggregation == "softmax":
            _softmax(code, x, reader)

        for head in _heads(code, x):
            x.out[reader, head, :] = -math.inf if x.aggregation == "max" else 0
        for pair, sender in _pairs(code, x, reader):
            gates = x.gates[pair, :]
            x.gates[pair, :] = gates * x.total[reader, :] if x.aggregation == "softmax" else _sigmoid(gates)
            for head in _heads(code, x, pair):
                message, read = _message(code, x, pair, sender, head), x.out[reader, head, :]
                if x.aggregation == "max":  # A NaN on either side stays.
                    x.out[reader, head, :] = read.where((read > message) | ~read.equals(read), message)
                else:
                    x.out[reader, head, :] = read + message
        if x.aggregation == "max":
            for head in _heads(code, x):
                x.out[reader, head, :] = x.out[reader, head, :].where(~x.out[reader, head, :].equals(-math.inf), 0)


def _softmax(code: Code, x: Any, reader: Any) -> None:
    """Turn a reader's logits into masses, and leave in `total` what normalises them."""
    begin, end = x.start[reader], x.start[reader + 1]
    for pair in code.range(begin, end):
        x.peak[reader, :] = x.gates[pair, :].where(x.gates[pair, :] > x.peak[reader, :], x.peak[reader, :])
    peak = x.peak[reader, :]
    x.total[reader, :] = 0 if x.sink is None else (-peak).exp()
    for pair in code.range(begin, end):
        x.gates[pair, :] = mass = (x.gates[pair, :] - peak).exp()
        x.total[reader, :] += _faded(x, pair, mass)
    x.total[reader, :] = (1 / x.total[reader, :]).where(~x.total[reader, :].equals(0), 0)


def backward(code: Code, first: Any, last: Any, x: Any) -> None:
    """Add to each gradient `d_…` that is given, for these blocks of readers. A parameter's has a part for each block.

    Other threads' readers may have the same senders. So if `products` is given, the gradients of keys and values are
    left to `backward_senders`, and the gradient of each entry's product of query and key goes there.
    """
    readers, blocks = x.out.length, x.d_strength.length
    for block in code.range(first, last):
        for reader in code.range(block * readers // blocks, (block + 1) * readers // blocks):
            if x.aggregation == "softmax":
                for head in _heads(code, x):
                    x.means[reader, head] = (x.upstream[reader, head, :] * x.out[reader, head, :]).sum()
            elif x.aggregation == "max":
                _share(code, x, reader)
            tables = (x.qkv, x.d_qkv) if x.products is None else (x.qkv,)
            for pair, sender, head in _entries(code, x, reader, *tables):
                _differentiate(code, x, block, reader, pair, sender, head)


def backward_senders(code: Code, first: Any, last: Any, x: Any) -> None:
    """Add the gradients of these rows' keys and values. To pass over the other rows' edges costs less than a sort."""
    for reader in code.range(0, x.out.length):
        for pair, sender in _pairs(code, x, reader):
            with code.when((sender >= first) & (sender < last)):
                for head in _heads(code, x, pair):
                    pull = _pull(x, reader, head, _message(code, x, pair, sender, head))
                    _to_sender(x, reader, pair, sender, head, x.products[pair, head], pull)


def _differentiate(code: Code, x: Any, block: Any, reader: Any, pair: Any, sender: Any, head: Any) -> None:
    """One entry's share of every gradient."""
    key, value = (_carried(code, x, pair, sender, head, part) for part in ("key", "value"))
    gate = x.gates[pair, head]
    weight = _faded(x, pair, gate)
    pull = _pull(x, reader, head, value * weight)
    d_weight = (pull * value).sum()

    if x.aggregation == "softmax":
        d_weight -= x.means[reader, head]
        d_score = _scaled(x, reader, head, d_weight * weight)
        if x.d_factor is not None:
            x.d_factor[reader, head] += d_weight * weight * _score(x, pair, reader, head, key)
    else:
        d_score = d_weight * weight * (-gate + 1)
    if x.d_certainty is not None:
        x.d_certainty[pair] += d_weight * gate
    if x.d_sink is not None:
        x.d_sink[block, head] -= d_score
    if x.d_weight is not None:
        x.d_weight[pair, :] += x.strength[head, :] * d_score
    x.d_strength[block, head, :] += x.weight[pair, :] * d_score

    d_product = d_score * x.dim**-0.5
    d_key, d_value = x.qkv[reader, head, : x.dim] * d_product, pull * weight
    x.d_qkv[reader, head, : x.dim] += key * d_product
    if x.products is None:
        _to_sender(x, reader, pair, sender, head, d_product, pull)
    else:
        x.products[pair, head] = d_product
    if x.features is None:
        return
    (count,) = x.features.shape
    for feature in range(count) if count <= _UNROLLED else code.range(0, count):
        for channels, d_carried in ((slice(x.dim), d_key), (slice(x.dim, None), d_value)):
            if x.d_projection is not None:
                at = block, head, feature, channels
                x.d_projection[at] = d_carried.times_plus(x.features[pair, feature], x.d_projection[at])
            if x.d_features is not None:
                x.d_features[pair, feature] += (d_carried * x.projection[head, feature, channels]).sum()


def _to_sender(x: Any, reader: Any, pair: Any, sender: Any, head: Any, d_product: Any, pull: Any) -> None:
    x.d_qkv[sender, head, x.dim : 2 * x.dim] += x.qkv[reader, head, : x.dim] * d_product
    x.d_qkv[sender, head, 2 * x.dim :] += pull * _faded(x, pair, x.gates[pair, head])


def _share(code: Code, x: Any, reader: Any) -> None:
    """Divide each channel's gradient among the messages that reach its maximum. They have the bits that they had."""
    for head in _heads(code, x):
        x.shares[reader, head, :] = 0
    for pair, sender, head in _entries(code, x, reader, x.qkv):
        message = _message(code, x, pair, sender, head)
        ties = x.shares[reader, head, :]
        x.shares[reader, head, :] = ties.where(message < x.out[reader, head, :], ties + 1)
    for head in _heads(code, x):
        x.shares[reader, head, :] = x.upstream[reader, head, :] / x.shares[reader, head, :]


def _pull(x: Any, reader: Any, head: Any, message: Any) -> Any:
    """The gradient of a message."""
    if x.aggregation != "max":
        return x.upstream[reader, head, :]
    return x.shares[reader, head, :].where(~(message < x.out[reader, head, :]), 0)


def _pairs(code: Code, x: Any, reader: Any, *prefetch: Any) -> Iterator[tuple[Any, Any]]:
    """Each with its sender, checked. A later sender's rows of the tables in `prefetch` are asked for on the way."""
    begin, end = x.start[reader], x.start[reader + 1]
    code.require((begin >= 0) & (begin <= end) & (end <= x.key.length), "start must rise, and stay within the pairs")
    for pair in code.range(begin, end):
        sender = x.key[pair]
        code.require((sender >= 0) & (sender < x.qkv.length), "an edge's key is out of range")
        if prefetch:
            ahead = x.key[(pair + _AHEAD).where(pair + _AHEAD < x.key.length, pair)]
            for head in _heads(code, x):
                for table in prefetch:
                    table.prefetch(ahead, head, slice(x.dim, None))
        yield pair, sender


def _heads(code: Code, x: Any, pair: Any = None) -> Iterator[Any]:
    """All of them, or those that read this pair."""
    for head in code.range(0, x.qkv.shape[0]):
        if pair is None:
            yield head
        else:
            with code.when(~x.seen[pair, head].equals(0)):
                yield head


def _entries(code: Code, x: Any, reader: Any, *prefetch: Any) -> Iterator[tuple[Any, Any, Any]]:
    for pair, sender in _pairs(code, x, reader, *prefetch):
        for head in _heads(code, x, pair):
            yield pair, sender, head


def _carried(code: Code, x: Any, pair: Any, sender: Any, head: Any, part: str) -> Any:
    """The sender's key or value, with the projection of the edge's features added."""
    first, last = (0, x.dim) if part == "key" else (x.dim, x.qkv.shape[1] - x.dim)
    own = x.qkv[sender, head, x.dim + first : x.dim + last]
    if x.features is None:
        return own

    def add(feature: Any, total: Any) -> Any:
        return x.projection[head, feature, first:last].times_plus(x.features[pair, feature], total)

    (count,) = x.features.shape
    if count > _UNROLLED:
        return code.fold(count, own, add)
    for feature in range(count):
        own = add(feature, own)
    return own


def _message(code: Code, x: Any, pair: Any, sender: Any, head: Any) -> Any:
    return _carried(code, x, pair, sender, head, "value") * _faded(x, pair, x.gates[pair, head])


def _score(x: Any, pair: Any, reader: Any, head: Any, key: Any) -> Any:
    """A logit, before the length factor."""
    bias = (x.weight[pair, :] * x.strength[head, :]).sum()
    if x.sink is not None:
        bias -= x.sink[head]
    return (x.qkv[reader, head, : x.dim] * key).sum().times_plus(x.dim**-0.5, bias)


def _scaled(x: Any, reader: Any, head: Any, value: Any) -> Any:
    return value if x.factor is None else value * x.factor[reader, head]


def _faded(x: Any, pair: Any, value: Any) -> Any:
    return value if x.certainty is None else value * x.certainty[pair]


def _sigmoid(score: Any) -> Any:
    lesser = (-abs(score)).exp()
    return lesser.where(score < 0, 1) / (lesser + 1)
