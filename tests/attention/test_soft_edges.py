"""Edges lifted through soft bindings: a neighbour counts in proportion to its certainty."""

import pytest
import torch

from tensegra.attention import EdgeAttention, IndexBinding, RuntimeGraph, lift_edges
from tensegra.workspace.proposer import OperandHead

# Entities 0 and 1 read 2 and 3. Token 0 is torn between the first two, and tokens 1 and 2 stand for the others.
GRAPH = RuntimeGraph.from_edge_index(torch.tensor([[0, 1], [2, 3]]), torch.eye(4))
READ = IndexBinding(torch.tensor([[[0], [2], [3]]]), torch.tensor([[[0.0], [1.0], [1.0]]]))


def edges(first, second, *, soft=True):
    weight = torch.cat([torch.stack([first, second])[None], torch.zeros(2, 2)])[None]
    features = torch.zeros(1, 2, 0)
    return lift_edges(GRAPH, IndexBinding(torch.tensor([0, 1]).expand(1, 3, 2), weight), READ, features, soft=soft)


@pytest.mark.parametrize("aggregation", ["softmax", "sum"])
def test_a_neighbour_fades_out_with_its_binding(aggregation):
    torch.manual_seed(0)
    layer, x = EdgeAttention(8, 1, 1, aggregation=aggregation), torch.randn(1, 3, 8)
    one, faint, none = torch.tensor([1.0, 1e-7, 0.0])
    alone = layer(x, layer.plan(edges(one, none, soft=False)))
    torch.testing.assert_close(layer(x, layer.plan(edges(one, faint))), alone)
    assert not torch.allclose(layer(x, layer.plan(edges(one, faint, soft=False))), alone, atol=1e-3)


def test_certainty_is_the_prior_of_attention_and_of_a_pointer():
    weights = torch.tensor([0.6, 0.2], requires_grad=True)
    layer, head, lifted = EdgeAttention(8, 1, 1, sink=False), OperandHead(8, 1, 1, 4), edges(*weights)
    for weight in (*layer.parameters(), *head.parameters()):
        weight.data.zero_()
    x = torch.ones(1, 3, 8)
    torch.testing.assert_close(layer.weights(x, layer.plan(lifted))[:, 0], torch.tensor([0.75, 0.25]))
    log_prob = head(x, torch.ones(1, 3, dtype=torch.bool), lifted).log_prob(torch.tensor([[[2], [-1], [-1]]])).sum()
    torch.testing.assert_close(log_prob.exp(), torch.tensor(0.25))
    torch.testing.assert_close(torch.autograd.grad(log_prob, weights)[0], torch.tensor([-1.25, 3.75]))
