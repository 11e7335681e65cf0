"""An episode's nodes as the lines of a program, with what the store holds for each."""

from tensegra.rollout import Caption
from tensegra.symbolic import Status

from .language import Symbol, brief, same
from .state import ProgramState

_INFIX = {
    **{Symbol.ADD: "+", Symbol.SUB: "-", Symbol.MUL: "*", Symbol.DIV: "/", Symbol.FLOORDIV: "//", Symbol.MOD: "%"},
    **{Symbol.LT: "<", Symbol.LE: "<=", Symbol.GT: ">", Symbol.GE: ">=", Symbol.EQ: "==", Symbol.NE: "!="},
    **{Symbol.AND: "and", Symbol.OR: "or"},
}
_PRODUCTS = (Symbol.MUL, Symbol.DIV, Symbol.FLOORDIV, Symbol.MOD)
_FORMS = {symbol: f"{{0}} {sign} {{1}}" for symbol, sign in _INFIX.items()} | {
    **{Symbol.NEG: "-{0}", Symbol.POS: "+{0}", Symbol.NOT: "not {0}", Symbol.RESULT: "{0}"},
    **{Symbol.ABS: "abs({0})", Symbol.MIN: "min({0}, {1})", Symbol.MAX: "max({0}, {1})"},
    Symbol.IF: "{1} if {0} else {2}",
}


def captions(state: ProgramState) -> dict[int, Caption]:
    """As in a trace, nodes are numbered in the order of the text, and a literal goes by its value."""
    nodes, symbols = state.layout.node[0].tolist(), [Symbol(symbol) for symbol in state.tokens.symbol[0].tolist()]
    tokens = sorted((token for token, node in enumerate(nodes) if node >= 0), key=nodes.__getitem__)
    computed = [token for token in tokens if symbols[token] is not Symbol.LITERAL]
    names = {token: f"n{number}" for number, token in enumerate(computed[:-1], 1)} | {computed[-1]: "result"}
    names |= {token: brief(state.layout.literals[0, token]) for token in tokens if token not in names}
    status, found = state.store.status()[0].tolist(), {}
    for token in tokens:
        value, right = (
            state.store.value(0, token),
            None if state.reference is None else state.reference.values[0, token],
        )
        text = "pending" if status[token] == Status.PENDING else "" if value is None else brief(value)
        flaw = "" if value is None or right is None or same(value, right) else f"should be {brief(right)}"
        if symbols[token] is Symbol.LITERAL:
            found[token] = Caption(names[token], "", text if flaw else "", flaw)
        else:
            operands = (names[operand] for operand in state.layout.operands[0, token].tolist() if operand >= 0)
            terms = (f"({name})" if "/" in name and symbols[token] in _PRODUCTS else name for name in operands)
            found[token] = Caption(names[token], _FORMS[symbols[token]].format(*terms), text, flaw)
    return found
