"""A table as LaTeX that fits the text of an `article`, and needs no package but booktabs."""

import math
import re
from collections.abc import Sequence

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

# After the \\ that ends a row, the first three would be read as its argument. The default font lacks the next two.
_SIGNS = {"[": "{[}", "]": "{]}", "*": "{*}", "|": r"\textbar", "`": r"\textasciigrave", "\ufffd": "?"}
_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[UnicodeToLatexConversionRule(RULE_DICT, str.maketrans(_SIGNS)), "defaults"],
    unknown_char_warning=False,
)
_LINE, _PAGE = 345, 480
"""Points: the width of an article's text, and its height less room for a caption."""
_SIZES = {"footnotesize": 8.5, "scriptsize": 8.0}
"""Points in an em."""
_EMS = {" ": 0.34} | dict.fromkeys("ijl.,:;!'|[]", 0.31) | dict.fromkeys("frst()_-", 0.4)
_EMS |= dict.fromkeys("0123456789acegovxyz/", 0.53) | dict.fromkeys("bdhknpqu", 0.56) | dict.fromkeys("MW", 1.03)
"""At least the width of each in Computer Modern. Any other counts as 0.85."""
_PIECE = re.compile(r"\(?-?\d[\d.,]{0,13}(?:e[-+]\d+)?[%;)]?[-_/=,]?(?![^\W\d])|[^- _/=,]{1,12}[-_/=,]?|.")
"""What stays on one line: a number, or up to 12 characters of a name."""


def tabular(texts: Sequence[Sequence[str]], numeric: Sequence[bool], repeats: Sequence[int]) -> str:
    """A header and its rows. If they are too wide, they are set smaller and wrapped.

    A `tabular` cannot break across pages, so a long one is several. Each row leaves blank as many leading cells as
    `repeats` says, unless it is the first of one.
    """
    columns = list(zip(*texts, strict=True))
    whole = [max(map(_ems, cells)) for cells in columns]
    if 10 * sum(whole) + 12 * len(columns) <= _LINE:
        layout, size, end = "".join("lr"[n] for n in numeric), "", r" \\"
        cells, heights = [list(map(_escaped, row)) for row in texts], [12.0] * len(texts)
    else:
        least = [max(_ems(piece) for cell in cells for piece in _PIECE.findall(cell) or [" "]) for cells in columns]
        room = {size: (_LINE - 6 * len(columns)) / em for size, em in _SIZES.items()}
        size, end = "footnotesize" if 1.2 * sum(least) <= room["footnotesize"] else "scriptsize", r" \tabularnewline"
        widths = _shared(room[size], least, whole)
        shares = [math.floor(1000 * (width * _SIZES[size] + 6) / _LINE) / 1000 for width in widths]
        layout = "".join(rf"p{{\dimexpr{share}\linewidth-2\tabcolsep}}" for share in shares)
        sides = [r"\raggedleft " if n else r"\raggedright " for n in numeric]
        cells = [[side + _breakable(cell) for side, cell in zip(sides, row, strict=True)] for row in texts]
        heights = [9.5 * max(map(_lines, row, widths)) for row in texts]
    tables = []
    for page in _runs(heights[1:], _PAGE - heights[0]):
        blanks = {rank + 1: repeats[rank + 1] * (rank > page[0]) for rank in page}
        rows = [" & ".join([""] * blank + cells[rank][blank:]) + end for rank, blank in blanks.items()]
        opening = [rf"\noindent\begin{{tabular}}{{{layout}}}", r"\toprule", " & ".join(cells[0]) + end, r"\midrule"]
        tables.append("\n".join([*opening, *rows, r"\bottomrule", r"\end{tabular}%", ""]))
    text = "\\par\\medskip\n".join(tables)
    return f"{{\\{size}\\setlength{{\\tabcolsep}}{{3pt}}%\n{text}}}%\n" if size else text


def _shared(room: float, least: Sequence[float], whole: Sequence[float]) -> list[float]:
    """Each column gets the least that it needs. The rest goes first to those that then need not wrap."""
    widths = [width * min(1, room / sum(least)) for width in least]
    for served, column in enumerate(sorted(range(len(widths)), key=lambda column: whole[column] - least[column])):
        fair = (room - sum(widths)) / (len(widths) - served)
        widths[column] += max(0, min(whole[column] - widths[column], fair))
    return widths


def _runs(sizes: Sequence[float], room: float) -> list[list[int]]:
    """The places of things of these sizes, in order, in runs that each fit the room. There is at least one run."""
    runs: list[list[int]] = [[]]
    used = 0.0
    for rank, size in enumerate(sizes):
        if runs[-1] and used + size > room:
            runs.append([])
            used = 0.0
        runs[-1].append(rank)
        used += size
    return runs


def _lines(cell: str, width: float) -> int:
    return len(_runs(list(map(_ems, _PIECE.findall(cell))), width + 0.01))


def _ems(text: str) -> float:
    return sum(_EMS.get(sign, 0.85) for sign in text) + 0.4 * len(re.findall(r"-\d", text))


def _breakable(cell: str) -> str:
    words = (_PIECE.findall(word) if len(word) > 8 else [word] for word in cell.split(" "))
    return " ".join(r"\allowbreak{}".join(map(_escaped, pieces)) for pieces in words)


def _escaped(text: str) -> str:
    """Two hyphens would become a dash, and one before a number is a minus."""
    return re.sub(r"(?<![^ (])-(?=\d)", "$-$", re.sub("-(?=-)", "-{}", _ENCODER.unicode_to_latex(text)))
