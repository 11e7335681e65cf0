"""A critic fitted to counterfactual branches: what changing one choice would gain, and how likely it is to fail."""

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor, nn, optim
from torch.nn.functional import one_hot, silu, softplus

from tensegra.batches import batched

_MEMBERS, _WIDTH, _CAUSES = 4, 32, 4
_STEPS, _BATCH, _RATE = 60, 128, 0.01
_RISK_PRIOR, _RISK_STEPS = 0.003, 40
# Failures that each operation is presumed to have had, spread over its tries: a short clean record proves little.
_PRESUMED = 0.15


@batched
class BranchResults:
    """One row a branch. The figures are those of `other`, less those of `chosen`."""

    features: Float[Tensor, "branch feature"]
    anchored: Int64[Tensor, " branch"]
    """The operation that the anchor would have taken."""
    chosen: Int64[Tensor, " branch"]
    other: Int64[Tensor, " branch"]
    sweeping: Bool[Tensor, " branch"]
    utility: Float[Tensor, " branch"]
    success: Float[Tensor, " branch"]


class BranchCritic(nn.Module):
    """It reads a candidate's features and the anchor's choice for it, and errs on the side of that choice.

    Savings are small and frequent, and failures large and rare, so one regression on both would be mostly noise. An
    ensemble learns the savings, and its least member counts. A failure has a few independent causes, each a logistic
    regression: too plain to explain a rare one away by memorising its row. What was never tried is presumed to fail.
    """

    scale: Tensor
    price: Tensor
    """The utility that a whole success has been worth; until one is lost, the largest difference that was seen."""
    blame: Tensor
    """For each operation, the success that was really lost to it, on average."""

    def __init__(self, features: int, operations: int, generator: torch.Generator) -> None:
        super().__init__()
        self.operations, inputs = operations, features + operations

        def layer(fan_in: int, fan_out: int) -> nn.Parameter:
            return nn.Parameter(torch.randn(_MEMBERS, fan_in, fan_out, generator=generator) / fan_in**0.5)

        self.layers = nn.ParameterList([layer(inputs, _WIDTH), layer(_WIDTH, _WIDTH), layer(_WIDTH, operations)])
        self.risk = nn.Parameter(0.3 * torch.randn(inputs, operations, _CAUSES, generator=generator))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("price", torch.ones(()))
        self.register_buffer("blame", torch.zeros(operations))

    @torch.no_grad()
    def advantage(
        self, features: Float[Tensor, "row feature"], anchored: Int64[Tensor, " row"], caution: float
    ) -> Float[Tensor, "row operation"]:
        """What each operation surely saves over the anchor's, less `caution` times its risk, in successes."""
        inputs, own = self._inputs(features, anchored), anchored[:, None]
        values, risk = self._values(inputs), -(-softplus(self._causes(inputs)).sum(-1)).expm1()
        saving = (values - values.take_along_dim(own[None], 2)).amin(0) * self.scale / self.price
        # That the anchor's choice has seldom been tried is no reason to leave it. Only its real failures are.
        return saving - caution * risk + torch.minimum(risk.gather(1, own), self.blame[own])

    def fit(self, evidence: BranchResults, recent: int, generator: torch.Generator) -> dict[str, float]:
        """Savings depend on the rest of the policy, so they come from the `recent` rows. No failure is forgotten."""
        inputs = self._inputs(evidence.features, evidence.anchored)
        pair = torch.stack([evidence.chosen, evidence.other], 1)
        lost = torch.stack([evidence.success, -evidence.success], 1).clamp(0, 1)
        tries = pair.flatten().bincount(minlength=self.operations).clamp(min=1)
        self.blame = pair.flatten().bincount(lost.flatten(), self.operations) / tries
        slope = (evidence.utility @ evidence.success) / evidence.success.square().sum()
        self.price = (slope if slope > 0 else evidence.utility.abs().max()).clamp(min=1e-9)
        figures = {"loss/risk": self._fit_risk(inputs, pair, torch.maximum(lost, _PRESUMED / tries[pair]))}
        rows = ((evidence.success == 0) & ~evidence.sweeping).nonzero()[-recent:, 0]
        # Each member keeps to its own share of the rows, so that they disagree wherever the evidence is thin.
        shares = [rows[rows % _MEMBERS == member] for member in range(_MEMBERS)]
        if all(len(share) for share in shares):
            figures["loss/saving"] = self._fit_savings(inputs, pair, evidence.utility, shares, generator)
        return figures

    def _fit_risk(self, inputs: Tensor, pair: Tensor, target: Float[Tensor, "branch 2"]) -> float:
        optimiser = optim.LBFGS([self.risk], max_iter=_RISK_STEPS, history_size=20, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            hazard = softplus(self._causes(inputs).take_along_dim(pair[..., None], 1)).sum(-1) + 1e-12
            surprise = ((1 - target) * hazard - target * (-(-hazard).expm1()).log()).sum()
            total = surprise + _RISK_PRIOR / 2 * self.risk.square().sum()
            total.backward()
            return total.detach()

        return float(optimiser.step(loss)) / len(inputs)

    def _fit_savings(
        self, inputs: Tensor, pair: Tensor, saved: Tensor, shares: list[Tensor], generator: torch.Generator
    ) -> float:
        self.scale = saved[torch.cat(shares)].square().mean().sqrt().clamp(min=1e-9)
        optimiser = optim.AdamW(self.layers.parameters(), _RATE, weight_decay=0.05, fused=True)
        drawn = [share[torch.randint(len(share), (_STEPS, _BATCH), generator=generator)] for share in shares]
        for step, rows in enumerate(torch.stack(drawn, 1)):
            optimiser.param_groups[0]["lr"] = _RATE * min((step + 1) / 8, 1 - step / _STEPS)
            chosen, other = self._values(inputs[rows]).gather(2, pair[rows]).unbind(2)
            loss = (other - chosen - saved[rows] / self.scale).square().mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return float(loss.detach())

    def _inputs(self, features: Tensor, anchored: Tensor) -> Tensor:
        """Exactly one of the anchor's columns is 1, so they serve as the bias too."""
        return torch.cat([features, one_hot(anchored, self.operations).to(features)], -1)

    def _causes(self, inputs: Tensor) -> Float[Tensor, "row operation cause"]:
        """The logit of each cause striking."""
        logits: Tensor = (inputs @ self.risk.flatten(1)).unflatten(1, (self.operations, _CAUSES))
        return logits

    def _values(self, inputs: Tensor) -> Float[Tensor, "member row operation"]:
        first, second, head = self.layers
        values: Tensor = silu(silu(inputs @ first) @ second) @ head
        return values
