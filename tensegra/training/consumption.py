"""Training the consumer: imitation of the oracle's regrets, with auxiliary heads whose gradient is clipped apart."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss

from tensegra.agents.consumer import ConsumerAgent
from tensegra.agents.folds import AVERAGING
from tensegra.batches import CPU, move, take
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.options import NOT_NEGATIVE, POSITIVE, SHARE, check_ranges
from tensegra.rollout import Agent, Env, Episodes
from tensegra.rollout.loop import device_of
from tensegra.training.decisions import Decisions, Played, Teacher, play_decisions
from tensegra.training.imitation import regret_loss

_REWARD_UNIT = 100.0


@dataclass(frozen=True)
class Consumption:
    """An update plays its episodes once, then passes over their decisions in minibatches."""

    exploration: float = 0.4
    """The chance of a random operation, so that histories which the policy would avoid are labelled too."""
    temperature: float = 2.0
    """The policy's target is `softmax(-regret / temperature)`."""
    epochs: int = 1
    minibatch: int = 512
    factor_weight: float = 1.0
    hindsight_weight: float = 0.0
    """Of the labels that the planner learns from, as the targets of a head on the trunk."""

    def __post_init__(self) -> None:
        check_ranges(self, temperature=POSITIVE, epochs=POSITIVE, minibatch=POSITIVE, factor_weight=POSITIVE)
        check_ranges(self, exploration=SHARE, hindsight_weight=NOT_NEGATIVE)

    def supervision(self, env: Env) -> tuple[str, ...]:
        hindsight = "each transition's hidden value, outcomes and reward, as auxiliary targets"
        return (
            "the oracle's regret of each operation, at every microstep",
            "the exact factors, as auxiliary targets (and with noise as inputs, if the source is noise_mixed)",
            *((hindsight,) if self.hindsight_weight else ()),
        )

    def update(
        self,
        env: Env,
        agent: Agent,
        episodes: Episodes,
        halting: Strategy | None,
        progress: float,
        descend: Callable[..., None],
    ) -> dict[str, float]:
        if not isinstance(agent, ConsumerAgent) or not isinstance(env, Teacher):
            raise InputError("algorithm=consumption trains agent=consumer, where there are factors and an oracle")
        if self.hindsight_weight and agent.hindsight is None:
            raise InputError(f"hindsight_weight needs labelled transitions, and {type(env).__name__} has none")
        decisions = play_decisions(env, agent, episodes, halting, self.exploration, hindsight=self.hindsight_weight > 0)
        decisions, rows, logged = move(decisions, device_of(agent)), len(decisions.fold), defaultdict(list)
        order = torch.Generator().manual_seed(episodes.seeds("consumption/order")[0])
        for _ in range(self.epochs):
            for chosen in torch.randperm(rows, generator=order).tensor_split(max(1, rows // self.minibatch)):
                losses = self.losses(agent, take(decisions, chosen))
                descend(*losses.values())
                for name, loss in losses.items():
                    logged[name].append(loss.detach())
        means = move({name: torch.stack(losses).mean() for name, losses in logged.items()}, CPU)
        return {f"loss/{name}": float(mean) for name, mean in means.items()}

    def losses(self, agent: ConsumerAgent, batch: Decisions) -> dict[str, Tensor]:
        """One for each gradient that is clipped by itself."""
        played, exact, source = batch.played, batch.factors, agent.config.source
        features = played.observation.features[:, 0]
        state = agent.trunk(features)
        predicted = agent.predict_factors(state)
        losses = {"auxiliary": self.factor_weight * (predicted - exact).square().sum(1).mean()}
        if self.hindsight_weight and agent.hindsight is not None:
            losses["auxiliary"] += self.hindsight_weight * _hindsight_loss(agent.hindsight(state), played)

        read = exact if source == "exact" else predicted.detach()
        if agent.folds is not None:
            read, losses["folds"] = agent.folds.cross_fit(features, exact, batch.fold)
            if source == "noise_mixed":
                read = (exact + batch.noise * agent.folds.squared_error.sqrt()).where(batch.noisy[:, None], read)
        agent.training_mean.lerp_(read.mean(0), AVERAGING)
        logits = agent.consume(state, read, played.available)
        return losses | {"regret": regret_loss(logits, played.regret / self.temperature).mean()}


def _hindsight_loss(predicted: Float[Tensor, "row output"], played: Played) -> Float[Tensor, ""]:
    """The head gives the hidden value's logits, then each operation's outcomes and reward. One operation was taken."""
    labels, (rows, operations) = played.hindsight, played.available.shape
    assert labels is not None
    split = predicted.shape[1] - operations * (labels.outcomes.shape[1] + 1)
    taken = predicted[:, split:].reshape(rows, operations, -1).take_along_dim(played.operation[:, None, None], 1)[:, 0]
    outcomes = binary_cross_entropy_with_logits(taken[:, :-1], labels.outcomes.to(taken), reduction="sum") / rows
    reward = mse_loss(taken[:, -1], played.reward.to(taken) / _REWARD_UNIT)
    return cross_entropy(predicted[:, :split], labels.hidden) + outcomes + reward
