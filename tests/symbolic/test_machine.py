from fractions import Fraction

import pytest
import torch

from tensegra import InputError
from tensegra.symbolic import (
    ARITHMETIC,
    FAILURE,
    MAX_DIGITS,
    NUMBER,
    Check,
    Failure,
    Machine,
    Operation,
    Type,
    Verdict,
)

SLOW = Operation("slow", (NUMBER,), NUMBER, lambda x: x + 1, latency=3)


@pytest.fixture
def machine():
    machine = Machine((*ARITHMETIC, SLOW))
    for name, value in {"seven": Fraction(7), "two": Fraction(2), "zero": Fraction(0), "yes": True}.items():
        machine.define(name, value)
    return machine


def test_operands_are_ordered_and_results_exact(machine):
    assert machine.commit("a", "div", "seven", "two") is Verdict.ADMITTED
    assert machine.commit("b", "div", "two", "seven") is Verdict.ADMITTED
    assert (machine["a"], machine["b"]) == (Fraction(7, 2), Fraction(2, 7))


@pytest.mark.parametrize(
    ("call", "verdict"),
    [
        (("pow", "two", "two"), Verdict.UNKNOWN_OPERATION),
        (("add", "two"), Verdict.WRONG_ARITY),
        (("neg", "two", "two"), Verdict.WRONG_ARITY),
        (("add", "two", "two", "two"), Verdict.WRONG_ARITY),
        (("add", "two", "nothing"), Verdict.MISSING_OPERAND),
        (("add", "two", "yes"), Verdict.TYPE_MISMATCH),
        (("not", "two"), Verdict.TYPE_MISMATCH),
        (("eq", "two", "yes"), Verdict.TYPE_MISMATCH),
    ],
)
def test_a_refusal_has_a_reason_and_writes_nothing(machine, call, verdict):
    before = machine.log()
    assert machine.dry_run("x", *call).verdict is verdict
    assert machine.commit("x", *call) is verdict
    assert machine.log() == before


def test_a_dry_run_gives_the_value_and_stores_nothing(machine):
    assert machine.dry_run("x", "slow", "seven").value == 8
    assert machine["x"] is None
    assert len(machine.log()) == len(machine.names) == 4


def test_a_pending_result_is_hidden_until_its_latency_has_passed(machine):
    machine.commit("x", "slow", "two")
    assert (machine["x"], machine.log()[-1].value) == (None, None)
    assert machine.dry_run("x", "neg", "two").verdict is Verdict.SLOT_PENDING
    assert machine.commit("y", "neg", "x") is Verdict.PENDING_OPERAND
    assert machine["x"] is None
    machine.wait()
    assert machine["x"] == 3


def test_rebinding_appends_and_the_log_says_what_was_read(machine):
    machine.commit("x", "add", "seven", "two")
    machine.define("two", Fraction(200))
    assert machine.commit("y", "neg", "two", versions={"two": 1}) is Verdict.STALE_VERSION
    assert machine.commit("y", "neg", "two", versions={"two": 2}) is Verdict.ADMITTED
    log = machine.log()
    first, second = log[4], log[6]
    assert [log[record].value for record in first.reads] == [7, 2]
    assert [log[record].value for record in second.reads] == [200]
    assert machine.names[second.slot] == "y"
    assert Check.TYPES in first.checks
    assert second.checks ^ first.checks == Check.VERSIONS


def test_a_failure_is_a_typed_value_that_propagates(machine):
    machine.commit("bad", "mod", "seven", "zero")
    assert machine.commit("worse", "lt", "two", "bad") is Verdict.ADMITTED
    assert machine["worse"] == Failure("division by zero", origin=machine.names.index("bad"))
    assert machine.log()[-1].type == FAILURE


def test_a_number_cannot_grow_without_bound(machine):
    for _ in range(40):
        machine.commit("seven", "mul", "seven", "seven")
    assert f"{MAX_DIGITS:,} digits" in machine["seven"].cause


def test_users_add_types_whose_values_are_tensors_with_gradients():
    vector = Type("vector", torch.Tensor)
    machine = Machine([Operation("dot", (vector, vector), vector, torch.dot), Operation("lie", (), vector, str)])
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    machine.define("x", x)
    machine.commit("y", "dot", "x", "x")
    machine["y"].backward()
    assert x.grad.tolist() == [2, 4]
    machine.commit("z", "lie")
    assert machine["z"].cause == "lie gave a str, not a vector"


def test_an_interrupted_commit_leaves_the_store_whole():
    def interrupt(_):
        raise KeyboardInterrupt

    machine = Machine([Operation("stop", (NUMBER,), NUMBER, interrupt)])
    machine.define("a", Fraction(1))
    with pytest.raises(KeyboardInterrupt):
        machine.commit("a", "stop", "a")
    assert [event.value for event in machine.log()] == [1]


def test_bad_definitions_are_refused(machine):
    with pytest.raises(InputError, match="float does not fit"):
        machine.define("x", 0.1)
    with pytest.raises(InputError, match="2 operations are named 'slow'"):
        Machine([SLOW, SLOW])
    with pytest.raises(InputError, match="latency"):
        Operation("instant", (), NUMBER, Fraction, latency=0)
