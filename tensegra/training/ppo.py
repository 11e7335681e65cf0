"""Proximal policy optimisation for recurrent agents, for environments that have no teacher."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.batches import batched, detach, move, take
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.options import NOT_NEGATIVE, POSITIVE, SHARE, check_ranges
from tensegra.rollout import Action, Agent, Env, Episodes, Microstep, Observation, rollout
from tensegra.rollout.loop import context_at
from tensegra.training.algorithm import Setup
from tensegra.workspace import Policy

# A joint action over many candidates can move far in one step, and the ratio must stay finite.
_MAX_LOG_RATIO = 10.0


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


@dataclass
class PPO:
    """PPO with a clipped surrogate and generalised advantage estimation (GAE).

    Each update samples a batch of episodes, then replays them from their starts for several epochs. For an agent with
    no critic, the baseline is the mean return of the batch's other episodes, and nothing is bootstrapped.

    An episode that is cut off is bootstrapped from the value of its last observation. Rewards are divided by the root
    mean square of all returns so far, and `value` is in that unit. Replay needs an agent that repeats itself: while it
    explores, its randomness must come from `context.uniform`, and not from dropout.
    """

    discount: float = 0.99
    gae_lambda: float = 0.95
    clip: float = 0.2
    """How far from 1 the ratio of an action's new probability to its old may usefully go."""
    entropy_weight: float = 0.01
    value_weight: float = 0.5
    epochs: int = 2
    minibatches: int = 2
    """Parts into which each epoch divides the episodes."""
    window: int = 64
    """Microsteps between gradient steps. No gradient reaches further back."""

    def __post_init__(self) -> None:
        check_ranges(self, clip=POSITIVE, epochs=POSITIVE, minibatches=POSITIVE, window=POSITIVE)
        check_ranges(self, discount=SHARE, gae_lambda=SHARE, entropy_weight=NOT_NEGATIVE, value_weight=NOT_NEGATIVE)
        self._scale = ReturnScale()

    def check_setup(self, setup: Setup) -> None:
        setup.require_policy()
        setup.require_grounding()

    def supervision(self, env: Env) -> tuple[str, ...]:
        return ("the reward at every microstep",)

    def update(
        self,
        env: Env,
        agent: Agent,
        episodes: Episodes,
        halting: Strategy | None,
        progress: float,
        descend: Callable[[Tensor], None],
    ) -> dict[str, float]:
        if progress == 0:
            self._scale = ReturnScale()
        experience = collect(env, agent, episodes, halting)
        advantage, target = self._estimate(experience)
        totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))
        for epoch in range(self.epochs):
            order = episodes.uniform("minibatch", epoch).argsort()
            for rows in order.tensor_split(min(self.minibatches, len(order))):
                # A short last window weighs less, rather than getting a full step from a few microsteps.
                size = min(self.window * len(rows), int(experience.live[:, rows].sum()))
                for span, outputs in _replay(agent, experience, rows, size):
                    live = experience.live[span, rows]
                    before = (column[span, rows][live] for column in (experience.log_prob, advantage, target))
                    loss, figures = self._loss(*before, *outputs[:, live])
                    descend(loss / size)
                    for name, figure in figures.items():
                        totals[name] = totals[name] + figure.detach().sum()
        steps = int(experience.live.sum())
        played = {"return": float(experience.reward[experience.live].sum()), "microsteps": steps}
        return {name: float(total) / (self.epochs * steps) for name, total in totals.items()} | {
            f"sampled/{name}": total / len(episodes) for name, total in played.items()
        }

    def state_dict(self) -> dict[str, Tensor]:
        """The running scale of the returns, which is all that one update leaves to the next."""
        scale = self._scale
        return {"count": torch.tensor(scale.count), "squares": torch.tensor(scale.squares, dtype=torch.float64)}

    def load_state_dict(self, state: Mapping[str, Tensor], agent: Agent) -> None:
        self._scale.count, self._scale.squares = int(state["count"]), float(state["squares"])

    def _estimate(self, experience: Experience) -> tuple[Float[Tensor, "time batch"], Float[Tensor, "time batch"]]:
        """Standardised advantages, and the critic's targets."""
        live, value = experience.live, experience.value
        returns = discounted_sums(experience.reward, live, self.discount)
        scale = self._scale.update(returns[live])
        if value is None:
            advantage, target = leave_one_out(returns / scale, live), torch.zeros_like(returns)
        else:
            reward, terminated = experience.reward / scale, experience.terminated
            advantage = generalised_advantages(reward, value, terminated, live, self.discount, self.gae_lambda)
            target = advantage + value[:-1]
        spread, mean = torch.std_mean(advantage[live], correction=0)
        return (advantage - mean) / (spread + 1e-6), target

    def _loss(self, *columns: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss summed over live microsteps, and figures for each of them."""
        old_log_prob, advantage, target, log_prob, entropy, value, self_supervised = columns
        log_ratio = (log_prob - old_log_prob).clamp(max=_MAX_LOG_RATIO)
        ratio = log_ratio.exp()
        surrogate = -torch.minimum(ratio * advantage, ratio.clamp(1 - self.clip, 1 + self.clip) * advantage)
        error = (value - target).square()
        loss = surrogate + self.value_weight * error - self.entropy_weight * entropy + self_supervised
        return loss.sum(), {
            "loss/policy": surrogate,
            "loss/value": error,
            "loss/self_supervised": self_supervised,
            "entropy": entropy,
            "kl": ratio - 1 - log_ratio,
            "clipped": (ratio - 1).abs() > self.clip,
        }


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


def _replay(
    agent: Agent, experience: Experience, rows: Int64[Tensor, " episode"], size: int
) -> Iterator[tuple[slice, Tensor]]:
    """Run the agent over these episodes again, and pause after every `size` live microsteps.

    Gives the microsteps since the last pause, and `[4, time, episode]`: log-probability, entropy, value, own loss.
    """
    episodes, device = take(experience.episodes, rows), experience.live.device
    counts = [count for count in experience.live[:, rows].sum(1).tolist() if count]
    memory, start, outputs = None, 0, []
    for microstep in range(len(counts)):
        choice = take(experience.choices[microstep], rows)
        decision = agent.act(choice.observation, memory, context_at(episodes, microstep, device, explore=True))
        policy: Policy = decision.policy
        memory, log_prob = decision.memory, policy.log_prob(choice.action)
        optional = (torch.zeros_like(log_prob) if x is None else x for x in (policy.value, policy.self_supervised))
        outputs.append(torch.stack([log_prob, policy.entropy(), *optional]))
        if microstep + 1 == len(counts) or sum(counts[start : microstep + 1]) >= size:
            yield slice(start, microstep + 1), torch.stack(outputs, 1)
            memory, start, outputs = detach(memory), microstep + 1, []


def discounted_sums(
    terms: Float[Tensor, "time batch"], live: Bool[Tensor, "time batch"], discount: float
) -> Float[Tensor, "time batch"]:
    """From each microstep to its episode's end; 0 after the end."""
    sums = terms.where(live, 0)
    for time in reversed(range(len(sums) - 1)):
        sums[time] += discount * sums[time + 1]
    return sums


def generalised_advantages(
    reward: Float[Tensor, "time batch"],
    value: Float[Tensor, "time+1 batch"],
    terminated: Bool[Tensor, "time batch"],
    live: Bool[Tensor, "time batch"],
    discount: float,
    gae_lambda: float,
) -> Float[Tensor, "time batch"]:
    """GAE. An episode that ends without terminating was only cut off, and keeps the value of where it stood."""
    td_error = reward + discount * value[1:].masked_fill(terminated, 0) - value[:-1]
    return discounted_sums(td_error, live, discount * gae_lambda)


def leave_one_out(
    returns: Float[Tensor, "time batch"], live: Bool[Tensor, "time batch"]
) -> Float[Tensor, "time batch"]:
    """With no critic: each return less the mean of the other episodes that are live at that microstep."""
    returns = returns.where(live, 0)
    others = (returns.sum(1, keepdim=True) - returns) / (live.sum(1, keepdim=True) - 1).clamp(min=1)
    return (returns - others).where(live, 0)


class ReturnScale:
    """The root mean square of every return so far. In this unit a critic's targets are near 1 in any environment."""

    def __init__(self) -> None:
        self.count, self.squares = 0, 0.0

    def update(self, returns: Float[Tensor, " step"]) -> float:
        """Take in more returns, and give the scale; 1 while they have all been 0."""
        self.count += len(returns)
        self.squares += float(torch.linalg.vector_norm(returns.cpu().double())) ** 2
        return math.sqrt(self.squares / self.count) or 1.0
