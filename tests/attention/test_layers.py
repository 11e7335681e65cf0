"""The layers, and the whole way from tokens through grounding to their output."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tensegra.attention import EdgeAttention, EdgePointer, Grounding, RuntimeGraph, StructuralAttention, lift_edges
from tensegra.batches import move
from tensegra.errors import InputError


class Model(nn.Module):
    def __init__(self, path):
        super().__init__()
        self.path, self.grounding = path, Grounding(12, 4)
        hard = {"hard": True, "threshold": 0.05} if path == "hard" else {}
        dense = StructuralAttention(12, 3, 3, sink=True, length_scaled=True, **hard)
        self.layer = EdgeAttention(12, 3, 3) if path in ("edges", "pointer") else dense

    def forward(self, x, graph, present):
        if self.path in ("soft", "hard"):
            query, key = self.grounding(x, graph, present)
            allowed = present[:, None, None]
            return self.layer(x, query_binding=query, key_binding=key, relations=graph.dense(), allowed=allowed)
        edges = lift_edges(graph, *self.grounding.top_k(x, graph, 2, present))
        out = self.layer(x, self.layer.plan(edges))
        if self.path == "edges":
            return out
        pointer = EdgePointer(edges, out.flatten(0, 1)[edges.key])
        return pointer.entropy() + pointer.log_prob(pointer.mode())


@pytest.fixture(params=["soft", "hard", "edges", "pointer"])
def case(request, sparse_case):
    model, graph = Model(request.param).double(), sparse_case()[0]
    x, present = torch.randn(2, 9, 12, dtype=torch.double), torch.rand(2, 9) < 0.9
    graph = replace(graph, weight=graph.weight.detach())
    assert model(x, graph, present).ne(0).any()
    return model, x, graph, present


def test_token_order_changes_nothing(case):
    model, x, graph, present = case
    order = torch.randperm(9)
    assert_close(model(x[:, order], graph, present[:, order]), model(x, graph, present)[:, order])


def test_entity_order_changes_nothing(case):
    model, x, graph, present = case
    order = torch.randperm(6)
    relations = graph.dense()[:, :, order][..., order]
    shuffled = RuntimeGraph.from_dense(relations, graph.keys[:, order], present=graph.present[:, order])
    assert_close(model(x, shuffled, present), model(x, graph, present))


def test_padding_and_other_episodes_change_nothing(case, sparse_case):
    model, x, graph, present = case
    stacked = RuntimeGraph.stack([graph, sparse_case(batch=1, entities=20, edges=50)[0]])
    stacked = replace(stacked, keys=stacked.keys.masked_fill(~stacked.present[..., None], torch.nan))
    more_x, more_present = 100 * torch.randn(3, 14, 12, dtype=torch.double), torch.zeros(3, 14, dtype=torch.bool)
    more_x[:2, :9], more_present[:2, :9], more_present[2] = x, present, True
    assert_close(model(more_x, stacked, more_present)[:2, :9], model(x, graph, present))


def test_every_parameter_learns_and_runs_repeat_exactly(case):
    model, *arguments = case
    first, second = (torch.autograd.grad(model(*arguments).square().sum(), [*model.parameters()]) for _ in range(2))
    assert all(gradient.ne(0).any() for gradient in first)
    assert_close(first, second, atol=0, rtol=0)


def test_autocast_gives_finite_results(case):
    model, x, graph, present = case
    graph = replace(graph, keys=graph.keys.float(), weight=graph.weight.float())
    with torch.autocast("cpu", torch.bfloat16):
        out = model.float()(x.float(), graph, present)
    out.sum().backward()
    assert out.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.gpu
def test_cuda_agrees_with_cpu(case):
    model, x, graph, present = case
    # Single precision, because the fused CUDA kernels do not take double.
    arguments = x.float(), replace(graph, keys=graph.keys.float(), weight=graph.weight.float()), present

    def on(device):
        out = model.float().to(device)(*move(arguments, torch.device(device)))
        return [result.cpu() for result in (out, *torch.autograd.grad(out.square().sum(), [*model.parameters()]))]

    assert_close(on("cpu"), on("cuda"), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("dedicated", [False, True])
@pytest.mark.parametrize("sink", [False, True])
@pytest.mark.parametrize("count", [0, 12])
def test_the_edge_layer_equals_the_hard_layer_with_its_weights(dedicated, sink, count, sparse_case, assert_twins):
    graph, query, key, leaves = sparse_case(edges=count)
    fast = EdgeAttention(12, 4, 3, dedicated, sink).double()
    plan = fast.plan(lift_edges(graph, query, key))
    for parameter in fast.parameters():  # after planning, as an optimiser would
        nn.init.normal_(parameter, std=0.5)
    plain = StructuralAttention(12, 4, 3, hard=True, dedicated=dedicated, sink=sink, length_scaled=True).double()
    x = torch.randn(2, 9, 12, dtype=torch.double, requires_grad=True)
    dense = {"query_binding": query.dense(6), "key_binding": key.dense(6), "relations": graph.dense()}
    expected = torch.func.functional_call(plain, dict(fast.named_parameters()), (x,), dense, strict=False)
    assert_twins(fast(x, plan), expected, [x, *leaves, *fast.parameters()])
    assert fast(x, plan).ne(0).any() == (count > 0)


def test_the_edge_layers_weights_are_those_that_mix_its_values(sparse_case):
    layer, x = EdgeAttention(12, 4, 3).double(), torch.randn(2, 9, 12, dtype=torch.double)
    edges = lift_edges(*sparse_case(edges=12)[:3])
    weights, values = layer.weights(x, layer.plan(edges)), layer.qkv(x).view(18, 4, 3, 3)[:, :, 2]
    mixed = torch.zeros_like(values).index_add(0, edges.query, weights[..., None] * values[edges.key])
    assert_close(layer.output(mixed.view(x.shape)), layer(x, layer.plan(edges)))


def test_each_head_starts_on_one_relation():
    assert StructuralAttention(6, 3, 2, strength=2.0).strength.tolist() == [[2, 0], [0, 2], [2, 0]]


@pytest.mark.usefixtures("unchecked")
def test_a_bad_argument_is_named(sparse_case):
    edges = lift_edges(*sparse_case()[:3])
    with pytest.raises(InputError, match="10 is not a multiple of 4"):
        StructuralAttention(10, 4, 2)
    with pytest.raises(InputError, match="2 dedicated heads would leave some of 3 relations unread"):
        EdgeAttention(12, 2, 3)
    with pytest.raises(InputError, match=r"edges\.weight must .*relation=2"):
        EdgeAttention(12, 2, 2).plan(edges)
    layer = EdgeAttention(12, 3, 3)
    with pytest.raises(InputError, match=r"x must have shape \[batch=2, token=9, width=12\], but has \[2, 8, 12\]"):
        layer(torch.zeros(2, 8, 12), layer.plan(edges))
