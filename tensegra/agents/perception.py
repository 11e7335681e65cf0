"""From an observation to tokens, and from tokens to the edges between them."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from tensegra.attention import Grounding, IndexBinding, TokenEdges, lift_edges
from tensegra.rollout import Observation, Spec
from tensegra.symbolic import Verdict


class Perception(nn.Module):
    """Embeds each candidate's features and its last verdict. Keys are left out: their values mean nothing."""

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__()
        self.features = nn.Linear(spec.features, width)
        self.verdicts = nn.Embedding(len(Verdict), width)
        nn.init.normal_(self.features.weight, std=max(0.1, 2 / spec.features**0.5))
        nn.init.zeros_(self.verdicts.weight)

    def forward(self, observation: Observation) -> Float[Tensor, "batch candidate width"]:
        tokens: Tensor = self.features(observation.features)
        return tokens if observation.verdicts is None else tokens + self.verdicts(observation.verdicts)


@dataclass(frozen=True)
class Structure:
    """The graph, carried onto the tokens."""

    forward: TokenEdges
    both_ways: TokenEdges
    logits: tuple[Tensor, ...]
    """The grounding logits, in training only: they are quadratic in size."""


class KeyGrounding(nn.Module):
    """Binds each token to its likeliest entity, or to none, by its identity key."""

    def __init__(self, key_width: int) -> None:
        super().__init__()
        self.grounding = Grounding(key_width, key_width)

    def forward(self, observation: Observation) -> Structure:
        keys, graph = observation.keys, observation.graph
        assert keys is not None
        assert graph is not None
        with torch.no_grad():
            query, key = map(_hardened, self.grounding.top_k(keys, graph, present=observation.present))
        logits = self.grounding.logits(keys, graph) if self.training else ()
        return Structure(lift_edges(graph, query, key), lift_edges(graph.with_inverses(), query, key), logits)

    def flops(self, observation: Observation) -> Tensor:
        """Three projections, and each role of each token against each entity."""
        assert observation.graph is not None
        tokens, entities = observation.present.sum(1), observation.graph.present.sum(1)
        width = self.grounding.entity.in_features
        return 2 * width * (width * (2 * tokens + entities) + 2 * tokens * entities)


def _hardened(binding: IndexBinding) -> IndexBinding:
    """Confidence falls as graphs grow, and what a token reads should not follow it."""
    return IndexBinding(binding.entity, binding.weight.sign())
