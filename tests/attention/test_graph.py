import subprocess
import sys

import networkx as nx
import pytest
import torch
from torch.testing import assert_close

from tensegra.attention import RuntimeGraph
from tensegra.batches import take
from tensegra.errors import InputError

KEYS = torch.eye(3)
EDGES = torch.tensor([[0, 1], [1, 2]])


def test_dense_relations_survive_a_round_trip_less_absent_entities():
    relations = torch.randn(3, 2, 5, 5) * (torch.rand(3, 2, 5, 5) < 0.4)
    relations[1] = 0
    present = torch.rand(3, 5) < 0.7
    graph = RuntimeGraph.from_dense(relations, torch.randn(3, 5, 4), present=present)
    assert_close(graph.dense(), relations * present[:, None, :, None] * present[:, None, None, :])


def test_an_edge_index_lists_sources_then_targets_and_parallel_edges_add():
    edges, relation = torch.tensor([[0, 0, 2], [1, 1, 0]]), torch.tensor([0, 0, 1])
    graph = RuntimeGraph.from_edge_index(edges, KEYS, relation=relation, weight=torch.tensor([1.0, 2, 5]))
    expected = torch.zeros(1, 2, 3, 3)
    expected[0, 0, 0, 1], expected[0, 1, 2, 0] = 3, 5
    assert_close(graph.dense(), expected)


def test_a_graph_keeps_its_keys_when_the_caller_overwrites_them():
    keys = torch.eye(3)
    graph = RuntimeGraph.from_edge_index(EDGES, keys)
    keys.zero_()
    assert_close(graph.keys[0], torch.eye(3))


def test_inverses_are_the_transposes(sparse_case):
    graph, *_ = sparse_case()
    both = graph.with_inverses()
    assert_close(both.dense(), torch.cat([graph.dense(), graph.dense().mT], 1))
    assert both.relation_names == ("a", "b", "c", "inverse a", "inverse b", "inverse c")


def test_stacking_pads_and_taking_selects(sparse_case):
    small, large = sparse_case(batch=1, entities=3, edges=20)[0], sparse_case(batch=2, entities=6, edges=4)[0]
    stacked = RuntimeGraph.stack([small, large])
    assert_close(stacked.dense()[:1], torch.nn.functional.pad(small.dense(), (0, 3, 0, 3)))
    assert_close(take(stacked, torch.tensor([1, 2])).dense(), large.dense())
    assert stacked.identities[0].tolist() == [0, 1, 2, -1, -1, -1]
    assert not stacked.present[0, 3:].any()


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_each_kind_of_networkx_graph_matches_its_own_adjacency(kind):
    graph = kind()
    graph.add_node("alone")
    graph.add_weighted_edges_from([("a", 7, 2.0), ("a", 7, 0.5), (7, (1, 2), -1.0), (7, 7, 3.0)])
    graph.add_edge((1, 2), "a")
    nodes = [7, "a", "alone", (1, 2)]
    ours = RuntimeGraph.from_networkx(graph, nodes=nodes).dense()
    assert_close(ours[0, 0], torch.tensor(nx.to_numpy_array(graph, nodelist=nodes)).float())


def test_relations_weights_and_keys_survive_a_networkx_round_trip():
    graph = nx.MultiDiGraph()
    graph.add_nodes_from((name, {"vector": key.tolist()}) for name, key in zip("xyz", KEYS, strict=True))
    edges = {("x", "y", "right", 2.0), ("x", "y", "left", 1.0), ("z", "x", "left", 0.5)}
    graph.add_edges_from((u, v, {"kind": kind, "cost": cost}) for u, v, kind, cost in edges)
    ours = RuntimeGraph.from_networkx(graph, relation="kind", weight="cost", key="vector")
    dense, nodes = ours.dense()[0], list(graph)
    back = {(nodes[s], nodes[t], ours.relation_names[r], dense[r, s, t].item()) for r, s, t in dense.nonzero()}
    assert back == edges
    assert ours.relation_names == ("left", "right")
    assert_close(ours.keys[0], KEYS)


def test_missing_keys_are_fresh_unless_seeded():
    def keys(generator=None):
        return RuntimeGraph.from_networkx(nx.path_graph(4), key_width=5, generator=generator).keys

    assert keys().shape == (1, 4, 5)
    assert not keys().equal(keys())
    assert keys(torch.Generator().manual_seed(1)).equal(keys(torch.Generator().manual_seed(1)))


@pytest.mark.parametrize("nodes", [0, 3])
def test_a_graph_may_have_no_edges(nodes):
    assert_close(RuntimeGraph.from_networkx(nx.empty_graph(nodes)).dense(), torch.zeros(1, 1, nodes, nodes))


def test_the_package_does_not_import_networkx():
    program = "import sys; sys.modules['networkx'] = None; import tensegra.attention"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": torch.zeros(3, 2, dtype=torch.long)}, r"edge_index must have shape .*\[3, 2\]"),
        ({"edge_index": EDGES.float()}, "edge_index must have type torch.int64"),
        ({"edge_index": EDGES + 1}, "less than 3, but holds 3"),
        ({"edge_index": EDGES - 1}, "but holds -1"),
        ({"relation": torch.tensor([0, 1]), "relation_names": ["only"]}, "relation must .* less than 1"),
        ({"relation_names": ["twin", "twin"]}, "different names"),
        ({"weight": torch.tensor([1, torch.nan])}, "weights must be finite"),
        ({"keys": KEYS / 0}, "keys must be finite"),
        ({"keys": KEYS.long()}, "keys must be floating point"),
        ({"identities": torch.tensor([4, 9, 4])}, "identity 4 to several"),
    ],
)
def test_a_bad_edge_index_is_explained(change, message):
    with pytest.raises(InputError, match=message):
        RuntimeGraph.from_edge_index(**{"edge_index": EDGES, "keys": KEYS} | change)


@pytest.mark.parametrize(
    ("keys", "edge", "options", "message"),
    [
        ({}, {}, {"nodes": "a"}, "leaves out 'b'"),
        ({}, {}, {"nodes": "aba"}, "'a' twice"),
        ({}, {}, {"nodes": "abc"}, "'c', which is not in the graph"),
        ({}, {"relation": "owns"}, {"relation_names": ["likes"]}, "relation 'owns'"),
        ({}, {"weight": "heavy"}, {}, "must be a number, but is 'heavy'"),
        ({"a": [1.0]}, {}, {}, "node 'b' has no 'key'"),
        ({"a": [1.0], "b": [1.0, 2.0]}, {}, {}, r"shape \[1\], but has \[2\]"),
        ({"a": "text", "b": "text"}, {}, {}, "vector of numbers"),
    ],
)
def test_a_bad_networkx_graph_is_explained(keys, edge, options, message):
    graph = nx.DiGraph([("a", "b", edge)])
    nx.set_node_attributes(graph, keys, "key")
    with pytest.raises(InputError, match=message):
        RuntimeGraph.from_networkx(graph, **options)


def test_graphs_that_disagree_do_not_stack():
    graph = RuntimeGraph.from_edge_index(EDGES, KEYS)
    with pytest.raises(InputError, match="same relation_names"):
        RuntimeGraph.stack([graph, graph.with_inverses()])
    with pytest.raises(InputError, match=r"keys of graph 1 .*key_width=3"):
        RuntimeGraph.stack([graph, RuntimeGraph.from_edge_index(EDGES, torch.ones(3, 2))])
    with pytest.raises(InputError, match="no graphs"):
        RuntimeGraph.stack([])
