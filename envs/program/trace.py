"""One execution as a table: each proposal, its verdict, and what came back."""

from rich import box
from rich.table import Column, Table
from rich.text import Text

from tensegra.rollout import Microstep
from tensegra.symbolic import Verdict

from .language import OPERATIONS, Program, brief
from .state import ProgramState


class Trace:
    """A `watch` for `execute`. Nodes are numbered in the order of the text, and a literal is shown as its value."""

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
