"""An execution as text: captions for the episode viewer, and the table of `tensegra run --trace`."""

from rich import box
from rich.table import Column, Table
from rich.text import Text

from tensegra.rollout import Caption, Microstep
from tensegra.symbolic import Status, Verdict

from .language import OPERATIONS, Program, Symbol, brief, same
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
    """Each node as a line of the program, with its stored value. Nodes are named as in a `Trace`."""
    nodes, symbols = state.layout.node[0].tolist(), [Symbol(symbol) for symbol in state.tokens.symbol[0].tolist()]
    tokens = sorted((token for token, node in enumerate(nodes) if node >= 0), key=nodes.__getitem__)
    computed = [token for token in tokens if symbols[token] is not Symbol.LITERAL]
    names = {token: f"n{number}" for number, token in enumerate(computed[:-1], 1)} | {computed[-1]: "result"}
    names |= {token: brief(state.layout.literals[0, token]) for token in tokens if token not in names}
    status, found = state.store.status()[0].tolist(), {}
    for token in tokens:
        value = state.store.value(0, token)
        right = None if state.reference is None else state.reference.values[0, token]
        text = "pending" if status[token] == Status.PENDING else "" if value is None else brief(value)
        flaw = "" if value is None or right is None or same(value, right) else f"should be {brief(right)}"
        if symbols[token] is Symbol.LITERAL:
            found[token] = Caption(names[token], "", text if flaw else "", flaw)
        else:
            operands = (names[operand] for operand in state.layout.operands[0, token].tolist() if operand >= 0)
            terms = (f"({name})" if "/" in name and symbols[token] in _PRODUCTS else name for name in operands)
            found[token] = Caption(names[token], _FORMS[symbols[token]].format(*terms), text, flaw)
    return found


class Trace:
    """A `watch` for `execute` that fills a table with each proposal, its verdict and its return.

    Nodes are numbered in the order of the text, and a literal is shown as its value.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        computed = [index for index, node in enumerate(program.nodes) if node.value is None]
        self.names = {index: brief(node.value) for index, node in enumerate(program.nodes) if node.value is not None}
        self.names |= {index: f"n{number}" for number, index in enumerate(computed, 1)}
        numbers = (Column(name, justify="right") for name in ("microstep", "line"))
        texts = (Column(name, overflow="fold") for name in ("node", "proposal", "verdict", "return"))
        self.table = Table(*numbers, *texts, box=box.SIMPLE_HEAD)
        self.quiet_since = 0

    def __call__(self, step: Microstep) -> None:
        state: ProgramState = step.transition.state
        action, microstep, tokens = step.action, step.moment.microstep, step.action.commit[0].nonzero()[:, 0].tolist()
        if not tokens and not step.ended.item():
            return
        last_quiet = microstep - bool(tokens)
        if self.quiet_since <= last_quiet:
            span = f"{self.quiet_since + 1}" + (f"-{last_quiet + 1}" if self.quiet_since < last_quiet else "")
            self.table.add_row(span, "", "", "none", style="dim")
        self.quiet_since = microstep + 1
        node = state.layout.node[0]
        for token in sorted(tokens, key=lambda token: int(node[token])):
            operands = ", ".join(self.names[int(node[slot])] for slot in action.operands[0, token] if slot >= 0)
            index, verdict = int(node[token]), Verdict(int(state.verdicts[0, token]))
            cells = (
                str(microstep + 1),
                str(self.program.nodes[index].line),
                f"{self.names[index]} {self.program.nodes[index].symbol.name.lower()}",
                f"{OPERATIONS[int(action.operation[0, token])].name}({operands})",
                verdict.name.lower().replace("_", " "),
                brief(state.store.value(0, token)) if verdict is Verdict.ADMITTED else "",
            )
            self.table.add_row(*map(Text, cells))
