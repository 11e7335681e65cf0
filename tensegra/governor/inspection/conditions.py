"""Whether an SQL statement's condition narrows it at all."""

import operator
from collections.abc import Callable
from typing import Any

from sqlglot import exp

_COMPARISONS: dict[type[exp.Expr], Callable[[Any, Any], bool]] = {
    exp.EQ: operator.eq,
    exp.NullSafeEQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
}


def touches_every_row(change: exp.Expr) -> bool:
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
