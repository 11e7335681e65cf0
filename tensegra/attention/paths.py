"""The index work of `lift_edges`: every path from a token's slot, along an edge, to another token's slot.

On the CPU, counting sorts list the paths in linear time. `plain_paths` is their twin, and serves other devices.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from jaxtyping import Int64
from torch import Tensor

from tensegra.attention.graph import RuntimeGraph, live_places
from tensegra.attention.grounding import IndexBinding
from tensegra.attention.shapes import check_range
from tensegra.errors import InputError
from tensegra.transforms import is_watched

# The most paths in one call. This many take about 3 GB.
MAX_PATHS = 20_000_000
_MANY_ROWS, _SHORT_ROW = 4096, 32


class Paths(NamedTuple):
    """Flat indices, sorted by query, then by key, and then by edge and by slots."""

    query: Int64[Tensor, " path"]
    key: Int64[Tensor, " path"]
    query_slot: Int64[Tensor, " path"]
    key_slot: Int64[Tensor, " path"]
    edge: Int64[Tensor, " path"]


def has_kernel(x: Tensor) -> bool:
    """Whether a kernel can serve here: on the CPU, and under no transform or dispatch mode."""
    return x.is_cpu and not is_watched()


def list_paths(graph: RuntimeGraph, query: IndexBinding, key: IndexBinding) -> Paths:
    """The paths whose edge counts and whose two slots have a nonzero weight. `lift_edges` has checked the shapes."""
    (batch, entities), tokens = graph.present.shape, query.entity.shape[1]
    bound = query.weight.bool(), key.weight.bool()
    check_range("query_binding.entity", query.entity.masked_select(bound[0]), entities)
    check_range("key_binding.entity", key.entity.masked_select(bound[1]), entities)
    tensors = {
        "present": graph.present,
        "source": graph.source.long(),
        "target": graph.target.long(),
        "live": graph.weight.bool(),
        "query_entity": query.entity,
        "key_entity": key.entity,
        "query_bound": bound[0],
        "key_bound": bound[1],
    }
    if torch.compiler.is_compiling() or not (has_kernel(graph.present) and all(x.is_cpu for x in tensors.values())):
        return plain_paths(graph, query, key)
    from tensegra.jit.compiler import launch

    x: dict[str, Any] = {name: tensor.contiguous().view(-1) for name, tensor in tensors.items()}
    new = x["source"]
    x |= {"sizes": new.new_tensor([batch, entities, graph.source.shape[1], tokens]), "totals": new.new_zeros(2)}
    for side, binding in (("query", query), ("key", key)):
        x[f"{side}_slots"] = max(1, binding.entity.shape[2])
        x[f"{side}_start"] = new.new_zeros(batch * entities + 2)
        x[f"{side}_members"] = new.new_empty(binding.entity.numel())
    launch(_count, 1, 1, **x)
    edges, total = x["totals"].tolist()
    _check_total(edges, total)
    paths = Paths(*(new.new_empty(total) for _ in Paths._fields))
    scratch = {name: new.new_zeros(batch * tokens + 2) for name in ("by_key", "by_query")}
    launch(_list, total, 1, **x, **scratch, **paths._asdict(), unsorted=new.new_empty(total, 3))
    return paths


def select_rows(rows: Tensor, index: Int64[Tensor, " path"]) -> Tensor:
    """`rows.index_select(0, index)` for a matrix. On the CPU torch takes several times as long over short rows."""
    few = torch.compiler.is_compiling() or len(index) < _MANY_ROWS or not 0 < rows.shape[1] <= _SHORT_ROW
    if few or rows.requires_grad or rows.dtype is not torch.float32 or not has_kernel(rows):
        return rows.index_select(0, index)
    from tensegra.jit.compiler import launch

    out = rows.new_empty(len(index), rows.shape[1])
    launch(_select, len(index), len(index) // _MANY_ROWS, rows=rows.contiguous(), index=index.contiguous(), out=out)
    return out


def plain_paths(graph: RuntimeGraph, query: IndexBinding, key: IndexBinding) -> Paths:
    """`list_paths`, in plain torch."""
    (batch, entities), tokens = graph.present.shape, query.entity.shape[1]
    episode, place = live_places(graph)

    def members(binding: IndexBinding, ends: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The slots in order of entity, and for each edge where those of its end start and how many they are."""
        owner, token, slot = binding.weight.nonzero(as_tuple=True)
        entity = owner * entities + binding.entity[owner, token, slot]
        slots = ((owner * tokens + token) * binding.entity.shape[2] + slot)[entity.argsort(stable=True)]
        count, end = entity.bincount(minlength=batch * entities), episode * entities + ends[episode, place]
        return slots, (count.cumsum(0) - count)[end], count[end]

    readers, reader_start, rows = members(query, graph.source)
    read, read_start, columns = members(key, graph.target)
    sizes = rows * columns
    _check_total(len(place), total := int(sizes.sum()))
    # The paths of one edge are a grid of its readers by the slots that they read, laid out row by row.
    edge = torch.repeat_interleave(sizes, output_size=total)
    cell, columns = torch.arange(total, device=edge.device) - (sizes.cumsum(0) - sizes)[edge], columns[edge]
    first, second = readers[reader_start[edge] + cell // columns], read[read_start[edge] + cell % columns]
    ends = first // query.entity.shape[2], second // key.entity.shape[2]
    order = (ends[0] * tokens + ends[1] % tokens).argsort(stable=True)
    return Paths(*(x[order] for x in (*ends, first, second, (episode * graph.source.shape[1] + place)[edge])))


def _check_total(edges: int, paths: int) -> None:
    if paths > MAX_PATHS:
        raise InputError(
            f"the bindings turn {edges:,} edges into {paths:,} paths between tokens, over the limit of "
            f"{MAX_PATHS:,}; bind fewer tokens to an entity, or use structural_attention"
        )


def _select(code: Any, first: Any, last: Any, x: Any) -> None:
    for at in code.range(first, last):
        code.require(((row := x.index[at]) >= 0) & (row < x.rows.length), "a row is out of range")
        x.out[at, :] = x.rows[row, :]


def _count(code: Any, first: Any, last: Any, x: Any) -> None:
    """A kernel: put each binding's slots in order of entity, and count the edges and their paths."""

    def bound(entity: Any, mask: Any, slots: int) -> Iterator[tuple[Any, Any]]:
        size = x.sizes[3] * slots
        for slot in code.range(0, entity.length):
            with code.when(~mask[slot].equals(0)):
                yield slot // size * x.sizes[1] + entity[slot], slot

    for at, slot in _counting_sort(code, x.query_start, lambda: bound(x.query_entity, x.query_bound, x.query_slots)):
        x.query_members[at] = slot
    for at, slot in _counting_sort(code, x.key_start, lambda: bound(x.key_entity, x.key_bound, x.key_slots)):
        x.key_members[at] = slot
    for _, readers, read in _edges(code, x):
        x.totals[0] += 1
        x.totals[1] += (readers[1] - readers[0]) * (read[1] - read[0])


def _list(code: Any, first: Any, last: Any, x: Any) -> None:
    """A kernel, for one thread: list the paths edge by edge, and sort them by key and then by query."""
    x.totals[1] = 0
    for edge, readers, read in _edges(code, x):
        for row in code.range(*readers):
            for column in code.range(*read):
                path = x.totals[1]
                x.totals[1] = path + 1
                x.unsorted[path, 0], x.unsorted[path, 1] = x.query_members[row], x.key_members[column]
                x.unsorted[path, 2] = edge

    # Only places move: `query` holds them in order of key, and then `key` in the final order.
    def by_key() -> Iterator[tuple[Any, Any]]:
        return ((x.unsorted[path, 1] // x.key_slots, path) for path in code.range(first, last))

    def by_query() -> Iterator[tuple[Any, Any]]:
        return ((x.unsorted[x.query[at], 0] // x.query_slots, x.query[at]) for at in code.range(first, last))

    for at, path in _counting_sort(code, x.by_key, by_key):
        x.query[at] = path
    for at, path in _counting_sort(code, x.by_query, by_query):
        x.key[at] = path
    for at in code.range(first, last):
        query, key, edge = (x.unsorted[x.key[at], column] for column in range(3))
        x.query_slot[at], x.key_slot[at], x.edge[at] = query, key, edge
        x.query[at], x.key[at] = query // x.query_slots, key // x.key_slots


def _edges(code: Any, x: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each edge that counts, with the range of the members of its source and of its target."""
    batch, entities, edges = x.sizes[0], x.sizes[1], x.sizes[2]
    for episode in code.range(0, batch):
        for edge in code.range(episode * edges, (episode + 1) * edges):
            with code.when(~x.live[edge].equals(0)):
                source, target = x.source[edge], x.target[edge]
                within = (source >= 0) & (source < entities) & (target >= 0) & (target < entities)
                code.require(within, "an edge's source or target is not among the graph's entities")
                source, target = episode * entities + source, episode * entities + target
                with code.when(~(x.present[source] & x.present[target]).equals(0)):
                    readers = x.query_start[source], x.query_start[source + 1]
                    yield edge, readers, (x.key_start[target], x.key_start[target + 1])


def _counting_sort(code: Any, start: Any, items: Callable[[], Iterator[Any]]) -> Iterator[tuple[Any, Any]]:
    """Each item of the pairs `(bucket, item)`, with its place in a stable sort.

    `start` comes as zeros, two more than the buckets, and is left with where each bucket starts.
    """
    for bucket, _ in items():
        start[bucket + 2] += 1
    for bucket in code.range(1, start.length):
        start[bucket] += start[bucket - 1]
    for bucket, item in items():
        at = start[bucket + 1]
        start[bucket + 1] = at + 1
        yield at, item
