"""The hidden-state ceiling."""

from typing import Any

from tensegra.rollout import Context, Decision, PrivilegedAgent

from .scripted import action_of, first_of
from .situation import Move
from .state import WorkflowState


class Clairvoyant(PrivilegedAgent):
    """Checks nothing, and takes from the cache exactly the records whose value is right. It foresees no change."""

    def act(self, state: WorkflowState, memory: Any, context: Context) -> Decision:
        public, world, plan, wrong = state.public, state.world, state.public.plan, state.wrong
        first = plan.level <= plan.level.masked_fill(~wrong, plan.level.shape[1]).amin(1, keepdim=True)
        due = public.ready & first
        good = due & world.cache.held & ~world.mislabelled & (world.cache.stamp == state.fresh.stamp)
        choices = [
            (Move.STOP, plan.result & ~(wrong | public.open).any(1, keepdim=True)),
            (Move.REVISE, wrong & first),
            (Move.REUSE, good & public.retrieved),
            (Move.RETRIEVE, good),
            (Move.COMPUTE, due),
        ]
        return Decision(action_of(first_of(choices)))
