"""What an episode makes public before it starts: its prior, prices and factors."""

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from tensegra.batches import batched
from tensegra.rollout import Episodes

from .config import ProbeConfig
from .rules import chance_of_yes

# The chance of a heuristic query stays this far from 0 and 1, so that no run of types is impossible.
MARGIN = 0.01


@batched
class Terms:
    """The prices and probabilities under which each episode of `ProbeEnv` is played.

    A factor that is off has a zero here: U is `miss`, S `surcharge`, C `shift` and E `change`.
    """

    queries: Int64[Tensor, " batch"]
    prior: Float[Tensor, "batch type"]
    prices: Float[Tensor, "batch computation"]
    penalty: Float[Tensor, " batch"]
    noise: Float[Tensor, " batch"]
    exposure: Float[Tensor, " batch"]
    miss: Float[Tensor, " batch"]
    """The chance that a failed probe is reported as solved."""
    surcharge: Float[Tensor, " batch"]
    shift: Float[Tensor, " batch"]
    change: Float[Tensor, " batch"]

    def chance_of_yes(self) -> Float[Tensor, "batch question type"]:
        """How each type of query answers each question."""
        return chance_of_yes(self.miss, self.noise, self.exposure)

    def shifted_priors(self) -> Float[Tensor, "batch 2 type"]:
        """The prior under each value of the hidden bit. The other types keep their proportions."""
        shifts = torch.stack([-self.shift, self.shift], 1)
        heuristic = (self.prior[:, :1] + shifts).clamp(MARGIN, 1 - MARGIN)[..., None]
        others = self.prior[:, None, 1:]
        return torch.cat([heuristic, (1 - heuristic) * others / others.sum(-1, keepdim=True)], -1)

    def bit_posterior(
        self, heuristic: Int64[Tensor, "#batch case"], other: Int64[Tensor, "#batch case"]
    ) -> Float[Tensor, "batch case 2"]:
        """The distribution of the hidden bit, after so many heuristic queries and so many others."""
        chance = self.shifted_priors()[:, None, :, 0]
        return (heuristic[..., None] * chance.log() + other[..., None] * (-chance).log1p()).softmax(-1)

    def forecast(
        self, heuristic: Int64[Tensor, "#batch case"], other: Int64[Tensor, "#batch case"]
    ) -> Float[Tensor, "batch case type"]:
        """The distribution of the next type, after so many heuristic queries and so many others."""
        return (self.bit_posterior(heuristic, other)[..., None] * self.shifted_priors()[:, None]).sum(-2)


def draw_terms(config: ProbeConfig, episodes: Episodes) -> Terms:
    """Each number has a stream of its own, so configs that differ only in their factors agree in everything else."""

    def uniform(name: str) -> Float[Tensor, " batch"]:
        low, high = getattr(config, name)
        return torch.add(low, episodes.uniform(f"probe/{name}"), alpha=high - low)

    def log_uniform(name: str) -> Float[Tensor, " batch"]:
        low, high = getattr(config, name)
        # In double precision, vectorised and scalar powers round to the same float, whatever the batch.
        return torch.mul(torch.pow(high / low, episodes.uniform(f"probe/{name}").double()), low).float()

    def choose(name: str, options: Tensor) -> Tensor:
        return options[episodes.integers(f"probe/{name}", len(options))]

    spread = config.prior_spread * (2 * episodes.uniform("probe/prior", shape=(len(config.prior),)).double() - 1)
    weights = torch.tensor(config.prior) * spread.exp()
    small = log_uniform("small")
    large = small * uniform("large")
    probe, build, use = small * log_uniform("probe"), large * log_uniform("build"), large * uniform("use")
    u, s, c, e = choose("factors", torch.tensor(config.switches())).unbind(1)
    return Terms(
        queries=choose("queries", torch.tensor(config.queries)),
        prior=(weights / weights.sum(1, keepdim=True)).float(),
        prices=torch.stack([probe, small, large, uniform("inspect"), uniform("propagate"), build, use], 1),
        penalty=uniform("penalty"),
        noise=uniform("noise"),
        exposure=uniform("exposure"),
        miss=u * (1 - uniform("notice")),
        surcharge=s * uniform("surcharge"),
        shift=c * uniform("shift"),
        change=e * uniform("change"),
    )
