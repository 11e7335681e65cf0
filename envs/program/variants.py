"""What the audits ask of programs: whether a store is right, and a twin that takes another branch."""

from dataclasses import replace
from fractions import Fraction
from random import Random

import torch
from jaxtyping import Bool
from torch import Tensor

from tensegra.symbolic import Failure

from .language import BRANCHES, Program, Symbol, evaluate, same
from .state import ProgramState

_ATTEMPTS = 64


def wrong_values(state: ProgramState) -> Bool[Tensor, " batch"]:
    """Some needed node's latest computed value is not its own. A literal that is still provisional is no error."""
    store, wrong = state.store, torch.zeros(len(state.answer), dtype=torch.bool)
    if state.reference is not None:
        computed = (store.latest >= 0) & (store.column(store.records.operation) >= 0) & (state.tally.wrong > 0)[:, None]
        row, token = computed.numpy().nonzero()
        held, due = store.values[row, store.latest.numpy()[row, token]], state.reference.values[row, token]
        wrong[row[[right is not None and not same(given, right) for given, right in zip(held, due, strict=True)]]] = (
            True
        )
    return wrong


def twin(program: Program, random: Random) -> Program:
    """The program with one literal changed, so that a computed condition goes the other way; failing that, itself.

    No literal that is itself a condition changes, so only the executor's returns say which branch to take.
    """
    nodes, before = program.nodes, evaluate(program)
    tests = {node.operands[0] for node in nodes if node.symbol in BRANCHES}
    computed = sorted(test for test in tests if test in before and nodes[test].symbol is not Symbol.LITERAL)
    literals = sorted(i for i in _read_by(program, computed) - tests if nodes[i].value is not None and i in before)
    # A comparison turns at the values that the program already has.
    numbers = [Fraction(0), *(value for value in before.values() if isinstance(value, Fraction))]
    for _ in range(_ATTEMPTS if literals else 0):
        index = random.choice(literals)
        old = nodes[index].value
        new = (
            not old
            if isinstance(old, bool)
            else random.choice((1, -1)) * random.choice(numbers) + random.randint(-1, 1)
        )
        changed = Program((*nodes[:index], replace(nodes[index], value=new), *nodes[index + 1 :]))
        after = evaluate(changed)
        flipped = any(test in after and bool(after[test]) != bool(before[test]) for test in computed)
        if flipped and not any(isinstance(value, Failure) for value in after.values()):
            return changed
    return program


def _read_by(program: Program, roots: list[int]) -> set[int]:
    reached = set(roots)
    for index in reversed(range(len(program.nodes))):
        if index in reached:
            reached.update(program.nodes[index].operands)
    return reached
