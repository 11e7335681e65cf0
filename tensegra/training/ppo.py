"""Proximal policy optimisation for recurrent agents, for environments that have no teacher."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from tensegra.batches import detach, take
from tensegra.halting import Strategy
from tensegra.options import NOT_NEGATIVE, POSITIVE, SHARE, check_ranges
from tensegra.rollout import Agent, Env, Episodes
from tensegra.rollout.loop import context_at
from tensegra.training.advantages import ReturnScale, discounted_sums, generalised_advantages, leave_one_out
from tensegra.training.algorithm import Setup
from tensegra.training.experience import Experience, collect
from tensegra.workspace import Policy

# A joint action over many candidates can move far in one step, and the ratio must stay finite.
_MAX_LOG_RATIO = 10.0


@dataclass
class PPO:
    """Each update samples a batch of episodes, then replays them from their starts for several epochs.

    An agent with no critic is compared with the other episodes of its batch instead, and nothing is bootstrapped.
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
