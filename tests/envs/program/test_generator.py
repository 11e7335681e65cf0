import hashlib
import sys
from collections import Counter
from random import Random

import pytest

from tensegra import InputError
from tensegra.envs.program import ProgramConfig, parse
from tensegra.envs.program.config import SHAPES
from tensegra.envs.program.generator import generate, turns_on_condition
from tensegra.envs.program.language import BRANCHES, Symbol, evaluate, executed, same
from tensegra.rollout import Split
from tensegra.symbolic import Failure


def programs(count, **settings):
    return [generate(ProgramConfig(**settings), Random(seed)) for seed in range(count)]


def test_training_programs_are_small_and_cover_the_language():
    sample = programs(400)
    assert {program.operations for program in sample} == set(range(1, 17))
    assert {node.symbol for program in sample for node in program.nodes} == set(Symbol)
    results = Counter(type(evaluate(program)[len(program.nodes) - 1]) for program in sample)
    assert len(results) == 3
    assert 20 < results[Failure] < 80


@pytest.mark.parametrize("shape", SHAPES)
def test_the_executed_count_is_exact(shape):
    assert {executed(program, evaluate(program)) for program in programs(10, executed=160, shape=shape)} == {160}


@pytest.mark.parametrize("settings", [{}, {"delay": (0, 1)}, {"executed": 40}], ids=str)
def test_the_values_that_the_generator_knows_are_the_interpreters(settings):
    for program in programs(30 if "executed" in settings else 200, **settings):
        values = evaluate(program)
        assert program.known.keys() == values.keys()
        assert all(same(program.known[index], value) for index, value in values.items())


def test_a_program_may_be_deeper_than_pythons_stack():
    limit = sys.getrecursionlimit()
    for shape in ("chain", "conditionals"):
        assert programs(1, executed=2 * limit, shape=shape)[0].depth > limit
    assert sys.getrecursionlimit() == limit


def test_a_seed_gives_the_programs_that_stored_runs_played():
    nodes = [[(int(node.symbol), node.operands, node.value) for node in program.nodes] for program in programs(200)]
    assert hashlib.sha256(repr(nodes).encode()).hexdigest()[:16] == "9f42e27f0f3fd7f3"


def test_shapes_are_what_they_say():
    def most(shape, measure):
        return max(map(measure, programs(8, executed=160, shape=shape)))

    def fan_out(program):
        return max(Counter(operand for node in program.nodes for operand in node.operands).values())

    assert most("chain", lambda program: program.depth) == 161
    assert most("tree", lambda program: program.depth) < 16
    assert most("fan_out", fan_out) > 80
    assert most("conditionals", lambda program: sum(node.symbol in BRANCHES for node in program.nodes)) > 100
    assert most("dead_code", lambda program: program.operations) > 500


@pytest.mark.parametrize(
    ("source", "turns"),
    [("1 if 1 < 2 else 2", True), ("1 if 1 < 2 else 1", False), ("1 if True else 2", False), ("1 < 2", False)],
)
def test_turning_on_a_condition(source, turns):
    assert turns_on_condition(parse(source)) is turns


def test_the_curriculum_touches_the_training_split_alone():
    config = ProgramConfig(curriculum=100)
    assert [config.at(Split.TRAIN, episode).operations for episode in (0, 52, 100, 101)] == [
        (1, 3),
        (1, 9),
        (1, 16),
        (16, 16),
    ]
    assert config.at(Split.HELD_OUT, 0) == config.at(Split.SELECTION, 0) == config


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shape": "blob"}, "unknown shape 'blob'"),
        ({"operations": (9, 2)}, "operations"),
        ({"executed": 10**6}, "executed"),
        ({"latency": (0, 1)}, "latency"),
        ({"key_noise": float("nan")}, "key_noise"),
        ({"shape": "tree", "operations": (1, 1), "conditional": True}, "computed condition"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        programs(1, **settings)
