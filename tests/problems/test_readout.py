"""Labels, and any other target with no executor."""

import random
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import torch

from tensegra import InputError
from tensegra.agents import MessagePassingAgent, MessagePassingConfig, RandomAgent, WorkspaceAgent, check_parts
from tensegra.problems import Problem, ProblemEnv, Vocabulary
from tensegra.rollout import Action, Episodes, Split, evaluate
from tensegra.training import PPO, Supervised, TrainerConfig, supervised, train


def graphs(mark, count=80, seed=0):
    rng, made = random.Random(seed), []
    for _ in range(count):
        graph = nx.random_labeled_tree(rng.randint(4, 7), seed=rng.randrange(2**31))
        for node in graph:
            graph.nodes[node].update(symbol=rng.choice("rg"), value=rng.uniform(100, 200))
        for edge in graph.edges:
            graph.edges[edge]["value"] = rng.uniform(0, 1000)
        mark(graph)
        made.append(graph)
    return made


def near_red(graph):
    for node in graph:
        graph.nodes[node]["label"] = "near" if any(graph.nodes[n]["symbol"] == "r" for n in graph[node]) else "far"


def heaviest(graph):
    graph.graph["label"] = max(value for *_, value in graph.edges(data="value"))


def lightest_neighbour(graph):
    for node in graph:
        nearest = min(graph[node], key=lambda other: graph.edges[node, other]["value"])
        graph.nodes[node]["parent"] = node if graph.nodes[node]["symbol"] == "r" else nearest


def add(a: float, b: float) -> float:
    return a + b


def make(mark, operations=(), count=80, **options):
    return ProblemEnv(Problem(operations, graphs(mark, count), graphs(mark, 20, seed=1)), **options)


def scores(env, episodes=1, **outputs):
    """The metrics of these outputs, given at the last microstep."""
    state = env.reset(Episodes.range(episodes))
    shape = state.shown.present.shape
    action = Action(torch.zeros(shape).long(), torch.zeros(*shape, 0).long(), state.shown.present, **outputs)
    ended = env.step(replace(state, clock=state.steps - 1), action)
    assert ended.terminated.all()
    return {name: figure.tolist() for name, figure in env.metrics(ended.state).items()}


@pytest.mark.parametrize("agent", [WorkspaceAgent, MessagePassingAgent])
@pytest.mark.parametrize(
    ("mark", "steps", "metric", "least"),
    [(near_red, 50, "accuracy", 0.95), (heaviest, 50, "utility", 0.7), (lightest_neighbour, 25, "accuracy", 0.85)],
)
def test_classes_numbers_and_parents_are_learned(agent, mark, steps, metric, least):
    torch.manual_seed(0)
    env = make(mark, () if mark is not lightest_neighbour else [add], 600, executor=False, max_steps=2)
    agent = agent(env.spec)
    train(env, agent, Supervised(batches=2 if mark is heaviest else 1), TrainerConfig(steps, select_episodes=8))
    assert evaluate(env, agent, Episodes.range(20))[metric].mean() > least


def test_only_labelled_nodes_are_scored_and_nothing_shows_which():
    def some(graph):
        graph.nodes[0]["label"], graph.nodes[1]["label"] = 3, 7

    def others(graph):
        graph.nodes[2]["label"], graph.nodes[3]["label"] = 7, 3

    training = graphs(some)
    env, other = (ProblemEnv(Problem((), training, graphs(mark, 1, seed=1))) for mark in (some, others))
    shown = [one.observe(one.reset(Episodes.range(1))) for one in (env, other)]
    assert torch.equal(shown[0].features, shown[1].features)
    threes = torch.tensor([1.0, 0.0]).expand(*shown[0].present.shape, 2)
    assert scores(env, readout=threes) == {"success": [False], "accuracy": [0.5]}
    right = threes.clone()
    right[0, 1] = torch.tensor([0.0, 1.0])
    assert scores(env, readout=right) == {"success": [True], "accuracy": [1.0]}


def test_a_number_is_right_within_a_tenth_of_a_deviation_and_its_error_has_its_own_units():
    env = make(heaviest)
    known = np.array([example.label for example in env.problem.examples(Split.TRAIN)])
    exact = torch.tensor([[(x.label - known.mean()) / known.std()] for x in env.problem.examples(Split.HELD_OUT)[:2]])
    found = scores(env, 2, pooled=exact.float() + torch.tensor([[0.09], [-0.11]]))
    assert found["success"] == [True, False]
    assert found["error"] == pytest.approx([0.09 * known.std(), 0.11 * known.std()], rel=1e-3)


def test_an_answer_is_a_class_or_a_number_that_must_be_exact():
    def pairs(graph):
        graph.nodes[0]["answer"] = [len(graph) % 2, "x"]

    def floats(graph):
        graph.nodes[0]["answer"] = graph.nodes[1]["value"] + graph.nodes[2]["value"]

    def pair(a: float) -> tuple:
        return (a,)

    env = make(pairs, [pair], executor=False)
    sizes = [len(example.ids) for example in env.problem.examples(Split.HELD_OUT)]
    even = torch.tensor([1.0, 0.0]).expand(20, max(sizes), 2)
    assert scores(env, 20, readout=even)["success"] == [size % 2 == 0 for size in sizes]

    env = make(floats, [add], executor=False)
    scale, first = env.problem.vocabulary.encoding.answer.scale, env.problem.examples(Split.HELD_OUT)[0]
    exact = torch.full((1, len(first.ids), 1), (first.answers[0] - scale.mean[0]) / scale.deviation[0])
    assert [scores(env, readout=exact + miss)["success"] for miss in (0, 0.01)] == [[True], [False]]


def test_microsteps_follow_the_diameter_of_the_widest_component():
    shapes = [
        nx.path_graph(32),
        nx.star_graph(31),
        nx.disjoint_union(nx.path_graph(3), nx.path_graph(5)),
        nx.path_graph(1),
    ]
    for graph in shapes:
        graph.graph["label"] = 1.0
        nx.set_node_attributes(graph, "r", "symbol")
    env = ProblemEnv(Problem((), graphs(heaviest), shapes))
    taken = evaluate(env, RandomAgent(env), Episodes.range(4))["microsteps"]
    assert taken.tolist() == [31 + 5 + 1, 2 + 5 + 1, 4 + 3 + 1, 1]


@pytest.mark.parametrize("aggregation", ["max", "sum", "mean"])
def test_an_example_is_read_the_same_whatever_its_batch_and_order(aggregation):
    env = make(lambda graph: (heaviest(graph), lightest_neighbour(graph)), [add], executor=False)
    agent = MessagePassingAgent(env.spec, MessagePassingConfig(aggregation=aggregation))
    check_parts(env, agent)
    together, alone = (evaluate(env, agent, Episodes.range(8), batch_size=size) for size in (8, 1))
    torch.testing.assert_close(together, alone, rtol=1e-4, atol=1e-4)


def test_a_stored_vocabulary_keeps_the_scales_of_training():
    env = make(heaviest)
    stored = Vocabulary.from_json(env.problem.vocabulary.to_json())
    again = ProblemEnv(Problem(test=graphs(heaviest, 20, seed=1), vocabulary=stored))
    agent = WorkspaceAgent(env.spec)
    read = again.predictions(agent)
    assert read == env.predictions(agent)
    errors = [
        abs(one["graph_label"] - graph.graph["label"]) for one, graph in zip(read, graphs(heaviest, 20, 1), strict=True)
    ]
    assert errors == pytest.approx(evaluate(env, agent, Episodes.range(20))["error"].tolist(), rel=1e-4)


def test_a_large_batch_is_divided_and_a_huge_example_is_refused(monkeypatch):
    env, steps = make(near_red), []
    update = lambda: Supervised().update(  # noqa: E731
        env, WorkspaceAgent(env.spec), Episodes.range(8, split=Split.TRAIN), None, 0, steps.append
    )
    monkeypatch.setattr(supervised, "STEP_WORK", 1)
    update()
    assert len(steps) == 8
    monkeypatch.setattr(supervised, "MAX_WORK", 10)
    with pytest.raises(InputError, match=r"env\.max_steps"):
        update()


def test_what_cannot_work_is_refused():
    with pytest.raises(InputError, match="executor=false"):
        make(lambda graph: (near_red(graph), lightest_neighbour(graph)), [add])
    with pytest.raises(InputError, match="commit_price"):
        make(near_red, commit_price=0.1)
    env = make(near_red)
    with pytest.raises(InputError, match="algorithm=supervised"):
        train(env, WorkspaceAgent(env.spec), PPO())
