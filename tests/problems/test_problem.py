"""A problem's splits, its vocabulary, and what it refuses."""

import json
import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from random import Random

import networkx as nx
import pytest
from torch import Tensor

from tensegra import InputError
from tensegra.problems import Generated, Problem, Vocabulary, vocabulary
from tensegra.problems.reading import example_of
from tensegra.rollout import Split
from tensegra.symbolic.annotations import Consumed


def add(left: int, right: int) -> int:
    return left + right


def total(a, b=1, /, **top):
    graph = nx.DiGraph()
    graph.add_node("a", symbol="num", value=a)
    graph.add_node("b", symbol="num", value=b)
    graph.add_node("sum", **{"symbol": "+"} | (top or {"answer": a + b}))
    graph.add_edge("sum", "a", relation="left")
    graph.add_edge("sum", "b", relation="right")
    return graph


def changed(graph, edge=(), **top):
    graph.nodes["sum"].update(top)
    graph.edges["sum", "b"].update(edge)
    return graph


def saved(path, graphs):
    path.write_text("".join(json.dumps(nx.node_link_data(graph, edges="edges")) + "\n" for graph in graphs))
    return path


def firsts(problem, split):
    return [example.values[list(example.ids).index("a")] for example in problem.examples(split)]


def reordered(graph):
    other = nx.DiGraph()
    other.add_nodes_from(reversed(list(graph.nodes(data=True))))
    other.add_edges_from(reversed(list(graph.edges(data=True))))
    return other


TRAIN = [total(a) for a in range(40)]


def test_the_cut_depends_on_content_alone(tmp_path):
    problem = Problem([add], TRAIN, [total(99), total(98), total(99)])
    assert sorted(firsts(problem, Split.TRAIN) + firsts(problem, Split.SELECTION)) == list(range(40))
    assert firsts(problem, Split.HELD_OUT) == [99, 98, 99]
    shuffled = Problem([add], saved(tmp_path / "other.jsonl", Random(0).sample(TRAIN, 40)), total(77))
    assert len(firsts(problem, Split.SELECTION)) == 4
    assert firsts(shuffled, Split.SELECTION) == firsts(problem, Split.SELECTION)
    assert shuffled.files == {"train": tmp_path / "other.jsonl"}
    for split in Split:
        assert problem.fingerprints(split).tolist() == [list(one.fingerprints()) for one in problem.examples(split)]


def test_copies_stay_together_when_a_test_set_is_cut_too():
    copies = [*TRAIN, *map(reordered, TRAIN), *(nx.relabel_nodes(graph, {"b": "z"}) for graph in TRAIN)]
    with pytest.warns(UserWarning, match="no test examples, so 30 of the 120 given for training are held out"):
        problem = Problem([add], copies, selection=0.25)
    train, selection, held_out = (set(firsts(problem, split)) for split in Split)
    assert (len(train), len(selection), len(held_out), len(train | selection | held_out)) == (20, 10, 10, 40)


def test_fingerprints_tell_content_apart_and_nothing_else():
    first = example_of(total(1)).fingerprints()
    assert first == (-124894917975143417,) * 2, "checkpoints store these"
    assert example_of(total(1.0, answer=2)).fingerprints() == first
    assert (
        example_of(total((1, {2, 3}), answer=2)).fingerprints()
        == example_of(total([1, {3, 2}], answer=2)).fingerprints()
    )
    tops = {"symbol": "-"}, {"value": 2}, {"answer": 3}, {"answer": "2"}, {"label": 2}, {"parent": "a"}, {"parent": "b"}
    edges = {"relation": "left"}, {"value": 0}, {"value": False}
    graphs = [total(1), *(changed(total(1), **top) for top in tops), *(changed(total(1), edge) for edge in edges)]
    assert len({example_of(graph).fingerprints()[0] for graph in graphs}) == len(graphs)


def test_the_vocabulary_describes_training_and_survives_json():
    def star(size):
        graph = nx.DiGraph(label=size % 2 == 0)
        graph.add_nodes_from(
            (node, {"symbol": min(node, 1), "features": [2 + min(node, 1), node, 5]}) for node in range(size)
        )
        graph.add_edges_from(((0, node) for node in range(1, size)), relation="part", features=[0.5], value=1)
        graph.add_edges_from(((node, 0) for node in range(1, size)), relation="whole", features=[0.5])
        return graph

    problem = Problem([add], map(star, range(1, 6)), star(9))
    expected = Vocabulary(
        ("0", "1"),
        ("part", "whole"),
        (4, 1),
        (True, False),
        3,
        1,
        (2.5, 0, 0),
        ("graph_label",),
        (False, True),
        ((4, 0), (0, 1)),
        (False, False),
    )
    assert problem.vocabulary == expected
    assert {one.edge_features.shape[1] for split in Split for one in problem.examples(split)} == {1}
    stored = json.loads(json.dumps(expected.to_json()))
    assert repr(Vocabulary.from_json(stored)) == repr(problem.vocabulary)
    for damage in ({"symbols": 3}, {"fan_out": [1]}):
        with pytest.raises(InputError, match="vocabulary is damaged"):
            Vocabulary.from_json(stored | damage)


def test_a_stored_vocabulary_needs_no_training_examples():
    problem = Problem([add], test=[total(3)], vocabulary=Problem([add], TRAIN, total(99)).vocabulary)
    assert (
        [len(problem.examples(split)) for split in Split] == [len(problem.fingerprints(s)) for s in Split] == [0, 0, 1]
    )
    with pytest.raises(InputError, match="needs `train`"):
        Problem([add], test=[total(3)])


def featured(a, row=(0, 0.1), **top):
    graph = total(a, **top)
    for node, data in graph.nodes(data=True):
        data.update(symbol=None, features=row if node == "sum" else [1, -0.0])
    return graph


def test_few_rows_of_features_are_symbols():
    problem = Problem([add], map(featured, range(9)), featured(99))
    stored = Vocabulary.from_json(problem.vocabulary.to_json())
    assert stored.symbols == ("[0 0.1]", "[1 0]")
    assert (stored.neighbourhoods, stored.valued) == (((1, 1), (0, 0)), (False, True))
    assert stored.admit(example_of(featured(50))).symbols == ("[1 0]", "[1 0]", "[0 0.1]")
    with pytest.raises(InputError, match=r"node 'sum' has the symbol '\[1 1\]', .* rows of features"):
        stored.admit(example_of(featured(50, [1, 1])))
    many = Problem([add], (featured(a, [a, 2]) for a in range(64)), featured(99))
    labelled = Problem([add], (featured(a, label=a % 2) for a in range(9)), featured(99, [1, 1], label=0))
    assert many.vocabulary.symbols == labelled.vocabulary.symbols == ("",)


def test_labels_are_classes_unless_one_is_a_float(monkeypatch):
    def classes(*labels, test):
        train = [total(a, label=label) for a, label in enumerate(labels)]
        return Problem([add], train, total(99, label=test)).vocabulary.classes

    assert (classes("b", "a", test="a"), classes(3, 1, test=1), classes(3, 1.0, test=7)) == (("a", "b"), (1, 3), ())
    with pytest.raises(InputError, match=r"test\[0\]: its label 7 is not among .* write quantities as 3.0"):
        classes(3, 1, test=7)
    with pytest.raises(InputError, match=r"train\[1\]: its label '1' is text, but train\[0\] has 3"):
        classes(3, "1", test=3)
    monkeypatch.setattr(vocabulary, "MAX_CLASSES", 2)
    with pytest.raises(InputError, match="more than 2 classes"):
        classes(1, 2, 3, test=3)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (total("7", answer=8), "value of node 'a' is the str '7', which no operation takes; they take int"),
        (total(True), "value of node 'a' is the bool True"),
        (total(math.inf, answer=8), "value of node 'a' is the float inf"),
        (changed(total(50), {"weight": 0.5}), "weight of the edge from 'sum' to 'b' is the float 0.5"),
        (total(50, answer="51"), "answer of node 'sum' is the str '51', which no operation gives; they give int"),
        (total(50, answer=None), "nothing to score"),
        (
            changed(total(50), symbol="Num"),
            "node 'sum' has the symbol 'Num', which training has not: did you mean 'num'",
        ),
        (changed(total(50), symbol=None), "node 'sum' has no symbol"),
        (changed(total(50), {"relation": "rihgt"}), "from 'sum' to 'b' has the relation 'rihgt', .* 'right'"),
        (changed(total(50), label=1), "scored on labels, but training has only answers"),
        (changed(total(50), parent="a").reverse(), "node 'sum' has no edge to its parent, node 'a'; .* turn it round"),
        (featured(50), "its nodes have 2 features, but in training they have 0"),
        (reordered(total(7)), r"this test example is also in training \(.*train.jsonl, line 8\)"),
    ],
)
def test_a_bad_example_is_refused_with_its_file_and_line(tmp_path, graph, message):
    with pytest.raises(InputError, match=rf"test\.jsonl, line 2: .*{message}"):
        Problem([add], saved(tmp_path / "train.jsonl", TRAIN), saved(tmp_path / "test.jsonl", [total(99), graph]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"train": [graph.reverse() for graph in TRAIN], "test": None},
            r"train\[0\]: node 'sum' .* turn the edges round",
        ),
        ({"train": [total(1), featured(2)]}, r"train\[1\]: its nodes have 2 features, but those of train\[0\] have 0"),
        ({"train": [total(1)] * 9}, "only 1 distinct example, too few"),
        ({"train": []}, "train holds no examples"),
        ({"operations": ()}, "need operations"),
        ({"selection": 10}, "selection must be a share"),
        (
            {"selection": [total(3), total(4)]},
            r"selection\[0\]: .* also in training \(train\[3\]\); remove it, and 1 more",
        ),
        ({"selection": [total(99)]}, r"test\[0\]: .* also in selection"),
    ],
)
def test_a_bad_problem_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Problem(**{"operations": [add], "train": TRAIN, "test": total(99)} | options)


def test_symbols_that_differ_only_in_case_or_spaces_get_a_warning():
    with pytest.warns(UserWarning, match="both 'Num ' and 'num', which count as two symbols"):
        problem = Problem([add], [*TRAIN, changed(total(50), symbol="Num ")], total(99))
    assert problem.vocabulary.symbols == ("+", "Num ", "num")


def test_symbols_that_are_really_data_are_refused(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_SYMBOLS", 5)
    with pytest.raises(InputError, match=r"train\[4\]: by here there are more than 5 symbols"):
        Problem([add], [changed(total(a), symbol=a) for a in range(9)])


def halve(a: float) -> float: ...
def join(*parts: tuple[int, ...]) -> list[int]: ...
def scale(a: Tensor) -> Tensor: ...
def ratio(a: Fraction, b: Fraction) -> Fraction: ...
def less(a: int, b: int) -> bool: ...
def swallow(a: int, b: Consumed[int]) -> int: ...


@pytest.mark.parametrize(
    ("operation", "given", "read"),
    [
        (halve, (3, 2), (3, 2)),
        (join, ([1], [1, 2]), ([1], [1, 2])),
        (scale, ([0.5], [1.0]), ([0.5], [1.0])),
        (add, (3.0, 4.0), (3, 4)),
        (ratio, (0.1, "1/3"), (Fraction(1, 10), Fraction(1, 3))),
        (ratio, ("-2/3", 0.333333), (Fraction(-2, 3), 0.333333)),
        (less, (True, 1), (True, 1)),
    ],
)
def test_a_value_serves_an_operation_whose_type_json_lacks(operation, given, read):
    graph, known = total(given[0], given[0], answer=given[1]), Vocabulary.of([example_of(total(1))])
    (example,) = Problem([operation], test=graph, vocabulary=known).examples(Split.HELD_OUT)
    assert repr((example.values[0], example.answers[2])) == repr(read)


def test_a_parent_may_be_far_away_if_the_graph_can_change():
    graphs = [total(a, parent="sum") for a in range(3)]
    graphs[0].nodes["a"]["parent"] = "b"
    assert Problem([swallow], graphs[1:], graphs[0]).examples(Split.HELD_OUT)[0].parents == {0: 1, 2: 2}
    with pytest.raises(InputError, match="no edge to its parent"):
        Problem([add], graphs[1:], graphs[0])


class Lazy(Sequence):
    def __init__(self, size, make):
        self.size, self.make = size, make

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return example_of(self.make(index))


@pytest.mark.parametrize("lazy", [Generated, Lazy])
def test_generated_examples_are_made_on_demand_and_checked(lazy, monkeypatch):
    monkeypatch.setattr("tensegra.problems.problem.SURVEYED", 5)
    made = []

    def make(index, symbol="+"):
        made.append(index)
        return changed(total(index), symbol=symbol)

    problem = Problem([add], lazy(10**9, make), lazy(3, partial(make, symbol="?")))
    assert set(made) == set(range(5))
    assert [len(problem.examples(split)) for split in Split] == [9 * 10**8, 10**8, 3]
    assert (problem.examples(Split.TRAIN)[0].values[0], problem.examples(Split.SELECTION)[-1].values[0]) == (
        10**8,
        10**8 - 1,
    )
    assert not len(problem.fingerprints(Split.TRAIN))
    with pytest.raises(InputError, match=r"has the symbol '\?'"):
        problem.examples(Split.HELD_OUT)[2]
    own = Problem([add], lazy(50, make), total(99), selection=lazy(2, lambda index: total(-index)))
    assert (len(own.examples(Split.TRAIN)), firsts(own, Split.SELECTION)) == (50, [0, -1])
