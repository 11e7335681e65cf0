"""Carries a graph's edges from entity space into token space, without forming a token × token tensor."""

from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from tensegra.attention.graph import RuntimeGraph, live_edges
from tensegra.attention.grounding import IndexBinding
from tensegra.attention.shapes import Axes, check_range
from tensegra.errors import InputError

# The most (query slot, edge, key slot) paths in one call. This many take about 3 GB.
MAX_PATHS = 20_000_000


@dataclass(frozen=True, eq=False)
class TokenEdges:
    """The related pairs of tokens in a whole batch, each once, sorted by query and then by key.

    `query` and `key` are flat: `episode * tokens + token`. They do not lead with the batch axis, so select episodes
    with `narrowed`. To change device, move the graph and the bindings and lift again.
    """

    query: Int64[Tensor, " pair"]
    key: Int64[Tensor, " pair"]
    weight: Float[Tensor, "pair relation"]
    batch: int
    tokens: int

    @cached_property
    def ranks(self) -> tuple[Int64[Tensor, " pair"], int]:
        """Each pair's place among those of its query, and the number of places. Counting them waits for the device."""
        rank = torch.arange(len(self.query), device=self.query.device) - torch.searchsorted(self.query, self.query)
        return rank, int(rank.max()) + 1 if len(rank) else 1

    def narrowed(self, episodes: Int64[Tensor, " kept"]) -> "TokenEdges":
        """The pairs of these episodes, which must be given in rising order."""
        old = self.query // self.tokens
        new = old.new_full((self.batch,), -1).index_copy_(0, episodes, torch.arange(len(episodes)).to(old))[old]
        kept = (new >= 0).nonzero()[:, 0]
        shift = (new - old)[kept] * self.tokens
        query, key = self.query[kept] + shift, self.key[kept] + shift
        return TokenEdges(query, key, self.weight.index_select(0, kept), len(episodes), self.tokens)

    def dense(self) -> Float[Tensor, "batch relation token token"]:
        """P_q A_r P_kᵀ in full."""
        full = self.weight.new_zeros(self.batch * self.tokens, self.tokens, self.weight.shape[1])
        full[self.query, self.key % self.tokens] = self.weight
        return full.view(self.batch, self.tokens, *full.shape[1:]).permute(0, 3, 1, 2)


def lift_edges(graph: RuntimeGraph, query_binding: IndexBinding, key_binding: IndexBinding) -> TokenEdges:
    """The nonzero entries of P_q A_r P_kᵀ, differentiable in the weights of the bindings and of the edges.

    An edge gives one path for each token bound to its source and each bound to its target. Memory is linear in the
    paths, and so is time, but for a sort.
    """
    batch, entities = graph.present.shape
    axes = Axes(batch=batch)
    axes.check("query_binding.entity", query_binding.entity, "batch token query_slot", torch.long)
    axes.check("query_binding.weight", query_binding.weight, "batch token query_slot")
    axes.check("key_binding.entity", key_binding.entity, "batch token key_slot", torch.long)
    axes.check("key_binding.weight", key_binding.weight, "batch token key_slot")
    tokens, relations = axes.sizes["token"], len(graph.relation_names)

    episode, relation, source, target, weight = live_edges(graph)
    readers = _members("query_binding", query_binding, entities, episode * entities + source)
    read = _members("key_binding", key_binding, entities, episode * entities + target)
    paths = readers.count * read.count
    total = int(paths.sum())
    if total > MAX_PATHS:
        raise InputError(
            f"the bindings turn {len(weight):,} edges into {total:,} paths between tokens, over the limit of "
            f"{MAX_PATHS:,}; bind fewer tokens to an entity, or use structural_attention"
        )

    # The paths of one edge are a grid of its readers by the tokens that they read, laid out row by row.
    edge = torch.repeat_interleave(paths, output_size=total)
    cell = torch.arange(total, device=edge.device) - (paths.cumsum(0) - paths)[edge]
    columns = read.count[edge]
    first, second = readers.start[edge] + cell // columns, read.start[edge] + cell % columns
    product = readers.weight.index_select(0, first) * weight.index_select(0, edge) * read.weight.index_select(0, second)

    code, pair = torch.unique(readers.token[first] * tokens + read.token[second] % tokens, return_inverse=True)
    summed = product.new_zeros(len(code) * relations).index_add(0, pair * relations + relation[edge], product)
    summed = summed.view(len(code), relations)
    # Weights of opposite sign may cancel.
    kept = summed.ne(0).any(1)
    code = code[kept]
    query = code // tokens
    return TokenEdges(query, query - query % tokens + code % tokens, summed[kept], batch, tokens)


@dataclass(frozen=True, eq=False)
class _Members:
    """The slots of a binding in order of entity, and for each edge the run of them that is bound to one end."""

    token: Int64[Tensor, " slot"]
    weight: Float[Tensor, " slot"]
    start: Int64[Tensor, " edge"]
    count: Int64[Tensor, " edge"]


def _members(name: str, binding: IndexBinding, entities: int, ends: Tensor) -> _Members:
    batch, tokens, _ = binding.weight.shape
    episode, token, slot = binding.weight.nonzero(as_tuple=True)
    entity = binding.entity[episode, token, slot]
    check_range(f"{name}.entity", entity, entities)
    entity = episode * entities + entity
    order = entity.argsort(stable=True)
    episode, token, slot = episode[order], token[order], slot[order]
    count = entity.bincount(minlength=batch * entities)
    start = count.cumsum(0) - count
    return _Members(episode * tokens + token, binding.weight[episode, token, slot], start[ends], count[ends])
