"""Free-running evaluation: the agent's own greedy actions, a batch at a time."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from tensegra.halting import Strategy
from tensegra.rollout.agent import Agent, PrivilegedAgent
from tensegra.rollout.env import Env
from tensegra.rollout.episodes import Episodes
from tensegra.rollout.loop import Microstep, rollout
from tensegra.rollout.sites import Intervention


def evaluate(
    env: Env,
    agent: Agent | PrivilegedAgent,
    episodes: Episodes,
    *,
    batch_size: int | None = None,
    halting: Strategy | None = None,
    interventions: Mapping[str, Intervention] | None = None,
    watch: Callable[[Microstep], None] | None = None,
) -> dict[str, Tensor]:
    """Each metric of each episode. The result does not depend on `batch_size`, beyond rounding.

    By default that is the environment's own `batch_size`, if it has one.
    """
    batch_size = batch_size or int(getattr(env, "batch_size", 256))
    if isinstance(agent, nn.Module):
        agent.eval()
    with torch.no_grad():
        batches = [
            rollout(env, agent, batch, halting=halting, interventions=interventions, watch=watch).metrics
            for batch in episodes.batches(batch_size)
        ]
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
