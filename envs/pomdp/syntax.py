"""From the text of a Cassandra file to its statements."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
from lark import Lark, Token, Transformer, UnexpectedToken
from numpy.typing import NDArray

from tensegra import InputError


@dataclass(frozen=True)
class Statement:
    """A keyword and all that follows it, up to the next."""

    keyword: str
    """In lower case, with no colon."""
    line: int
    data: list[Token]
    selectors: list[Token]

    def word(self) -> str | None:
        """The data in lower case, if it is one word."""
        return self.data[0].lower() if len(self.data) == 1 and self.data[0].type == "WORD" else None

    def numbers(self, count: int, what: str) -> tuple[NDArray[np.float64], list[int]]:
        """The data as exactly `count` numbers, and the line of each."""
        texts, lines = [], []
        for token in self.data:
            if token.type == "WORD":
                raise mistake(token.line, f"expected {what}, got {token.value!r:.40}")
            texts += (row := token.split())
            lines += [token.line or self.line] * len(row)
        if len(texts) != count:
            raise mistake(self.line, f"expected {what}, got {len(texts):,} number{'s' * (len(texts) != 1)}")
        numbers = np.array(texts, dtype=np.float64)
        # Beyond this, a sum of rewards would overflow single precision.
        if (huge := np.abs(numbers) > 1e30).any():
            raise mistake(lines[huge.argmax()], f"{texts[huge.argmax()]:.40} is too large; the limit is 1e30")
        return numbers, lines


def mistake(line: int | None, cause: str) -> InputError:
    """The error for a fault on a line."""
    return InputError(f"line {line}: {cause}")


def statements(text: str) -> list[Statement]:
    """In the order of the file."""
    try:
        parsed: list[Statement] = _parser().parse(text)  # type: ignore[assignment]
    except UnexpectedToken as error:
        found = "end of file" if error.token.type == "$END" else f"{error.token.value.strip()!r:.40}"
        line = text.split("\n")[error.line - 1].strip()
        expected = (
            "a name, an index or *"
            if "ANY" in error.expected
            else "a statement: discount:, values:, states:, actions:, observations:, start:, T:, O: or R:"
        )
        raise mistake(error.line, f"unexpected {found} in {line[:60]!r}; expected {expected}") from None
    return parsed


class _Statements(Transformer[Token, list[Statement]]):
    start = selectors = list

    def entry(self, children: list[Token | list[Token]]) -> Statement:
        keyword, *data = (child for child in children if isinstance(child, Token))
        selectors = next((child for child in children if isinstance(child, list)), [])
        return Statement(" ".join(keyword[:-1].lower().split()), keyword.line or 1, data, selectors)

    discount = values = declaration = initial = entry


@cache
def _parser() -> Lark:
    grammar = files(__package__).joinpath("cassandra.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", transformer=_Statements())
