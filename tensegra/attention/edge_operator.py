"""Attention along edges as one torch operator, `torch.ops.tensegra.edge_attention`, with a fused kernel on the CPU.

    qkv         [row, head, channel]   a query and a key of `dim` channels each, and then a value
    weight      [pair, relation]       with `strength` [head, relation], the bias of each logit
    sink        [head] or None
    factor      [row, head] or None    multiplies a softmax's logits
    certainty   [pair] or None
    features    [pair, feature] or None, and `projection` [head * (key and value), feature], whose product joins both
    start       [row + 1]              row i reads the pairs from start[i] to start[i + 1]
    key         [pair]                 the row that each pair reads
    seen        [pair, head]           which heads read it

It gives what each head reads, [row, head, value], and for the backward pass each pair's gates, [pair, head]. Floats are
all float32 or all float64. Values and gradients have the same bits on any number of threads.

The kernel is compiled on first use, for each shape of layer: see `tensegra.jit`. The plain form in `edge_list.py`
serves other devices, second derivatives, forward-mode derivatives and `torch.func`. The two agree to rounding, but for
a head with no sink whose logits are all -inf: it reads zeros here, and NaN there.
"""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.attention.edge_list import AGGREGATIONS, Aggregation, EdgePlan, TokenEdges, aggregate, plain_messages
from tensegra.attention.paths import has_kernel
from tensegra.attention.shapes import Axes, check_positive
from tensegra.errors import InputError

# A thread is worth waking for about this many entries, and more blocks than this would only lengthen their sum.
_BLOCK, _MOST_BLOCKS = 4096, 64


def edge_attention(
    q: Float[Tensor, "batch head token dim"],
    k: Float[Tensor, "batch head token dim"],
    v: Float[Tensor, "batch head token value"],
    *,
    plan: EdgePlan,
    strength: Float[Tensor, "head relation"],
    sink: Float[Tensor, " head"] | None = None,
) -> Float[Tensor, "batch head token value"]:
    """What `structural_attention` gives with `hard=True`, in time and memory linear in the pairs of `plan`.

    Queries and keys are the same tokens, those of `plan.edges`. `strength` and `sink` are as in that function.
    """
    batch, tokens = plan.edges.batch, plan.edges.tokens
    heads, relations = plan.reads.shape
    axes = Axes(batch=batch, token=tokens, head=heads, relation=relations)
    axes.check("q", q, "batch head token dim")
    axes.check("k", k, "batch head token dim")
    axes.check("v", v, "batch head token value")
    axes.check("strength", strength, "head relation")
    axes.check("sink", sink, "head")
    qkv = torch.cat([x.transpose(1, 2) for x in (q, k, v)], 3).flatten(0, 1)
    if has_kernel(qkv):
        read = fused_heads(qkv, plan, strength, sink, None, q.shape[3], "softmax")
    else:
        read = aggregate(*plain_messages(qkv, plan, strength, sink, None, q.shape[3], "softmax"), plan, "softmax")
    return read.to(v.dtype).view(batch, tokens, heads, v.shape[3]).transpose(1, 2)


def fused_heads(
    qkv: Float[Tensor, "row head channel"],
    plan: EdgePlan,
    strength: Float[Tensor, "head relation"],
    sink: Float[Tensor, " head"] | None,
    projection: Float[Tensor, "carried feature"] | None,
    dim: int,
    aggregation: Aggregation,
) -> Float[Tensor, "row head value"]:
    """The operator, on a plan. Half precision is computed in float32, and given back as it came."""
    edges, exact = plan.edges, torch.float64 if qkv.dtype == torch.float64 else torch.float32
    features = None if projection is None else edges.features
    floats = qkv, edges.weight, strength * plan.reads, sink, plan.factor, edges.certainty, features, projection
    alike = [x if x is None or x.dtype == exact else x.to(exact) for x in floats]
    read: Tensor = _ATTEND(*alike, plan.start, edges.key, plan.seen, dim, aggregation)[0]
    return read.to(qkv.dtype)


class _Arguments(NamedTuple):
    qkv: Tensor
    weight: Tensor
    strength: Tensor
    sink: Tensor | None
    factor: Tensor | None
    certainty: Tensor | None
    features: Tensor | None
    projection: Tensor | None
    start: Tensor
    key: Tensor
    seen: Tensor
    dim: int
    aggregation: Aggregation

    @property
    def floats(self) -> tuple[Any, ...]:
        return self[:_FLOATS]

    @property
    def shape(self) -> tuple[Any, Any, Any]:
        """Of the result."""
        rows, heads, channels = self.qkv.shape
        return rows, heads, channels - 2 * self.dim

    @property
    def blocks(self) -> int:
        """Into how many parts the readers are cut. It depends on the shapes alone, and so do the sums over them."""
        return max(1, min(self.seen.numel() // _BLOCK, _MOST_BLOCKS))

    def for_kernel(self) -> dict[str, Any]:
        """By name and contiguous. The kernel checks the indices, and trusts the shapes that are checked here."""
        dtype, dim = self.qkv.dtype, self.dim
        if self.qkv.ndim != 3 or dtype not in (torch.float32, torch.float64) or not 0 < 2 * dim < self.qkv.shape[2]:
            raise InputError(f"qkv must be float32 or float64, of shape [row, head, {dim} + {dim} + value]")
        if self.aggregation not in AGGREGATIONS or (self.features is None) != (self.projection is None):
            raise InputError(f"choose among {', '.join(AGGREGATIONS)}, and give features together with a projection")
        (rows, heads, channels), pairs, relations = self.qkv.shape, self.key.numel(), self.strength.shape[-1]
        features = 0 if self.features is None else self.features.shape[-1]
        check_positive(relations=relations)
        given = self._asdict()
        # `Axes` would say the same, and take as long as the kernel does on a small graph.
        for name, kind, shape in (
            ("qkv", dtype, (rows, heads, channels)),
            ("weight", dtype, (pairs, relations)),
            ("strength", dtype, (heads, relations)),
            ("sink", dtype, (heads,)),
            ("factor", dtype, (rows, heads)),
            ("certainty", dtype, (pairs,)),
            ("features", dtype, (pairs, features)),
            ("projection", dtype, (heads * (channels - dim), features)),
            ("start", torch.long, (rows + 1,)),
            ("key", torch.long, (pairs,)),
            ("seen", torch.bool, (pairs, heads)),
        ):
            if (x := given[name]) is None:
                continue
            if x.shape != shape or x.dtype != kind:
                raise InputError(f"{name} must be {kind} of shape {list(shape)}, but is {x.dtype} of {list(x.shape)}")
            given[name] = (x.unflatten(0, (heads, -1)).mT if name == "projection" else x).contiguous()
        return given


_FLOATS = 8
_PARAMETERS = ("strength", "sink", "projection")


def _results(*arguments: Any) -> tuple[Tensor, Tensor]:
    given = _Arguments(*arguments)
    return given.qkv.new_empty(given.shape), given.qkv.new_empty(given.seen.shape)


def _forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    from tensegra.attention import edge_kernel
    from tensegra.jit import compiler

    given = _Arguments(*arguments)
    x, (out, gates) = given.for_kernel(), _results(*arguments)
    x |= {"out": out, "gates": gates, "lowest": torch.finfo(out.dtype).min}
    x |= {name: out.new_empty(out.shape[:2]) for name in ("peak", "total")}
    compiler.launch(edge_kernel.forward, out.shape[0], given.blocks, **x)
    return out, gates


def _gradients(
    upstream: Tensor, out: Tensor, gates: Tensor, wanted: Sequence[bool], *arguments: Any
) -> tuple[Tensor, ...]:
    return tuple(out.new_empty(x.shape if want else 0) for x, want in zip(arguments, wanted, strict=False))


def _backward(
    upstream: Tensor, out: Tensor, gates: Tensor, wanted: Sequence[bool], *arguments: Any
) -> tuple[Tensor, ...]:
    """The gradients of the floats, empty unless `wanted`. A list of only those could not be batched."""
    from tensegra.attention import edge_kernel
    from tensegra.jit import compiler

    given = _Arguments(*arguments)
    x, shape, blocks = given.for_kernel(), given.shape, given.blocks
    alike = upstream.dtype == out.dtype == gates.dtype == given.qkv.dtype
    if not (alike and upstream.shape == out.shape == shape and gates.shape == given.seen.shape):
        raise InputError(f"upstream, out and gates must be those of a {given.qkv.dtype} result {list(shape)}")

    names, zeros = given._fields[:_FLOATS], given.qkv.new_zeros
    for name, want in zip(names, wanted, strict=True):
        parts = (blocks,) if name in _PARAMETERS else ()
        x[f"d_{name}"] = zeros(*parts, *x[name].shape) if want or name in ("qkv", "strength") else None
    x |= {"upstream": upstream.contiguous(), "out": out.contiguous(), "gates": gates.contiguous()}
    x["means"] = out.new_empty(out.shape[:2]) if given.aggregation == "softmax" else None
    x["shares"] = out.new_empty(out.shape) if given.aggregation == "max" else None
    x["products"] = out.new_empty(gates.shape) if blocks > 1 and compiler.threads() > 1 else None
    compiler.launch(edge_kernel.backward, blocks, 1 if x["products"] is None else blocks, **x)
    if x["products"] is not None:
        compiler.launch(edge_kernel.backward_senders, given.qkv.shape[0], blocks, **x)

    def gradient(name: str) -> Tensor:
        found: Tensor = x[f"d_{name}"]
        if name in _PARAMETERS:  # A cumulative sum has one order, whatever the threads.
            found = found.cumsum(0)[-1].clone() if blocks > 1 else found[0]
        return found.mT.flatten(0, 1).contiguous() if name == "projection" else found

    return tuple(gradient(name) if want else out.new_empty(0) for name, want in zip(names, wanted, strict=True))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:-2])
    ctx.options = inputs[-2:]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, upstream: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    out, gates, *tensors = ctx.saved_tensors
    given, wanted = _Arguments(*tensors, *ctx.options), ctx.needs_input_grad[:_FLOATS]
    if upstream is None:
        return (None,) * len(given)
    found: Iterator[Tensor]
    if torch.is_grad_enabled():  # The gradient is to be differentiated in turn.
        # Views, or an argument would also get the gradient of those that were computed from it.
        floats = [x if x is None else x.view_as(x) for x in given.floats]
        leaves: list[Any] = [*compress(floats, wanted)]
        read = _plain(*floats, *given[_FLOATS:])
        found = iter(torch.autograd.grad(read, leaves, upstream, create_graph=True, allow_unused=True))
    else:
        found = compress(_ATTEND_BACKWARD(upstream, out, gates, wanted, *given), wanted)
    return *(next(found) if want else None for want in wanted), *[None] * (len(given) - _FLOATS)


def _plain(*arguments: Any) -> Tensor:
    x = _Arguments(*arguments)
    edges = TokenEdges(torch.repeat_interleave(x.start.diff()), x.key, x.weight, 1, len(x.qkv), x.features, x.certainty)
    plan = EdgePlan(edges, torch.ones_like(x.strength, dtype=torch.bool), x.start, x.seen, x.factor)
    on_edge = None if x.features is None or x.projection is None else x.features @ x.projection.T
    return aggregate(
        *plain_messages(x.qkv, plan, x.strength, x.sink, on_edge, x.dim, x.aggregation), plan, x.aggregation
    )


# `torch.library.custom_op` would import the compiler at the first call, which takes over a second.
_LIBRARY = torch.library.Library("tensegra", "FRAGMENT")
_SCHEMA = (
    "Tensor qkv, Tensor weight, Tensor strength, Tensor? sink, Tensor? factor, Tensor? certainty, Tensor? features, "
    "Tensor? projection, Tensor start, Tensor key, Tensor seen, SymInt dim, str aggregation"
)
_LIBRARY.define(f"edge_attention({_SCHEMA}) -> (Tensor, Tensor)", tags=(torch.Tag.pt2_compliant_tag,))
_LIBRARY.define(
    f"edge_attention_backward(Tensor upstream, Tensor out, Tensor gates, bool[] wanted, {_SCHEMA}) "
    f"-> ({', '.join(['Tensor'] * _FLOATS)})",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_ATTEND, _ATTEND_BACKWARD = (
    torch.ops.tensegra.edge_attention.default,
    torch.ops.tensegra.edge_attention_backward.default,
)
_LIBRARY.impl(_ATTEND, _forward, "CPU")
_LIBRARY.impl(_ATTEND_BACKWARD, _backward, "CPU")
torch.library.register_fake(_ATTEND, _results, lib=_LIBRARY)
torch.library.register_fake(_ATTEND_BACKWARD, _gradients, lib=_LIBRARY)
torch.library.register_autograd(_ATTEND, _differentiate, setup_context=_save, lib=_LIBRARY)
