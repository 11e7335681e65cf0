import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tensegra import InputError
from tensegra.envs.pomdp import load, parse

PREAMBLE = "discount: 0.9\nvalues: reward\nstates: dry damp wet\nactions: wait water\nobservations: pale dark\n"
GARDEN = (
    PREAMBLE
    + """start: 0.5 0.5 0
T: wait
1 0 0
0.25 0.75 0
0 0.5 0.5
T: water : * : wet 1
O: * uniform
O: wait : wet
0.1 0.9
R: water : * : * : * -2
R: wait : damp : * : * 3
"""
)


def tables(problem):
    return [
        problem.discount,
        *(t.tolist() for t in (problem.start, problem.transitions, problem.likelihood, problem.rewards)),
    ]


def test_a_file_gives_its_tables():
    problem = parse(GARDEN)
    assert (problem.states, problem.actions) == (("dry", "damp", "wet"), ("wait", "water"))
    assert tables(problem) == [
        0.9,
        [0.5, 0.5, 0],
        [[[1, 0, 0], [0.25, 0.75, 0], [0, 0.5, 0.5]], [[0, 0, 1]] * 3],
        [[[0.5, 0.5], [0.5, 0.5], [0.1, 0.9]], [[0.5, 0.5]] * 3],
        [[[[0]], [[3]], [[0]]], [[[-2]]] * 3],
    ]


@settings(max_examples=20)
@given(st.integers(0, 2**32 - 1))
def test_entries_rows_and_matrices_say_the_same(seed):
    rng = np.random.default_rng(seed)
    actions, states, observations = rng.integers(1, 4, 3)
    drawn = {
        "T": rng.dirichlet(np.ones(states), (actions, states)),
        "O": rng.dirichlet(np.ones(observations), (actions, states)),
        "R": rng.normal(size=(actions, states, states, observations)),
    }
    lines = [f"observations: {observations}", "discount: 1", f"actions: {actions}", f"states: {states}"]
    for name, table in drawn.items():
        for place in np.ndindex(table.shape[: table.ndim - rng.integers(3)]):
            lines.append(f"{name}: {' : '.join(map(str, place))} {' '.join(map(str, table[place].flatten()))}")
    problem = parse("\n".join(lines))
    for read, table in zip((problem.transitions, problem.likelihood, problem.rewards), drawn.values(), strict=True):
        np.testing.assert_allclose(read, table)
    expected = np.einsum("asn,ano,asno->sa", *drawn.values())
    np.testing.assert_allclose(problem.model().R, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("", [1 / 3] * 3),
        ("start: uniform", [1 / 3] * 3),
        ("start: 0.333 0.333\n0.333", [1 / 3] * 3),
        ("start: damp", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: 1 0 0", [1, 0, 0]),
        ("start include: dry 2", [0.5, 0, 0.5]),
        ("START  Exclude : dry", [0, 0.5, 0.5]),
    ],
)
def test_every_form_of_start_is_also_what_reset_gives(start, expected):
    problem = parse(f"{start}\n{PREAMBLE}T: * identity T: water : dry reset O: * uniform")
    assert problem.start.tolist() == pytest.approx(expected)
    assert problem.transitions[1].tolist() == [pytest.approx(expected), [0, 1, 0], [0, 0, 1]]


def test_later_entries_override_earlier_ones_and_costs_are_negated():
    text = GARDEN.replace("reward", "cost") + "R: * : * : wet : dark 7\nR: water : dry : * : * 1"
    expected = torch.zeros(2, 3, 3, 2, dtype=torch.double)
    expected[1], expected[0, 1], expected[:, :, 2, 1], expected[1, 0] = 2, -3, -7, -1
    assert torch.equal(parse(text).rewards, expected)


def test_names_may_look_like_keywords():
    problem = parse(
        "discount: 0.5 states: t o start actions: r reset observations: uniform values\n"
        "start: o T: r : * : start 1 T: reset reset O: * : * : uniform 1 R: r : t : * : * 4"
    )
    assert problem.transitions[:, 0].tolist() == [[0, 0, 1], [0, 1, 0]]
    assert problem.likelihood[0, 0].tolist() == [1, 0]
    assert problem.rewards[0].flatten().tolist() == [4, 0, 0]


@pytest.mark.parametrize(
    "saved",
    [
        GARDEN.replace("\n", "\r\n").encode(),
        GARDEN.replace("\n", " # note\r").encode(),
        GARDEN.encode("utf-8-sig"),
        GARDEN.upper().encode(),
        GARDEN.lower().encode(),
        GARDEN.replace("\n", "\n\n \t\n").encode(),
        GARDEN.replace("\n", "# café: T: 1\n").encode("latin-1"),
        GARDEN.replace(" : ", ":").replace(": ", ":").strip().encode(),
        GARDEN.replace(" ", "\t").replace("0.25", "+2.5E-1").replace("0.75", ".75").encode(),
    ],
    ids=["crlf", "cr", "bom", "upper", "lower", "blank", "latin-1", "tight", "tabs"],
)
def test_files_as_people_save_them_read_the_same(tmp_path, saved):
    (tmp_path / "garden.pomdp").write_bytes(saved)
    assert tables(load(tmp_path / "garden.pomdp")) == tables(parse(GARDEN))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.25 0.75 0", "0.25 0.748 0", "line 9: the row T: wait : damp sums to 0.998"),
        ("0.25 0.75 0", "-0.25 1 0.25", "line 9: a probability must be from 0 to 1, got -0.25"),
        ("0.25 0.75 0", "0.25 nan 0", "line 9: expected a matrix of 3 by 3 numbers, got 'nan'"),
        ("0.25 0.75 0", "0,25 0,75 0", "line 9: expected a matrix of 3 by 3 numbers, got '0,25'"),
        ("0.25 0.75 0", "0.25 0.75", "line 7: expected a matrix of 3 by 3 numbers, got 8 numbers"),
        ("0.1 0.9\n", "", "line 13: expected a row of 2 numbers, got 0 numbers"),
        ("T: water : * : wet 1\n", "", "line 15: the file ends with no probabilities for the row T: water : dry"),
        ("* : wet 1", "* : soaked 1", "line 11: unknown state 'soaked'"),
        ("* : wet 1", "* : 3 1", "line 11: state 3 is out of range"),
        ("* : wet 1", "* : : 1", "line 11: unexpected ':' in 'T: water : * : : 1'; expected a name"),
        ("* : wet 1", "* : wet : dark 1", "line 11: T takes 1 to 3 of action : state : state, got 4"),
        ("O: * uniform", "O: * identity", "line 12: identity stands for a square matrix"),
        ("O: * uniform", "O: * reset", "line 12: reset stands for the start distribution"),
        ("O: * uniform", "Q: * uniform", "line 12: unexpected ':' in 'Q: * uniform'; expected a statement"),
        ("* -2", "* 1e999", "line 15: 1e999 is too large"),
        (" wait : damp : * : * 3", "", "line 16: unexpected end of file"),
        ("0.5 0.5 0\n", "0.5 0.4 0\n", "line 6: the start distribution sums to 0.9"),
        ("start: 0.5 0.5 0", "start exclude: 0 1 2", "line 6: start exclude leaves no state"),
        ("discount: 0.9", "discount: 1.5", "line 1: the discount must be from 0 to 1"),
        ("discount: 0.9", "", "line 16: the file ends with no discount:"),
        ("values: reward", "values: joy", "line 2: values must be reward or cost"),
        ("values: reward", "states: 2", "line 3: states was already given on line 2"),
        ("dry damp wet", "dry damp dry", "line 3: state 'dry' is named twice"),
        ("dry damp wet", "0", "line 3: expected from 1 to 65,536 states, got 0"),
        ("dry damp wet", "99999999999", "line 3: expected from 1 to 65,536 states"),
        ("dry damp wet\n", "3\0", "line 3: this is not UTF-8 text"),
    ],
)
def test_a_fault_is_refused_with_its_line(old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse(GARDEN.replace(old, new))


def test_tables_past_the_limit_are_refused_before_they_are_made():
    with pytest.raises(InputError, match="line 1: T would hold 9 by 60,000 by 60,000 numbers"):
        parse("states: 60000 actions: 9 observations: 2 discount: 0.9")
    with pytest.raises(InputError, match="line 2: R would hold 1 by 500 by 500 by 500 numbers"):
        parse("states: 500 actions: 1 observations: 500 discount: 0.9 T: * reset O: * identity\nR: 0:0:0:0 1")


def test_a_file_is_named_in_its_errors(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent\.pomdp"):
        load(tmp_path / "absent.pomdp")
    (tmp_path / "empty.pomdp").touch()
    with pytest.raises(InputError, match=r"empty\.pomdp: line 1: the file ends with no discount: and no states:"):
        load(tmp_path / "empty.pomdp")


@pytest.mark.parametrize("opening", ["", '<?xml version="1.0" encoding="ISO-8859-1"?>\n<!-- T: a tiger -->\n'])
def test_a_pomdpx_file_is_named_as_one(opening):
    with pytest.raises(InputError, match=r"this is POMDPX.*Cassandra's text format"):
        parse(f'{opening}<pomdpx version="1.0">\n<Discount>0.95</Discount>\n</pomdpx>')
