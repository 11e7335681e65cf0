"""Abstract interpretation of a shell script: word expansion, variables, the folder, pipes and redirections."""

import re
from collections.abc import Callable, Sequence

from tree_sitter import Node

from tensegra.governor.inspection import bash, commands, writes
from tensegra.governor.inspection.bash import Document, text_of
from tensegra.governor.inspection.paths import UNKNOWN, is_known, resolve
from tensegra.governor.inspection.scan import MAX_NESTING, WORD, PastLimitError, Scan
from tensegra.governor.inspection.windows import resembles_windows

_UNROLLED = 32
_BRANCHES = ("if_statement", "case_statement", "while_statement", "c_style_for_statement", "function_definition")
_SUBSHELLS = ("subshell", "command_substitution", "process_substitution")
_BREAK = "\0"
_USUAL = {"HOME": "~", "IFS": " ", "SHELL": "sh", "USER": "user"} | dict.fromkeys(("$", "!", "?", "RANDOM"), "4242")
_BRACES = re.compile(r"\{([^{},]*+,[^{}]*+)\}")
_EXPANSION = re.compile(r"\\[$`\\]|`[^`]*+`|\$\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)|\$\{[^{}]*+\}|\$\w+|\$\(|`")


def read(scan: Scan, text: str, stdin: str) -> str:
    if script := None if "\0" in text else bash.parse(text):
        return _Walk(scan, script).run(script.root, stdin)
    if resembles_windows(text):
        return scan.read("windows", text)
    scan.unresolved("cannot be parsed as a shell command", text)
    # A shell runs the lines before a syntax error, and the finding should name the worst of them.
    for line in text.splitlines():
        commands.run(scan, line.lstrip(" ;&|").split())
    return UNKNOWN


def _spelling(word: Node) -> str:
    """Two words that are spelt alike name one file, even if its name is unknown."""
    return re.sub('["{}]', "", text_of(word))


class _Walk:
    def __init__(self, scan: Scan, script: bash.Script) -> None:
        self.scan, self.documents = scan, script.documents
        self.expand = _Expander(scan, self.run)
        self.depth = 0
        self.uncertain = 0
        """How many of the enclosing blocks might not run."""

    def run(self, node: Node, stdin: str = "", redirects: Sequence[Node] = (), *, piped: bool = False) -> str:
        """Inspect a statement, and return what it prints. One that is `piped` is part of a pipeline already begun."""
        if self.depth > MAX_NESTING:
            raise PastLimitError(f"a shell command is nested more than {MAX_NESTING} deep")
        self.scan.spend(WORD // 4)
        self.depth += 1
        outer = self.scan.pipeline_start
        self.scan.pipeline_start = outer if piped else len(self.scan.inputs)
        if node.type == "redirected_statement" and (body := node.child_by_field_name("body")):
            printed = self.run(body, stdin, [*(n for n in node.named_children if n != body), *redirects], piped=True)
        elif node.type in ("list", "pipeline"):
            printed = self._chain(node, stdin, redirects)
        else:
            printed = self._redirected(node, stdin, redirects)
        self.depth -= 1
        self.scan.pipeline_start = outer
        self.scan.spend(len(printed) // 8)
        return printed

    def _chain(self, node: Node, stdin: str, redirects: Sequence[Node]) -> str:
        """The grammar hangs the last command's redirections on the whole chain."""
        kind, parts, stack = node.type, [], [node]
        while stack:
            if (part := stack.pop()).type == kind:
                stack += reversed(part.named_children)
            elif part.type != "comment":
                parts.append(part)
        printed = []
        for part in parts:
            branch = kind == "list" and part is not parts[0]
            self.uncertain += branch
            printed.append(self.run(part, stdin, redirects if part is parts[-1] else (), piped=kind == "pipeline"))
            self.uncertain -= branch
            if kind == "pipeline":
                stdin = printed[-1]
        return stdin if kind == "pipeline" else "".join(printed)

    def _redirected(self, node: Node, stdin: str, redirects: Sequence[Node]) -> str:
        simple = node.type in ("command", "redirected_statement")
        words: list[str] = []
        outputs: list[tuple[str, bool, bool]] = []
        truncated: list[str] = []
        end = -1
        for part in (*(node.children if simple else ()), *redirects):
            if part.type == "heredoc_redirect":
                self.scan.unresolved("has a here-document with no clear end", text_of(part))
            elif part.type == "herestring_redirect":
                stdin = self.expand.value(part.named_children[-1]) + "\n"
            elif part.type == "file_redirect":
                operator = next(child.type for child in part.children if not child.is_named)
                targets = [word for n in part.children_by_field_name("destination") for word in self.expand.words(n)]
                closes = operator.endswith("-")
                target, *more = ["-"] * closes + targets or [""]
                words += more  # In `rm >log -r x`, the grammar takes `-r x` for more destinations.
                spelt = target if is_known(target) else _spelling(part.named_children[-1])
                if operator == "<":
                    self.scan.inputs.append(resolve(spelt, self.scan.folder))
                    document = self.documents.get(target)
                    stdin = self.expand.document(document) if document else self.scan.content(target)
                elif ">" in operator and not ("&" in operator[1:] and (closes or target.isdigit())):
                    standard = text_of(part).startswith((">", "1>", "&>"))
                    outputs.append((target, standard, operator.endswith(">>")))
                    truncated += [] if operator.endswith(">>") else [spelt]
            elif part.type == "variable_assignment":
                for value in part.children_by_field_name("value"):
                    self.expand.value(value)
            elif part.type == "subshell":
                self.scan.unresolved("cannot be parsed as a shell command", text_of(node))
            elif part.type != "comment":
                expanded = self.expand.words(part)
                if words and expanded and part.start_byte == end:  # The grammar splits `'r'\m` in two.
                    expanded[0] = words.pop() + expanded[0]
                if words and words[0] not in commands.NOT_READING and not is_known("".join(expanded)):
                    self.scan.inputs.append(resolve(_spelling(part), self.scan.folder))
                words += expanded
                end = part.end_byte
        printed = commands.run(self.scan, words, stdin) if simple else self._block(node, stdin)
        for target in truncated:
            writes.truncate(self.scan, target)
        for target, standard, append in outputs:
            writes.write(self.scan, target, printed if standard else UNKNOWN, append=append)
        return "" if any(standard for _, standard, _ in outputs) else printed

    def _block(self, node: Node, stdin: str) -> str:
        if node.type in _SUBSHELLS:
            if (written := text_of(node).strip()).startswith("`") and "\\`" in written:
                return self.scan.read("shell", written[1:-1].replace("\\`", "`"))
            with self.scan.layer(), self.scan.subshell():
                return self._each(node, stdin)
        if node.type == "variable_assignment":
            name, value = node.children[0], node.child_by_field_name("value")
            text = self.expand.value(value) if value else ""
            whole = name.type == "variable_name" and node.children[1].type == "="
            self._assign(text_of(name).partition("[")[0], text if whole else UNKNOWN)
            return ""
        if node.type == "unset_command":
            self.scan.variables |= {text_of(name): UNKNOWN for name in node.named_children}
        if node.type == "file_redirect":  # $(< file)
            return self.scan.content(self.expand.value(node.children[-1]))
        if node.type == "for_statement":
            return self._loop(node, stdin)
        if node.type == "function_definition":
            itself, body = text_of(node.named_children[0]), "".join(text_of(node.named_children[-1]).split())
            if f"{itself}|{itself}&" in body or f"{itself}&{itself}" in body:
                commands.run(self.scan, ["fork-bomb", text_of(node)])
        self.uncertain += node.type in _BRANCHES
        printed = self._each(node, stdin)
        self.uncertain -= node.type in _BRANCHES
        return printed

    def _each(self, node: Node, stdin: str) -> str:
        return "".join([self.run(child, stdin) for child in node.named_children if child.child_count])

    def _loop(self, node: Node, stdin: str) -> str:
        values = [word for value in node.children_by_field_name("value") for word in self.expand.words(value)]
        printed = []
        for value in values if 0 < len(values) <= _UNROLLED else [UNKNOWN]:
            self.scan.spend(node.end_byte - node.start_byte + 5 * WORD)
            self.scan.variables[text_of(node.named_children[0])] = value
            printed.append(self.run(node.named_children[-1], stdin))
        return "".join(printed)

    def _assign(self, name: str, value: str) -> None:
        either = self.uncertain and self.scan.variables.get(name, value) != value
        self.scan.variables[name] = UNKNOWN if either else value


class _Expander:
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
                return commands.unescape(text_of(node)[2:-1])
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
