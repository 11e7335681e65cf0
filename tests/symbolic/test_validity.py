"""Validity by name against a run from scratch, and validity in tensors against validity by name."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tensegra import InputError
from tensegra.symbolic import Dependencies, Failure, Fault, Ledger, NoProgress, Operation, Provenance, Type, Validity
from tensegra.symbolic.ledger import same_value

INT = Type("int", int)
REQUIREMENTS = 3


def function(modulus, *values):
    """Small moduli make equal results common."""
    return sum((position + 1) * value for position, value in enumerate(values)) % modulus


@st.composite
def histories(draw):
    """Steps as (modulus, slots read), and rounds of revisions as (requirement, value)."""
    steps = [
        (draw(st.integers(2, 5)), draw(st.lists(st.integers(0, slot - 1), min_size=1, max_size=3, unique=True)))
        for slot in range(REQUIREMENTS, REQUIREMENTS + draw(st.integers(1, 7)))
    ]
    revision = st.tuples(st.integers(0, REQUIREMENTS - 1), st.integers(0, 4))
    return steps, draw(st.lists(st.lists(revision, max_size=3), min_size=1, max_size=5))


def declared(steps):
    ledger = Ledger()
    for slot in range(REQUIREMENTS):
        ledger.require(str(slot), 0)
    for slot, (modulus, reads) in enumerate(steps, REQUIREMENTS):
        ledger.declare(
            str(slot), Operation("f", (INT,) * len(reads), INT, partial(function, modulus)), *map(str, reads)
        )
        ledger.compute(str(slot))
    return ledger


@given(histories())
def test_after_any_revisions_a_validated_run_equals_one_from_scratch_and_does_no_needless_work(history):
    steps, rounds = history
    ledger, before = declared(steps), [0] * (REQUIREMENTS + len(steps))
    for revisions in rounds:
        values, touched = before[:REQUIREMENTS], {slot for slot, _ in revisions}
        for slot, value in revisions:
            ledger.require(str(slot), value)
            values[slot] = value
        assert ledger.stale() == [str(s) for s, (_, reads) in enumerate(steps, REQUIREMENTS) if touched & set(reads)]
        for slot, (modulus, reads) in enumerate(steps, REQUIREMENTS):
            values.append(function(modulus, *(values[read] for read in reads)))
            needed = any(read in touched or values[read] != before[read] for read in reads)
            assert bool(ledger.why(str(slot))) == needed
            if needed:  # Any record from any earlier round will do, if it applies.
                fits = [record for record in ledger.log() if record.step == str(slot) and not ledger.why(record)]
                ledger.commit(fits[0]) if fits else ledger.compute(str(slot))
        assert [ledger[str(slot)] for slot in range(len(values))] == values
        before = values


@given(histories())
def test_tensors_find_the_same_commitments_stale(history):
    steps, rounds = history
    ledger, slots = declared(steps), torch.arange(REQUIREMENTS + len(steps))[None]
    reader, read = torch.tensor([(s, r) for s, (_, reads) in enumerate(steps, REQUIREMENTS) for r in reads]).T[:, None]
    graph = Dependencies(reader, read, read >= 0, read < REQUIREMENTS)
    everything, zeros = slots >= 0, slots * 0
    validity = Validity(graph, zeros, Provenance(everything, zeros, zeros, read * 0))

    def stale():
        return [str(slot) for slot in validity.relations(validity.current).any()[0].nonzero()[:, 0].tolist()]

    for revisions in rounds:
        for slot, value in revisions:
            validity = validity.revise(slots == slot, zeros + ledger.require(str(slot), value))
        while names := ledger.stale():
            assert stale() == names
            record = Provenance(everything, zeros + ledger.compute(names[0]).value, zeros, validity.inputs())
            validity = validity.commit(slots == int(names[0]), record)
        assert not stale()


def test_why_follows_the_chain_back_to_the_requirement():
    ledger = declared([(5, [0]), (5, [3, 1]), (5, [4]), (5, [2])])
    ledger.require("0", 1)
    assert list(map(str, ledger.why("5"))) == [
        "5 rests on the stale step 4",
        "4 rests on the stale step 3",
        "3 read an old version of 0 (1, now 2)",
    ]
    ledger.compute("3")
    assert [(cause.step, cause.fault) for cause in ledger.why("4")] == [("4", Fault.CHANGED_STEP)]
    assert ledger.why("6") == []


def test_records_from_elsewhere_are_accepted_silently_and_explained():
    ledger, other = declared([(5, [0])]), Ledger()
    other.require("0", 2)
    other.declare("3", Operation("f", (INT,), INT, abs), "0", bindings={"sample": "b"})
    record = other.compute("3")
    assert [cause.fault for cause in ledger.why(record)] == [Fault.OTHER_ENTITIES, Fault.OLD_VERSION]
    assert [cause.fault for cause in ledger.why(replace(record, operation="g"))] == [Fault.OTHER_STEP]
    ledger.commit(record)
    assert (ledger["3"], ledger.stale()) == (2, ["3"])


def test_a_failure_is_a_record_that_never_applies():
    ledger = declared([(0, [0])])
    assert isinstance(ledger["3"], Failure)
    assert [cause.fault for cause in ledger.why("3")] == [Fault.FAILED]


def test_mistakes_are_named():
    ledger, negate = Ledger(), Operation("negate", (INT,), INT, int.__neg__)
    ledger.require("a", "text")
    ledger.declare("b", negate, "a")
    ledger.declare("c", negate, "b")
    for call, message in [
        (lambda: ledger.declare("d", negate, "e"), "no requirement or step 'e'"),
        (lambda: ledger.declare("b", negate, "a"), "already declared"),
        (lambda: ledger.declare("d", negate), "takes 1 operands, got 0"),
        (lambda: ledger.require("b", 1), "is a step"),
        (lambda: ledger.compute("c"), "b, which is still open"),
        (lambda: ledger.compute("b"), "got a str"),
        (lambda: ledger.why("c"), "still open"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_equal_values_are_equal_in_type_and_content():
    assert same_value({"a": [np.arange(3), torch.ones(2)]}, {"a": [np.arange(3), torch.ones(2)]})
    for one, other in [(1, True), (1, 1.0), ([1], (1,)), (np.zeros(2), np.zeros(3)), (torch.ones(1), torch.zeros(1))]:
        assert not same_value(one, other)


def test_bars_add_up_until_there_is_progress():
    first, second = torch.eye(3, dtype=torch.bool)[:2, None].expand(-1, 2, -1)
    rule = NoProgress.start(2, 3).after(first, torch.tensor([False, False])).after(second, torch.tensor([False, True]))
    assert rule.barred.tolist() == [[True, True, False], [False, False, False]]
    assert rule.idle.tolist() == [2, 0]
