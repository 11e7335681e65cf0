import ast
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensegra import InputError
from tensegra.envs.program import parse, syntax
from tensegra.envs.program.language import MAX_OPERATIONS, evaluate, executed, show
from tensegra.symbolic import MAX_DIGITS


def result(source):
    program = parse(source)
    return evaluate(program)[len(program.nodes) - 1]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("0.1 + 0.2 == 0.3", "True"),
        ("1_0.2_5e-1 + 0x10 + .5 + 2.", "781/40"),
        ("é = 1; é + 0.1234567890123456789012345678901234567890 * 1E40", "1234567890123456789012345678901234567891"),
        ("a = b = 3\na += 1\na //= b\na - b", "-2"),
        ("-7 % 3 + -7 // 2", "-2"),
        ("min(5, 4, 9, 1, 3) + max(1, 2)", "3"),
        ("1 < 3 < 2", "False"),
        ("1 if 1 > 2 else True", "True"),
        ("0 != 0 and 1 / 0 > 1", "False"),
        ("2 < 1 < 1 / 0", "False"),
        ("1 if 1 / 0 > 1 else 2", "failure: division by zero"),
        ("x = 0.5\r\n\r\n\f\r\nx + 0.25\r\n", "3/4"),
        ("x = 0.5\rx + 0.25", "3/4"),
        ('"""Adds."""\nx: int = 3\ny: "float"\n"a note"\ny = x + 1\nprint(y)\n"The end."', "4"),
        ("a, b = 1, 2\na, b = b, a + b\nprint(10 * a + b)", "23"),
        ("[a, (b, c)] = d, (e, f) = 1, (2, 3)\na + b * c - d * e * f", "1"),
        ("a, a = 1, 2\na", "2"),
    ],
)
def test_meaning(source, expected):
    assert show(result(source)) == expected


def test_only_what_the_result_needs_is_executed():
    program = parse("unused = 1 + 2\nx = 3 * 4\nx + x if 1 < 2 else x - 5")
    assert (program.operations, executed(program, evaluate(program))) == (6, 4)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a = 1\na +", "line 2, column 4: syntax error"),
        ("a = 2\na + b", "line 2, column 5: undefined name 'b'"),
        ("é = 2\né + b", "line 2, column 5: undefined name 'b'"),
        ("a += 1\na", "line 1, column 1: undefined name 'a'"),
        ("\n2 ** 3", r"line 2, column 1: unsupported construct: the power operator \*\* in '2 \*\* 3'"),
        ("import os\n1", "line 1, column 1: unsupported construct: an import"),
        ("for i in x:\n  pass\n1", "unsupported construct: a for loop"),
        ("round(1)", "a call of 'round'"),
        ("math.sqrt(1)", "a call of a method or of a module's function"),
        ("print(1)\n2", "line 1, .* print before the end"),
        ("print('total', 2)", "print with anything but one value"),
        ("print = 1\nprint(2)", "cannot be called"),
        ("if True:\n  1", "an if statement"),
        ("x: int\nx", "undefined name 'x'"),
        ("a, b = 1, a\nb", "undefined name 'a'"),
        ("a, b = 1, 2, 3\na", "names is 2, but of values 3"),
        ("a, *b = 1, 2, 3\na", "unpacking with"),
        ("a = 1, 2\na", "a tuple"),
        ("a[0] = 1\na", "assignment to an index"),
        ("min(*1, 2)", "unpacking with"),
        ("min(1, 2, key=3)", "keyword argument"),
        ("min = 1\nmin(1, 2)", "line 2.*cannot be called"),
        ("min(1)", "two or more arguments, got 1"),
        ("abs(1, 2)", "one argument, got 2"),
        ("a, b = 1\na", "one value cannot be shared out"),
        ("print('text')", "a string"),
        ("1j", "a complex number"),
        ("1 is 1", "the identity test"),
        ("x = True\nx + 1", "line 2, column 1: type error: add needs a number, got a boolean"),
        ("1 if 2 else 3", "if needs a boolean, got a number"),
        ("True and 1", "and needs a boolean"),
        ("1 == True", "eq needs a number"),
        ("(1 if True else False) + 1", "depending on a condition"),
        ("", "empty"),
        ("# nothing\n\n", "empty"),
        ("x = 1", "line 1, column 1: the program ends in an assignment"),
        ("1\0", "null characters"),
        ("1e999999999999", "line 1.*digits"),
        ("1e-60000", "line 1.*digits"),
        pytest.param("\n" + "9" * (MAX_DIGITS + 1), "line 2.*digits", id="long integer"),
        pytest.param("0x" + "f" * MAX_DIGITS, "line 1.*digits", id="long hexadecimal"),
        pytest.param("x = 1\n" + "x += 1\n" * (MAX_OPERATIONS + 1) + "x", "line 10002.*10,000 operations", id="long"),
        pytest.param("(" * 999 + "1" + ")" * 999, "nested", id="parentheses"),
        pytest.param("-" * 40_000 + "1", "nested", id="signs"),
        pytest.param("1+" * 300_000 + "1", "limit", id="sum"),
        pytest.param("#" * 3_000_000, "characters", id="huge"),
    ],
)
def test_a_mistake_gets_its_cause_and_place(source, message):
    with pytest.raises(InputError, match=message):
        parse(source)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x = x + 1", "line 10002, column 7: .* 10,000 operations"),
        ("x = min(x, x)", "line 10002, .* operations"),
        ("abs(x)", "line 10002, .* operations"),
        ("x = 1.5e-3", "line 30001, column 5: .* 30,000 literals"),
        ("x = f'{x}'", "line 2, column 5: .* an f-string"),
    ],
)
def test_a_huge_program_is_refused_before_python_parses_it(line, message, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(syntax, "ast", None)
        with pytest.raises(InputError, match=message):
            parse("x = 1\n" + f"{line}\n" * 100_000 + "x")


@pytest.mark.parametrize(
    "source",
    [
        "1e-3 + 0xe-1_0 // .5E+2 - 1.  # it's 1 + 2, or 3",
        "x1 = notx = iffy = a·1 = e\u0301or = Truer = 2\nx1 <= notx != iffy >= a·1 == e\u0301or",
        "min(1, 2,\n) + max(1, 2, # last\n) + abs (-3, \\\n)",
        "'''It's 1 + 2,\\n'or' f'3'.'''\n\"# 4\\\" - 5\"\na, (b, c) = 1, (min(2, (3)), 4)\nprint(a)",
        "abs = 1\nabs\n(abs)\nabs //= 2\n1 if not True or False and True else 2",
    ],
)
def test_the_early_count_refuses_no_program_that_is_at_the_limits(source, monkeypatch):
    program = parse(source)
    literals = len(program.nodes) - program.operations - 1
    monkeypatch.setattr(syntax, "_LIMITS", {"operations": program.operations, "literals": literals})
    assert parse(source + "\n" * 100_000) == program


def test_every_construct_of_python_is_supported_or_has_a_name_in_words():
    families = (ast.stmt, ast.expr, ast.operator, ast.unaryop, ast.cmpop, ast.boolop)
    kinds = {kind.__name__ for family in families for kind in family.__subclasses__()}
    supported = {"Expr", "Assign", "AugAssign", "Constant", "Name", "UnaryOp", "BinOp", "BoolOp", "IfExp", "Compare"}
    assert kinds - syntax._NAMES.keys() == supported | {kind.__name__ for kind in syntax._SYMBOLS}


def test_programs_and_numbers_at_the_limits_are_read():
    assert result("x = 0\n" + "x += 1\n" * MAX_OPERATIONS + "x") == MAX_OPERATIONS
    assert result("+".join(["1"] * 2000)) == 2000
    assert show(result("9" * MAX_DIGITS)) == "9" * MAX_DIGITS
    assert result("1e-10000") == Fraction(1, 10**10000)


@given(st.text(st.sampled_from("ab=1.e+-*/%<(), \n#é\\'") | st.characters(), max_size=20))
def test_any_text_gives_a_program_or_our_own_error(source):
    try:
        assert parse(source).nodes
    except InputError as error:
        assert "\n" not in str(error)  # noqa: PT017
