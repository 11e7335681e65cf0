"""Python, by `ast`: the calls that delete, overwrite or run something, with what is known of their arguments."""

import ast
import re
import textwrap
import warnings
from collections import Counter

from tensegra.governor.inspection import commands, scripts, writes
from tensegra.governor.inspection.paths import STORED, UNKNOWN
from tensegra.governor.inspection.scan import MAX_NESTING, WORD, Scan

_NOTEBOOK_LINE = re.compile(r"^([ \t]*)(?:!(?!=)(.*)|%[a-z].*)$", re.MULTILINE)
_SYSTEM = ("os", "posix", "shutil", "subprocess", "pty", "asyncio")
_JOINING = ("Path", "PurePath", "PosixPath", "join", "joinpath")
_KEEPING = (
    "str",
    "text",
    "expanduser",
    "abspath",
    "realpath",
    "resolve",
    "absolute",
    "fspath",
    "list",
    "sorted",
    "SQL",
)
_PLACES = {"home": "~", "cwd": ".", "getcwd": ".", "gettempdir": "/tmp", "read": STORED, "read_text": STORED}
_TEMPORARY = ("mkdtemp", "mktemp", "TemporaryDirectory")


def read(scan: Scan, text: str, stdin: str) -> str:
    scan.acts = True
    if cell := re.match(r"\s*%%(bash|sh|sql)\b.*", text):
        return scan.read(writes.LANGUAGES[cell[1]], text[cell.end() :])
    text = textwrap.dedent(text)
    if (tree := _parse(text)) is None and _NOTEBOOK_LINE.search(text):
        for line in _NOTEBOOK_LINE.finditer(text):
            scan.read("shell", line[2] or "")
        tree = _parse(_NOTEBOOK_LINE.sub(r"\1pass", text))
    if tree is None:
        scan.unresolved("cannot be parsed as Python", text)
        return UNKNOWN
    scripts.match_code(scan, text)
    module = _Module(scan, tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            module.judge(node)
    return UNKNOWN


def _parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, MemoryError):
        return None


class _Module:
    def __init__(self, scan: Scan, tree: ast.Module) -> None:
        self.scan = scan
        self.imports: dict[str, str] = {}
        bound: dict[str, ast.expr] = {}
        stores: Counter[str] = Counter()
        for node in ast.walk(tree):
            match node:
                case ast.Import(names=names):
                    self.imports |= {alias.asname: alias.name for alias in names if alias.asname}
                case ast.ImportFrom(module=module, names=names):
                    self.imports |= {alias.asname or alias.name: f"{module}.{alias.name}" for alias in names}
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=value)
                    | ast.For(target=ast.Name(id=name), iter=value)
                    | ast.comprehension(target=ast.Name(id=name), iter=value)
                    | ast.withitem(optional_vars=ast.Name(id=name), context_expr=value)
                ):
                    bound[name] = value
                case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                    stores[name] += 1
        self.constants = {name: value for name, value in bound.items() if stores[name] == 1}

    def judge(self, call: ast.Call) -> None:
        self.scan.spend(WORD)
        owner, _, function = self._name(call.func).rpartition(".")
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        given = [*call.args, *(keywords[key] for key in ("args", "path", "file", "command") if key in keywords)]
        receiver = call.func.value if isinstance(call.func, ast.Attribute) else None
        system = owner in _SYSTEM or (not owner and "*" in self.imports)
        effect = self.scan.rules.functions.get(function.lower())
        if function in ("exec", "eval") and not owner and given:
            if (code := self._text(given[0])) != STORED:
                self.scan.read("python", code)
        elif function == "open" and given:
            mode = self._text(given[1] if len(given) > 1 else keywords.get("mode"))
            if "w" in mode or "a" in mode:
                writes.write(self.scan, self._text(given[0]), UNKNOWN, append="a" in mode)
        elif function in ("write_text", "write_bytes"):
            writes.write(self.scan, self._text(receiver), UNKNOWN)
        elif function == "unlink" and not system:
            scripts.perform(self.scan, "rm", self._text(receiver))
        elif function in ("kill", "killpg") and system and len(given) == 2:
            signal = self._name(given[1]).rpartition(".")[2] or self._text(given[1])
            commands.run(self.scan, ["kill", f"-{signal}", self._text(given[0])])
        elif system and given and re.fullmatch("exec[lv]p?e?|create_subprocess_exec", function):
            words = given[function.startswith("exec") :]
            commands.run(self.scan, [word for part in words for word in self._items(part)])
        elif effect and given and (system or effect in ("sql", "rm -r")):
            argument = self._resolved(given[0])
            listed = effect == "shell" and isinstance(argument, ast.List | ast.Tuple | ast.BinOp)
            if listed and len(items := self._items(argument)) > 1:
                scripts.perform(self.scan, effect, items)
            else:
                for item in self._items(argument):
                    scripts.perform(self.scan, effect, item)

    def _resolved(self, node: ast.expr) -> ast.expr:
        return self.constants.get(node.id, node) if isinstance(node, ast.Name) else node

    def _name(self, node: ast.expr, depth: int = 0) -> str:
        match node if depth < MAX_NESTING else None:
            case ast.Name(id=name) if isinstance(self.constants.get(name), ast.Attribute):
                return self._name(self.constants[name], depth + 1)
            case ast.Name(id=name):
                return self.imports.get(name, name)
            case ast.Attribute(value=value, attr=attribute):
                return f"{self._name(value, depth + 1) or '?'}.{attribute}"
            case ast.Call(func=ast.Name(id="getattr"), args=[owner, ast.Constant(value=str(attribute)), *_]):
                return f"{self._name(owner, depth + 1)}.{attribute}"
            case ast.Call(
                func=ast.Name(id="__import__") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(module)), *_],
            ):
                return module
        return ""

    def _items(self, node: ast.expr) -> list[str]:
        match node := self._resolved(node):
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._text(item) for item in items]
            case ast.BinOp(left=ast.List(elts=items), op=ast.Add(), right=right):
                return [*map(self._text, items), self._text(right)]
        return [self._text(node)]

    def _text(self, node: ast.expr | None, depth: int = 0) -> str:
        text = self._evaluate(node, depth + 1) if node and depth < MAX_NESTING else UNKNOWN
        self.scan.spend(len(text) + 1)
        return text

    def _evaluate(self, node: ast.expr, depth: int) -> str:
        match node:
            case ast.Constant(value=str() | int() as value):
                return value if isinstance(value, str) else str(value % 10**9)
            case ast.Name(id=name):
                return self._text(self.constants.get(name), depth)
            case ast.Attribute(attr="executable"):
                return "python"
            case ast.FormattedValue(value=inner):
                return self._text(inner, depth)
            case ast.JoinedStr(values=parts):
                return "".join(self._text(part, depth) for part in parts)
            case ast.BinOp(left=left, op=ast.Add() | ast.Div() as operator, right=right):
                return ("/" * isinstance(operator, ast.Div)).join((self._text(left, depth), self._text(right, depth)))
            case ast.BinOp(left=left, op=ast.Mod()) | ast.Call(func=ast.Attribute(value=left, attr="format")):
                return re.sub(r"%[sd]|\{\w*\}", UNKNOWN, self._text(left, depth))
            case ast.Call(func=function, args=arguments):
                name = self._name(function).rpartition(".")[2]
                owner = function.value if isinstance(function, ast.Attribute) else None
                method = owner and self._name(owner) not in ("os", "os.path", "pathlib", "glob", "shlex", "sqlalchemy")
                parts = [owner, *arguments] if owner and method else arguments
                if name in _PLACES or name in _TEMPORARY:
                    return _PLACES.get(name, "/tmp/temporary")
                if name in (*_JOINING, "glob", "rglob") and not isinstance(owner, ast.Constant):
                    texts = [self._text(part, depth) for part in parts]
                    start = max((i for i, text in enumerate(texts) if text.startswith("/")), default=0)
                    return ("/**/" if name == "rglob" else "/").join(texts[start:]) or "."
                if name in (*_KEEPING, "split") and parts:
                    return self._text(parts[0], depth)
        return UNKNOWN
