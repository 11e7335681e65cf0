"""What an active inference agent may know of a POMDP: everything in the file, and nothing of the episode's state."""

import torch

from tensegra.agents.active_inference import Evidence, Planning
from tensegra.inference import GenerativeModel, LeafValues, Objective, point_based_values
from tensegra.rollout import Observation

from .problem import Problem


class PublicPomdp:
    """One model for every episode and microstep, solved when its leaf values are first asked for."""

    def __init__(self, problem: Problem, max_steps: int) -> None:
        self._exact, self._outcomes = problem.model(), len(problem.observations)
        self._model = self._exact.replace(validate=False).to(dtype=torch.float32)
        self._solved: dict[float, LeafValues] = {}
        # Values over all time need a discount, so an undiscounted problem is planned with one as long as its episodes.
        self.planning = Planning(0.0, problem.discount if problem.discount < 1 else 1 - 1 / max_steps, depth=0)

    def model(self, observation: Observation) -> GenerativeModel:
        return self._model

    def evidence(self, before: Observation, now: Observation) -> Evidence:
        outcome, action = now.features[:, 0].tensor_split([self._outcomes], 1)
        return Evidence(action.max(1).indices, outcome.max(1).indices)

    def leaves(self, observation: Observation, model: GenerativeModel, objective: Objective) -> LeafValues:
        discount = float(objective.gamma)
        if discount not in self._solved:
            self._solved[discount] = point_based_values(self._exact, Objective(discount, 0.0)).for_model(self._model)
        return self._solved[discount]
