"""Model learning: the agent plays by its own model, and the model is fitted to what happened."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tensegra.agents.active_inference import Experience, TabularAgent
from tensegra.batches import move
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.options import POSITIVE, SHARE, check_ranges
from tensegra.rollout import Env, Episodes, Microstep, Moment, Site, rollout
from tensegra.rollout.loop import device_of
from tensegra.training.algorithm import Setup
from tensegra.workspace import Policy
from tensegra.workspace.gates import NEVER


@dataclass(frozen=True)
class FreeEnergy:
    """Gradient descent on the variational free energy of the agent's own episodes, and on its error in their rewards.

    The gradient passes back through the filter. No loss scores an action, so behaviour changes only as the model does.
    """

    random_share: float = 0.5
    """The least share of random actions. It falls from 1 by twice the progress of training."""
    reward_weight: float = 1.0
    """Of the squared error in rewards, in units of their root mean square, beside the free energy in nats."""
    epochs: int = 2
    window: int = 16
    """Microsteps between gradient steps. No gradient reaches further back."""

    def __post_init__(self) -> None:
        check_ranges(self, random_share=SHARE, reward_weight=POSITIVE, epochs=POSITIVE, window=POSITIVE)

    def check_setup(self, setup: Setup) -> None:
        if not isinstance(setup.agent, TabularAgent) or not isinstance(setup.env, Env):
            raise InputError("free_energy trains agent=active_inference with agent.fit=experience, in an environment")

    def supervision(self, env: Env) -> tuple[str, ...]:
        return ("the reward at every microstep, as something to predict",)

    def update(
        self,
        env: Env,
        agent: TabularAgent,
        episodes: Episodes,
        halting: Strategy | None,
        progress: float,
        descend: Callable[[Tensor], None],
    ) -> dict[str, float]:
        played = _play(env, agent, episodes, halting, max(1 - 2 * progress, self.random_share))
        agent.take_in(played)
        totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))
        for _ in range(self.epochs):
            going, belief = played, None
            while going.live.any():
                stretch, going = _split(going, self.window)
                losses, belief = agent.losses(stretch, belief)
                sums = {name: loss[stretch.live].sum() for name, loss in losses.items()}
                weighted = [loss * (self.reward_weight if name == "reward" else 1) for name, loss in sums.items()]
                descend(torch.stack(weighted).sum() / (self.window * len(episodes)))
                belief = belief.detach()[stretch.live[:, -1]]
                for name, loss in sums.items():
                    totals[name] = totals[name] + loss.detach()
        steps = self.epochs * int(played.live.sum())
        figures = {f"loss/{name}": float(total) / steps for name, total in totals.items()}
        return figures | {"sampled/return": float(played.reward.sum()) / len(episodes)}


@torch.no_grad()
def _play(env: Env, agent: TabularAgent, episodes: Episodes, halting: Strategy | None, share: float) -> Experience:
    """Sample from the agent's policy, mixed with this share of a uniform one."""
    columns: list[tuple[Tensor, ...]] = []

    def explore(policy: Policy, moment: Moment) -> Policy:
        available = policy.operation > NEVER
        mixed = policy.operation.softmax(-1).lerp(available / available.sum(-1, keepdim=True), share)
        return replace(policy, operation=mixed.log().clamp_min(NEVER))

    def keep(step: Microstep) -> None:
        live, available = step.moment.live, step.decision.policy.operation[:, 0] > NEVER
        happened = step.action.operation[:, 0], step.transition.reward.where(live, 0), step.transition.terminated
        columns.append((step.observation.features[:, 0], available, *happened, live))

    state = rollout(
        env,
        agent,
        episodes,
        halting=halting,
        interventions={Site.POLICY: explore},
        watch=keep,
        explore=True,
        training=True,
    ).state
    device = device_of(agent)
    features, *rest = (torch.stack(column, 1).to(device) for column in zip(*columns, strict=True))
    return Experience(torch.cat([features, move(env.observe(state).features, device)], 1), *rest)


def _split(experience: Experience, steps: int) -> tuple[Experience, Experience]:
    """The first microsteps, and the rest of those episodes that last so long. They share the observation between."""
    first = {name: column[:, : steps + (name == "features")] for name, column in vars(experience).items()}
    going = first["live"][:, -1]
    return Experience(**first), Experience(**{name: column[going, steps:] for name, column in vars(experience).items()})
