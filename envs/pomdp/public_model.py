"""What an active inference agent may know of a POMDP: everything in the file, and nothing of the episode's state."""

import torch

from tensegra import InputError
from tensegra.agents.active_inference import Evidence, Planning
from tensegra.inference import GenerativeModel, LeafValues, Objective, finite_horizon_values, point_based_values
from tensegra.inference.point_based import MAX_HORIZON
from tensegra.rollout import Observation

from .problem import Problem


class PublicPomdp:
    """A POMDP's own tables as a public model. It is solved once, when its leaf values are first asked for."""

    def __init__(self, problem: Problem) -> None:
        self._exact, self._outcomes = problem.model(), len(problem.observations)
        self._model = self._exact.replace(validate=False).to(dtype=torch.float32)
        self._solved: dict[float, LeafValues] = {}
        self.planning = Planning(0.0, problem.discount, depth=0)

    def model(self, observation: Observation) -> GenerativeModel:
        return self._model

    def evidence(self, before: Observation, now: Observation) -> Evidence:
        outcome, action = now.features[:, 0].tensor_split([self._outcomes], 1)
        return Evidence(action.max(1).indices, outcome.max(1).indices)

    def leaves(self, observation: Observation, model: GenerativeModel, objective: Objective) -> LeafValues:
        discount = float(objective.gamma)
        if discount == 1:
            raise InputError(
                "this problem is planned over all time, so its leaf values need a discount below 1; "
                "lower the agent's discount, or use leaves=none"
            )
        if discount not in self._solved:
            values = point_based_values(self._exact, Objective(discount, 0.0), progress=True)
            self._solved[discount] = values.for_model(self._model)
        return self._solved[discount]


class FinitePomdp(PublicPomdp):
    """The public model for a finite horizon, with leaf values for each number of steps left up to `MAX_HORIZON`."""

    def __init__(self, problem: Problem, max_steps: int) -> None:
        super().__init__(problem)
        self._max_steps = max_steps
        self._by_steps: dict[float, list[LeafValues]] = {}

    def steps_left(self, microstep: int) -> int:
        return min(max(self._max_steps - microstep, 1), MAX_HORIZON)

    def leaves_for(self, steps: int, objective: Objective) -> LeafValues:
        discount = float(objective.gamma)
        if discount not in self._by_steps:
            values = finite_horizon_values(self._exact, Objective(discount, 0.0), self.steps_left(0), progress=True)
            self._by_steps[discount] = [leaves.for_model(self._model) for leaves in values]
        return self._by_steps[discount][steps - 1]
