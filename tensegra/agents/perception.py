"""From an observation to tokens, and from tokens to the edges between them."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from tensegra.attention import Grounding, IndexBinding, TokenEdges, lift_edges
from tensegra.rollout import Observation, Spec
from tensegra.symbolic import Verdict


class Perception(nn.Module):
    """Embeds each candidate's features and its last verdict. Keys are left out, so that nothing depends on their values."""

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
        query, key = map(_hardened, self.grounding.top_k(keys, graph, present=observation.present))
        logits = self.grounding.logits(keys, graph) if self.training else ()
        return Structure(lift_edges(graph, query, key), lift_edges(graph.with_inverses(), query, key), logits)


def _hardened(binding: IndexBinding) -> IndexBinding:
    """Weight 1, with the soft weight's gradient. Confidence falls as graphs grow; what is read should not follow it."""
    weight = binding.weight
    return IndexBinding(binding.entity, torch.sign(weight.detach()) + (weight - weight.detach()))
