import operator
from fractions import Fraction
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tensegra import InputError
from tensegra.batches import take
from tensegra.symbolic import ARITHMETIC, Executor, Failure, Proposals, Verdict

EXECUTOR = Executor(ARITHMETIC)
INDEX = {operation.name: index for index, operation in enumerate(ARITHMETIC)}
PYTHON = {"add": operator.add, "sub": operator.sub, "min": min, "lt": operator.lt}
BATCH, SLOTS = 2, 4


def propose(calls):
    """From `{(episode, slot): (operation, first, second)}`."""
    operation, operands = torch.zeros(BATCH, SLOTS, dtype=torch.long), torch.full((BATCH, SLOTS, 2), -1)
    commit = torch.zeros(BATCH, SLOTS, dtype=torch.bool)
    for place, (name, *slots) in calls.items():
        operation[place], operands[place], commit[place] = INDEX[name], torch.tensor(slots), True
    return Proposals(operation, operands, commit)


def start():
    values = {(episode, slot): Fraction(3 * episode + slot + 1) for episode in range(BATCH) for slot in range(2)}
    return EXECUTOR.define(EXECUTOR.new_store(BATCH, SLOTS), values), values


places = st.tuples(st.integers(0, BATCH - 1), st.integers(0, SLOTS - 1))
calls = st.tuples(st.sampled_from(list(PYTHON)), st.integers(0, SLOTS), st.integers(0, SLOTS))


@given(st.lists(st.dictionaries(places, calls), max_size=12))
def test_batched_commits_agree_with_a_dictionary_and_only_append(microsteps):
    store, values = start()
    for microstep in microsteps:
        before, history = dict(values), EXECUTOR.log(store, 1)
        after = EXECUTOR.commit(store, propose(microstep))
        assert torch.equal(EXECUTOR.check(store, propose(microstep)), after[1])
        assert EXECUTOR.log(store, 1) == history
        store, verdicts = after
        for (episode, slot), (name, *slots) in microstep.items():
            operands = [before.get((episode, operand)) for operand in slots]
            if any(operand is None for operand in operands):
                assert verdicts[episode, slot] == Verdict.MISSING_OPERAND
            elif any(isinstance(operand, bool) for operand in operands):
                assert verdicts[episode, slot] == Verdict.TYPE_MISMATCH
            else:
                assert verdicts[episode, slot] == Verdict.ADMITTED
                values[episode, slot] = PYTHON[name](*operands)
        assert EXECUTOR.log(store, 1)[: len(history)] == history
    assert all(store.value(e, s) == values.get((e, s)) for e in range(BATCH) for s in range(SLOTS))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "floordiv", "mod", "min", "max", "lt", "le", "gt", "ge"])
def test_arithmetic_is_that_of_fractions(name):
    python = PYTHON.get(name) or {"div": operator.truediv, "max": max}.get(name) or getattr(operator, name)
    numbers = [Fraction(above, below) for above in (-9, -2, 0, 1, 6) for below in (1, 4, 6)]
    for left, right in product(numbers, numbers):
        result = ARITHMETIC[INDEX[name]].apply([left, right], 0)
        if not right and name in ("div", "floordiv", "mod"):
            assert result == Failure("division by zero", 0)
        else:
            assert (type(result), result) == (ARITHMETIC[INDEX[name]].output.python, python(left, right))


def test_a_branch_is_a_copy():
    store = take(start()[0], torch.tensor([1, 1]))
    store, _ = EXECUTOR.commit(store, propose({(0, 2): ("add", 0, 1), (1, 2): ("sub", 0, 1)}))
    assert (store.value(0, 2), store.value(1, 2)) == (9, -1)


def test_a_slot_past_the_last_is_not_the_next_episodes():
    with pytest.raises(IndexError):
        EXECUTOR.define(start()[0], {(0, SLOTS): Fraction(1)})
    assert EXECUTOR.define(start()[0], {(1, -1): Fraction(7)}).value(1, SLOTS - 1) == 7


def test_a_wrong_shape_is_named():
    proposals = propose({})
    with pytest.raises(InputError, match=r"expected shape \(2, 4, 2\), got \(2, 4, 1\)"):
        EXECUTOR.commit(start()[0], Proposals(proposals.operation, proposals.operands[..., :1], proposals.commit))
