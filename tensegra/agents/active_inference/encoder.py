"""The neural front of the learned agent: from an observation to a distribution over each modality's outcomes."""

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor, nn

from tensegra.attention import EdgeAttention, EdgePlan, TokenEdges
from tensegra.attention.taps import with_inverses
from tensegra.batches import batched
from tensegra.errors import InputError
from tensegra.rollout import Observation, Spec
from tensegra.workspace.encoder import ReturnEncoder
from tensegra.workspace.flops import row_flops
from tensegra.workspace.grounding import KeyGrounding, Shown, index_binding, token_edges

_LEAST_HEAD_WIDTH = 8


@batched
class Surroundings:
    """What the encoder keeps between microsteps. None of it is learned state: that is all in the beliefs."""

    held: Float[Tensor, "batch candidate content"] | None = None
    neighbours: TokenEdges | None = None
    plan: EdgePlan | None = None
    shown: Shown | None = None


class OutcomeEncoder(nn.Module):
    """Each candidate's outcomes come from its token and return and, where there is a graph, from its neighbours."""

    def __init__(self, spec: Spec, width: int, factors: int, outcomes: int) -> None:
        super().__init__()
        self.factors, heads = factors, 2 * len(spec.relations) if spec.key_width or spec.bound else 0
        if heads and not spec.bound and width % heads:
            raise InputError(f"width must be a multiple of {heads}, one head a relation and an inverse, got {width}")
        self.returns = ReturnEncoder(spec.return_width, width) if spec.return_width else None
        self.grounding = KeyGrounding(spec.key_width) if heads and not spec.bound else None
        self.attention = None
        if heads:
            head_width = max(width // heads, _LEAST_HEAD_WIDTH) if spec.bound else None
            names = with_inverses(spec.relations)
            self.attention = EdgeAttention(width, heads, names, edge_features=spec.edge_features, head_width=head_width)
        self.beliefs = nn.Linear(factors * outcomes, width, bias=False) if heads else None
        self.norm = nn.LayerNorm(width)
        self.outcomes = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, factors * outcomes))
        parts = (self.returns, self.attention, self.beliefs, self.outcomes)
        self._row_flops = row_flops(*(part for part in parts if part is not None))

    def survey(self, observation: Observation) -> tuple[Surroundings, tuple[Tensor, ...]]:
        """Carry the graph's edges onto the tokens. Also gives the grounding logits, for a trainer."""
        if self.attention is None:
            return Surroundings(), ()
        binding = index_binding(observation) if self.grounding is None else self.grounding(observation, None, None)
        neighbours, both_ways = token_edges(observation, binding), token_edges(observation, binding, inverses=True)
        return Surroundings(None, neighbours, self.attention.plan(both_ways), Shown.of(observation)), binding.logits

    def forward(
        self,
        tokens: Float[Tensor, "batch candidate width"],
        belief: Float[Tensor, "batch candidate factor state"],
        observation: Observation,
        kept: Surroundings,
    ) -> tuple[Float[Tensor, "batch candidate factor outcome"], Surroundings]:
        """The outcomes' logits. `belief` is the last microstep's, which each candidate shows to its neighbours."""
        held = None
        if self.returns is not None:
            encoded, held = self.returns(observation.returns, kept.held)
            tokens = tokens + encoded
        rows = self.norm(tokens)
        if self.attention is not None and self.beliefs is not None:
            rows = rows + self.attention(rows + self.beliefs(belief.flatten(2)), kept.plan)
        logits = torch.unflatten(self.outcomes(rows), -1, (self.factors, -1))
        return logits, replace(kept, held=held)

    def flops(self, observation: Observation, first: bool) -> Tensor:
        """Of each episode at this microstep."""
        rows = observation.present.sum(1)
        grounding = self.grounding.flops(rows, observation, None, None) if first and self.grounding is not None else 0
        return rows * self._row_flops + grounding
