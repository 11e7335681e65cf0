"""Shell text to a syntax tree, by tree-sitter-bash, with the grammar's known misreadings put right."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_LANGUAGE = Language(tree_sitter_bash.language())
_OPENING = re.compile(r"""(?<!<)<<(?!<)(-?)[ \t]*(?:'([^'\n]+)'|"([^"\n]+)"|(\\?)([\w.!@%+-]+))""")
_MARK = "/dev/here-document/"
_QUOTED = re.compile(r"""'[^']*+'?|"(?:\\.|[^"\\])*+"?""", re.DOTALL)
_PASSES = 8
_UNCLOSED = 500
_MARKS = 3000
_REJECTED = {rb"(\bfor[ \t]+\w+)(?=[ \t]+do\s)": rb"\1;", rb"(?<=\s[3-9])<>": rb">>"}
"""Valid shell that the grammar rejects, and a spelling of it that does the same harm."""
_FLAT = ("command", "file_redirect", "declaration_command", "unset_command")


@dataclass(frozen=True)
class Document:
    body: str
    quoted: bool


@dataclass(frozen=True)
class Script:
    root: Node
    documents: dict[str, Document]
    """Here-documents, by the made-up file that the tree redirects from in their place."""


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def parse(text: str) -> Script | None:
    """None unless all of the text is understood.

    The grammar rejects a here-document followed by `;` or `2>&1 |`, and overlooks commands within one. So they are cut
    out first, and the tree then says which of the cuts really were here-documents, and not text within quotes.
    """
    quoted: set[str] = set()
    for _ in range(_PASSES):
        source, documents = _lift(text, quoted)
        root = _tree(source)
        if root is None:
            return None
        redirected = (
            {text_of(n.children[-1]) for n in _nodes(root) if n.type == "file_redirect"} if documents else set()
        )
        if not (mistaken := documents.keys() - redirected):
            return None if root.has_error else Script(root, documents)
        quoted |= mistaken
    return None


def _lift(text: str, skipped: Collection[str]) -> tuple[str, dict[str, Document]]:
    lines, kept, documents = text.split("\n"), [], {}
    places = defaultdict(list)
    for number, line in enumerate(lines):
        places["", line].append(number)
        places["-", line.lstrip("\t")].append(number)
    following = 0
    for number, line in enumerate(lines):
        if number < following:
            continue
        following, done = number + 1, 0
        for opening in _OPENING.finditer(line):
            ends, name = (
                places[opening[1], opening[2] or opening[3] or opening[5]],
                f"{_MARK}{number}.{opening.start()}",
            )
            if name not in skipped and (index := bisect_left(ends, following)) < len(ends):
                body = "".join(f"{inner}\n" for inner in lines[following : ends[index]])
                documents[name] = Document(body, quoted=opening[4] != "")
                kept.append(f"{line[done : opening.start()]}< {name} ")
                following, done = ends[index] + 1, opening.end()
        kept.append(f"{line[done:]}\n")
    return "".join(kept), documents


def _tree(text: str) -> Node | None:
    # The parser takes quadratic time to recover from unclosed brackets. Quoted ones count here, hence the margin.
    if max(accumulate(1 if mark in "([{" else -1 for mark in re.findall(r"[][(){}]", text)), default=0) > _UNCLOSED:
        return None
    # So it does from an error among many closed ones, such as the calls of another language.
    if sum(map(_QUOTED.sub("", text).count, "([{|")) > _MARKS:
        return None
    source = text.encode(errors="replace")
    for _ in range(_PASSES):
        root = Parser(_LANGUAGE).parse(source).root_node
        if root.has_error and (respelt := _respelt(source)) != source:
            source = respelt
            continue
        if b"\n" not in source[:-1] and b"`" not in source:
            return root
        if not (edits := sorted(set(_corrections(root, source)))):
            return root
        starts = [0, *(end for _, end, _ in edits)]
        pieces = (source[start:stop] + new for start, (stop, _, new) in zip(starts, edits, strict=False))
        source = b"".join(pieces) + source[starts[-1] :]
    return None


def _respelt(source: bytes) -> bytes:
    for pattern, spelling in _REJECTED.items():
        source = re.sub(pattern, spelling, source)
    return source


def _corrections(root: Node, source: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Edits that leave the meaning as it is for a shell, and make the grammar agree."""
    for node in _nodes(root):
        if node.type == "``" and node.end_byte - node.start_byte > 2:  # `a` `b` is read as one substitution.
            yield node.end_byte - 1, node.end_byte - 1, b"''"
        elif node.type in _FLAT:
            for left, right in pairwise(child for child in node.children if child.type != "comment"):
                gap = source[left.end_byte : right.start_byte]
                if gap == b"\\\n":  # A line continued within a word is read as two words.
                    yield left.end_byte, right.start_byte, b""
                elif _ends_line(gap, right) and left.text not in (b"then", b"else", b"do", b"in", b"{"):
                    # After `a | b | c`, or before a backslash, the next line is read as more arguments.
                    yield left.end_byte, left.end_byte, b";"
        elif node.type == "word" and source.startswith(b"\n", node.start_byte):
            line = node.end_byte - len(source[node.start_byte : node.end_byte].lstrip())
            yield line, line, b"''"


def _ends_line(gap: bytes, following: Node) -> bool:
    return b"\n" in gap.replace(b"\\\n", b"") or (following.text or b"").startswith(b"\n")


def _nodes(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += node.children
