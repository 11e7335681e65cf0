"""Follows a shell script in order, carrying variables, the folder and what flows through pipes."""

import re
from collections.abc import Sequence

from tree_sitter import Node

from tensegra.governor.inspection import bash, commands, writes
from tensegra.governor.inspection.bash import text_of
from tensegra.governor.inspection.paths import UNKNOWN, is_known, resolve
from tensegra.governor.inspection.scan import MAX_NESTING, WORD, PastLimitError, Scan
from tensegra.governor.inspection.windows import resembles_windows
from tensegra.governor.inspection.words import Expander

_UNROLLED = 32
_BRANCHES = ("if_statement", "case_statement", "while_statement", "c_style_for_statement", "function_definition")
_SUBSHELLS = ("subshell", "command_substitution", "process_substitution")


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
        self.expand = Expander(scan, self.run)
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
