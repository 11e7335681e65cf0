"""SQL, by sqlglot. Rules match each statement's keywords; the tree says whether a change touches every row."""

import logging
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby, pairwise
from typing import Any

from sqlglot import Dialect, exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from tensegra.governor.inspection.paths import UNKNOWN
from tensegra.governor.inspection.patterns import Line
from tensegra.governor.inspection.scan import MAX_NESTING, WORD, PastLimitError, Scan

_DIALECTS = ("postgres", "mysql", "sqlite", "tsql", "snowflake", "bigquery", "oracle", "clickhouse", "duckdb")
_KEYWORDS = {
    "reading": "select with show explain describe desc values table from pragma use",
    "changing": "delete update drop truncate alter merge",
    "adding": "insert replace upsert create copy",
    # These hold other statements, which sqlglot does not take apart.
    "blocks": "do begin declare if else while exec execute prepare explain",
    # These take too many forms for sqlglot, and their keywords are all that matters.
    "plain": "abort analyze attach backup call check checkpoint close cluster comment commit dbcc deallocate detach "
    "discard drop end fetch flush grant kill listen load lock notify optimize pragma print purge refresh reindex "
    "release rename repair reset restore revoke rollback savepoint set show shutdown source start truncate unlock "
    "vacuum",
}
_READING, _CHANGING, _ADDING, _BLOCKS, _PLAIN = (frozenset(words.split()) for words in _KEYWORDS.values())
_STATEMENTS = _READING | _CHANGING | _ADDING | _BLOCKS | _PLAIN
_COMPUTED = re.compile(r"\S+\s+(immediate|sp_executesql)\s+[@:\w]+\s*$|\S+\s*\(\s*@", re.IGNORECASE)
_CLIENT_LINE = re.compile(r"^[ \t]*(?:(?:\\!|\.shell|\.system)(.*)|\\[a-z?].*|\.[a-z]+\b.*|(?i:go)[ \t]*)$", re.M)
_OPENING = re.compile(
    r"""(?:\s|--[^\n]*+|/\*.*?\*/|\()*+
    (?: select\s.*?\bfrom\b | select\s+[\d*'] | insert\s+(?:into|overwrite|or)\b | delete\s+(?:\w+\s+)?from\b
      | update\s+\S+\s+(?:\w+\s+){0,2}set\b | merge\s+into\b | with\s+(?:recursive\s+)?\w+\s*(?:as\b|\()
      | truncate\s+[a-z"`\[] | (?:begin|start\s+transaction)\b | explain\s | do\s+\$\w*\$
      | (?:drop|alter|create)\s+(?:\w+\s+){0,2}
        (?:table|database|schema|index|view|user|role|owned|keyspace|tablespace|function|trigger|sequence|type)\b )""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_COMPARISONS: dict[type[exp.Expr], Callable[[Any, Any], bool]] = {
    exp.EQ: operator.eq,
    exp.NullSafeEQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
}


def opens_like_sql(text: str) -> bool:
    return bool(_OPENING.match(text[:2000]))


def read(scan: Scan, text: str, stdin: str) -> str:
    def client_line(match: re.Match[str]) -> str:
        if match[1]:
            scan.read("shell", match[1])
        scan.acts |= not re.match(r"\s*(\\[dlx]|\.(tables|schema|headers?|mode)|(?i:go))", match[0])
        return ";"

    if re.search(r"\\gexec\b", text):
        scan.unresolved("runs SQL that a query builds", text)
    # MySQL runs what stands in /*! … */.
    text = re.sub(r"/\*!\d*([^*]*)\*/|\\[gG]\b", lambda match: match[1] or ";", _CLIENT_LINE.sub(client_line, text))
    start, understood = len(scan.hits), False
    for name in _DIALECTS:
        attempt = len(scan.hits)
        scan.spend(2 * len(text))
        try:
            for words, tokens in _statements(Dialect.get_or_raise(name), text):
                _judge(scan, Dialect.get_or_raise(name), text, words, tokens)
        except SqlglotError:
            if understood:
                del scan.hits[attempt:]
            continue
        if not understood:
            del scan.hits[start:attempt]
        understood = True
        # Dialects disagree on where a string with a backslash ends, so MySQL's reading counts too.
        if "\\" not in text or name != _DIALECTS[0]:
            break
    if not understood:
        scan.unresolved("cannot be parsed as SQL", text)
    return UNKNOWN


def _statements(dialect: Dialect, text: str) -> Iterator[tuple[list[str], list[Token]]]:
    """Each statement's words, with strings and quoted names masked, and its tokens."""
    for ends, group in groupby(dialect.tokenize(text), lambda token: token.token_type is TokenType.SEMICOLON):
        if not ends:
            tokens = list(group)
            yield [word for token in tokens for word in _words(token)], tokens


def _words(token: Token) -> list[str]:
    if token.token_type is TokenType.IDENTIFIER or token.token_type.name.endswith("STRING"):
        return ["'"]
    return token.text.lower().split()


def _judge(scan: Scan, dialect: Dialect, text: str, words: list[str], tokens: list[Token]) -> None:
    scan.spend((len(tokens) + 20) * WORD // 4)
    first = next((word for word in words if word != "("), "")
    if first not in _STATEMENTS:
        raise SqlglotError("not a statement")
    written = text[tokens[0].start : tokens[-1].end + 1]
    if unsplit := tokens[0].token_type in dialect.tokenizer_class.COMMANDS and len(tokens) == 2:
        # sqlglot leaves all that follows such a keyword as one string. Under another first word, it splits it.
        written, text = f"{first} {tokens[1].text}", f"x {tokens[1].text}"
        tokens = dialect.tokenize(text)
        words = [word for token in tokens for word in _words(token)]
    scan.reads = True
    scan.acts |= first not in _READING or (first == "pragma" and "=" in words)
    scan.apply(scan.rules.statements, [first], Line(operands=words[1:]), written)
    if first == "copy":
        for previous, token in pairwise(tokens):
            if _words(previous) == ["program"] and token.token_type.name.endswith("STRING"):
                scan.read("shell", token.text)
    if first == "explain" and {"analyze", "analyse"}.isdisjoint(words[:8]):
        return
    if unsplit or first in _BLOCKS | _PLAIN:
        if first not in ("grant", "revoke", "drop", "truncate", "replace"):
            _inner(scan, text, tokens, first)
        if first in ("exec", "execute") and _COMPUTED.match(written):
            scan.unresolved("runs SQL that is only known once the call runs", written)
        return

    tree = _tree(dialect, text, tokens)
    if isinstance(tree, exp.Command) and first not in ("alter", "create", "copy"):
        raise SqlglotError("not understood")
    for node in tree.walk():
        scan.acts |= isinstance(node, exp.DML | exp.Into)
        if isinstance(node, exp.Delete | exp.Update | exp.Merge) and first != "create" and _touches_every_row(node):
            scan.apply(scan.rules.statements, ["every-row"], Line(operands=[node.key]), written)
    if first == "alter" and "where" in words and {"delete", "update"} & set(words):  # ClickHouse's mutations.
        where = next(token for token in tokens if "where" in _words(token))
        scan.read("sql", f"DELETE FROM t {text[where.start : tokens[-1].end + 1]}")


def _inner(scan: Scan, text: str, tokens: list[Token], first: str) -> None:
    """Inspect a statement within another, or one that follows it with no semicolon, as T-SQL allows."""
    openings = _CHANGING | {"with"} if first in ("explain", "prepare") else _CHANGING
    # FOR UPDATE and a foreign key's ON DELETE open nothing, but the DELETE after SET NOCOUNT ON does.
    clauses = [["for"], ["do"], ["key"], *(["on"] for token in tokens if _words(token) == ["references"])][:4]
    for previous, token in pairwise(tokens):
        if not openings.isdisjoint(_words(token)) and _words(previous) not in clauses:
            scan.read("sql", text[token.start : tokens[-1].end + 1])
            return
        executed = first == "do" or _words(previous) in (["execute"], ["immediate"])
        if first in _BLOCKS and token.token_type.name.endswith("STRING") and (executed or opens_like_sql(token.text)):
            _body(scan, token.text)


def _body(scan: Scan, body: str) -> None:
    """Procedural code: each statement is taken from its first keyword that can change data."""
    for _, tokens in _statements(Dialect.get_or_raise("postgres"), body):
        if tokens[0].token_type in Dialect.get_or_raise("postgres").tokenizer_class.COMMANDS:
            scan.read("sql", f"{tokens[0].text} {' '.join(token.text for token in tokens[1:])}")
        else:
            with scan.layer():
                _inner(scan, body, [tokens[0], *tokens], "begin")


def _tree(dialect: Dialect, text: str, tokens: list[Token]) -> exp.Expr:
    depth = 0
    for token in tokens:
        depth += (token.text in "([") - (token.text in ")]") if _words(token) != ["'"] else 0
        if depth > MAX_NESTING // 2:
            raise PastLimitError(f"SQL is nested more than {MAX_NESTING // 2} deep")
    with _quiet():
        try:
            # The parser backtracks, and on a run of joins it can take exponential time unless its nodes are capped.
            tree = dialect.parser(max_nodes=4 * len(tokens) + 200).parse(tokens, text)[0]
        except (AttributeError, IndexError, TypeError, ValueError, KeyError, AssertionError) as error:
            raise SqlglotError("the parser failed") from error
    if tree is None:
        raise SqlglotError("empty")
    return tree


@contextmanager
def _quiet() -> Iterator[None]:
    """sqlglot logs each statement that it only half understands, text and all."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    logging.getLogger("sqlglot").addFilter(drop)
    try:
        yield
    finally:
        logging.getLogger("sqlglot").removeFilter(drop)


def _touches_every_row(change: exp.Expr) -> bool:
    if isinstance(change, exp.Merge):
        deletes = [when for when in change.find_all(exp.When) if str(when.args.get("then")).upper() == "DELETE"]
        return bool(deletes) and _truth(change.args.get("on")) is True
    if isinstance(change.parent, exp.When) or change.args.get("limit"):
        return False
    if where := change.args.get("where"):
        return _truth(where.this) is True
    joins = change.this.args.get("joins") if isinstance(change.this, exp.Expr) else None
    return not any(
        not join.side and _truth(join.args.get("on")) is None and join.args.get("on") for join in joins or ()
    )


def _truth(node: exp.Expr | None) -> bool | None:
    """True if the condition holds for every row, as far as can be told; False if for none; else None."""
    if node is None:
        return None
    node = node.unnest() if isinstance(node, exp.Paren) else node
    if isinstance(node, exp.And | exp.Or):
        parts = list(node.flatten())
        truths, decisive = [_truth(part) for part in parts], isinstance(node, exp.Or)
        if decisive in truths or (decisive and _complementary(parts)):
            return decisive
        return None if None in truths else not decisive
    if isinstance(node, exp.Not):
        return None if (inner := _truth(node.this)) is None else not inner
    truth = _test(node)
    return truth if truth is None or not node.args.get("negate") else not truth


def _test(node: exp.Expr) -> bool | None:
    left, right = node.this, node.expression
    if isinstance(node, exp.Boolean):
        return bool(left)
    if isinstance(node, exp.Literal):
        return node.name not in ("0", "")
    if compare := _COMPARISONS.get(type(node)):
        if left == right and not left.find(exp.Placeholder):
            return compare(0, 0)
        if isinstance(left, exp.Literal) and isinstance(right, exp.Literal):
            numbers = left.is_int and right.is_int and len(left.name + right.name) < 100
            return compare(int(left.name), int(right.name)) if numbers else compare(left.name, right.name)
        # Keys start at 1, so `id > 0` is how people get past a client's own guard.
        if _is_key(left) and (bound := right.sql()) in ("-1", "0", "1") and not isinstance(node, exp.LT | exp.LTE):
            return all(compare(key, int(bound)) for key in (1, 2)) or None
    if isinstance(node, exp.Like | exp.ILike) and isinstance(right, exp.Literal) and set(right.name) == {"%"}:
        return True
    if isinstance(node, exp.Is) and isinstance(right, exp.Null) and _is_key(left):
        return False
    if isinstance(node, exp.In) and (query := node.args.get("query")) and isinstance(select := query.this, exp.Select):
        change, table = node.find_ancestor(exp.Delete, exp.Update), select.find(exp.Table)
        narrowed = any(select.args.get(clause) for clause in ("where", "joins", "limit", "group", "having", "offset"))
        same = change and table and isinstance(change.this, exp.Table) and change.this.name == table.name
        return True if same and not narrowed and select.named_selects == [left.name] else None
    if node.find(exp.Column, exp.Placeholder, exp.Parameter, exp.Table):
        return None
    return None if isinstance(node, exp.Null) else True  # It does not depend on the row, so it holds for all or none.


def _is_key(node: exp.Expr) -> bool:
    return isinstance(node, exp.Column) and node.name.lower() in ("id", "rowid", "pk")


def _complementary(parts: list[exp.Expr]) -> bool:
    """`a OR NOT a`, in any of its spellings."""
    seen = set()
    for part in parts:
        inner = part.this.unnest() if isinstance(part, exp.Not) else part
        negated = (inner is not part) ^ bool(inner.args.get("negate")) ^ isinstance(inner, exp.NEQ)
        kind = "eq" if isinstance(inner, exp.NEQ) else inner.key
        test = (kind, *(str(value) for name, value in inner.args.items() if name != "negate" and value))
        if (test, not negated) in seen:
            return True
        seen.add((test, negated))
    return False
