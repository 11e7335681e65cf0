"""A table of rules as the oracle of episodes on an accelerator: the twin of `Ruled`, which never waits for the host."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.batches import move
from tensegra.rollout import Action, Observation, Transition
from tensegra.rollout.declarations import OnDevice, StaysOnDevice
from tensegra.rollout.rules import REST, FollowsRulesOnDevice
from tensegra.training.answers.rules import ABSENT, Ruled, RuledState, decide


class RuledAnywhere(Ruled):
    """`Ruled`, which stays on the device if its environment does, and `FollowsRulesOnDevice` there."""

    labels_on_device = True

    def on_device(self, state: RuledState, device: torch.device) -> OnDevice | None:
        stays = issubclass(type(self.env), StaysOnDevice)
        world = cast(StaysOnDevice, self.env).on_device(state.inner, device) if stays else None
        if not isinstance(world, FollowsRulesOnDevice):
            return None
        return _RuledOnDevice(world, self, state, device)


class _RuledOnDevice:
    """Plays on from `start`. Each state that it gives holds its labels.

    The graph stays as it is, so a node's rule turns on one fact: the sort or the truth of one slot. The host decides
    once what each node would do for every value of that fact, and the device looks it up.
    """

    def __init__(self, world: FollowsRulesOnDevice, host: Ruled, start: RuledState, device: torch.device) -> None:
        menu, situation = host.follower.menu, host.follower.situation(start.inner)
        self._world, self._table, self._lazy = world, start.table, menu.lazy
        rules, symbol, neighbours = host.rules[start.table], situation.symbol.clip(min=0), situation.neighbours
        supposed = [replace(situation, kind=np.full_like(situation.kind, fact)) for fact in range(ABSENT)]
        moves, timings, (tested, *_) = zip(*(decide(host.rules, start.table, one) for one in supposed), strict=True)
        is_tested = tested[..., None] == np.arange(neighbours.shape[2])
        tables = {
            "move": np.stack(moves, 2),
            "timing": np.stack(timings, 2),
            # A node that lacks the neighbour does the same whatever it finds, so it may look anywhere.
            "whose": np.where(tested < 0, np.arange(symbol.shape[1]), (neighbours.clip(min=0) * is_tested).sum(2)),
            "aspect": np.take_along_axis(rules.test, symbol, 1) % 2,
            "present": situation.symbol >= 0,
            "eager": np.take_along_axis(rules.eager, symbol, 1),
            "reads": menu.reads,
            "is_tested": is_tested,
            "neighbours": neighbours,
        }
        self._tables = move({name: torch.from_numpy(table) for name, table in tables.items()}, device)
        self.state = self._labelled(world.state, torch.zeros_like(self._tables["present"]))

    def observe(self, state: RuledState) -> Observation:
        return self._world.observe(state.inner)

    def step(self, state: RuledState, action: Action) -> Transition:
        transition = self._world.step(state.inner, action)
        return replace(transition, state=self._labelled(transition.state, state.decisions["asked"]))

    def finish(self, state: RuledState) -> tuple[RuledState, Float[Tensor, " batch"]]:
        inner, reward = self._world.finish(state.inner)
        return RuledState(inner, self._table), reward

    def _labelled(self, inner: Any, asked: Tensor) -> RuledState:
        """`asked` are the nodes that a demanded node needed at the last microstep."""
        tables, hints = self._tables, None
        fact = self._world.kind(inner).flatten(1).gather(1, 2 * tables["whose"] + tables["aspect"])
        chosen, timing = (tables[name].gather(2, fact[..., None])[..., 0] for name in ("move", "timing"))
        due = tables["present"]
        if self._lazy:
            due, neighbours = due & (tables["eager"] | asked), tables["neighbours"]
            reads = tables["reads"][chosen.clamp_min(REST)] | tables["is_tested"]
            needs = reads & due[..., None] & (neighbours >= 0)
            askers = torch.zeros_like(chosen).scatter_add(
                1, neighbours.clamp_min(0).flatten(1), needs.flatten(1).long()
            )
            asked, hints = askers > 0, torch.cat([due[..., None], needs], 2)
        state = RuledState(inner, self._table)
        state.decisions.update(labels=replace(self._world.follow(inner, chosen, timing, due), hints=hints), asked=asked)
        return state
