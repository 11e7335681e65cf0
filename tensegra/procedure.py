"""What an agent has learned, in words: what each symbol came to mean, and how it derived an example's answers.

These are plain records of text and numbers. `rollout.narration` makes them, and a run keeps them in `procedure.json`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import NamedTuple

from tabulate import tabulate

from tensegra.errors import counted


class Listing(NamedTuple):
    """A table of plain text, with a sentence above it."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @classmethod
    def of(cls, title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> "Listing":
        """Without the columns that no row fills."""
        used = [column for column in range(len(header)) if any(row[column] for row in rows)]
        return cls(title, [header[column] for column in used], [[row[column] for column in used] for row in rows])


class _Listed:
    """Shows its listings in a terminal and in a notebook."""

    def listings(self) -> list[Listing]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(f"{one.title}\n{_table(one, 'simple')}".rstrip() for one in self.listings())

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape(one.title)}</p>{_table(one, 'html')}" for one in self.listings())


@dataclass(frozen=True)
class Meaning:
    """One move that the nodes with one symbol committed."""

    symbol: str
    move: str
    """Such as `add(left, right)`. Empty if they never committed."""
    share: float = 0.0
    """Of the symbol's commits."""
    commits: int = 0
    condition: str = ""
    """What tells it from the symbol's other moves, such as `if test is true`."""
    manner: str = ""
    """Such as `written again in 40% of commits; one node at a time`. It is the symbol's, and in its first row."""


@dataclass(frozen=True, repr=False)
class Meanings(_Listed):
    """What each symbol came to mean: the moves that an agent committed in free-running episodes.

    They count the commits that took effect in the first 256 evaluated episodes. A condition is given if at least 3
    commits differ from the symbol's commonest move, and one fact removes nine tenths of those errors. With exceptions,
    it reads `mostly if`. `one node at a time` means that 95% of a symbol's commits were alone in their microstep.
    """

    rows: tuple[Meaning, ...]
    episodes: int
    omitted: int = 0
    """Rows that were cut."""

    def __getitem__(self, symbol: str) -> list[str]:
        """The symbol's moves, the commonest first, such as `["copy(yes) if test is true", ...]`."""
        if not (rows := [row for row in self.rows if row.symbol == symbol]):
            raise KeyError(symbol)
        return [f"{row.move} {row.condition}".strip() for row in rows if row.move]

    def cut(self, rows: int) -> "Meanings":
        """With at most this many rows."""
        return replace(self, rows=self.rows[:rows], omitted=self.omitted + len(self.rows[rows:]))

    def listings(self) -> list[Listing]:
        rows = [
            [
                "" if rank and row.symbol == self.rows[rank - 1].symbol else row.symbol or "(none)",
                f"{row.move} {row.condition}".strip() or "nothing",
                *((percent(row.share), f"{row.commits:,}") if row.commits else ("", "")),
                row.manner,
            ]
            for rank, row in enumerate(self.rows)
        ]
        title = f"What each symbol came to mean, from the agent's commits in {counted(self.episodes, 'episode')}"
        title += f" ({counted(self.omitted, 'more row')} not shown):" if self.omitted else ":"
        return [Listing.of(title, ("Symbol", "Move", "Share", "Commits", "Manner"), rows)]


@dataclass(frozen=True)
class Commit:
    """One call that a node proposed to the executor."""

    microstep: int
    node: str
    symbol: str
    call: str
    """With its operands' values, such as `add(5, 2)`."""
    reads: str
    """Where each operand lay."""
    result: str
    """The value and any change to the graph, or why there was none."""


@dataclass(frozen=True)
class ScoredNode:
    """A node with a hidden target, at the end of an episode."""

    node: str
    holds: str
    answer: str
    right: bool


@dataclass(frozen=True, repr=False)
class Derivation(_Listed):
    """One episode's commits in order, and then its scored nodes, the wrong ones first."""

    episode: int
    origin: str
    """The example's file and line, or its place in a list."""
    commits: tuple[Commit, ...]
    answers: tuple[ScoredNode, ...]
    total_commits: int
    """With those that were cut, like the next two."""
    total_answers: int
    wrong_answers: int

    @property
    def right(self) -> bool:
        return not self.wrong_answers

    def cut(self, commits: int, answers: int) -> "Derivation":
        """With at most this many of each."""
        return replace(self, commits=self.commits[:commits], answers=self.answers[:answers])

    def listings(self) -> list[Listing]:
        commits = [[str(c.microstep), c.node, c.symbol, c.call, c.result, c.reads] for c in self.commits]
        answers = [[one.node, one.holds, one.answer, "right" if one.right else "WRONG"] for one in self.answers]
        took = f"Episode {self.episode} ({self.origin}) took {counted(self.total_commits, 'commit')}"
        score = f"It got {self.total_answers - self.wrong_answers:,} of {counted(self.total_answers, 'answer')} right"
        header = ("Microstep", "Node", "Symbol", "Call", "Result", "Operands from")
        return [
            Listing.of(took + _shown(len(commits), self.total_commits), header, commits),
            Listing.of(score + _shown(len(answers), self.total_answers), ("Node", "Holds", "Answer", "Mark"), answers),
        ]


@dataclass(frozen=True)
class Procedure:
    """What a run keeps: the meanings, and the derivations of its first right episode and of its first wrong one."""

    meanings: Meanings
    derivations: tuple[Derivation, ...]
    """That of the commoner outcome first."""


def percent(share: float) -> str:
    """A share in whole percents. Only all is 100%, and only none is 0%."""
    return ">99%" if 0.99 < share < 1 else "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def _table(listing: Listing, form: str) -> str:
    return str(tabulate(listing.rows, listing.header, form, disable_numparse=True)) if listing.rows else ""


def _shown(shown: int, total: int) -> str:
    return f"; here are the first {shown:,}:" if shown < total else ":" if shown else "."
