"""Have an agent execute one program."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import torch

from tensegra.rollout import Agent, Episodes, Microstep, PrivilegedAgent, rollout
from tensegra.symbolic import Failure

from .config import ProgramConfig
from .env import ProgramEnv
from .language import Program
from .state import Ending, ProgramState

_ERRORS = {
    Ending.NO_ANSWER: "the agent stopped without an answer",
    Ending.STALLED: "the agent stalled",
    Ending.OUT_OF_MICROSTEPS: "the agent ran out of microsteps",
    Ending.OUT_OF_COMMITS: "the agent ran out of commits",
}


@dataclass(frozen=True)
class Execution:
    """The result of `execute`: a value or an error, and the work done. Pointing at the answer is not a commit."""

    value: Fraction | bool | None = None
    error: str | None = None
    commits: int = 0
    rejected: int = 0
    microsteps: int = 0


def execute(
    program: Program, agent: Agent | PrivilegedAgent, *, watch: Callable[[Microstep], None] | None = None
) -> Execution:
    """Have `agent` execute `program`, with no key noise and no distractors, and call `watch` at each microstep.

    The value is that of the record at which the agent points. Nothing checks it.
    """
    env = ProgramEnv(ProgramConfig(distractors=0.0), programs=[program])
    with torch.no_grad():
        state: ProgramState = rollout(env, agent, Episodes.range(1), watch=watch).state
    counts = (int(state.stats.commits), int(state.stats.rejected), int(state.store.clock))
    ending = Ending(int(state.ending))
    if ending is not Ending.ANSWERED:
        return Execution(None, f"{_ERRORS[ending]}, after {counts[2]:,} microsteps and {counts[0]:,} commits", *counts)
    value = state.store.values[0][int(state.answer)]
    if isinstance(value, Failure):
        line = program.nodes[int(state.layout.node[0, value.origin])].line
        return Execution(None, f"line {line}: {value.cause}", *counts)
    return Execution(value, None, *counts)
