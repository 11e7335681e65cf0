"""The hidden-state ceiling."""

import torch

from tensegra.rollout import Context, Decision, PrivilegedAgent

from .histories import histories
from .oracle import Plan, clairvoyant_plan
from .scripted import flat_action
from .state import ProbeState


class Clairvoyant(PrivilegedAgent):
    """Plays optimally, knowing every query's type in advance. No public policy earns more in expectation."""

    def act(self, state: ProbeState, memory: Plan | None, context: Context) -> Decision:
        plan = memory or clairvoyant_plan(state.terms, state.hidden.types)
        values = plan.action_values(state.terms, state.query(), state.node)
        return Decision(flat_action(values.masked_fill(~histories().available[state.node], -torch.inf).argmax(1)), plan)
