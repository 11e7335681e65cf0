"""`builtin:program`, free-running."""

import ast
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tensegra.envs.program import ProgramConfig, ProgramEnv, execute, parse
from tensegra.envs.program.command import CHECKPOINT
from tensegra.rollout import Episodes, evaluate
from tensegra.runs import load_checkpoint


@pytest.fixture(scope="module")
def agent():
    return load_checkpoint("builtin:program").agent()


def spaced(*parts):
    return st.tuples(*(st.just(part) if isinstance(part, str) else part for part in parts)).map(
        lambda words: f"({' '.join(words)})"
    )


def conditions(numbers):
    compare = st.sampled_from(["<", "<=", ">", ">=", "==", "!="])
    simple = spaced(numbers, compare, numbers) | spaced(numbers, compare, numbers, compare, numbers)
    return simple | spaced("not", simple) | spaced(simple, st.sampled_from(["and", "or"]), simple | st.just("True"))


def numbers(names):
    return st.recursive(
        st.sampled_from(["0", "1", "2", "7", "0.1", "19.99", "123456789012345678901", *names, *names]),
        lambda inner: (
            spaced(inner, st.sampled_from(["+", "-", "*", "/", "//", "%"]), inner)
            | spaced(st.sampled_from(["-", "+", "abs"]), spaced(inner))
            | spaced(st.sampled_from(["min", "max"]), spaced(inner, ",", inner, ",", inner))
            | spaced(inner, "if", conditions(inner), "else", inner)
        ),
        max_leaves=8,
    )


def python(statements, last):
    """Python's own answer, with each literal a Fraction and each statement a function that is called on demand."""

    class Exact(ast.NodeTransformer):
        def visit_Constant(self, node):
            return node if isinstance(node.value, bool) else ast.parse(f"F('{ast.unparse(node)}')", mode="eval").body

        def visit_BinOp(self, node):  # Fraction // Fraction is an int, and int / int would round.
            return ast.Call(ast.Name("F"), [self.generic_visit(node)], [])

        def visit_Name(self, node):
            return ast.Call(node, [], []) if node.id in statements else node

    def thunk(text):
        return eval(f"lambda: {ast.unparse(Exact().visit(ast.parse(text)))}", scope)

    scope = {"F": Fraction}
    scope |= {name: thunk(text) for name, text in statements.items()}
    try:
        return thunk(last)()
    except ZeroDivisionError:
        return None


@settings(max_examples=40)
@given(numbers([]), numbers(["a"]), numbers(["a", "b"]) | conditions(numbers(["a", "b"])))
def test_it_agrees_with_pythons_exact_arithmetic(agent, a, b, last):
    result, expected = execute(parse(f"a = {a}\nb = {b}\n{last}"), agent), python({"a": a, "b": b}, last)
    assert (type(result.value), result.value) == (type(expected), expected)
    assert expected is not None or "division by zero" in result.error


def test_it_is_exact_on_held_out_programs_and_on_larger_ones(agent):
    for config, count in ((ProgramConfig(), 64), (ProgramConfig(executed=48), 6)):
        metrics = evaluate(ProgramEnv(config), agent, Episodes.range(count, seed=99))
        assert metrics["exact"].all()
        assert metrics["commits"].sum() <= 1.05 * metrics["executed"].sum()


def test_one_live_consumer_is_heard_among_hundreds_of_dead_ones(agent):
    dead = "".join(f"d{index} = hub + {index}\n" for index in range(400))
    result = execute(parse(f"hub = 6 * 7\n{dead}hub + 1"), agent)
    assert (result.value, result.commits) == (43, 2)


@pytest.mark.parametrize(
    "last",
    ["100 if 10 / n > 5 else 0", "n + 1 if 10 // n > 2 else n - 1", "10 % n == 0 and n < 1", "1 / n < 0 or True"],
)
def test_a_condition_that_fails_is_an_error_and_not_a_branch(agent, last):
    assert execute(parse(f"n = 0\n{last}"), agent).error == "line 2: division by zero"


def test_a_guarded_division_is_never_executed(agent):
    steps, source = [], (Path(__file__).parents[3] / "examples/programs/guarded_division.py").read_text()
    assert execute(parse(source), agent, watch=steps.append).value == -1
    log = ProgramEnv().executor.log(steps[-1].transition.state.store)
    assert sorted(event.operation for event in log if event.operation) == ["answer", "copy", "ne", "neg"]


def test_scrambling_the_hidden_state_changes_no_action(agent):
    class Scrambled(ProgramEnv):
        def observe(self, state):
            def noise(record):
                tensors = {name: x for name, x in vars(record).items() if isinstance(x, torch.Tensor)}
                return replace(record, **{name: torch.randint_like(x, 2) for name, x in tensors.items()})

            hidden = {"layout": noise(state.layout), "stats": noise(state.stats), "needs": ~state.needs}
            # Values that are still pending, or were returned earlier, are hidden too.
            shown = super().observe(state).returns.arrived | (state.tokens.symbol == 0)
            code = torch.where(shown, torch.from_numpy(state.code), torch.randint(99, shown.shape)).short().numpy()
            return super().observe(replace(state, reference=None, code=code, **hidden))

    def actions(env):
        steps = []
        evaluate(env, agent, Episodes.range(8), watch=steps.append)
        return [(s.action.operation, s.action.operands, s.action.commit, s.action.stop) for s in steps]

    config = ProgramConfig(latency=(1, 2), conditional=True)
    torch.testing.assert_close(actions(Scrambled(config)), actions(ProgramEnv(config)))


def test_it_is_small():
    assert sum(file.stat().st_size for file in CHECKPOINT.iterdir()) < 2_000_000
