"""What every built-in environment's variables must do."""

import math

import networkx as nx
import pytest
import torch

from tensegra.agents import OracleAgent
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.envs.program.language import evaluate, same
from tensegra.problems import DerivationEnv, Problem, ProblemEnv
from tensegra.registry import Kind, build
from tensegra.rollout import Episodes, Task, rollout, variables_of

EPISODES = Episodes.range(12)


def states_of(env):
    if isinstance(env, Task):
        return [env.examples(EPISODES)]
    states = []
    rollout(env, OracleAgent(env), EPISODES, watch=lambda step: states.append(step.moment.state))
    return states


@pytest.mark.parametrize("name", ["program", "probe", "workflow", "traversal", "chains"])
def test_each_variable_varies_and_reads_back_what_is_assigned(name):
    env = build(Kind.ENVIRONMENT, {"name": name}, trusted=True)
    states = states_of(env)
    for label, variable in variables_of(env).items():
        by_state = [variable.values(state, len(EPISODES), label) for state in states]
        seen = torch.cat([reading[~reading.isnan()] for reading in by_state])
        assert len(seen.unique()) > 1, label
        for state, reading in zip(states, by_state, strict=True) if variable.assign else ():
            other = max(len(variable.classes) - 1, 1) - reading
            flipped = variable.values(variable.assign(state, other), len(EPISODES), label)
            torch.testing.assert_close(flipped, other, equal_nan=True)
            torch.testing.assert_close(variable.values(state, len(EPISODES), label), reading, equal_nan=True)


def test_the_oracle_under_an_assigned_condition_gives_the_interpreters_other_branch():
    env, checked = ProgramEnv(ProgramConfig(conditional=True, shape="conditionals")), 0
    condition = env.variables()["condition"]
    for episode in EPISODES.batches(1):
        state, (program,), flipped, over = env.reset(episode), env._draw(episode), None, False
        while not over:
            reading = condition.values(state, 1, "condition")
            if flipped is None and (~reading.isnan()).sum() == 1:
                flipped, state = int(state.layout.node[~reading.isnan()]), condition.assign(state, 1 - reading)
            transition = env.step(state, env.labels(state).action())
            state, over = transition.state, transition.terminated
        readers = [node for node in program.nodes if node.operands[:1] == program.nodes[flipped or 0].operands[:1]]
        if flipped is not None and len(readers) == 1:
            expected, unflipped = (evaluate(program, flip)[len(program.nodes) - 1] for flip in (flipped, None))
            assert same(state.store.values[0][int(state.answer)], expected)
            checked += not same(expected, unflipped)
    assert checked >= 3


def less(a: int, b: int) -> bool:
    return a < b


def minus(a: int, b: int) -> int:
    return a - b


def copy(a: int) -> int:
    return a


def smaller_of(a, b):
    graph = nx.DiGraph()
    graph.add_nodes_from([("a", {"symbol": "n", "value": a}), ("b", {"symbol": "n", "value": b})])
    graph.add_nodes_from([("test", {"symbol": "<"}), ("if", {"symbol": "?", "answer": min(a, b)})])
    reads = [("test", "a", "left"), ("test", "b", "right"), ("if", "test", "test"), ("if", "a", "yes")]
    graph.add_edges_from((one, other, {"relation": name}) for one, other, name in [*reads, ("if", "b", "no")])
    return graph


def teach(graph):
    test, chosen = (graph.nodes[name]["value"] for name in ("test", "if"))
    if test is None:
        return {"test": (less, "a", "b")}
    return {"if": (copy, "a" if test else "b")} if chosen is None else {}


def readings(env, state):
    """Of the first episode, with None for no value."""
    read = {name: one.values(state, 1, name)[0].view(-1).tolist() for name, one in variables_of(env).items()}
    return {name: [None if math.isnan(x) else x for x in row] for name, row in read.items()}


def test_a_problems_variables_follow_its_store_and_an_assigned_condition_turns_its_teacher():
    train = [smaller_of(a, 5) for a in range(-10, 20)]
    env = ProblemEnv(Problem([less, copy], train, [smaller_of(3, 8)], teacher=teach))
    state = env.reset(Episodes.range(1))
    while not state.store.computed.any():
        state = env.step(state, env.labels(state).action()).state
    assert readings(env, state) == {
        "condition": [None, None, None, 1],
        "truth": [None, None, 1, None],
        "written": [0, 0, 1, 0],
        "supplied": [None, None, None, 1],
        "right": [None, None, None, 0],
        "value": [None] * 4,
    }
    turned = env.variables()["condition"].assign(state, torch.tensor([[math.nan] * 3 + [0]]))
    for begun, value, right in ((state, 3, 1), (turned, 8, 0)):
        for _ in range(3):
            begun = env.step(begun, env.labels(begun).action()).state
        assert (readings(env, begun)["value"][3], readings(env, begun)["right"][3]) == (math.asinh(value), right)


def test_with_no_executor_a_problems_variables_are_its_targets():
    train = [smaller_of(a, 5) for a in range(-10, 20)]
    env = ProblemEnv(Problem([less, copy], train, [smaller_of(3, 8)]), executor=False)
    *unscored, answer = readings(env, env.reset(Episodes.range(1)))["answer"]
    assert (unscored, env.variables()["answer"].classes[int(answer)]) == ([None] * 3, "3")


def test_a_derivations_variables_are_its_next_step():
    def asking(a):
        graph = nx.DiGraph(answer=a - 30, derivation=("minus", "a", "c"))
        graph.add_nodes_from((name, {"value": value}) for name, value in {"a": a, "b": 1000, "c": 30}.items())
        return graph

    env = DerivationEnv(Problem([minus], [asking(a) for a in range(20)], [asking(77)]))
    read = readings(env, env.reset(Episodes.range(1)))
    assert [read[name][:4] for name in ("operation", "final")] == [[0, None, None, None], [1, None, None, None]]
    assert read["operand"][:4] == [None, 1, 0, 1]
