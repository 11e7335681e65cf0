"""Having an agent execute one program. The value comes from the record that it points at, or there is none."""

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
    """Either a value or an error, and what it took. Pointing at the answer does not count as a commit."""

    value: Fraction | bool | None = None
    error: str | None = None
    commits: int = 0
    rejected: int = 0
    microsteps: int = 0


def execute(
    program: Program, agent: Agent | PrivilegedAgent, *, watch: Callable[[Microstep], None] | None = None
) -> Execution:
    """Let the agent run the program, with no noise and no distractors."""
    env = ProgramEnv(ProgramConfig(distractors=0.0), programs=[program])
    with torch.no_grad():
        state: ProgramState = rollout(env, agent, Episodes.range(1), watch=watch).state
    counts = (int(state.tally.commits), int(state.tally.rejected), int(state.store.clock))
    ending = Ending(int(state.ending))
    if ending is not Ending.ANSWERED:
        return Execution(None, f"{_ERRORS[ending]}, after {counts[2]:,} microsteps and {counts[0]:,} commits", *counts)
    value = state.store.values[0, int(state.answer)]
    if isinstance(value, Failure):
        line = program.nodes[int(state.layout.node[0, value.origin])].line
        return Execution(None, f"line {line}: {value.cause}", *counts)
    return Execution(value, None, *counts)
