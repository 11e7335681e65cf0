"""From a word as it is written to the words that a program would receive, as far as that can be known."""

import codecs
import re
from collections.abc import Callable

from tree_sitter import Node

from tensegra.governor.inspection.bash import Document, text_of
from tensegra.governor.inspection.paths import UNKNOWN, is_known
from tensegra.governor.inspection.scan import WORD, Scan

_BREAK = "\0"
_USUAL = {"HOME": "~", "IFS": " ", "SHELL": "sh", "USER": "user"} | dict.fromkeys(("$", "!", "?", "RANDOM"), "4242")
_BRACES = re.compile(r"\{([^{},]*+,[^{}]*+)\}")
_EXPANSION = re.compile(r"\\[$`\\]|`[^`]*+`|\$\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)|\$\{[^{}]*+\}|\$\w+|\$\(|`")


def unescape(text: str) -> str:
    """The escapes of `$'…'`, `printf` and most languages' strings."""
    escape = r"\\(?:[abfnrtv\\'\"]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-3]?[0-7]{1,2})"
    return re.sub(escape, lambda match: codecs.decode(match[0], "unicode_escape"), text)


class Expander:
    """`run` inspects the commands of a substitution, and returns what they print."""

    def __init__(self, scan: Scan, run: Callable[[Node], str]) -> None:
        self.scan, self.run = scan, run

    def words(self, node: Node) -> list[str]:
        text = self._text(node, split=True)
        pending = [word for word in text.split(_BREAK) if word] if _BREAK in text else [text]
        if node.type != "concatenation" or not any(part.text == b"{" for part in node.children):
            return pending
        done = []
        while pending:
            self.scan.spend(len(word := pending.pop()) + WORD)
            if braces := _BRACES.search(word):
                choices = braces[1].split(",")
                self.scan.spend(len(choices) * len(word))
                pending += (word[: braces.start()] + choice + word[braces.end() :] for choice in choices)
            else:
                done.append(word)
        return done[::-1]

    def value(self, node: Node) -> str:
        """As one word, as on the right of an assignment."""
        return self._text(node, split=False)

    def document(self, document: Document) -> str:
        return document.body if document.quoted else _EXPANSION.sub(self._in_document, document.body)

    def _in_document(self, match: re.Match[str]) -> str:
        if match[0].startswith("\\"):
            return match[0][1:]
        return self.scan.read("shell", f"echo -n {match[0]}")

    def _text(self, node: Node, *, split: bool) -> str:
        match node.type:
            case "word":
                text = text_of(node)
                # A shell would eat the backslashes of C:\Users, but whoever wrote that meant a Windows path.
                return text if re.match(r"[A-Za-z]:\\|\.\.?\\\w", text) else re.sub(r"\\(.)", r"\1", text)
            case "raw_string":
                return text_of(node)[1:-1]
            case "ansi_c_string":
                return unescape(text_of(node)[2:-1])
            case "string":
                return self._quoted(node)
            case "concatenation" | "command_name" | "translated_string":
                parts = node.named_children if node.type == "translated_string" else node.children
                return "".join(self._text(part, split=split) for part in parts)
            case "array":
                return " ".join(self.value(part) for part in node.named_children)
            case "process_substitution":
                printed, name = self.run(node), f"/dev/fd/{len(self.scan.files) + 10}"
                self.scan.files[name] = printed
                return name
            case "command_substitution":
                read = len(self.scan.inputs)
                value = self.run(node).rstrip("\n")
                del self.scan.inputs[read:]  # It has finished before the command's redirections are made.
            case "simple_expansion" | "expansion":
                value = self._variable(node)
            case "arithmetic_expansion":
                self.run(node)
                return "4242"
            case _:
                if node.named_child_count:
                    self.run(node)
                return text_of(node)
        self.scan.spend(len(value))
        return re.sub(r"^$|\s+", _BREAK, value) if split else value

    def _quoted(self, node: Node) -> str:
        source, pieces, done = node.text or b"", [], 1
        for part in (*(part for part in node.named_children if part.type != "string_content"), None):
            start = part.start_byte - node.start_byte if part else len(source) - 1
            literal = source[done:start].decode(errors="replace")
            pieces.append(re.sub(r'\\([$`"\\])|\\\n', r"\1", literal))
            if part:
                # The grammar counts the spaces before an expansion as part of it.
                written = text_of(part)
                pieces += written[: len(written) - len(written.lstrip())], self._text(part, split="@" in written)
                done = part.end_byte - node.start_byte
        return "".join(pieces)

    def _variable(self, node: Node) -> str:
        self.run(node)
        if text_of(node).strip().lower() == "$env":  # PowerShell's $env:NAME, meant for an inner command.
            return "$env"
        plain = re.fullmatch(r"\$\{?(\w+|[$!?@])(?:\[[@*]\]|:?([-=?])[^}]*)?\}?", text_of(node).strip())
        if not plain:
            return UNKNOWN
        usual = self.scan.folder if plain[1] == "PWD" else _USUAL.get(plain[1], UNKNOWN)
        value = self.scan.variables.get(plain[1], usual)
        return UNKNOWN if plain[2] and not (value and is_known(value)) else value
