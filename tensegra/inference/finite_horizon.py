"""Point-based leaf values for an episode of known length, where the best plan depends on the steps that are left."""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor

from tensegra.inference.arrays import check_size
from tensegra.inference.leaves import LeafValues
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import Objective
from tensegra.inference.point_based import PIECE_ENTRIES, Solver, solve
from tensegra.options import real_number, whole_number

MAX_HORIZON = 500


@torch.no_grad()
def finite_horizon_values(
    model: GenerativeModel, objective: Objective, horizon: int, points: int = 512, seed: int = 0
) -> tuple[LeafValues, ...]:
    """Lower bounds on the best return with 1, 2, ... `horizon` steps left, under any discount up to 1."""
    horizon, points = whole_number("horizon", horizon, 1, MAX_HORIZON), whole_number("points", points, 1)
    discount = real_number("discount", objective.gamma, 0, 1)
    entries = horizon * (points + model.actions) * math.prod(model.states)
    check_size(f"a set of plans for each of {horizon} steps", entries, "shorten the horizon, or use fewer points")
    # Plans over all time, under a discount as long as the episode, serve only to find the beliefs that matter.
    solver, beliefs = solve(model, objective, min(discount, 1 - 1 / horizon), points, seed)

    actions, values = torch.arange(model.actions), []
    # Repeating one action to the end is a plan, and keeping those gives every action a value.
    plans = blind = solver.payoff
    first = actions
    for left in range(1, horizon + 1):
        values.append(LeafValues(tuple(plans[first == action] for action in actions)).for_model(model))
        if left < horizon:
            best, first = _back_up(solver, discount, beliefs, plans)
            blind = solver.payoff + discount * (solver.transition @ blind.unsqueeze(-1)).squeeze(-1)
            plans, first = torch.cat([best, blind]), torch.cat([first, actions])
    return tuple(values)


def _back_up(
    solver: Solver, discount: float, beliefs: Float[Tensor, "point state"], plans: Float[Tensor, "plan state"]
) -> tuple[Float[Tensor, "longer state"], Int[Tensor, " longer"]]:
    """The plans one step longer that are best at some belief, and the action that each starts with."""
    actions, observations, _ = solver.likelihood.shape
    choices = []
    for piece in beliefs.split(max(PIECE_ENTRIES // (actions * observations * max(plans.shape)), 1)):
        children = (piece @ solver.transition).unsqueeze(2) * solver.likelihood.unsqueeze(1)
        worth = children @ plans.T  # [action, point, observation, plan]
        action = (solver.payoff @ piece.T + discount * worth.amax(-1).sum(-1)).argmax(0)
        choices.append(torch.column_stack([action, worth[action, torch.arange(len(piece))].argmax(-1)]))
    distinct = torch.cat(choices).unique(dim=0)
    first, successors = distinct[:, 0], distinct[:, 1:]
    onward = (solver.likelihood[first] * plans[successors]).sum(1)
    return solver.payoff[first] + discount * (onward @ solver.transition.mT)[first, torch.arange(len(first))], first
