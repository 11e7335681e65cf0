from dataclasses import replace

import numpy as np
import pytest
import torch

from tensegra.agents import OracleAgent
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.rollout import Episodes, evaluate
from tensegra.rollout.rules import REST, Situation
from tensegra.symbolic.graph_store import Truth
from tensegra.training.answers.rules import ABSENT, OUTCOMES, Ruled, Rules, decide

SYMBOLS, POSITIONS, MARKS = 4, 2, 2


def slowly(rules, situation, row, node):
    symbol = situation.symbol[row, node]
    if symbol < 0:
        return REST
    neighbours = [node, *situation.neighbours[row, node]]
    tests = [None, *((who, aspect) for who in range(POSITIONS + 1) for aspect in (1, 0)), *range(MARKS)]
    match tests[rules.test[row, symbol]]:
        case None:
            outcome = 0
        case (who, _) if neighbours[who] < 0:
            outcome = ABSENT
        case (who, aspect):
            outcome = situation.kind[row, neighbours[who], aspect]
            if who and outcome == Truth.EMPTY and rules.move[row, max(situation.symbol[row, neighbours[who]], 0)].any():
                return -1
        case mark:
            outcome = Truth.TRUE if situation.marks[row, node, mark] else Truth.FALSE
    return rules.move[row, symbol, outcome]


def test_a_table_decides_as_a_loop_over_its_nodes_does():
    random, shape = np.random.default_rng(0), (60, 7)
    move = random.integers(9, size=(60, SYMBOLS, OUTCOMES)) * (random.random((60, SYMBOLS, 1)) < 0.7)
    test = random.integers(3 + 2 * POSITIONS + MARKS, size=(60, SYMBOLS))
    rules = Rules(test, move, 0 * move, np.ones(test.shape, dtype=bool))
    situation = Situation(
        random.integers(-1, SYMBOLS, shape),
        random.integers(5, size=(*shape, 2), dtype=np.int8),
        random.integers(-1, 7, (*shape, POSITIONS)),
        random.random((*shape, MARKS)) < 0.5,
    )
    expected = [[slowly(rules, situation, row, node) for node in range(7)] for row in range(60)]
    assert decide(rules, np.arange(60), situation)[0].tolist() == expected
    assert -1 in np.array(expected)


def python_rules(menu):
    """Python's own meaning of each symbol."""
    rules, branches = (
        Rules.resting(menu),
        {"if": ("third", "second"), "and": ("first", "second"), "or": ("second", "first")},
    )
    for symbol, name in enumerate(menu.symbols):
        name = {"result": "answer", **dict.fromkeys(branches, "copy")}.get(name, name)
        if moves := [move for move in (f"{name}(first, second)", f"{name}(first)") if move in menu.moves]:
            rules.move[0, symbol] = menu.moves.index(moves[0])
    for name, sides in branches.items():
        rules.test[0, menu.symbols.index(name)] = 3
        rules.move[0, menu.symbols.index(name), [Truth.FALSE, Truth.TRUE]] = [
            menu.moves.index(f"copy({s})") for s in sides
        ]
    return rules


@pytest.mark.parametrize("latency", [(1, 1), (1, 3)])
def test_demand_from_the_result_makes_the_fewest_commits_and_eager_rules_make_more(latency):
    env = ProgramEnv(ProgramConfig(shape="dead_code", executed=6, latency=latency))
    eager = python_rules(env.menu)
    lazy = replace(eager, eager=np.array([[name == "result" for name in env.menu.symbols]]))
    ratios = []
    for rules in (lazy, eager):
        metrics = evaluate(ruled := Ruled(env, rules), OracleAgent(ruled), Episodes.range(40))
        ratios.append(metrics["commit_ratio"].nanmean())
        assert metrics["success"].mean() == 1 or rules is eager
    assert ratios[0] == 1 < ratios[1]


def test_the_labels_of_a_table_owe_nothing_to_the_reference():
    env = ProgramEnv(ProgramConfig(shape="conditionals"))
    ruled = Ruled(env, python_rules(env.menu))
    state = ruled.reset(Episodes.range(16))
    for _ in range(5):
        inner = replace(state.inner, reference=None, needs=~state.inner.needs)
        labels, blind = ruled.labels(state), ruled.labels(replace(state, inner=inner))
        assert labels.entity is None
        assert all(x is None or torch.equal(x, vars(blind)[name]) for name, x in vars(labels).items())
        state = ruled.step(state, labels.action()).state
    assert state.inner.stats.commits.any()
