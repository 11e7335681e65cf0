"""The tabular agent's perception: vector quantisation of an observation's features, with nothing to train."""

import math

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor, nn
from torch.nn.functional import one_hot

_LLOYD_ITERATIONS = 8
_SAME = 1e-6


class Codebook(nn.Module):
    """Names each observation by its nearest prototype. Where there is room, every distinct one is a prototype.

    The first episodes sort the features. Those that only repeat the last action are left out. Those that differ between
    episodes and never within one, such as prices, are the context. The rest, scaled by their range, make the outcome.
    """

    prototypes: Tensor
    used: Tensor
    scale: Tensor
    context_mean: Tensor
    context_scale: Tensor

    def __init__(self, features: int, outcomes: int) -> None:
        super().__init__()
        self.register_buffer("prototypes", torch.empty(outcomes, features).zero_())
        self.register_buffer("used", torch.tensor(0))
        for name in ("scale", "context_mean", "context_scale"):
            self.register_buffer(name, torch.zeros(features))

    @property
    def fitted(self) -> bool:
        return bool(self.used)

    def forward(self, features: Float[Tensor, "*batch feature"]) -> Int64[Tensor, "*batch"]:
        free = torch.arange(len(self.prototypes), device=self.used.device) >= self.used
        return _distances(features * self.scale, self.prototypes).masked_fill(free, math.inf).argmin(-1)

    def context(self, features: Float[Tensor, "*batch feature"]) -> Float[Tensor, "*batch feature"]:
        """Standardised, with zeros for every other feature."""
        return (features - self.context_mean) * self.context_scale

    def fit(
        self,
        features: Float[Tensor, "batch time feature"],
        shown: Bool[Tensor, "batch time"],
        actions: Int64[Tensor, "batch between"],
    ) -> None:
        """Sort the features, if that has not been done, and give any free prototypes to observations that are new."""
        if not self.fitted:
            self._sort(features, shown, actions)
        seen, used = features[shown] * self.scale, int(self.used)
        if used == len(self.prototypes):
            return
        if self.fitted:
            seen = seen[(seen - self.prototypes[self(features[shown])]).abs().amax(1) > _SAME]
        if len(seen):
            added = _k_means(seen, len(self.prototypes) - used)
            self.prototypes[used : used + len(added)] = added
            self.used += len(added)

    def _sort(self, features: Tensor, shown: Tensor, actions: Tensor) -> None:
        seen, later, taken = features[shown], features[:, 1:][shown[:, 1:]], actions[shown[:, 1:]]
        span = seen.amax(0) - seen.amin(0)
        changes = (features - features[:, :1])[shown].abs().amax(0) > _SAME
        typical = later.new_zeros(int(taken.max()) + 1, len(span)).index_copy(0, taken, later)
        echo = (later == typical[taken]).all(0) & (later != later[0]).any(0) & (features[:, 0] == seen[0]).all(0)
        context = (span > _SAME) & ~changes & (changes & ~echo).any()
        self.scale.copy_(~(echo | context) / span.where(span > _SAME, 1))
        self.context_mean.copy_(features[:, 0].mean(0))
        self.context_scale.copy_(context / features[:, 0].std(0, correction=0).clamp_min(_SAME))


def _distances(points: Tensor, prototypes: Tensor) -> Tensor:
    """Squared, less each point's own square."""
    return prototypes.square().sum(1) - 2 * points @ prototypes.T


def _k_means(points: Float[Tensor, "point feature"], most: int) -> Float[Tensor, "centre feature"]:
    """The distinct points if they are that few. Otherwise Lloyd's algorithm, from a sample of them."""
    distinct: Tensor
    distinct, counts = points.unique(dim=0, return_counts=True)
    if len(distinct) <= most:
        return distinct
    centres = distinct[torch.multinomial(counts.cpu().float(), most, generator=torch.Generator().manual_seed(0))]
    for _ in range(_LLOYD_ITERATIONS):
        members = one_hot(_distances(distinct, centres).argmin(-1), most).T * counts.to(points)
        sizes = members.sum(1, keepdim=True)
        centres = torch.where(sizes > 0, members @ distinct / sizes.clamp_min(1), centres)
    return centres
