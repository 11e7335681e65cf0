"""The parser of a subset of Python. It reads a program with `ast`, and the host never runs it."""

import ast
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from fractions import Fraction

from tensegra import InputError
from tensegra.symbolic import BOOLEAN, GENERIC, MAX_DIGITS, NUMBER, Type

from .language import MAX_OPERATIONS, OPERATION_OF, Node, Program, Recursion, Symbol, deeper, trampoline

MAX_CHARACTERS = 2_000_000
MAX_LITERALS = 3 * MAX_OPERATIONS

_SYMBOLS: dict[type[ast.AST], Symbol] = {
    **{ast.Add: Symbol.ADD, ast.Sub: Symbol.SUB, ast.Mult: Symbol.MUL, ast.Div: Symbol.DIV},
    **{ast.FloorDiv: Symbol.FLOORDIV, ast.Mod: Symbol.MOD, ast.USub: Symbol.NEG, ast.UAdd: Symbol.POS},
    **{ast.Lt: Symbol.LT, ast.LtE: Symbol.LE, ast.Gt: Symbol.GT, ast.GtE: Symbol.GE, ast.Eq: Symbol.EQ},
    **{ast.NotEq: Symbol.NE, ast.Not: Symbol.NOT, ast.And: Symbol.AND, ast.Or: Symbol.OR},
}
_FUNCTIONS = {"abs": Symbol.ABS, "min": Symbol.MIN, "max": Symbol.MAX}
_TOO_LARGE = 10**MAX_DIGITS
_EITHER = Type("number or boolean, depending on a condition", object)

_LIMITS = {"operations": MAX_OPERATIONS, "literals": MAX_LITERALS}
# Python parses about this many characters in a tenth of a second. A longer text is counted first.
_LONG = 50_000
_LETTER = r"[\w\x80-\U0010ffff]"
_TOKEN = re.compile(
    rf"""\#.*
    | (?P<formatted> (?:[fF][rR]?|[rR][fF])['"] )
    | (?P<quote> '{{3}}|"{{3}}|['"] ) (?:\\[\s\S]|(?!(?P=quote))[\s\S])*+ (?P=quote)?
    | (?P<call> (?:min|max)\ *\( ) | (?P<opening> [(\[] ) | (?P<closing> [)\]] ) | (?P<comma> ,(?![\s\\]*[)\#]) )
    | (?P<literals> 0[xXoObB]\w+ | \.?[0-9][0-9_.]*(?:[eE][+-]?[0-9_]+)? | (?:True|False)(?!{_LETTER}) )
    | (?P<operations> // | [-+*/%<>] | [=!]= | abs(?=\ *\() | (?:and|or|not|if)(?!{_LETTER}) )
    | {_LETTER}+""",
    re.VERBOSE,
)


def parse(source: str) -> Program:
    """The program in `source`. Anything outside the language is an `InputError` that gives the line and column.

    A program is assignments, comments and docstrings, and a last expression or `print(expression)`. Assignments may be
    chained, augmented, annotated or of tuples, and may bind a name again. Numbers are exact rationals, so `0.1` is
    1/10. Booleans are not numbers, and numbers are not conditions. The branches of a conditional may differ in type
    only if its value is the result or another branch. Division by zero gives a failure, which is an error only if it
    reaches the result. Anything else is refused with its line and column.

    The limits are 10,000 operations, 30,000 literals, 50,000 digits in a number, 2,000,000 characters, and the nesting
    that Python's parser allows.
    """
    if len(source) > MAX_CHARACTERS:
        raise InputError(f"the program is longer than the limit of {MAX_CHARACTERS:,} characters")
    if "\0" in source:
        raise InputError("the program contains null characters; save it as UTF-8, not UTF-16")
    source = source.replace("\r\n", "\n").replace("\r", "\n")
    # Python 3.11 parses an f-string in time quadratic in its fields.
    if len(source) > _LONG or source.count("{") > 1000:
        _check_counts(source)
    try:
        with _roomy_parser():
            module = ast.parse(source)
    except SyntaxError as error:
        too_long = "integer string conversion" in error.msg
        cause = f"a number is past the limit of {MAX_DIGITS:,} digits" if too_long else f"syntax error: {error.msg}"
        column = f", column {error.offset}" if error.offset and error.offset > 0 else ""
        raise InputError(f"line {error.lineno}{column}: {cause}") from None
    except UnicodeEncodeError as error:
        raise InputError(f"the program is not text: {error.reason}") from None
    except (RecursionError, MemoryError):
        raise InputError(
            "an expression is nested past the limit of Python's parser; split it into statements"
        ) from None
    return _Compiler(source).program(module.body)


def _check_counts(source: str) -> None:
    """Refuse a text that is past a limit, or has an f-string, without parsing it."""
    left, in_call = dict(_LIMITS), [False]
    for token in _TOKEN.finditer(source):
        kind = "operations" if token.lastgroup == "comma" and in_call[-1] else token.lastgroup
        if kind == "formatted":
            raise _error_at(source, token.start(), "unsupported construct: an f-string")
        if kind in ("call", "opening"):
            in_call.append(kind == "call")
        elif kind == "closing" and len(in_call) > 1:
            in_call.pop()
        elif kind in left:
            left[kind] -= 1
            if left[kind] < 0:
                raise _error_at(source, token.start(), f"the program is past the limit of {_LIMITS[kind]:,} {kind}")


def _error_at(source: str, index: int, cause: str) -> InputError:
    line, column = source.count("\n", 0, index) + 1, index - source.rfind("\n", 0, index)
    return InputError(f"line {line}, column {column}: {cause}")


@contextmanager
def _roomy_parser() -> Iterator[None]:
    """By default Python refuses 4,300 digits, and a sum of some 3,000 terms."""
    digits = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(MAX_DIGITS)
    try:
        with deeper(MAX_OPERATIONS // 2), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        sys.set_int_max_str_digits(digits)


def _does_nothing(statement: ast.stmt) -> bool:
    """A docstring, or a declaration such as `x: int`."""
    match statement:
        case ast.Expr(value=ast.Constant(value=str())) | ast.AnnAssign(target=ast.Name(), value=None):
            return True
    return False


class _Compiler:
    """Resolves names and checks types. It folds and prunes nothing: all evaluation is the agent's."""

    def __init__(self, source: str) -> None:
        self.lines = source.encode(errors="replace").split(b"\n")
        self.nodes: list[Node] = []
        self.types: list[Type] = []
        self.names: dict[str, int] = {}
        self.operations = self.zeros = 0

    def program(self, statements: list[ast.stmt]) -> Program:
        statements = [statement for statement in statements if not _does_nothing(statement)]
        if not statements:
            raise InputError("the program is empty: it needs a last expression, which is its result")
        *earlier, last = statements
        for statement in earlier:
            self.statement(statement)
        if not isinstance(last, ast.Expr):
            self.statement(last)
            raise self.error(last, "the program ends in an assignment; end it with the expression to give")
        result = trampoline(self.expression(self.printed(last.value)))
        return Program.of((*self.nodes, Node(Symbol.RESULT, (result,), line=last.lineno)))

    def printed(self, last: ast.expr) -> ast.expr:
        """A last `print(x)` stands for `x`."""
        match last:
            case ast.Call(func=ast.Name(id="print"), args=values, keywords=keywords) if "print" not in self.names:
                if len(values) != 1 or keywords:
                    raise self.error(last, "unsupported construct: print with anything but one value, the result")
                return values[0]
        return last

    def statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Expr(value=expression):
                trampoline(self.expression(expression))
            case ast.Assign(targets=targets, value=expression):
                self.assign(targets, expression)
            case ast.AnnAssign(target=target, value=ast.expr() as expression):
                self.assign([target], expression)
            case ast.AugAssign(target=target, op=operator, value=value):
                self.assign([target], ast.copy_location(ast.BinOp(target, operator, value), statement))
            case _:
                raise self.unsupported(statement, statement)

    def assign(self, targets: list[ast.expr], expression: ast.expr) -> None:
        """Every value is found before any name is bound, so `a, b = b, a` swaps."""
        pairs = [pair for target in targets for pair in self.unpacked(target, expression)]
        values = {value: trampoline(self.expression(value)) for value in dict.fromkeys(value for _, value in pairs)}
        self.names.update((name, values[value]) for name, value in pairs)

    def unpacked(self, target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
        """Each name in `target`, with its part of `value`."""
        if isinstance(target, ast.Name):
            yield target.id, value
            return
        if not isinstance(target, ast.Tuple | ast.List):
            raise self.error(target, f"unsupported construct: assignment to {_describe(target)}")
        if not isinstance(value, ast.Tuple | ast.List):
            trampoline(self.expression(value))  # If it is outside the language, that is the cause.
            raise self.error(target, "one value cannot be shared out among names; write a, b = 1, 2")
        values = value.elts
        for part in (*target.elts, *values):
            if isinstance(part, ast.Starred):
                raise self.unsupported(part, part)
        if len(values) != len(target.elts):
            raise self.error(target, f"the number of names is {len(target.elts)}, but of values {len(values)}")
        for pair in zip(target.elts, values, strict=True):
            yield from self.unpacked(*pair)

    def expression(self, node: ast.expr) -> Recursion[int]:
        match node:
            case ast.Constant():
                return self.literal(node)
            case ast.Name(id=name):
                if name not in self.names:
                    raise self.error(node, f"undefined name {name!r:.80}")
                return self.names[name]
            case ast.UnaryOp(op=operator, operand=operand):
                return self.add(node, self.symbol(node, operator), (yield self.expression(operand)))
            case ast.BinOp(left=left, op=operator, right=right):
                return self.add(node, self.symbol(node, operator), *(yield self.each([left, right])))
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return self.add(node, Symbol.IF, *(yield self.each([test, body, orelse])))
            case ast.BoolOp(op=operator, values=values):
                return self.short_circuit(node, self.symbol(node, operator), (yield self.each(values)))
            case ast.Compare(left=left, ops=operators, comparators=others):
                symbols = [self.symbol(node, operator) for operator in operators]
                terms = yield self.each([left, *others])
                links = [self.add(node, symbol, *terms[at : at + 2]) for at, symbol in enumerate(symbols)]
                return self.short_circuit(node, Symbol.AND, links)
            case ast.Call(func=ast.Name(id=name)):
                return (yield from self.call(node, name))
        raise self.unsupported(node, node)

    def call(self, node: ast.Call, name: str) -> Recursion[int]:
        if name in self.names:
            raise self.error(node, f"type error: {name!r} was assigned a value, so it cannot be called")
        if name == "print":
            raise self.error(node, "unsupported construct: print before the end; a program gives one result, its last")
        if name not in _FUNCTIONS:
            raise self.error(node, f"unsupported construct: a call of {name!r}; the functions are abs, min and max")
        if node.keywords:
            raise self.error(node, f"unsupported construct: a keyword argument of {name}")
        terms: list[int] = yield self.each(node.args)
        if len(terms) != 1 if name == "abs" else len(terms) < 2:
            expected = "one argument" if name == "abs" else "two or more arguments"
            raise self.error(node, f"type error: {name} takes {expected}, got {len(terms)}")
        if name == "abs":
            return self.add(node, Symbol.ABS, *terms)
        while len(terms) > 1:  # A balanced tree has the same operations as a chain, and takes fewer microsteps.
            pairs = [terms[at : at + 2] for at in range(0, len(terms), 2)]
            terms = [self.add(node, _FUNCTIONS[name], *pair) if len(pair) == 2 else pair[0] for pair in pairs]
        return terms[0]

    def each(self, nodes: list[ast.expr]) -> Recursion[list[int]]:
        indices = []
        for node in nodes:
            indices.append((yield self.expression(node)))
        return indices

    def short_circuit(self, node: ast.expr, symbol: Symbol, terms: list[int]) -> int:
        rest = terms[-1]
        for term in reversed(terms[:-1]):
            rest = self.add(node, symbol, term, rest)
        return rest

    def literal(self, node: ast.Constant) -> int:
        if len(self.nodes) - self.operations >= MAX_LITERALS:
            raise self.error(node, f"the program is past the limit of {MAX_LITERALS:,} literals")
        value: Fraction | bool
        if isinstance(node.value, bool):
            value = node.value
        elif isinstance(node.value, int | float):
            value = Fraction(node.value) if isinstance(node.value, int) else self.decimal(node)
            if max(value.numerator, value.denominator) >= _TOO_LARGE:
                raise self.error(node, f"a number is past the limit of {MAX_DIGITS:,} digits")
        else:
            raise self.unsupported(node, node)
        self.nodes.append(Node(Symbol.LITERAL, value=value, line=node.lineno))
        self.types.append(BOOLEAN if isinstance(value, bool) else NUMBER)
        return len(self.nodes) - 1

    def decimal(self, node: ast.Constant) -> Fraction:
        """From the text, as Python has already rounded the value. The size is checked before it is built."""
        text = self.lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode().replace("_", "")
        digits, _, exponent = text.lower().partition("e")
        exponent = re.sub(r"^[+-]?0*", "", exponent) or "0"
        if len(digits) > MAX_DIGITS + 1 or len(exponent) > 9 or int(exponent) > MAX_DIGITS:
            raise self.error(node, f"a number is past the limit of {MAX_DIGITS:,} digits")
        self.zeros += int(exponent)
        if self.zeros > MAX_CHARACTERS:
            raise self.error(node, f"with its exponents written out, the program is past {MAX_CHARACTERS:,} characters")
        return Fraction(Decimal(text))

    def add(self, at: ast.expr, symbol: Symbol, *operands: int) -> int:
        self.operations += 1
        if self.operations > MAX_OPERATIONS:
            raise self.error(at, f"the program is past the limit of {MAX_OPERATIONS:,} operations")
        self.types.append(self.result_type(at, symbol, [self.types[operand] for operand in operands]))
        self.nodes.append(Node(symbol, operands, line=at.lineno))
        return len(self.nodes) - 1

    def result_type(self, at: ast.expr, symbol: Symbol, given: list[Type]) -> Type:
        if symbol is Symbol.IF:
            inputs, output = [BOOLEAN], given[1] if given[1] == given[2] else _EITHER
        elif symbol in (Symbol.AND, Symbol.OR):
            inputs, output = [BOOLEAN, BOOLEAN], BOOLEAN
        else:
            operation, shared = OPERATION_OF[symbol], NUMBER if given[0] == _EITHER else given[0]
            inputs, output = [shared if kind == GENERIC else kind for kind in operation.inputs], operation.output
        for expected, actual in zip(inputs, given, strict=False):
            if actual != expected:
                raise self.error(at, f"type error: {symbol.name.lower()} needs a {expected.name}, got a {actual.name}")
        return output

    def symbol(self, at: ast.expr, operator: ast.AST) -> Symbol:
        if type(operator) not in _SYMBOLS:
            raise self.unsupported(at, operator)
        return _SYMBOLS[type(operator)]

    def unsupported(self, at: ast.expr | ast.stmt, construct: ast.AST) -> InputError:
        text = self.lines[at.lineno - 1][at.col_offset : at.end_col_offset if at.end_lineno == at.lineno else None]
        return self.error(at, f"unsupported construct: {_describe(construct)} in {text.decode().strip()[:40]!r}")

    def error(self, at: ast.expr | ast.stmt, cause: str) -> InputError:
        # `ast` counts columns in UTF-8 bytes.
        column = len(self.lines[at.lineno - 1][: at.col_offset].decode()) + 1
        return InputError(f"line {at.lineno}, column {column}: {cause}")


# Plain words for what is unsupported, by the names of `ast`'s classes, some of which only later Pythons have.
_WORDS = {
    "FunctionDef AsyncFunctionDef": "a function definition",
    "ClassDef": "a class definition",
    "Return": "a return statement (the last expression is the result)",
    "Delete": "a del statement",
    "TypeAlias": "a type alias",
    "AnnAssign": "a type annotation on anything but a name",
    "For AsyncFor": "a for loop",
    "While": "a while loop",
    "If": "an if statement (write `a if condition else b`)",
    "With AsyncWith": "a with block",
    "Match": "a match statement",
    "Raise": "a raise statement",
    "Try TryStar": "a try block",
    "Assert": "an assert statement",
    "Import ImportFrom": "an import",
    "Global": "a global declaration",
    "Nonlocal": "a nonlocal declaration",
    "Pass": "a pass statement",
    "Break": "a break statement",
    "Continue": "a continue statement",
    "NamedExpr": "an assignment with := (put it on a line of its own)",
    "Lambda": "a lambda function",
    "Dict": "a dictionary",
    "Set": "a set",
    "List": "a list",
    "Tuple": "a tuple (values separated by commas)",
    "ListComp": "a list comprehension",
    "SetComp": "a set comprehension",
    "DictComp": "a dictionary comprehension",
    "GeneratorExp": "a generator expression",
    "Await": "an await expression",
    "Yield YieldFrom": "a yield expression",
    "Call": "a call of a method or of a module's function (the functions are abs, min and max)",
    "JoinedStr FormattedValue": "an f-string",
    "Attribute": "an attribute (a name after a dot)",
    "Subscript Slice": "an index or slice in square brackets",
    "Starred": "unpacking with *",
    "Pow": "the power operator **",
    "MatMult": "the matrix product @",
    "LShift": "the bit shift <<",
    "RShift": "the bit shift >>",
    "BitAnd": "the bitwise operator & (for booleans, write `and`)",
    "BitOr": "the bitwise operator | (for booleans, write `or`)",
    "BitXor": "the bitwise operator ^",
    "Invert": "the bitwise operator ~ (for booleans, write `not`)",
    "Is": "the identity test `is` (write ==)",
    "IsNot": "the identity test `is not` (write !=)",
    "In": "the membership test `in`",
    "NotIn": "the membership test `not in`",
}
_NAMES = {kind: words for kinds, words in _WORDS.items() for kind in kinds.split()}
_CONSTANTS = {str: "a string", bytes: "a string of bytes", complex: "a complex number", type(None): "None"}


def _describe(construct: ast.AST) -> str:
    """An unsupported construct in plain words, with what to write in its place if there is something."""
    if isinstance(construct, ast.Constant):
        return _CONSTANTS.get(type(construct.value), "an ellipsis")
    return _NAMES.get(type(construct).__name__, "this part of Python")
