"""Training the consumer: imitation of the oracle's regrets, with auxiliary heads whose gradient is clipped apart."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss

from tensegra import InputError
from tensegra.agents.planner import Hindsight, OffersHindsight
from tensegra.batches import CPU, batched, concatenate, move, pytree, take
from tensegra.halting import Strategy
from tensegra.options import NOT_NEGATIVE, POSITIVE, SHARE, check_ranges
from tensegra.rollout import (
    Action,
    Agent,
    Env,
    Episodes,
    Microstep,
    Moment,
    Observation,
    OffersFactors,
    Oracle,
    Site,
    device_of,
    rollout,
)
from tensegra.training import Setup, regret_loss

from .consumer import AVERAGING, FOLDS, ConsumerAgent

_REWARD_UNIT = 100.0


@runtime_checkable
class Teacher(Env, Oracle, OffersFactors, Protocol):
    """An environment with flat actions that gives their regrets, and the factors."""


@batched
class Played:
    """What a microstep leaves to learn from."""

    observation: Observation
    available: Bool[Tensor, "row operation"]
    regret: Float[Tensor, "row operation"]
    operation: Int64[Tensor, " row"]
    reward: Float[Tensor, " row"]
    hindsight: Hindsight | None
    episode: Int64[Tensor, " row"]
    microstep: Int64[Tensor, " row"]


@batched
class Decisions:
    """One row a live microstep."""

    played: Played
    factors: Float[Tensor, "row factor"]
    fold: Int64[Tensor, " row"]
    """Of the episode's configuration."""
    noisy: Bool[Tensor, " row"]
    """Whether the episode is in the half that the noise-mixed contract gives the exact φ."""
    noise: Float[Tensor, "row factor"]
    """Standard normal."""


@torch.no_grad()
def play_decisions(
    env: Teacher, agent: Agent, episodes: Episodes, halting: Strategy | None, exploration: float, *, hindsight: bool
) -> Decisions:
    """The agent plays, but with chance `exploration` an operation is drawn from the available ones instead."""
    steps: list[Played] = []
    lives: list[Tensor] = []
    shape = (len(episodes), len(env.spec.operations))

    def allowed(observation: Observation) -> Bool[Tensor, "row operation"]:
        return torch.ones(shape, dtype=torch.bool) if observation.available is None else observation.available[:, 0]

    def explore(action: Action, moment: Moment) -> Action:
        draws = episodes.uniform("consumption/operation", moment.microstep, shape[1:])
        random = (draws * allowed(env.observe(moment.state))).argmax(1, keepdim=True)
        strays = episodes.uniform("consumption/explore", moment.microstep, (1,)) < exploration
        return replace(action, operation=random.where(strays, action.operation))

    def label(step: Microstep) -> None:
        before, observation, labelled = step.moment.state, move(step.observation, CPU), None
        if hindsight and isinstance(env, OffersHindsight):
            labelled = env.hindsight(before, step.transition.state)
        regret, microstep = env.labels(before).regret, torch.full_like(episodes.index, step.moment.microstep)
        assert regret is not None
        done = step.action.operation[:, 0], step.transition.reward
        steps.append(
            Played(observation, allowed(observation), regret[:, 0], *done, labelled, episodes.index, microstep)
        )
        lives.append(step.moment.live)

    rollout(env, agent, episodes, halting=halting, interventions={Site.PROPOSAL: explore}, watch=label, training=True)
    played = take(concatenate(steps), torch.cat(lives).nonzero()[:, 0])
    factors, of_row = env.factors().exact(played.observation), replace(episodes, index=played.episode)
    return Decisions(
        played,
        factors,
        fold=of_row.integers("consumption/fold", FOLDS),
        noisy=of_row.uniform("consumption/mix") < 0.5,
        noise=of_row.normal("consumption/noise", played.microstep, factors.shape[1:]),
    )


@dataclass
class Consumption:
    """Trains a `ConsumerAgent` by DAgger on the oracle's regrets, with the factors φ as auxiliary targets.

    An update plays its episodes once, then passes over their decisions in minibatches. With `descents`, it adds them to
    a replay buffer instead, and samples its minibatches from all of that, as `ModelLearning` does. The gradients of the
    policy, the auxiliary heads and the fold predictors are each clipped by themselves, so that none scales another.
    """

    exploration: float = 0.4
    """The chance of a random operation, so that histories which the policy would avoid are labelled too."""
    temperature: float = 2.0
    """The policy's target is `softmax(-regret / temperature)`."""
    epochs: int = 1
    minibatch: int = 512
    """Decisions in a gradient step."""
    factor_weight: float = 1.0
    """Of the squared error of φ. No other algorithm trains that head."""
    hindsight_weight: float = 0.0
    """Of the labels that the planner learns from, as the targets of a head that always shapes the trunk."""
    descents: int = 0
    """Gradient steps in an update, on samples of every decision so far. With 0, nothing is replayed."""

    def __post_init__(self) -> None:
        check_ranges(self, temperature=POSITIVE, epochs=POSITIVE, minibatch=POSITIVE, factor_weight=POSITIVE)
        check_ranges(self, exploration=SHARE, hindsight_weight=NOT_NEGATIVE, descents=NOT_NEGATIVE)
        if self.descents and self.epochs != 1:
            raise InputError("consumption takes epochs over an update's decisions or descents on replay, not both")
        self._kept: dict[str, Tensor] = {}

    def check_setup(self, setup: Setup) -> None:
        env, agent = setup.env, setup.agent
        if not isinstance(agent, ConsumerAgent) or not isinstance(env, Teacher):
            raise InputError("algorithm=consumption trains agent=consumer, where there are factors and an oracle")
        if self.hindsight_weight and agent.hindsight is None:
            raise InputError(f"hindsight_weight needs labelled transitions, and {type(env).__name__} has none")

    def supervision(self, env: Env) -> tuple[str, ...]:
        hindsight = "each transition's hidden value, outcomes and reward, as auxiliary targets"
        return (
            "the oracle's regret of each operation, at every microstep",
            "the exact factors, as auxiliary targets (and with noise as inputs, if the source is noise_mixed)",
            *((hindsight,) if self.hindsight_weight else ()),
        )

    def update(
        self,
        env: Teacher,
        agent: ConsumerAgent,
        episodes: Episodes,
        halting: Strategy | None,
        progress: float,
        descend: Callable[..., None],
    ) -> dict[str, float]:
        decisions = play_decisions(env, agent, episodes, halting, self.exploration, hindsight=self.hindsight_weight > 0)
        if agent.variables is not None:
            agent.variables.calibrate(decisions.played.observation)
        if self.descents:
            decisions = self._with_earlier(decisions, first=progress == 0)
        decisions, logged = move(decisions, device_of(agent)), defaultdict(list)
        order = torch.Generator().manual_seed(episodes.seeds("consumption/order")[0])
        for chosen in self._minibatches(len(decisions.fold), order):
            losses = self.losses(agent, take(decisions, chosen))
            descend(*losses.values())
            for name, loss in losses.items():
                logged[name].append(loss.detach())
        means = move({name: torch.stack(losses).mean() for name, losses in logged.items()}, CPU)
        return {f"loss/{name}": float(mean) for name, mean in means.items()}

    def state_dict(self) -> dict[str, Tensor]:
        return self._kept

    def load_state_dict(self, state: Mapping[str, Tensor], agent: object) -> None:
        self._kept = dict(state)

    def _with_earlier(self, new: Decisions, *, first: bool) -> Decisions:
        """Add to the replay buffer, and return all of it. Its tensors are kept under their paths in `Decisions`."""
        earlier, self._kept = {} if first else self._kept, {}

        def join(path: pytree.KeyPath, leaf: object) -> object:
            if not isinstance(leaf, Tensor):
                return leaf
            name = pytree.keystr(path)
            self._kept[name] = torch.cat([earlier[name], leaf]) if earlier else leaf
            return self._kept[name]

        joined: Decisions = pytree.tree_map_with_path(join, new)
        return joined

    def _minibatches(self, rows: int, order: torch.Generator) -> Iterator[Int64[Tensor, " row"]]:
        if self.descents:
            yield from torch.randint(rows, (self.descents, self.minibatch), generator=order)
            return
        for _ in range(self.epochs):
            yield from torch.randperm(rows, generator=order).tensor_split(max(1, rows // self.minibatch))

    def losses(self, agent: ConsumerAgent, batch: Decisions) -> dict[str, Tensor]:
        """One for each gradient that is clipped by itself."""
        played, exact, source = batch.played, batch.factors, agent.config.source
        features = agent.encode(played.observation)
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
