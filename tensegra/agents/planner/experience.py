"""What the planner learns from: random play, labelled once each microstep is over."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn.functional import one_hot

from tensegra.agents.planner.vocabulary import Situation, check_hindsight
from tensegra.agents.scripted import RandomAgent
from tensegra.batches import batched, concatenate, take
from tensegra.halting import Strategy
from tensegra.rollout import Env, Episodes, Microstep, rollout


@batched
class Steps:
    episode: Int64[Tensor, " step"]
    state: Bool[Tensor, "step variable"]
    available: Bool[Tensor, "step operation"]
    operation: Int64[Tensor, " step"]
    hidden: Int64[Tensor, " step"]
    outcomes: Bool[Tensor, "step outcome"]
    reward: Float[Tensor, " step"]
    flipped: Bool[Tensor, "step variable"]
    ended: Bool[Tensor, " step"]
    """The task, not the episode."""


@dataclass(frozen=True, eq=False)
class Experience:
    steps: Steps
    parameters: Float[Tensor, "episode parameter"]
    revealed: Int64[Tensor, "episode hidden"]

    def joined(self, later: "Experience") -> "Experience":
        steps = concatenate([self.steps, replace(later.steps, episode=later.steps.episode + len(self.parameters))])
        parameters = torch.cat([self.parameters, later.parameters])
        return Experience(steps, parameters, torch.cat([self.revealed, later.revealed]))

    def tensors(self) -> dict[str, Tensor]:
        return {**vars(self.steps), "parameters": self.parameters, "revealed": self.revealed}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Experience":
        steps = Steps(**{part.name: tensors[part.name] for part in fields(Steps)})
        return cls(steps, tensors["parameters"], tensors["revealed"])


def explore(env: Env, episodes: Episodes, halting: Strategy | None) -> Experience:
    """Play the episodes with uniformly random actions."""
    teacher = check_hindsight(env)
    vocabulary, parts = teacher.vocabulary(), []
    seen: list[Situation] = []

    def keep(step: Microstep) -> None:
        if not seen:
            seen.append(vocabulary.read(step.observation))
        before, after = seen[-1], vocabulary.read(env.observe(step.transition.state))
        seen[1:] = [after]
        labels, available = teacher.hindsight(step.moment.state, step.transition.state), step.observation.available
        everything = torch.ones(len(episodes), len(env.spec.operations), dtype=torch.bool)
        steps = Steps(
            episode=torch.arange(len(episodes)),
            state=before.state,
            available=everything if available is None else available[:, 0],
            operation=step.action.operation[:, 0],
            hidden=labels.hidden,
            outcomes=labels.outcomes,
            reward=step.transition.reward.float(),
            flipped=before.state ^ after.state,
            ended=after.left < before.left,
        )
        parts.append(take(steps, step.moment.live.nonzero()[:, 0]))

    rollout(env, RandomAgent(env), episodes, halting=halting, watch=keep, explore=True, training=True)
    steps = concatenate(parts)
    drawn = one_hot(steps.hidden, len(vocabulary.hidden)) * steps.ended[:, None]
    return Experience(steps, seen[0].parameters, seen[0].revealed.index_add(0, steps.episode, drawn))
