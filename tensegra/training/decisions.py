"""The labelled decisions that a consumer learns from."""

from dataclasses import replace
from typing import Protocol, runtime_checkable

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.agents.folds import FOLDS
from tensegra.agents.planner import Hindsight, OffersHindsight
from tensegra.batches import CPU, batched, concatenate, move, take
from tensegra.halting import Strategy
from tensegra.rollout import Action, Agent, Env, Episodes, Microstep, Moment, Observation, Oracle, Site, rollout
from tensegra.rollout.factors import OffersFactors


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
        fold=(of_row.uniform("consumption/fold") * FOLDS).long(),
        noisy=of_row.uniform("consumption/mix") < 0.5,
        noise=torch.special.ndtri(of_row.uniform("consumption/noise", played.microstep, factors.shape[1:])),
    )
