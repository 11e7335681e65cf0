"""Sampled episodes, kept so that a recurrent agent can be run over them again with new weights."""

from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from tensegra.batches import batched, move
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.rollout import Action, Agent, Env, Episodes, Microstep, Observation, rollout
from tensegra.rollout.loop import context_at
from tensegra.workspace import Policy


@batched
class Choice:
    """What the agent saw at one microstep, and what it drew. The stop is its own, whatever the strategy made of it."""

    observation: Observation
    action: Action


@dataclass(frozen=True)
class Experience:
    """A batch of episodes, padded to the longest. Only the entries that are `live` mean anything."""

    episodes: Episodes
    choices: list[Choice]
    live: Bool[Tensor, "time batch"]
    reward: Float[Tensor, "time batch"]
    terminated: Bool[Tensor, "time batch"]
    log_prob: Float[Tensor, "time batch"]
    value: Float[Tensor, "time_and_end batch"] | None
    """With the value of the observation that follows each episode's last microstep. None if there is no critic."""


@torch.no_grad()
def collect(env: Env, agent: Agent, episodes: Episodes, halting: Strategy | None) -> Experience:
    """Play the episodes, sampling from the agent's policy."""
    choices: list[Choice] = []
    columns: list[tuple[Tensor, ...]] = []
    values: list[Tensor] = []
    memory: Any = None

    def keep(step: Microstep) -> None:
        nonlocal memory
        policy, action, memory = step.decision.policy, step.decision.action, step.decision.memory
        if not isinstance(policy, Policy):
            raise InputError(f"PPO needs a Policy in each decision, and {type(agent).__name__} gives none")
        choices.append(Choice(step.observation, action))
        columns.append((step.moment.live, step.transition.reward, step.transition.terminated, policy.log_prob(action)))
        if policy.value is not None:
            values.append(policy.value)

    state = rollout(env, agent, episodes, halting=halting, watch=keep, explore=True, training=True).state
    device = choices[0].observation.present.device
    live, reward, terminated, log_prob = (torch.stack(column).to(device) for column in zip(*columns, strict=True))
    if values:
        # The loop has shown the shorter episodes their last observation already, as it went on with the longest.
        context = context_at(episodes, len(choices), device, explore=True)
        values.append(agent.act(move(env.observe(state), device), memory, context).policy.value)
    value = torch.stack(values) if values else None
    return Experience(episodes, choices, live, reward.to(log_prob), terminated, log_prob, value)
