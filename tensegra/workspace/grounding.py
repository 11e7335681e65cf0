"""The stock grounding, and the step from a binding to edges between tokens."""

import torch
from torch import Tensor, nn

from tensegra.attention import Grounding, IndexBinding, TokenEdges, lift_edges
from tensegra.errors import InputError
from tensegra.rollout import Observation, Spec
from tensegra.workspace.flops import costs
from tensegra.workspace.parts import Binding


class KeyGrounding(nn.Module):
    """Binds each token to its likeliest entity, or to none, by its identity key, once an episode."""

    def __init__(self, key_width: int) -> None:
        super().__init__()
        # A high threshold at first: a token reads nothing until its binding can be trusted.
        self.grounding = Grounding(key_width, key_width, threshold=0.8, above_chance=True)

    def flops(self, rows: Tensor, observation: Observation, state: object, previous: Binding | None) -> Tensor | int:
        """Three projections, and each role of each token against each entity."""
        if previous is not None:
            return 0
        assert observation.graph is not None
        entities, width = observation.graph.present.sum(1), self.grounding.entity.in_features
        return 2 * width * (width * (2 * rows + entities) + 2 * rows * entities)

    @costs(flops)
    def forward(self, observation: Observation, state: Tensor | None, previous: Binding | None) -> Binding:
        if previous is not None:
            return previous
        keys, graph = observation.keys, observation.graph
        assert keys is not None
        assert graph is not None
        with torch.no_grad():
            roles = self.grounding.top_k(keys, graph, present=observation.present)
        # Confidence falls as graphs grow, and what a token reads should not follow it.
        query, key = (IndexBinding(role.entity, role.weight.sign()) for role in roles)
        # The logits are quadratic in size, and only training needs them.
        return Binding(query, key, self.grounding.logits(keys, graph) if self.training else ())


def check_bindable(spec: Spec) -> None:
    """Refuse a graph to which no token could be bound."""
    if spec.relations and not spec.key_width:
        raise InputError("this environment has a graph but no identity keys to bind its candidates to it")


def token_edges(observation: Observation, binding: Binding) -> tuple[TokenEdges, TokenEdges]:
    """The graph's edges between tokens: under its own relations, and under those and their inverses."""
    graph = observation.graph
    assert graph is not None
    return lift_edges(graph, binding.query, binding.key), lift_edges(graph.with_inverses(), binding.query, binding.key)
