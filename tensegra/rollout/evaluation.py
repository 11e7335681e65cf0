"""Free-running evaluation: the agent's own greedy actions, a batch at a time."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from tensegra.batches import CPU, move, take
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.rollout.agent import Agent, PrivilegedAgent
from tensegra.rollout.data import check_held_out
from tensegra.rollout.declarations import HasBatchSize, HasSizes
from tensegra.rollout.env import Env
from tensegra.rollout.episodes import Episodes
from tensegra.rollout.loop import Microstep, rollout
from tensegra.rollout.sites import Coverage, Intervention
from tensegra.rollout.task import Predictor, Task, predict


def evaluate(
    env: Env | Task,
    agent: Agent | PrivilegedAgent | Predictor,
    episodes: Episodes,
    *,
    batch_size: int | None = None,
    halting: Strategy | None = None,
    interventions: Mapping[str, Intervention] | None = None,
    watch: Callable[[Microstep], None] | None = None,
    narrow: bool = False,
    on_device: bool = False,
    must_apply: bool = True,
) -> dict[str, Tensor]:
    """Play the episodes greedily, and give a tensor for each metric, with one value an episode.

    The result does not depend on `batch_size`, beyond rounding. By default that is the environment's own `batch_size`,
    if it has one. `narrow` and `on_device` are as in `rollout`, and are implied when nothing watches or intervenes.
    Held-out episodes of data that the agent was trained on are refused.

    An intervention that applies in no episode is an error, unless `must_apply` is false.
    """
    check_held_out(env, agent, episodes.split)
    batch_size, narrow = batch_size or batch_size_of(env), narrow or (watch is None and not interventions)
    if isinstance(agent, nn.Module):
        agent.eval()

    coverage = Coverage()

    def play(batch: Episodes) -> Mapping[str, Tensor]:
        if isinstance(env, Task):
            scores = move(dict(env.scores(*predict(env, agent, batch, interventions, coverage))), CPU)
            return {name: figure.double() for name, figure in scores.items()}
        if not isinstance(agent, Agent | PrivilegedAgent):
            raise InputError(f"{type(agent).__name__} is no agent for {type(env).__name__}: it cannot act")
        played = rollout(
            env,
            agent,
            batch,
            halting=halting,
            interventions=interventions,
            watch=watch,
            narrow=narrow,
            on_device=on_device,
            must_apply=False,
        )
        coverage.add(played.coverage)
        return played.metrics

    # A batch is padded to its largest episode. Hooks that allow narrowing tell rows by their episodes, in any order.
    sizes = env.sizes(episodes) if narrow and isinstance(env, HasSizes) else None
    order = torch.arange(len(episodes)) if sizes is None else sizes.argsort(stable=True)
    with torch.no_grad():
        batches = [play(batch) for batch in take(episodes, order).batches(batch_size)]
    if must_apply:
        coverage.check()
    return {name: torch.cat([batch[name] for batch in batches])[order.argsort()] for name in batches[0]}


def batch_size_of(env: Env | Task) -> int:
    """How many episodes to play at once, unless told otherwise."""
    return int(env.batch_size) if isinstance(env, HasBatchSize) else 256
