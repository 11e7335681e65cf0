"""The three sites of every attention layer, and attention that passes them.

    relation_bias  [batch, row, relation, key]  P_q A_r P_kᵀ, before the strengths. Zero removes the relation
    pattern        [batch, row, head, key]      the weights
    head_output    [batch, row, head, dim]      what each head has read, before the output projection

The first two are quadratic in the rows, so a layer forms them only while something is attached to them.
"""

import math
from collections.abc import Sequence
from typing import Any

from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from tensegra.attention.structural import biased_weights, relation_bias, structural_attention
from tensegra.errors import InputError
from tensegra.taps import Tap

# The most entries of a pattern or a bias that an edge list is spread into. This many take 1 GB.
MAX_ENTRIES = 2**28

Names = int | Sequence[str]
Heads = Float[Tensor, "batch head row dim"]
Keys = Float[Tensor, "batch head key dim"]
Layer = Any
"""A module with those sites as its children. A Hugging Face layer shares no base class with ours."""


def head_taps(heads: Names) -> tuple[Tap, Tap]:
    """A layer's `pattern` and `head_output`."""
    return Tap(heads=heads), Tap(heads=heads)


def with_inverses(relations: Sequence[str]) -> tuple[str, ...]:
    """Names for the relations of `RuntimeGraph.with_inverses`, as they are typed on a command line."""
    return (*relations, *(f"inverse_{name}" for name in relations))


def by_row(tap: Tap, value: Float[Tensor, "batch channel row last"]) -> Tensor:
    """Pass a value whose heads or relations come before its rows. At every site, the rows come first."""
    passed: Tensor = tap(value.transpose(1, 2))
    return passed.transpose(1, 2)


def check_entries(*shape: int) -> None:
    """Refuse to spread an edge list over more than memory holds."""
    if math.prod(shape) > MAX_ENTRIES:
        raise InputError(
            f"a pattern or a relation's bias of shape {list(shape)} has over {MAX_ENTRIES:,} entries; "
            "lower batch_size, or intervene on head_output, which is linear in the rows"
        )


def content_heads(
    layer: Layer, q: Heads, k: Keys, v: Float[Tensor, "batch head key value"], allowed: Bool[Tensor, "..."]
) -> Float[Tensor, "batch row head value"]:
    """Scaled dot-product attention, through the layer's sites."""
    if layer.pattern.open:
        logits = (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(~allowed, -math.inf)
        read = by_row(layer.pattern, logits.softmax(-1).nan_to_num()) @ v
    else:
        read = scaled_dot_product_attention(q, k, v, allowed)
    heads: Tensor = layer.head_output(read.transpose(1, 2))
    return heads


def structural_pattern(
    layer: Layer,
    q: Heads,
    k: Keys,
    *,
    query_binding: Tensor,
    key_binding: Tensor,
    relations: Tensor,
    **options: Any,
) -> Float[Tensor, "batch head query key"]:
    """The weights of `reference_attention`, through the layer's sites."""
    bias = by_row(layer.relation_bias, relation_bias(query_binding, relations, key_binding))
    return by_row(layer.pattern, biased_weights(q, k, bias, **options))


def structural_heads(
    layer: Layer, q: Heads, k: Keys, v: Float[Tensor, "batch head key value"], **options: Any
) -> Float[Tensor, "batch row head value"]:
    """`structural_attention`, through the layer's sites."""
    if layer.pattern.open or layer.relation_bias.open:
        read = structural_pattern(layer, q, k, **options).to(v.dtype) @ v
    else:
        read = structural_attention(q, k, v, **options)
    heads: Tensor = layer.head_output(read.transpose(1, 2))
    return heads
