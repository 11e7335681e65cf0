"""How much a learned controller could gain over simple rules, measured before any is trained."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from tensegra.analysis.selector import Choices, cross_fit
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.intervals import Interval, interval, summarise
from tensegra.metrics import COMPUTE, Direction, MetricKinds
from tensegra.options import POSITIVE, check_ranges
from tensegra.rollout import Agent, Env, Episodes, Microstep, Observation, PrivilegedAgent, evaluate
from tensegra.rollout.evaluation import batch_size_of
from tensegra.rollout.repeats import distinct_episodes, with_repeats_blank

MIN_EPISODES, MAX_EPISODES = 50, 200_000
GO_MEAN, GO_LOW = 0.02, 0.005
KINDS = MetricKinds(rates=("success",), headlines=("headroom",), compute=COMPUTE)
"""Of the figures of a headroom run."""
_RESERVED = ("best_simple", "selector", "oracle", "ceiling", "agent")


@dataclass(frozen=True)
class Baselines:
    """The policies that bracket an environment.

    Attributes:
        simple: The fixed rules that a controller must beat.
        describe: From the first observation to `[batch, feature]`, with as many features in every batch. The selector
            sees nothing else.
        success_reward: What an episode earns, on average, by succeeding at no cost. Headroom is a share of it.
        informed: Public policies that the selector may choose too, but that do not count as simple.
        oracle: The best policy on public information, where it is known.
        ceiling: A policy that reads the hidden state.
    """

    simple: Mapping[str, Agent]
    describe: Callable[[Observation], Tensor]
    success_reward: float = 1.0
    informed: Mapping[str, Agent] = field(default_factory=dict)
    oracle: Agent | PrivilegedAgent | None = None
    ceiling: PrivilegedAgent | None = None

    def __post_init__(self) -> None:
        if not self.simple:
            raise InputError("baselines need at least one simple policy")
        check_ranges(self, success_reward=POSITIVE)
        names = [*_RESERVED, *self.simple, *self.informed]
        for name, policy in (*self.simple.items(), *self.informed.items()):
            if names.count(name) > 1:
                raise InputError(
                    f"the policy name {name!r} is taken; use each once, and none of {', '.join(_RESERVED)}"
                )
            if isinstance(policy, PrivilegedAgent):
                raise InputError(f"policy {name!r} reads the hidden state, so it can only be the oracle or the ceiling")

    def players(self) -> dict[str, Agent | PrivilegedAgent]:
        """Every policy by name, the simple ones first."""
        bounds = {"oracle": self.oracle, "ceiling": self.ceiling}
        return {**self.simple, **self.informed, **{name: bound for name, bound in bounds.items() if bound is not None}}


@runtime_checkable
class OffersBaselines(Protocol):
    """An environment whose headroom can be measured."""

    def baselines(self) -> Baselines: ...


class Recommendation(StrEnum):
    """Whether training a controller is worth while."""

    GO = "go"
    STOP = "stop"

    @classmethod
    def of(cls, share: Interval) -> "Recommendation":
        """Go on if the headroom, as a share of the success reward, is large enough and clearly there."""
        return cls.GO if share.mean >= GO_MEAN and share.low > GO_LOW else cls.STOP


@dataclass(frozen=True)
class Headroom:
    """The result of `measure_headroom`: the recommendation, its figures, and the per-episode records behind them."""

    verdict: Recommendation
    metrics: dict[str, Interval]
    records: dict[str, dict[str, Tensor]]
    """Each metric of each episode, by condition. `choice` is an index into `policies`."""
    policies: tuple[str, ...]
    best_simple: str
    """The simple policy that most folds chose."""
    reference: str
    """What the residual regret is measured against: the oracle, else the ceiling, else the selector."""

    def directions(self) -> dict[str, Direction]:
        """Every figure is a success, a utility or a gain in utility, but for the regret."""
        return {name: "lower" if name == "residual_regret" else "higher" for name in self.metrics}


def baselines_for(env: Env, episodes: Episodes) -> Baselines:
    """The environment's baselines, or the reason why its headroom cannot be measured on these episodes."""
    if not isinstance(env, OffersBaselines):
        raise InputError(f"{type(env).__name__} offers no simple policies, so it has no headroom to measure")
    if not MIN_EPISODES <= len(episodes) <= MAX_EPISODES:
        raise InputError(f"headroom takes {MIN_EPISODES} to {MAX_EPISODES:,} episodes, got {len(episodes):,}")
    baselines = env.baselines()
    _distinct(env, baselines, episodes)
    return baselines


def measure_headroom(
    env: Env,
    episodes: Episodes,
    agent: Agent | PrivilegedAgent | None = None,
    *,
    halting: Strategy | None = None,
    batch_size: int | None = None,
    watch: Callable[[Microstep], None] | None = None,
) -> Headroom:
    """Play every baseline, and `agent` under `halting`, once on each example. All differences are paired.

    Every policy plays each distinct example once, and at least 50 are needed. The episodes are dealt into 5 folds, and
    each fold's choices are made from the other four. The selector is a ridge regression of each policy's advantage on
    the features and on 256 random ReLU units of them. The intervals take the fitted choices as given.

    The metrics are `headroom` and `headroom_share`; `utility/NAME` and `success/NAME` for each policy; `gain/oracle`,
    `gain/ceiling` and `gain/agent`, each over the best simple policy; and the agent's `residual_regret`.
    """
    baselines = baselines_for(env, episodes)
    asked, episodes = episodes, _distinct(env, baselines, episodes)
    features = _describe(env, baselines, episodes, batch_size)
    played = {
        name: evaluate(env, policy, episodes, batch_size=batch_size, watch=watch)
        for name, policy in baselines.players().items()
    }
    if agent is not None:
        played["agent"] = evaluate(env, agent, episodes, batch_size=batch_size, halting=halting, watch=watch)
    policies = (*baselines.simple, *baselines.informed)
    utilities = torch.stack([played[name]["utility"] for name in policies], 1)
    choices = cross_fit(features.double().numpy(), utilities.numpy(), len(baselines.simple))
    records = _records(played, policies, choices)

    utility = {name: metrics["utility"] for name, metrics in records.items()}
    reference = next(name for name in ("oracle", "ceiling", "selector") if name in utility)
    gain = utility["selector"] - utility["best_simple"]
    figures = {f"utility/{name}": figure for name, figure in utility.items()}
    figures |= {f"success/{name}": metrics["success"] for name, metrics in records.items() if "success" in metrics}
    figures |= {
        f"gain/{n}": utility[n] - utility["best_simple"] for n in ("oracle", "ceiling", "agent") if n in utility
    }
    if agent is not None:
        figures["residual_regret"] = utility[reference] - utility["agent"]
    share = interval(gain / baselines.success_reward)
    metrics = summarise(figures, KINDS) | {"headroom": interval(gain), "headroom_share": share}
    best = policies[np.bincount(choices.fixed).argmax()]
    records = {name: with_repeats_blank(columns, episodes, asked) for name, columns in records.items()}
    return Headroom(Recommendation.of(share), metrics, records, policies, best, reference)


def _distinct(env: Env, baselines: Baselines, episodes: Episodes) -> Episodes:
    """A repeat in another fold would also show the selector the outcome that it is about to choose."""
    played = distinct_episodes(env, episodes, *baselines.players().values())
    if len(played) < MIN_EPISODES:
        raise InputError(
            f"headroom takes at least {MIN_EPISODES} distinct examples, and these episodes hold {len(played)}"
        )
    return played


def _describe(env: Env, baselines: Baselines, episodes: Episodes, batch_size: int | None) -> Tensor:
    parts: list[Tensor] = []
    for batch in episodes.batches(batch_size or batch_size_of(env)):
        parts.append(part := baselines.describe(env.observe(env.reset(batch))))
        if part.ndim != 2 or part.shape != (len(batch), parts[0].shape[1]):
            raise InputError(
                f"describe gave shape {list(part.shape)}, expected [{len(batch)}, features], the same for every batch"
            )
        if not part.isfinite().all():
            raise InputError("describe gave a feature that is NaN or infinite")
    return torch.cat(parts)


def _records(
    played: Mapping[str, Mapping[str, Tensor]], policies: tuple[str, ...], choices: Choices
) -> dict[str, dict[str, Tensor]]:
    """A chooser's record of an episode is that of the policy that it chose."""
    fold = torch.from_numpy(choices.fold)
    blank = torch.full(fold.shape, torch.nan)
    records = {name: {**metrics, "fold": fold, "choice": blank} for name, metrics in played.items()}
    for name, chosen in (("best_simple", choices.fixed), ("selector", choices.selected)):
        choice, episode = torch.from_numpy(chosen), torch.arange(len(fold))
        table = {metric: torch.stack([played[p][metric] for p in policies]) for metric in played[policies[0]]}
        records[name] = {metric: rows[choice, episode] for metric, rows in table.items()}
        records[name] |= {"fold": fold, "choice": choice}
    return records
