"""From an observation to tokens, and from tokens to the edges between them."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from tensegra.attention import Grounding, IndexBinding, TokenEdges, lift_edges
from tensegra.rollout import Observation, Spec
from tensegra.symbolic import Verdict


def public_inputs(spec: Spec, returns: str = "each return as it arrives") -> tuple[str, ...]:
    """What a neural agent reads in this environment, for its contract."""
    inputs = {
        "token features": True,
        "identity keys": spec.key_width,
        "the relation graph": spec.relations,
        "verdicts": spec.gated or spec.arity,
        returns: spec.return_width,
    }
    return tuple(name for name, given in inputs.items() if given)


def feed_forward(width: int) -> nn.Sequential:
    """The branch of a pre-norm residual block."""
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))


class Perception(nn.Module):
    """Embeds each candidate's features and its last verdict. Keys are left out: their values mean nothing.

    `blocks` residual layers follow. They are for flat observations, in which one token holds the whole problem.
    """

    def __init__(self, spec: Spec, width: int, blocks: int = 0) -> None:
        super().__init__()
        self.features = nn.Linear(spec.features, width)
        self.verdicts = nn.Embedding(len(Verdict), width)
        nn.init.normal_(self.features.weight, std=max(0.1, 2 / spec.features**0.5))
        nn.init.zeros_(self.verdicts.weight)
        self.blocks = nn.ModuleList(feed_forward(width) for _ in range(blocks))

    def forward(self, observation: Observation) -> Float[Tensor, "batch candidate width"]:
        tokens: Tensor = self.features(observation.features)
        if observation.verdicts is not None:
            tokens = tokens + self.verdicts(observation.verdicts)
        for block in self.blocks:
            tokens = tokens + block(tokens)
        return tokens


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
        # A high threshold at first: a token reads nothing until its binding can be trusted.
        self.grounding = Grounding(key_width, key_width, threshold=0.8, above_chance=True)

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
