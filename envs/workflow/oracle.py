"""The public oracle as an agent, for workflows small enough to solve exactly."""

from typing import Any

import torch

from tensegra.errors import InputError
from tensegra.rollout import Context, Contract, Decision, Env, PrivilegedAgent

from .config import WorkflowConfig
from .expectimax import MAX_SLOTS, Belief, Problem, Slot, Status
from .scripted import action_of
from .situation import Situation


class Expectimax(PrivilegedAgent):
    """The best policy on public information. It is handed the state, and reads only its public part."""

    contract = Contract(inputs=("the public situation", "the environment's settings"))

    def __init__(self, env: Env) -> None:
        config = getattr(env, "config", None)
        if not isinstance(config, WorkflowConfig):
            raise InputError("expectimax is the oracle of env=workflow, and plays no other environment")
        if config.late or getattr(env, "slots", 0) > MAX_SLOTS:
            raise InputError(
                f"expectimax needs env.late=0 and at most {MAX_SLOTS} steps and requirements, as in env.steps=[2,4]"
            )
        self.config = config

    def problem(self, situation: Situation, row: int) -> Problem:
        """One episode's decision problem."""
        plan, graph = situation.plan, situation.plan.dependencies
        slots = int(plan.result[row].long().argmax())
        edges = torch.stack([graph.reader[row], graph.read[row]], 1)[graph.present[row]].tolist()
        reads = [tuple(read for reader, read in edges if reader == slot) for slot in range(slots)]
        cost, check, risk = (column[row].tolist() for column in (plan.cost, plan.check, plan.risk))
        fee = self.config.fee * float(plan.unit[row])
        return Problem(int(plan.requirement[row].sum()), reads, cost, check, risk, fee, self.config)

    def act(self, state: Any, memory: list[tuple[Problem, Belief]] | None, context: Context) -> Decision:
        situation: Situation = state.public
        move, kept = torch.zeros_like(situation.plan.level), []
        for row in range(len(move)):
            problem, last = memory[row] if memory else (self.problem(situation, row), None)
            belief = believe(problem, situation, row, last)
            _, slot, choice = problem.best(belief)
            move[row, slot] = choice
            kept.append((problem, belief))
        return Decision(action_of(move), kept)


def believe(problem: Problem, situation: Situation, row: int, last: Belief | None = None) -> Belief:
    """What is known in one episode. `last` is the belief of one move ago, which remembers what computing has shown."""
    current, records, graph = situation.validity.current, situation.records, situation.plan.dependencies
    stamps, checked = current.stamp[row].tolist(), situation.checked[row].tolist()
    slots: list[Slot] = []
    for slot in range(len(problem.reads)):
        if slot < problem.requirements:
            unknown = problem.risk[slot] and not checked[slot] and not stamps[slot]
            slots.append(Slot(Status.UNKNOWN) if unknown else Slot(Status.COMMITTED, int(stamps[slot] > 0)))
            continue
        own = graph.present[row] & (graph.reader[row] == slot)
        junk = bool(records.stamp[row, slot] or records.binding[row, slot])
        before = last[slot] if last else Slot(Status.UNKNOWN)
        if not current.held[row, slot]:
            found = Status.JUNK if junk else Status.SOUND if checked[slot] or not problem.risk[slot] else Status.DOUBTED
            status = found if records.held[row, slot] else Status.MISSING
            slots.append(Slot(status if situation.retrieved[row, slot] else Status.UNKNOWN))
        elif situation.reused[row, slot]:
            slots.append(before if before.status is Status.COMMITTED else problem.reused(slot, before))
        elif current.reads[row, own].equal(situation.validity.inputs()[row, own]):
            inputs = tuple(slots[read].value for read in problem.reads[slot])
            slots.append(problem.computed(before, inputs, changed=stamps[slot] != 0))
        else:
            slots.append(before)
    return tuple(slots)
