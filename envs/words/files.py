"""Files of word problems: JSON Lines of question and answer, or CSV, such as the SVAMP release's."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

from tensegra import InputError
from tensegra.documents import read_text

from ..csv_file import MAX_BYTES, CsvFile
from .numerals import numerals
from .questions import Equation, Question, Word, split

SIGNS = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
MAX_EQUATION = 500

_KEYS = ("question", "answer", "equation", "numbers", "body", "ques")
_EXPECTED = 'one object a line, or a list of them, such as {"question": "...", "answer": 7}'
_MINUSES = ("-", "−", "–")
_CURE = "mend or empty it, or give env.equations=false to learn from the answers alone"
_PLACEHOLDER = re.compile(r"number(\d{1,3})")
_INFIX = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}


def read_questions(file: str | Path, *, equations: bool = True) -> list[Question]:
    """The problems of a `.csv` or `.tsv` file, or else of JSON. A warning names any numeral that is unread.

    Without `equations`, that column is not read, and so may hold anything.

    A CSV file has a header. The keys are in any letter case, and others are ignored:

    - `question`: up to 10,000 characters and 32 numbers. An optional `body` holds the story before it.
    - `answer`: one number. It is matched exactly, or within a relative 1e-5 if its denominator is above 100.
    - `equation`: optional, in infix form (`x = (9 - 4) * 2`) or prefix form (`* - 9 4 2`).
    - `numbers`: optional, the values of `number0`, `number1` and so on in the question and the equation.
    """
    path = Path(file).expanduser()
    rows = _table(path) if path.suffix.lower() in (".csv", ".tsv") else _lines(path)
    ignored = {} if equations else {"equation": None}
    if not (questions := [_question({**row, **ignored}, origin) for origin, row in rows]):
        raise InputError(f"{path} holds no questions")
    if unread := [f"{numeral!r:.40} ({one.origin})" for one in questions for numeral in one.unread]:
        more = f", and {len(unread) - 5:,} more" * (len(unread) > 5)
        warnings.warn(f"left unread, as words: {', '.join(unread[:5])}{more}", stacklevel=1)
    return questions


def _table(path: Path) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    table = CsvFile(path, _KEYS)
    for at, row in enumerate(table.cells.to_dict("records")):
        yield table.place(at), row


def _lines(path: Path) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    text = read_text(path, MAX_BYTES)
    if text.lstrip().startswith("["):
        rows = [(f"{path}, item {n}", row) for n, row in enumerate(_json(text, str(path)), 1)]
    else:
        lines = ((f"{path}, line {n}", line) for n, line in enumerate(text.split("\n"), 1) if line.strip())
        rows = [(origin, _json(line, origin)) for origin, line in lines]
    for origin, row in rows:
        if not isinstance(row, dict):
            raise InputError(f"{origin}: expected {_EXPECTED}, got a {type(row).__name__}")
        yield origin, {key.strip().casefold(): value for key, value in row.items()}


def _json(text: str, origin: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin}: expected {_EXPECTED} ({error})") from None


def _question(row: Mapping[str, Any], origin: str) -> Question:
    for key in ("question", "answer"):
        if row.get(key) in (None, ""):
            raise InputError(
                f"{origin}: there is no {key}; it has {', '.join(k for k in row if row[k]) or 'nothing':.200}"
            )
    if not isinstance(text := row["question"], str):
        raise InputError(f"{origin}: the question must be text, got {text!r:.40}")
    answer, written = _number(row["answer"], f"{origin}: the answer"), str(row.get("equation") or "").strip()
    # In the SVAMP release the question is the whole text, of which `body` and `ques` are parts.
    body = "" if row.get("ques") else str(row.get("body") or "").strip()
    text = text if text.lstrip().startswith(body) else f"{body.removesuffix('.')}. {text}"
    if not _PLACEHOLDER.search(text.lower()):
        return Question.of(text, origin, answer, _equation(written, [], origin))
    listed = row.get("numbers") or ""
    numbers = [
        _number(one, f"{origin}: a number") for one in (listed if isinstance(listed, list) else str(listed).split())
    ]
    words = tuple(_filled(word, numbers, origin) for word in split(_PLACEHOLDER.sub(r" \g<0> ", text.lower())))
    return Question(origin, words, answer, _equation(written, numbers, origin))


def _number(given: object, what: str) -> Fraction:
    """A number, or text that begins with one and holds no other, such as `$1,200` or `7 apples`."""
    text = str(given).strip().lstrip("+")
    if re.fullmatch(r"-?\d{1,20}(\.\d{1,20})?[eE][-+]?\d{1,2}", text):
        return Fraction(text)
    found = numerals(text) if isinstance(given, str | int | float) else []
    if len(found) != 1 or found[0].value is None or text[: found[0].start].strip("$€£ ") or text.endswith(_MINUSES):
        raise InputError(f"{what} must be one number, such as 1,200.5 or 3/4, but is {given!r:.40}")
    return found[0].value


def _filled(word: str, numbers: list[Fraction], origin: str) -> Word:
    if not (placeholder := _PLACEHOLDER.fullmatch(word)):
        return word
    if int(placeholder[1]) >= len(numbers):
        raise InputError(f"{origin}: {word} has no value, as the column Numbers lists {len(numbers)}")
    return numbers[int(placeholder[1])]


def _equation(text: str, numbers: list[Fraction], origin: str) -> "Equation | None":
    """In prefix form, as `- + number0 number1 2`, or in infix form, as `x = (5 + 3) - 2`."""
    plain = text.lower().translate(str.maketrans("×·÷−–", "**/--", "$€£"))
    tokens = iter(plain.split())

    def leaf(word: str) -> Fraction:
        if not isinstance(filled := _filled(word, numbers, origin), str):
            return filled
        try:
            return _number(filled, "a term")
        except InputError:
            raise SyntaxError from None

    def prefix() -> Equation:
        token = next(tokens)
        return (SIGNS[token], prefix(), prefix()) if token in SIGNS else leaf(token)

    def infix(node: ast.expr) -> Equation:
        if isinstance(node, ast.BinOp) and type(node.op) in _INFIX:
            return _INFIX[type(node.op)], infix(node.left), infix(node.right)
        if isinstance(node, ast.BinOp):
            raise SyntaxError
        return leaf(ast.unparse(node))

    if not text:
        return None
    try:
        if len(text) > MAX_EQUATION:
            raise InputError(f"{origin}: the equation is longer than {MAX_EQUATION} characters")
        if not set(plain.split()[:1]) & set(SIGNS):
            sides = re.sub(r"(?<=\d),(?=\d{3}\b)", "", plain).split("=")
            return infix(ast.parse(max(sides, key=lambda side: sum(map(side.count, SIGNS))).strip(), mode="eval").body)
        if (equation := prefix()) is not None and next(tokens, None) is None:
            return equation
    except (SyntaxError, StopIteration, RecursionError):
        pass
    raise InputError(f"{origin}: the equation must be of + - * /, such as (5 + 3) / 2, but is {text!r:.60}; {_CURE}")
