import itertools
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from tensegra.attention import IndexBinding, RuntimeGraph, edge_attention, lift_edges, plan_edges, reference_attention
from tensegra.errors import InputError


def own_entities(tokens):
    return IndexBinding(torch.arange(tokens).view(1, -1, 1), torch.ones(1, tokens, 1))


def star(leaves):
    """Token 0 reads every other token."""
    index = torch.stack([torch.zeros(leaves, dtype=torch.long), torch.arange(1, leaves + 1)])
    binding = own_entities(leaves + 1)
    return lift_edges(RuntimeGraph.from_edge_index(index, torch.zeros(leaves + 1, 1)), binding, binding)


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("count", [0, 4, 30])
def test_lifted_edges_are_the_nonzero_entries_of_the_dense_product(k, count, sparse_case, assert_twins):
    graph, query, key, leaves = sparse_case(batch=3, edges=count, k=k)
    edges = lift_edges(graph, query, key)
    product = query.dense(6)[:, None] @ graph.dense() @ key.dense(6)[:, None].mT
    episode, row, column = product.ne(0).any(1).nonzero(as_tuple=True)
    assert edges.query.equal(episode * 9 + row)
    assert edges.key.equal(episode * 9 + column)
    assert_twins(edges.dense(), product, leaves)


def test_edges_that_cancel_leave_no_pair():
    index, weight = torch.tensor([[0, 0, 1], [1, 1, 0]]), torch.tensor([1.0, -1, 1])
    edges = lift_edges(RuntimeGraph.from_edge_index(index, torch.eye(2), weight=weight), *[own_entities(2)] * 2)
    assert (edges.query.tolist(), edges.key.tolist()) == ([1], [0])


@pytest.mark.parametrize(("sink", "length_scaled", "restricted"), list(itertools.product([False, True], repeat=3)))
@pytest.mark.parametrize("count", [0, 4, 30])
def test_edge_attention_equals_the_hard_reference(sink, length_scaled, restricted, count, sparse_case, assert_twins):
    graph, query, key, leaves = sparse_case(edges=count)
    shapes = {"q": (2, 4, 9, 5), "k": (2, 4, 9, 5), "v": (2, 4, 9, 3), "strength": (4, 3)} | (
        {"sink": 4} if sink else {}
    )
    tensors = {name: torch.randn(shape, dtype=torch.double, requires_grad=True) for name, shape in shapes.items()}
    options = {"length_scaled": length_scaled, "reads": torch.rand(4, 3) < 0.5 if restricted else None}
    fast = edge_attention(**tensors, plan=plan_edges(lift_edges(graph, query, key), 4, **options))
    plain, weights = reference_attention(
        **tensors, **options, query_binding=query.dense(6), key_binding=key.dense(6), relations=graph.dense(), hard=True
    )
    assert_twins(fast, plain, [*tensors.values(), *leaves])
    assert fast[weights.sum(-1) == 0].eq(0).all()


@pytest.mark.parametrize(("strength", "sink", "expected"), [(1e4, 0, 1), (-1e4, None, 1), (-1e4, 0, 0), (0, 1e4, 0)])
def test_extreme_logits_do_not_overflow(strength, sink, expected):
    q = torch.zeros(1, 1, 4, 2, requires_grad=True)
    sink = None if sink is None else torch.tensor([float(sink)])
    out = edge_attention(
        q, q, q + 1, plan=plan_edges(star(3), 1), strength=torch.tensor([[float(strength)]]), sink=sink
    )
    out.sum().backward()
    assert_close(out[0, 0, 0], torch.full((2,), float(expected)))
    assert q.grad.isfinite().all()


@pytest.mark.parametrize("leaves", [16, 2000])
def test_one_salient_neighbour_wins_at_any_fan_out(leaves):
    salient = torch.zeros(1, 1, leaves + 1, 1)
    salient[0, 0, 5] = 1
    plan = plan_edges(star(leaves), 1, length_scaled=True)
    out = edge_attention(torch.full_like(salient, 2), salient, salient, plan=plan, strength=torch.zeros(1, 1))
    assert out[0, 0, 0] > 0.99


def test_many_neighbours_average_correctly_in_half_precision():
    x = torch.ones(1, 1, 2001, 2, dtype=torch.bfloat16)
    out = edge_attention(x, x, x, plan=plan_edges(star(2000), 1), strength=torch.ones(1, 1, dtype=torch.bfloat16))
    assert_close(out[0, 0, 0], x[0, 0, 0])


def test_memory_is_linear_in_edges(largest_tensor):
    def largest(leaves):
        x = torch.randn(1, 2, leaves + 1, 4, requires_grad=True)
        with largest_tensor() as seen:
            edge_attention(x, x, x, plan=plan_edges(star(leaves), 2), strength=torch.ones(2, 1)).sum().backward()
        return seen.bytes

    assert largest(4000) <= 10 * largest(400)


def test_bindings_that_collapse_onto_one_entity_are_refused_before_allocating():
    loop = RuntimeGraph.from_edge_index(torch.zeros(2, 1, dtype=torch.long), torch.ones(1, 1))
    crowd = IndexBinding(torch.zeros(1, 5000, 1, dtype=torch.long), torch.ones(1, 5000, 1))
    with pytest.raises(InputError, match="25,000,000 paths"):
        lift_edges(loop, crowd, crowd)


@pytest.mark.usefixtures("unchecked")
def test_a_bad_argument_is_named(sparse_case):
    graph, query, key, _ = sparse_case()
    with pytest.raises(InputError, match=r"key_binding\.entity must .* less than 6"):
        lift_edges(graph, query, replace(key, entity=key.entity + 6))
    with pytest.raises(InputError, match=r"query_binding\.entity must .*batch=2"):
        lift_edges(graph, own_entities(6), key)
    with pytest.raises(InputError, match=r"reads must have shape \[head=2, relation=1\]"):
        plan_edges(star(3), 2, reads=torch.ones(2, 2, dtype=torch.bool))
    with pytest.raises(InputError, match=r"q must .*token=4"):
        edge_attention(*torch.zeros(3, 1, 1, 5, 2), plan=plan_edges(star(3), 1), strength=torch.ones(1, 1))
