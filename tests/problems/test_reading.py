"""Every form of an example reads as NetworkX reads it, and a bad one is refused with its file and line."""

import json
import math
import re
from contextlib import suppress
from random import Random

import networkx as nx
import numpy as np
import pytest
import torch

from tensegra import InputError
from tensegra.problems import node_link, reading
from tensegra.problems.reading import example_of, read_examples

SUM = {
    "directed": True,
    "graph": {"text": "7 and 2 é"},
    "nodes": [
        {"id": 0, "symbol": "num", "value": 7, "span": [0, 1]},
        {"id": 1, "symbol": "num", "value": 2.5},
        {"id": 2, "symbol": "@", "answer": 5, "parent": 1},
    ],
    "edges": [{"source": 2, "target": 0, "relation": "left"}, {"source": 2, "target": 1, "relation": "right"}],
}
LINE = json.dumps(SUM, ensure_ascii=False)


def content(example):
    fields = {name: getattr(example, name) for name in example.__slots__ if name != "origin"}
    return {k: v.tolist() if isinstance(v, np.ndarray) else list(v) if k == "ids" else v for k, v in fields.items()}


def arcs(example):
    ends = ([example.ids[node] for node in end] for end in (example.source, example.target))
    return list(zip(*ends, example.edge_values, strict=True))


@pytest.fixture
def read(tmp_path):
    def saved(text):
        (path := tmp_path / "my träin.jsonl").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_examples(path)

    return saved


def test_each_key_reaches_its_field(read):
    (example,) = read("\n" + LINE)
    assert example.origin.endswith("my träin.jsonl, line 2")
    assert content(example) == {
        "derived": False,
        "derivation": None,
        "ids": [0, 1, 2],
        "symbols": ("num", "num", "@"),
        "values": (7, 2.5, None),
        "features": [[], [], []],
        "source": [2, 2],
        "target": [0, 1],
        "relations": ("left", "right"),
        "edge_values": (None, None),
        "edge_features": [[], []],
        "answers": {2: 5},
        "parents": {2: 1},
        "labels": {},
        "label": None,
        "text": "7 and 2 é",
        "spans": {0: (0, 1)},
    }


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
@pytest.mark.parametrize("key", ["edges", "links"])
def test_a_graph_and_its_file_have_the_edges_that_networkx_sees(read, kind, key):
    rng, names = Random(0), [0, "a", (1, (2, "b")), 2.5, "0"]
    graph = kind(label="tree")
    for _ in range(14):
        graph.add_edge(rng.choice(names), rng.choice(names), value=rng.choice([1, 0.5, math.inf]), features=[1, 2])
    example = example_of(graph)
    expected = [edge for node in graph for edge in graph.edges(node, data="value")]
    assert sorted(arcs(example), key=repr) == sorted(expected, key=repr)
    assert (example.label, example.edge_features.shape) == ("tree", (len(expected), 2))
    assert content(read(json.dumps(nx.node_link_data(graph, edges=key)))[0]) == content(example)


def test_missing_keys_take_the_defaults_of_networkx():
    data = {
        "nodes": [{}, {}],
        "edges": [{"source": 0, "target": 1, "value": 3}, {"source": 1, "target": 0, "value": 4}],
    }
    graph = nx.node_link_graph(data, edges="edges")
    assert sorted(arcs(example_of(data))) == sorted(e for node in graph for e in graph.edges(node, data="value"))


def test_a_simple_graph_loses_no_edge_in_silence():
    def edges(*listed):
        return arcs(example_of({"multigraph": False, "nodes": [{}, {}], "edges": listed}))

    there, back = {"source": 0, "target": 1, "value": 3}, {"source": 1, "target": 0, "value": 3}
    assert edges(there, back) == [(0, 1, 3), (1, 0, 3)]
    assert len(edges(there, there | {"relation": "other"})) == 4
    with pytest.raises(InputError, match="from 1 to 0 is listed twice"):
        edges(there, back | {"value": 4})


def test_a_weight_is_the_value_where_none_is_given():
    assert example_of(nx.DiGraph([(0, 1, {"weight": 2})])).edge_values == (2,)
    assert example_of(nx.DiGraph([(0, 1, {"weight": 2, "value": 3})])).edge_values == (3,)


def test_ids_may_be_objects(read):
    one, same = {"x": [1], "y": 2}, {"y": 2, "x": [1]}
    data = {"nodes": [{"id": None}, {"id": one, "parent": same}], "links": [{"source": same, "target": None}]}
    (example,) = read(json.dumps(data))
    assert (example.source.tolist(), example.parents) == ([1, 0], {1: 1})


def test_arrays_and_their_scalars_become_python_values():
    graph = nx.Graph()
    graph.add_node(np.int64(4), symbol=np.int8(3), value=np.float32(0.5), answer=(np.int64(1), np.arange(2)))
    graph.add_node(5, symbol=3.0, value=torch.tensor([1, 2]), label=np.bool_(True), parent=np.int64(4))
    nx.set_node_attributes(graph, {4: torch.ones(1, requires_grad=True), 5: 2}, "features")
    example = example_of(graph)
    assert repr((example.ids, example.symbols, example.values)) == "((4, 5), ('3', '3'), (0.5, [1, 2]))"
    assert repr((example.answers, example.labels, example.parents)) == "({0: (1, [0, 1])}, {1: True}, {1: 0})"
    assert example.features.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{LINE}\r\n\r\n  \r\n\ufeff{LINE}\r\n",
        f"{LINE}\r {LINE}\t",
        re.sub(r'"(\w+)":', lambda key: f'"{key[1].title()} ":', f"{LINE}\n{LINE}"),
        f"{LINE}\n{json.dumps(SUM | SUM['graph'] | {'graph': []}, sort_keys=True)}",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, text):
    assert list(map(content, read(text))) == [content(example_of(SUM))] * 2


def test_other_keys_are_left_out_with_one_warning(read):
    with pytest.warns(UserWarning, match=r"left out: 'colour' \(edge\), 'values' \(node\)") as warned:
        examples = read(2 * (LINE.replace('"span"', '"values": 1, "span"').replace('"rel', '"colour": 1, "rel') + "\n"))
    assert len(warned) == 1
    assert content(examples[1]) == content(example_of(SUM))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (LINE, LINE[:-9], "ends before its JSON does"),
        (LINE, "{", "on a line of its own"),
        (LINE, f"[{LINE}]", "JSON array"),
        (LINE, "[", "JSON array"),
        (LINE, f"{LINE},", "no comma after it"),
        (LINE, "```", "code fences"),
        (LINE, "7", "an example is a graph"),
        (LINE, '{"nodes": []}', "no nodes"),
        (LINE, '{"nodes": {"a": {}}}', "must be lists"),
        (LINE, '{"nodes": [0, 1]}', "each node must be an object"),
        (LINE, '{"nodes": [{"features": [1]}, {"id": "b", "features": [1, 2]}]}', "node 'b' has 2 features"),
        ("true", "True", "JSON has .* true"),
        ("true", '"false"', '"directed" must be true or false'),
        ('"edges"', '"adjacency"', 'needs "nodes" and "edges"'),
        ('"edges"', '"links": [{}], "edges"', "both"),
        ('"target": 1', '"target": 9', "from 2 to 9 names a missing node"),
        ('"target": 1', '"target": "1"', "none has the id '1', though one has 1"),
        ('"target": 1', '"to": 1', 'has no "target"'),
        ('"parent": 1', '"parent": -1', "parent of node 2 is a missing node"),
        ('"id": 1', '"id": 0', "two nodes have the id 0"),
        ('"answer"', '"anwser"', "did you mean 'answer'"),
        ('"relation"', '"rel"', "did you mean 'relation'"),
        ('"answer": 5', '"answer": 5, "answer": 6', "'answer' is given twice"),
        ('"answer": 5', '"answer": NaN', "answer of node 2 is NaN"),
        ('"answer": 5', f'"answer": {"9" * 5000}', "4300 digits"),
        ('"answer": 5', f'"answer": {"[" * 70}{"]" * 70}', "nested more than 64 deep"),
        ('"answer": 5', f'"answer": {"[" * 200_000}', "nested more than 64 deep"),
        ('"answer": 5', '"label": [1, 2]', "one class or one finite number"),
        ('"answer": 5', '"features": [1]', "node 2 has 1 features, but node 0 has 0"),
        ('"answer": 5', '"features": [1e39]', "finite numbers"),
        ('"answer": 5', '"features": ["1"]', "finite numbers"),
        ('"@"', '["@"]', "symbol of node 2 must be a string or a number"),
        ("[0, 1]", "[0, 10]", "within the 9 characters"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_line_is_refused_with_its_place_and_cause(read, old, new, message):
    with pytest.raises(InputError, match=rf"träin\.jsonl, line 3: .*{message}"):
        read(f"{LINE}\n\n{LINE.replace(old, new)}\n")


def test_a_file_that_cannot_be_read_is_refused(read, tmp_path):
    for encoding in ("utf-16", "utf-16-le", "cp1252"):
        with pytest.raises(InputError, match=r"line 1: .* save it as UTF-8"):
            read(LINE.encode(encoding))
    with pytest.raises(InputError, match="holds no examples"):
        read("\n")
    for source, message in ((tmp_path, "a folder"), (tmp_path / "none", "cannot read"), (3, "must be the path")):
        with pytest.raises(InputError, match=message):
            read_examples(source)


def test_a_damaged_line_gives_an_example_or_our_own_error(read, recwarn):
    random, words, accepted = Random(0), re.findall(r'"[^"]*"|[\w.]+|.', LINE), 0
    pieces = 'null true [] {} [[1]] [{}] {"a":[]} -1 1e999 NaN "" "features" "label" "text" "span" "weight" "id"'
    for _ in range(600):
        damaged = words.copy()
        damaged[random.choice([at for at, word in enumerate(words) if word not in " ,:{}[]"])] = random.choice(
            pieces.split()
        )
        with suppress(InputError):
            read("".join(damaged))[0].fingerprints()
            accepted += 1
    assert 50 < accepted < 550


@pytest.mark.parametrize(
    ("module", "limit", "value", "message"),
    [
        (reading, "MAX_EXAMPLES", 2, "more than 2 examples"),
        (reading, "MAX_LINE", 99, "line 1: it is longer than 99"),
        (reading, "MAX_FILE", 99, "longer than 99 bytes"),
    ],
)
def test_a_file_past_a_limit_is_refused_before_it_is_parsed(read, monkeypatch, module, limit, value, message):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(InputError, match=message):
        read(f"{LINE[1:]}\n" * 3)


def test_graphs_past_a_limit_are_refused(monkeypatch):
    monkeypatch.setattr(reading, "MAX_EXAMPLES", 2)
    with pytest.raises(InputError, match="more than 2 examples"):
        read_examples(iter(lambda: SUM, None))
    monkeypatch.setattr(node_link, "MAX_NODES", 2)
    for graph in (SUM, nx.path_graph(3)):
        with pytest.raises(InputError, match=r"train\[0\]: it has 3 nodes and 2 edges; the limits are 2 "):
            read_examples(graph, "train")
