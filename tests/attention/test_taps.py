"""The sites of an attention layer, each against the same change made to the layer's weights or its graph."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from tensegra.attention import EdgeAttention, IndexBinding, RuntimeGraph, StructuralAttention, lift_edges, taps
from tensegra.errors import InputError
from tensegra.rollout import Recording, Tap, at, intervene

NAMES, BATCH, ROWS, WIDTH = ("up", "down"), 3, 6, 8
SITES = ("relation_bias", "pattern", "head_output")
KINDS = {
    "soft": lambda: StructuralAttention(WIDTH, 2, NAMES, dedicated=True, sink=True, length_scaled=True),
    "hard": lambda: StructuralAttention(WIDTH, 2, NAMES, dedicated=True, sink=True, hard=True),
    "edges": lambda: EdgeAttention(WIDTH, 2, NAMES),
    "sum": lambda: EdgeAttention(WIDTH, 2, NAMES, aggregation="sum", edge_features=2),
    "max": lambda: EdgeAttention(WIDTH, 2, NAMES, aggregation="max", edge_features=2),
}


def zero(value, moment):
    return value * 0


def same(value, moment):
    return value


@pytest.fixture
def graph():
    """It has parallel edges."""
    empty = RuntimeGraph.from_dense(
        torch.zeros(BATCH, 2, ROWS, ROWS), torch.zeros(BATCH, ROWS, 1), relation_names=NAMES
    )
    source, target, relation = (torch.randint(n, (BATCH, 12)).repeat(1, 2)[:, :15] for n in (ROWS, ROWS, 2))
    return replace(empty, source=source, target=target, relation=relation, weight=torch.ones(BATCH, 15))


def run(layer, x, graph):
    if isinstance(layer, StructuralAttention):
        eye = torch.eye(ROWS).expand(BATCH, -1, -1)
        return layer(x, query_binding=eye, key_binding=eye, relations=graph.dense())
    own = IndexBinding(torch.arange(ROWS).expand(BATCH, -1)[..., None], torch.ones(BATCH, ROWS, 1))
    features = torch.linspace(-1, 1, 30).view(15, 2).expand(BATCH, -1, -1) if layer.edge_features else None
    return layer(x, layer.plan(lift_edges(graph, own, own, features)))


@pytest.fixture(params=KINDS)
def layer(request):
    return KINDS[request.param]()


@pytest.fixture
def x():
    return torch.randn(BATCH, ROWS, WIDTH, requires_grad=True)


@pytest.mark.parametrize("site", SITES)
def test_reading_a_site_changes_no_value_and_no_gradient(layer, x, graph, site):
    def both():
        out = run(layer, x, graph)
        return out, torch.autograd.grad(out.square().sum(), [x, *layer.parameters()])

    expected = both()
    with intervene(layer, {site: same}):
        assert_close(both(), expected)


@pytest.mark.parametrize("site", ["pattern", "head_output"])
def test_silencing_a_head_is_cutting_its_weights(layer, x, graph, site):
    cut = deepcopy(layer)
    cut.output.weight.data[:, WIDTH // 2 :] = 0
    with intervene(layer, {site: at(zero, heads="down")}):
        assert_close(run(layer, x, graph), run(cut, x, graph))


def test_a_zero_bias_is_a_graph_without_that_relation(layer, x, graph):
    expected = run(layer, x, replace(graph, weight=graph.weight * (graph.relation != 0)))
    with intervene(layer, {"relation_bias": at(zero, relations="up")}):
        assert_close(run(layer, x, graph), expected)


@pytest.mark.parametrize("kind", ["soft", "hard", "edges"])
def test_a_patched_bias_is_the_other_graph(kind, x, graph):
    layer, other, seen = KINDS[kind](), replace(graph, source=graph.target, target=graph.source), Recording()
    with intervene(layer, {"relation_bias": seen}):
        expected = run(layer, x, other)
    with intervene(layer, {"relation_bias": seen.patch()}):
        assert_close(run(layer, x, graph), expected)


def test_the_edge_list_has_the_dense_layers_pattern_and_can_be_pointed_off_its_edges(x, graph):
    sparse, dense = KINDS["edges"](), StructuralAttention(WIDTH, 2, NAMES, hard=True, dedicated=True, sink=True)
    dense.length_scaled, forced, found = True, torch.rand(BATCH, ROWS, 2, ROWS), []
    dense.load_state_dict(sparse.state_dict())
    for layer in (sparse, dense):
        with intervene(layer, {"pattern": lambda pattern, moment: found.append(pattern) or forced}):
            found.append(run(layer, x, graph))
    assert_close(found[:2], found[2:])


def test_a_maximum_refuses_weight_off_its_edges(x, graph):
    layer = KINDS["max"]()
    with (
        pytest.raises(InputError, match="only to a row's own edges"),
        intervene(layer, {"pattern": lambda p, _: p + 1}),
    ):
        run(layer, x, graph)


def test_too_large_a_pattern_is_refused(x, graph, monkeypatch):
    monkeypatch.setattr(taps, "MAX_ENTRIES", 100)
    layer = KINDS["edges"]()
    with pytest.raises(InputError, match="lower batch_size"), intervene(layer, {"pattern": same}):
        run(layer, x, graph)


@pytest.mark.parametrize(
    ("site", "limit", "message"),
    [
        ("head_output", {"heads": "left"}, "unknown head 'left'; choose from up, down"),
        ("head_output", {"heads": 2}, "unknown head 2; choose from up, down"),
        ("relation_bias", {"relations": ["up", "in"]}, "unknown relation 'in'; choose from up, down"),
        ("relation_bias", {"heads": 0}, "this site has no heads"),
        ("qkv", {"relations": 0}, "this site has no relations"),
    ],
)
def test_an_unknown_head_gets_the_known_ones(x, graph, site, limit, message):
    layer = KINDS["edges"]()
    with pytest.raises(InputError, match=message), intervene(layer, {site: at(zero, **limit)}):
        run(layer, x, graph)


def test_heads_of_one_name_stay_apart():
    assert Tap(heads=["a", "b", "a"]).names == ("a_0", "b", "a_2")
