"""Features on edges and the three aggregations, against a dense computation over every (reader, edge)."""

from itertools import product

import pytest
import torch

from tensegra import InputError
from tensegra.attention import EdgeAttention, EdgePointer, IndexBinding, RuntimeGraph, lift_edges

TOKENS, EDGES, RELATIONS, WIDTH = 6, 14, 2, 8


def example(features):
    """Two graphs with padding, an absent entity, a row that reads nothing, and parallel edges."""
    torch.manual_seed(0)
    source, target = torch.randint(TOKENS - 1, (2, EDGES)), torch.randint(TOKENS, (2, EDGES))
    relation, weight = torch.randint(RELATIONS, (2, EDGES)), torch.rand(2, EDGES).double() + 0.5
    for column in (source, target, relation):
        column[:, 1] = column[:, 0]
    weight[0, -3:] = 0
    present = torch.arange(TOKENS) != torch.tensor([[-1], [2]])
    rows = torch.arange(TOKENS).expand(2, -1)
    graph = RuntimeGraph(torch.zeros(2, TOKENS, 0), present, rows, source, target, relation, weight, ("a", "b"))
    binding = IndexBinding(rows[..., None], torch.ones(2, TOKENS, 1).double())
    return graph, binding, torch.randn(2, EDGES, features).double().requires_grad_()


def dense_twin(layer, x, graph, features):
    q, k, v = layer.qkv(x).unflatten(-1, (layer.heads, 3, -1)).unbind(3)
    k, v = (rows.take_along_dim(graph.target[..., None, None], 1) for rows in (k, v))
    if layer.edge is not None:
        on_edge = layer.edge(features).unflatten(-1, (layer.heads, 2, -1))
        k, v = k + on_edge[..., 0, :], v + on_edge[..., 1, :]
    bias = graph.weight[..., None] * layer.strength.T[graph.relation] - layer.sink
    logits = torch.einsum("bthd,behd->bteh", q, k) / q.shape[-1] ** 0.5 + bias[:, None]
    live = (graph.weight != 0) & graph.present.gather(1, graph.source) & graph.present.gather(1, graph.target)
    reads = (live[:, None] & (graph.source[:, None] == torch.arange(TOKENS)[:, None]))[..., None]
    reads = reads & layer.reads.T[graph.relation][:, None]
    if layer.aggregation == "softmax":
        logits = logits * (1 + reads.sum(2, keepdim=True).clamp(min=1).log())
        mass = logits.exp() * reads
        weights = mass / (1 + mass.sum(2, keepdim=True))
    else:
        weights = logits.sigmoid() * reads
    messages = weights[..., None] * v[:, None]
    if layer.aggregation == "max":
        read = messages.masked_fill(~reads[..., None], -torch.inf).amax(2).where(reads.any(2)[..., None], 0)
    else:
        read = messages.sum(2)
    return layer.output(read.flatten(2))


@pytest.mark.parametrize(("aggregation", "width"), [*product(["softmax", "sum", "max"], [0, 3]), ("max", 40)])
def test_values_and_gradients_match_the_dense_twin(aggregation, width):
    graph, binding, features = example(width)
    layer = EdgeAttention(WIDTH, 4, RELATIONS, edge_features=width, aggregation=aggregation, head_width=5).double()
    for weight in layer.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    x = torch.randn(2, TOKENS, WIDTH).double().requires_grad_()
    sparse, dense = (
        layer(x, layer.plan(lift_edges(graph, binding, binding, features))),
        dense_twin(layer, x, graph, features),
    )
    torch.testing.assert_close(sparse, dense)
    leaves, pull = [x, *layer.parameters(), *([features] if width else [])], torch.randn_like(dense)
    torch.testing.assert_close(torch.autograd.grad(sparse, leaves, pull), torch.autograd.grad(dense, leaves, pull))


@pytest.mark.parametrize("options", [{"aggregation": "sum"}, {"aggregation": "max"}, {"edge_features": 3}])
def test_merged_edges_are_refused_where_each_edge_has_its_own_message(options):
    graph, binding, _ = example(0)
    with pytest.raises(InputError, match="merged by pair"):
        EdgeAttention(WIDTH, 2, RELATIONS, **options).plan(lift_edges(graph, binding, binding))


def test_edges_that_are_kept_apart_add_up_to_the_merged_ones_and_narrow_with_their_features():
    graph, binding, features = example(3)
    apart, merged = lift_edges(graph, binding, binding, features), lift_edges(graph, binding, binding)
    assert len(apart.query) > len(merged.query)
    torch.testing.assert_close(apart.dense(), graph.dense())
    torch.testing.assert_close(apart.merged[0].weight, merged.weight)
    torch.testing.assert_close(apart.narrowed(torch.tensor([1])).features, apart.features[apart.counts[0] :])


def test_a_pointer_counts_a_token_once_however_many_edges_lead_to_it():
    graph = RuntimeGraph.from_edge_index(torch.tensor([[0, 0, 0], [1, 2, 1]]), torch.zeros(3, 0))
    binding = IndexBinding(torch.arange(3).view(1, 3, 1), torch.ones(1, 3, 1))
    edges = lift_edges(graph, binding, binding, torch.tensor([[[0.0], [1.0], [2.0]]]))
    pointer = EdgePointer(edges, edges.features)
    assert pointer.mode().flatten().tolist() == [1, -1, -1]
    log_p = pointer.log_prob(torch.tensor([[[1], [-1], [-1]]]))[0, 0, 0]
    torch.testing.assert_close(log_p, torch.tensor([2.0, 1.0]).log_softmax(0)[0])
