"""Active inference on discrete models: one batched, differentiable engine.

Filtering is `predict` and `infer`. Planning is open-loop (`expected_free_energy`) or closed-loop with leaf values.
Learning is by counts (`Dirichlet`) or by gradient (`LearnableModel`).
"""

from tensegra.inference.choice import action_log_probabilities, best_action
from tensegra.inference.closed_loop import closed_loop_free_energy
from tensegra.inference.dirichlet import Dirichlet
from tensegra.inference.filtering import Filtered, filter_sequence, infer, predict, variational_free_energy
from tensegra.inference.learnable import LearnableModel
from tensegra.inference.leaves import LeafValues, fully_observed_values
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import Objective, action_cost
from tensegra.inference.open_loop import Decision, decide, expected_free_energy
from tensegra.inference.point_based import point_based_values

__all__ = [
    "Decision",
    "Dirichlet",
    "Filtered",
    "GenerativeModel",
    "LeafValues",
    "LearnableModel",
    "Objective",
    "action_cost",
    "action_log_probabilities",
    "best_action",
    "closed_loop_free_energy",
    "decide",
    "expected_free_energy",
    "filter_sequence",
    "fully_observed_values",
    "infer",
    "point_based_values",
    "predict",
    "variational_free_energy",
]
