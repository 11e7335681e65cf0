import runpy
from functools import cache
from pathlib import Path
from typing import Annotated

import networkx as nx
import numpy as np
import pytest

from tensegra import Problem
from tensegra.agents import OracleAgent
from tensegra.envs.algorithms import AlgorithmsConfig, AlgorithmsEnv
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.problems import ProblemEnv
from tensegra.rollout import Episodes, Split, evaluate
from tensegra.symbolic import Adds
from tensegra.training.answers import polish
from tensegra.training.answers.climb import reliability
from tensegra.training.answers.edits import drawn
from tensegra.training.answers.rules import Ruled, Rules
from tensegra.training.answers.search import search
from tensegra.training.answers.trials import Trials

ZOO = runpy.run_path(str(Path(__file__).parents[2] / "problems" / "zoo.py"))
CASES = ZOO["DEVELOPMENT"] | ZOO["KEPT_ASIDE"]


def searched(env, seed=0, budget=2e7):
    return search(Trials(env, seed, 256), np.random.default_rng(seed), budget)


def fresh_trials(name):
    return Trials(ProblemEnv(CASES[name].problem(train=200, test=4)), 0, 256)


shared_trials = cache(fresh_trials)  # Each holds 32 MB, so only a case that is searched twice is kept.


def searched_again(name):
    """Trials are remembered, so a second search of a case plays only those that the first did not."""
    trials = (shared_trials if name == "branches" else fresh_trials)(name)
    trials.work = 0
    return trials.env, search(trials, np.random.default_rng(0), 2e7)


def played(env, rules, count=4):
    return evaluate(ruled := Ruled(env, rules), OracleAgent(ruled), Episodes.range(count))


@pytest.mark.parametrize("name", CASES)
def test_the_rules_that_are_found_hold_at_ten_times_the_size(name):
    env, found = searched_again(name)
    assert found.right.all()
    assert played(env, found.rules)["success"].all()


@pytest.mark.parametrize(("algorithm", "serial"), [("dijkstra", False), ("prim", True)])
def test_nodes_go_one_at_a_time_only_where_they_must(algorithm, serial):
    env = AlgorithmsEnv(AlgorithmsConfig(algorithm, examples=200, nodes=60))
    metrics = played(env, searched(env).rules)
    assert metrics["success"].all()
    assert ((metrics["microsteps"] >= 60) == serial).all()


def test_few_small_trees_do_not_teach_a_rule_to_choose_before_its_neighbours_are_done():
    def game(rng, size):
        tree = nx.DiGraph((rng.randrange((node + 1) // 2), node) for node in range(1, size))

        def worth(node):
            if not tree.out_degree(node):
                tree.nodes[node].update(symbol="end", value=rng.randint(1, 99))
                return tree.nodes[node]["value"]
            symbol = tree.nodes[node]["symbol"] = rng.choice("ao")
            return {"a": min, "o": max}[symbol]([worth(child) for child in tree[node]])

        tree.nodes[0]["answer"] = worth(0)
        return ZOO["node_link"](tree, rng)

    case = ZOO["Case"]([ZOO["copy"], ZOO["add"]], game, range(4, 10), 120)
    env = ProblemEnv(case.problem(train=50, test=40))
    assert played(env, searched(env).rules, 40)["success"].all()


def test_the_relation_of_a_nodes_edge_may_choose_its_operation():
    meanings = {"p": ZOO["add"], "q": ZOO["subtract"], "r": ZOO["xor"], "s": lambda a, b: b - a}

    def ledger(rng, size):
        graph, held = nx.DiGraph(), [rng.randint(1, 50)]
        graph.add_node(0, value=held[0])
        for node in range(1, size):
            earlier, relation, amount = rng.randrange(node), rng.choice("pqrs"), rng.randint(1, 50)
            held.append(meanings[relation](held[earlier], amount))
            graph.add_node(node, answer=held[node])
            graph.add_edge(node, earlier, relation=relation, value=amount)
        return ZOO["node_link"](graph, rng)

    env = ProblemEnv(ZOO["Case"](CASES["circuit"].operations, ledger, range(4, 10), 100).problem(train=100, test=4))
    assert env.menu.symbols == ("", "with p", "with q", "with r", "with s")
    assert played(env, searched(env).rules)["success"].all()


def test_a_feature_may_mark_the_node_from_which_all_others_compute():
    def zero() -> float:
        return 0.0

    def flagged(rng, size):
        example = ZOO["distances"](rng, size)
        for node in example["nodes"]:
            node["features"] = [rng.random(), node.pop("value") == 0]
        return example

    env = ProblemEnv(ZOO["Case"]([zero, *CASES["distances"].operations], flagged, range(4, 12), 110).problem(100, 4))
    assert played(env, searched(env, budget=5e6).rules)["success"].all()


def test_a_few_wrong_answers_are_not_fitted():
    case = CASES["strings"]
    train = case.examples(150, case.sizes, "train")
    for example in train[::30]:
        next(node for node in example["nodes"] if "answer" in node)["answer"] = "mistyped"
    env = ProblemEnv(Problem(case.operations, train, case.examples(4, [40], "test")))
    found = searched(env, budget=3e6)
    assert 0.9 < found.right.mean() < 1
    assert played(env, found.rules)["success"].all()


def test_a_price_on_commits_leaves_unneeded_nodes_alone():
    case = CASES["branches"]

    def rooted(example):
        root = next(node for node in example["nodes"] if "answer" in node)
        example["nodes"].append({"id": "out", "symbol": "out", "answer": root.pop("answer")})
        example["edges"].append({"source": "out", "target": root["id"], "relation": "left", "key": 0})
        return example

    problem = Problem(
        case.operations, *(list(map(rooted, case.examples(*a))) for a in [(200, case.sizes, 0), (4, [40], 1)])
    )
    rules = searched(env := ProblemEnv(problem, commit_price=0.001)).rules
    free, priced = played(ProblemEnv(problem), rules), played(env, rules)
    assert free["success"].all()
    assert priced["success"].all()
    assert priced["commits"].sum() < 0.7 * free["commits"].sum()


def test_the_search_plays_only_the_training_split_and_follows_its_seed():
    splits = set()

    class Watched(ProblemEnv):
        def reset(self, episodes):
            splits.add(episodes.split)
            return super().reset(episodes)

    env = Watched(CASES["circuit"].problem(train=80, test=2))
    first, second = (Trials(env, 3, 64) for _ in range(2))
    rules = [search(trials, np.random.default_rng(3), 2e7).rules for trials in (first, second)]
    assert splits == {Split.TRAIN}
    assert first.work == second.work
    assert not rules[0].differs(rules[1]).any()


def test_a_remembered_trial_gives_what_playing_it_does_and_is_not_played_again(monkeypatch):
    env = ProgramEnv()
    trials, examples = Trials(env, 0, 40), np.arange(40)
    blame = np.full(len(env.menu.symbols), 0.02)
    tables = drawn(Rules.resting(env.menu), env.menu, blame, 12, np.random.default_rng(0))
    tables = drawn(tables, env.menu, blame, 24, np.random.default_rng(1))
    played, play = [], trials._play
    monkeypatch.setattr(trials, "_play", lambda *given: played.append(len(given[1])) or play(*given))
    for hasty in (True, False):
        trials.play(tables[np.arange(12)], examples, hasty=hasty)
        played.clear()
        remembered, fresh = (each.play(tables, examples, hasty=hasty) for each in (trials, Trials(env, 0, 40)))
        np.testing.assert_array_equal(list(vars(remembered).values()), list(vars(fresh).values()))
        assert 0 < sum(played) < (len(tables) - 12) * len(examples)


@pytest.mark.parametrize(
    "settings",
    [{"microstep_price": 0.01}, {"max_steps": 9}, {"latency": (1, 3), "frames": 4}, {"delay": (0, 3)}],
    ids=str,
)
def test_quick_trials_give_what_playing_every_microstep_does(settings, monkeypatch):
    env, random = ProgramEnv(ProgramConfig(operations=(1, 6), curriculum=0, **settings)), np.random.default_rng(0)
    tables = drawn(Rules.resting(env.menu), env.menu, np.full(len(env.menu.symbols), 0.6), 16, random)
    tables.eager[::2] = random.random(tables.eager[::2].shape) < 0.3
    steps, step = [], ProgramEnv.step
    monkeypatch.setattr(ProgramEnv, "step", lambda *given: steps.append(1) or step(*given))

    def scores():
        steps.clear()
        trials = Trials(env, 0, 8)
        played = [trials.play(tables, np.arange(8), hasty=hasty) for hasty in (True, False)]
        return [list(vars(each).values()) for each in played], trials.work, len(steps)

    *quick, few = scores()
    monkeypatch.setattr("tensegra.training.answers.trials.QuickTrials", type(None))
    *plain, many = scores()
    np.testing.assert_equal(quick, plain)
    assert few < many or "delay" in settings or "max_steps" in settings


def test_a_trial_is_not_remembered_across_a_rule_that_a_node_meets_only_when_the_graph_grows():
    def grow(value: int) -> Annotated[int, Adds("q")]:
        return value

    def pair(relation, value):
        nodes = [{"id": 0, "value": value}, {"id": 1, "answer": value}]
        return {"directed": True, "nodes": nodes, "edges": [{"source": 1, "target": 0, "relation": relation}]}

    env = ProblemEnv(Problem([grow], [pair("pq"[value % 2], value) for value in range(20)], [pair("p", 20)]))
    trials, with_q = Trials(env, 0, 20), env.menu.symbols.index("with q")
    examples, tables = np.flatnonzero(~trials.contains[:, with_q])[:1], Rules.resting(env.menu)[[0, 0]]
    tables.move[:, 0] = tables.move[1, with_q] = env.menu.moves.index("grow(self)")
    first, second = (trials.play(tables[[table]], examples).microsteps.item() for table in (0, 1))
    assert first != second == Trials(env, 0, 20).play(tables[[1]], examples).microsteps.item()


def test_polishing_on_a_few_examples_keeps_a_rule_that_only_the_others_need(monkeypatch):
    monkeypatch.setattr(polish, "_JUDGES", 1)
    assert searched_again("branches")[1].right.all()


def test_blame_falls_on_the_symbol_that_wrong_examples_share():
    contains = np.random.default_rng(0).random((400, 5)) < 0.5
    serves = reliability(contains, ~contains[:, 2])
    assert serves[2] < 0.05 < 0.95 < np.delete(serves, 2).min()
