"""What headroom needs of a problem that comes with no rules of its own and no notion of success."""

import torch

from tensegra.inference import Objective, fully_observed_values
from tensegra.inference.leaves import MAX_SWEEPS
from tensegra.rollout import Action, Context, Contract, Decision, Observation

from .problem import Problem


class Always:
    """Takes one action at every step."""

    contract = Contract(inputs=())
    sites: tuple[str, ...] = ()

    def __init__(self, action: int) -> None:
        self.action = action

    def act(self, observation: Observation, memory: None, context: Context) -> Decision:
        operation = torch.full_like(observation.present, self.action, dtype=torch.long)
        return Decision(Action(operation, operation.new_zeros(*operation.shape, 0), observation.present))


def stakes(problem: Problem, steps: int) -> float:
    """The size of the best utility for an agent that sees the state, and at least that of one step's reward."""
    model, solved = problem.model(), min(steps, MAX_SWEEPS)
    assert model.R is not None
    best = torch.cat(fully_observed_values(model, Objective(1.0, 0.0), solved).vectors).amax(0) @ problem.start
    return max(abs(float(best)) * steps / solved, float(model.R.abs().max())) or 1.0
