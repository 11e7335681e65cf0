"""A feed-forward policy with an auxiliary head that predicts the factors φ, which it may also read."""

from dataclasses import dataclass
from typing import Literal

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor, nn
from torch.nn.functional import silu

from tensegra import InputError
from tensegra.agents.planner import OffersHindsight, Vocabulary
from tensegra.options import check_ranges
from tensegra.rollout import Context, Contract, Decision, Env, Observation, OffersFactors, Site
from tensegra.runs import Pretrained
from tensegra.workspace import NEVER, OpenGate, Policy, feed_forward, operand_mask, row_flops

from .planner.agent import check_hindsight

FACTOR_SITE = "factors"
"""The site of an agent's φ, `[batch, factor]`, on its way to the policy."""
FOLDS = 5
AVERAGING = 0.02
"""The weight of each minibatch in a running mean."""


@dataclass(frozen=True)
class ConsumerConfig:
    """Options of `ConsumerAgent`. In one seed, `shaping`, `reading` and `combine` leave the first weights alike."""

    width: int = 64
    depth: int = 1
    """Residual blocks in the trunk. One more follows the place where φ comes in."""
    shaping: bool = True
    """The gradient of the φ head reaches the trunk."""
    reading: bool = True
    """The policy is fed φ, detached, rather than zeros."""
    combine: Literal["mlp", "bilinear"] = "mlp"
    """The state h and φ are joined as `W silu(Uh + Vφ)`, or as `W (Uh ⊙ Vφ)`. Each map has a bias."""
    source: Literal["own", "exact", "out_of_fold", "noise_mixed"] = "own"
    """Where the φ that is read comes from.

    - `own`: the head.
    - `exact`: the environment. It is a privileged input, and the contract says so.
    - `out_of_fold`: in training, the one predictor of five that never learns from this episode's fold. Then their mean.
    - `noise_mixed`: the same, but half the training episodes read the exact φ plus Gaussian noise, at each
      coordinate's running out-of-fold RMS error.
    """
    variables: bool = False
    """The trunk is fed the planner's named variables beside the features. In place of them, they did worse."""

    def __post_init__(self) -> None:
        check_ranges(self, width=(1, 8192), depth=(0, 256))
        if self.source != "own" and not self.reading:
            raise InputError(f"source={self.source} says which factors are read, so it needs reading=true")


class ConsumerAgent(nn.Module, Pretrained):
    """A feed-forward policy that predicts the factors φ of each decision, and may read them. `Consumption` trains it.

    It has no memory, so an observation must hold the whole public history.
    """

    sites: tuple[str, ...] = (Site.WORKSPACE, FACTOR_SITE, Site.POLICY)
    training_mean: Float[Tensor, " factor"]
    """A running mean of the φ that it was given to read in training."""
    takes: Bool[Tensor, "operation operand"]

    def __init__(self, env: Env, config: ConsumerConfig | None = None) -> None:
        super().__init__()
        if not isinstance(env, OffersFactors):
            raise InputError(f"the consumer needs factors to predict, and {type(env).__name__} has none; try env=probe")
        self.spec, self.config = spec, config = env.spec, config or ConsumerConfig()
        width, factors, operations = config.width, len(env.factors().names), len(spec.operations)
        self._exact = env.factors().exact if config.source == "exact" else None
        self.variables = NamedVariables(check_hindsight(env).vocabulary()) if config.variables else None
        inputs = spec.features + (self.variables.size if self.variables else 0)
        self.embed = nn.Linear(inputs, width)
        nn.init.normal_(self.embed.weight, std=2 / inputs**0.5)
        self.blocks = nn.ModuleList(feed_forward(width) for _ in range(config.depth))
        self.predictor = _head(width, factors)
        self.from_state = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.from_factors, self.joined = nn.Linear(factors, width), nn.Linear(width, width)
        self.block = feed_forward(width)
        self.operation = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, operations))
        self.hindsight = None
        if isinstance(env, OffersHindsight):
            names = env.vocabulary()
            self.hindsight = _head(width, len(names.hidden) + operations * (len(names.outcomes) + 1))
        # Last, so that the other parameters start as in every other arm.
        self.folds = FoldPredictors(inputs, factors) if config.source in ("out_of_fold", "noise_mixed") else None
        self.register_buffer("training_mean", torch.zeros(factors))
        self.register_buffer("takes", operand_mask(spec), persistent=False)
        acting = (part for part in self.children() if part not in (self.hindsight, self.predictor))
        self._flops = row_flops(*acting, self.predictor if config.reading and config.source == "own" else None)

    @property
    def contract(self) -> Contract:
        exact = ("PRIVILEGED: the exact factors, from the environment's true rules",) if self._exact else ()
        bilinear = ("the state and the factors meet in a product",) if self.config.combine == "bilinear" else ()
        named = ("the same, sorted into named variables",) if self.variables else ()
        return Contract(("token features", *named, "which operations are available", *exact), priors=bilinear)

    def encode(self, observation: Observation) -> Float[Tensor, "batch feature"]:
        """The trunk's inputs."""
        features = observation.features[:, 0]
        return features if self.variables is None else torch.cat([features, self.variables(observation)], 1)

    def trunk(self, features: Float[Tensor, "batch feature"]) -> Float[Tensor, "batch width"]:
        state: Tensor = self.embed(features)
        for block in self.blocks:
            state = state + block(state)
        return state

    def predict_factors(self, state: Float[Tensor, "batch width"]) -> Float[Tensor, "batch factor"]:
        factors: Tensor = self.predictor(state if self.config.shaping else state.detach())
        return factors

    def consume(
        self,
        state: Float[Tensor, "batch width"],
        factors: Float[Tensor, "batch factor"],
        available: Bool[Tensor, "batch operation"] | None,
    ) -> Float[Tensor, "batch operation"]:
        """The logits. No gradient goes back through the factors."""
        own = self.from_state(state)
        read = self.from_factors(factors.detach() if self.config.reading else torch.zeros_like(factors))
        state = state + self.joined(own * read if self.config.combine == "bilinear" else silu(own + read))
        logits: Tensor = self.operation(state + self.block(state))
        return logits if available is None else logits.masked_fill(~available, NEVER)

    def act(self, observation: Observation, memory: None, context: Context) -> Decision:
        features, present, available = self.encode(observation), observation.present, observation.available
        state = context.site(Site.WORKSPACE, self.trunk(features)[:, None])[:, 0]
        if self._exact is not None:
            factors = self._exact(observation)
        else:
            factors = self.predict_factors(state) if self.folds is None else self.folds(features).mean(1)
        logits = self.consume(state, context.site(FACTOR_SITE, factors), None if available is None else available[:, 0])
        policy = Policy(present, logits[:, None], self.takes, OpenGate(torch.zeros_like(logits[:, :1]), present))
        policy = context.site(Site.POLICY, policy)
        action, _ = policy.choose(context.uniform if context.explore else None)
        return Decision(action, flops=present.sum(1) * self._flops, policy=policy)


def _head(width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, outputs))


class NamedVariables(nn.Module):
    """The planner's inputs as one vector: the parameters, the counts of tasks, and the public state.

    As in the planner, a number is centred on its median in the first training episodes, and divided by its deviation.
    """

    centre: Float[Tensor, " number"]
    spread: Float[Tensor, " number"]

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        numbers = len(vocabulary.parameters) + len(vocabulary.hidden) + 1
        self.vocabulary, self.size = vocabulary, numbers + len(vocabulary.state)
        self.register_buffer("centre", torch.zeros(numbers))
        self.register_buffer("spread", torch.ones(numbers))

    def forward(self, observation: Observation) -> Float[Tensor, "batch variable"]:
        numbers, state = (part.to(self.centre) for part in self._read(observation))
        return torch.cat([(numbers - self.centre) / self.spread, state], 1)

    def calibrate(self, observation: Observation) -> None:
        """Read the scales off these observations, unless that has been done."""
        if not self.centre.any():
            numbers = self._read(observation)[0].cpu()
            spread = numbers.std(0)
            self.centre.copy_(numbers.median(0).values)
            self.spread.copy_(spread.where(spread > 1e-6, 1))

    def _read(self, observation: Observation) -> tuple[Tensor, Tensor]:
        situation = self.vocabulary.read(observation)
        return torch.cat([situation.parameters, situation.revealed, situation.left[:, None]], 1), situation.state


class FoldPredictors(nn.Module):
    """Cross-fitting: one predictor of φ for each fold of the training episodes, trained on the other folds.

    They share no weight with one another or with the policy.
    """

    squared_error: Float[Tensor, " factor"]
    """A running mean of each coordinate's, out of fold."""

    def __init__(self, features: int, factors: int, width: int = 64) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            nn.Sequential(
                nn.Linear(features, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, factors)
            )
            for _ in range(FOLDS)
        )
        self.register_buffer("squared_error", torch.ones(factors))

    def forward(self, features: Float[Tensor, "batch feature"]) -> Float[Tensor, "batch fold factor"]:
        return torch.stack([member(features) for member in self.members], 1)

    def cross_fit(
        self,
        features: Float[Tensor, "batch feature"],
        exact: Float[Tensor, "batch factor"],
        fold: Int64[Tensor, " batch"],
    ) -> tuple[Float[Tensor, "batch factor"], Float[Tensor, ""]]:
        """Each row's φ from the predictor that never sees its fold, and the loss of the others."""
        predicted, own = self(features), (fold[:, None] == torch.arange(FOLDS, device=fold.device))[..., None]
        unseen = (predicted.detach() * own).sum(1)
        self.squared_error.lerp_((unseen - exact).square().mean(0), AVERAGING)
        return unseen, ((predicted - exact[:, None]).square() * ~own).sum((1, 2)).mean()
