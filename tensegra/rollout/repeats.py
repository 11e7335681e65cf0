"""Episodes that repeat an example add nothing to a sample, so a reported figure rests on the first play of each."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from jaxtyping import Int64
from torch import Tensor

from tensegra.batches import pytree, take
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.rollout.agent import Agent, PrivilegedAgent
from tensegra.rollout.env import Env
from tensegra.rollout.episodes import Episodes
from tensegra.rollout.evaluation import batch_size_of, evaluate
from tensegra.rollout.loop import Microstep
from tensegra.rollout.task import Predictor, Task

_WITNESSES = 64
"""So many episodes must be alike before a stream counts as one example, however few were asked for."""


@runtime_checkable
class FiniteExamples(Protocol):
    """An environment or a task whose episodes may be taken from a finite set, such as the rows of a file."""

    def example_ids(self, episodes: Episodes) -> Int64[Tensor, " batch"] | None:
        """A number an episode, equal in those that play the same example. None if each draws a fresh one."""


def example_ids(env: object, episodes: Episodes) -> Int64[Tensor, " batch"] | None:
    """What the environment declares, if anything."""
    ids = env.example_ids(episodes) if isinstance(env, FiniteExamples) else None
    if ids is not None and not (isinstance(ids, Tensor) and ids.shape == (len(episodes),)):
        raise InputError(f"{type(env).__name__}.example_ids must give a tensor with one number an episode, or None")
    return ids


def distinct_episodes(
    env: Env | Task, episodes: Episodes, *agents: Agent | PrivilegedAgent | Predictor, halting: Strategy | None = None
) -> Episodes:
    """The first episode of each example, in order.

    Where the environment names no examples, episodes are independent draws, unless they all start in one state and go
    exactly alike under each of the `agents`. Then they are one example.
    """
    if len(episodes) == 1:
        return episodes
    if (ids := example_ids(env, episodes)) is not None:
        return take(episodes, torch.from_numpy(np.sort(np.unique(ids.numpy(), return_index=True)[1])))
    witnesses = replace(episodes, index=torch.cat([episodes.index, torch.arange(_WITNESSES)]).unique())
    try:
        _check_alike(env, witnesses, agents, halting)
    except _Differ:
        return episodes
    return take(episodes, torch.tensor([0]))


def with_repeats_blank(columns: Mapping[str, Tensor], played: Episodes, episodes: Episodes) -> dict[str, Tensor]:
    """From one number for each of the `played` episodes to one for each of `episodes`: NaN in the others."""
    if len(played) == len(episodes):
        return dict(columns)
    rows = torch.isin(episodes.index, played.index)
    blank = torch.full(rows.shape, torch.nan, dtype=torch.double)
    for name, column in columns.items():
        if column.shape != (len(played),):
            raise InputError(
                f"{name!r} must be one number for each of {len(played)} episodes, got {list(column.shape)}"
            )
    return {name: blank.masked_scatter(rows, column.cpu().double()) for name, column in columns.items()}


class _Differ(Exception):
    """Ends the search at the first sign that two episodes are not one."""


def _check_alike(env: Env | Task, episodes: Episodes, agents: tuple[Any, ...], halting: Strategy | None) -> None:
    def watch(step: Microstep) -> None:
        _check_rows((step.observation.features, step.action, step.transition))

    begin = env.examples if isinstance(env, Task) else env.reset
    _check_rows(begin(next(episodes.batches(2))))  # Nearly every environment is done here.
    for batch in episodes.batches(batch_size_of(env)):
        with_first = replace(batch, index=torch.cat([episodes.index[:1], batch.index]))
        _check_rows(begin(with_first))
        for agent in agents:
            watched = None if isinstance(env, Task) else watch
            _check_rows(evaluate(env, agent, with_first, batch_size=len(with_first), halting=halting, watch=watched))


def _check_rows(batch: object) -> None:
    """Opaque objects cannot be compared, so they show only through what an episode observes and earns."""
    leaves = pytree.tree_leaves(batch)
    arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"]
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.layout == torch.strided]
    tables = [table for table in (*tensors, *(torch.from_numpy(a.astype(float)) for a in arrays)) if table.ndim]
    if not tables or not all(((rows == rows[:1]) | (rows.isnan() & rows[:1].isnan())).all() for rows in tables):
        raise _Differ
