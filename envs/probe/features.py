"""The public part of a state as one vector, and back."""

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.batches import batched
from tensegra.rollout import Observation

from .rules import COMPUTATIONS, EVIDENCE, Fact, Move, QueryType
from .terms import Terms

# Typical sizes under the default ranges. They are fixed, so that a checkpoint reads any config's features alike.
_PRICES = torch.tensor([4.0, 20.0, 40.0, 4.0, 6.0, 80.0, 8.0])
_LINEAR = torch.tensor([16.0, 32.0, 64.0, 8.0, 8.0, 256.0, 16.0])
_SCALARS = {"penalty": 128, "noise": 0.25, "exposure": 1, "miss": 0.5, "surcharge": 32, "shift": 0.5, "change": 0.5}
_SCALES = torch.tensor(list(_SCALARS.values()))
_PRIOR = torch.tensor([1.0, 0.5, 0.25, 0.125])
_COUNT = 4

_COMPUTATIONS = [move.name.lower() for move in Move][:COMPUTATIONS]
_GROUPS = (
    [f"price/{name}" for name in _COMPUTATIONS],
    [f"log_price/{name}" for name in _COMPUTATIONS],
    [f"prior/{kind.name.lower()}" for kind in QueryType],
    list(_SCALARS),
    ["queries_left", "log_queries_left"],
    [f"revealed/{kind.name.lower()}" for kind in QueryType],
    [name.lower() for name in Fact.__members__],
)
FEATURES = tuple(name for group in _GROUPS for name in group)
"""The name of each feature."""
TERM_FEATURES = FEATURES.index("queries_left")
"""How many leading features stay the same throughout an episode."""
EPISODE_FEATURES = FEATURES.index("revealed/heuristic")
"""How many leading features differ between episodes at their start."""


@batched
class Public:
    """The public part of a `ProbeEnv` state, which is all that an agent is shown."""

    terms: Terms
    revealed: Int64[Tensor, "batch type"]
    facts: Bool[Tensor, "batch fact"]

    def left(self) -> Int64[Tensor, " batch"]:
        """The queries still to answer, this one included."""
        return self.terms.queries - self.revealed.sum(1)

    def has(self, facts: Fact) -> Bool[Tensor, " batch"]:
        """Whether any of the facts holds."""
        return self.facts[:, [fact.bit_length() - 1 for fact in facts]].any(1)

    def ran(self) -> Bool[Tensor, "batch computation"]:
        """The computations that cannot run again."""
        return self.facts[:, EVIDENCE : EVIDENCE + COMPUTATIONS]

    def counts(self) -> tuple[Int64[Tensor, "batch 1"], Int64[Tensor, "batch 1"]]:
        """How many finished queries were heuristic, and how many were not."""
        return self.revealed[:, :1], self.revealed[:, 1:].sum(1, keepdim=True)

    def features(self) -> Float[Tensor, "batch feature"]:
        terms, left = self.terms, self.left()
        groups = (
            terms.prices / _LINEAR,
            (terms.prices / _PRICES).log(),
            terms.prior / _PRIOR,
            torch.stack([getattr(terms, name) for name in _SCALARS], 1) / _SCALES,
            torch.stack([left / _COUNT, left.clamp(min=1).log()], 1),
            self.revealed / _COUNT,
            self.facts,
        )
        return torch.cat(groups, 1)

    @classmethod
    def read(cls, observation: Observation) -> "Public":
        """Undo `features`, on the CPU. The scales are powers of two, so nothing is lost."""
        features = observation.features[:, 0].cpu()
        prices, _, prior, scalars, left, counts, facts = features.split([len(group) for group in _GROUPS], 1)
        revealed = (counts * _COUNT).round().long()
        terms = Terms(
            queries=(left[:, 0] * _COUNT).round().long() + revealed.sum(1),
            prior=prior * _PRIOR,
            prices=prices * _LINEAR,
            **dict(zip(_SCALARS, (scalars * _SCALES).unbind(1), strict=True)),
        )
        return cls(terms, revealed, facts > 0.5)
