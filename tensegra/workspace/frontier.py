"""Incremental microsteps: in a large workspace, only the rows that something has reached are computed.

A row has *changed* if its part of the observation has, or if the last microstep moved its state by more than a
tolerance. The rows near enough to read a changed one are the *frontier*. With the rows that they read they make a
*window*, which is cut out, takes an ordinary microstep as a small workspace of its own, and is pasted back. Every other
row *rests*: it keeps its state, its logits and its proposal, and costs only the comparison of its features.

With a tolerance of 0, or with `compute=fixed`, this is exact up to rounding. Otherwise it is not, because a trained
cell has no fixed point within reach: in the shipped program agent, a row with constant inputs still creeps after 6,000
microsteps. Resting stops that creep, so states and logits differ from those of dense microsteps, and may depend on the
batch. Only a row that is all but sure neither to commit nor to stop may then rest. Commits can still differ where they
turn on a drift slower than the tolerance: in an agent that counts microsteps in its state, or in one that wavers.

A row on the frontier reads all its neighbours, so nothing is saved near a row that most others read. Nor is anything
saved in a microstep at which the graph changes. Flops are counted as if no row rested.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tensegra.attention import EdgePointer, TokenEdges
from tensegra.batches import pytree
from tensegra.rollout import Context, Decision, Observation, Returns, Site
from tensegra.rollout.agent import untouched
from tensegra.symbolic.graph_store import ranges
from tensegra.workspace.copies import Copies
from tensegra.workspace.gates import LocalGate, OpenGate
from tensegra.workspace.memory import Memory
from tensegra.workspace.parts import is_local
from tensegra.workspace.policy import Policy

Indices = NDArray[np.int64]
"""Rows are flat: `episode * rows + row`."""

MIN_ROWS = 1024
"""No row rests in a smaller episode, where that would save nothing."""
# What a window costs, counted in rows of a dense microstep: for cutting and pasting, and for each row of its own.
_COST, _ROW_COST = 768, 1.5
# A row that would commit or stop with this probability does not rest, since a slow drift may yet decide it.
_IDLE = 0.01
_ROW_HEADS = ("operation", "fit", "row_stop", "report", "hints", "readout")
_ROW_CHOICES = ("operation", "operands", "commit", "report", "readout")


def may_rest(agent: nn.Module, observation: Observation, context: Context) -> bool:
    """Whether rows may be left out of this microstep.

    Gradients, samples, interventions and hooks each need every row. On an accelerator, the host would have to wait to
    learn which rows have changed. Rows are cut and pasted by NumPy, which has no bfloat16.
    """
    features = observation.features
    if features.shape[1] < MIN_ROWS or not features.is_cpu or features.itemsize < 4 or torch.is_autocast_enabled("cpu"):
        return False
    if agent.training or torch.is_grad_enabled() or context.explore or context.site is not untouched:
        return False
    return all(map(is_local, agent.children())) and not _has_hooks(agent)


def _has_hooks(agent: nn.Module) -> bool:
    modules = [agent]
    for module in modules:  # `agent.modules()` names each as it goes, which takes several times as long.
        modules += [child for child in module._modules.values() if child is not None]
    return any(module._forward_hooks or module._forward_pre_hooks for module in modules)


def on_frontier(
    microstep: Callable[..., Decision],
    observation: Observation,
    memory: Memory,
    context: Context,
    depth: int,
    tolerance: float,
) -> Decision:
    """One microstep, on the frontier if that is known and small, and else on every row.

    Args:
        microstep: `microstep(observation, memory, context, window=False)` computes every row that it is given.
        depth: How many times a microstep a row reads its neighbours.
        tolerance: The length of the longest step of a row's state that does not count as a change.
    """
    last: _Last | None = memory.last if memory.last is not None and memory.last.led_to(observation, memory) else None
    window = last and last.window(observation, depth)
    if last is None or window is None:
        decision = microstep(observation, replace(memory, last=None), context)
        # A microstep that has grounded is none to repeat, since its flops include the grounding's.
        if decision.memory.binding is not memory.binding or not _is_by_row(decision.policy):
            return decision
        restless = _restless(memory, decision, tolerance)
    elif len(window.frontier):
        before, part = window.act(microstep, observation, memory, context)
        decision, restless = window.pasted(last.decision, part), window.rows[_restless(before, part, tolerance)]
    else:
        decision, restless = last.decision, window.frontier
    links = _Links(decision.memory.edges or decision.memory.neighbours) if last is None else last.links
    now = _Last(observation, decision, restless, links, Copies() if last is None else last.copies)
    return replace(decision, memory=replace(decision.memory, last=now))


@dataclass(frozen=True, eq=False)
class _Links:
    """Which rows read which."""

    edges: TokenEdges | None

    def read_by(self, rows: Indices) -> Indices:
        assert self.edges is not None
        return self.edges.key.numpy()[_places(self.edges.query, rows)]

    def readers_of(self, rows: Indices) -> Indices:
        key, query = self._by_key
        return query[_places(key, rows)]

    @cached_property
    def _by_key(self) -> tuple[Tensor, Indices]:
        assert self.edges is not None
        key, order = self.edges.key.sort()
        return key, self.edges.query[order].numpy()


@dataclass(frozen=True, eq=False)
class _Last:
    """The last microstep, and the rows that it did not leave at rest."""

    observation: Observation
    decision: Decision
    restless: Indices
    links: _Links
    copies: Copies

    def led_to(self, observation: Observation, memory: Memory) -> bool:
        """Whether nobody has edited the memory since, and the graph and the rows are the same."""
        if any(getattr(memory, name) is not was for name, was in vars(self.decision.memory).items() if name != "last"):
            return False
        same_rows = self.observation.present.equal(observation.present)
        same_fields = _shown(self.observation).keys() == _shown(observation).keys()
        return same_rows and same_fields and memory.shown is not None and memory.shown.still(observation)

    def window(self, observation: Observation, depth: int) -> "_Window | None":
        """Around what has changed since. None if a dense microstep would be as quick."""
        memory, present = self.decision.memory, observation.present.numpy()
        reached = (present & [[np.count_nonzero(episode) < MIN_ROWS] for episode in present]).flatten()
        reached[self.restless] = True
        before, now = _shown(self.observation), _shown(observation)
        if "arrived" in now:  # Where nothing has arrived the content is zeros, and need not be compared.
            reached |= now["arrived"].numpy().ravel()
            del before["content"], now["content"]
        reached[_differing(before.values(), now.values())] = True
        # A change travels one edge each time that the rows read, and one more to a row that may point at it.
        reads, points = depth * (memory.edges is not None), int(memory.neighbours is not None)
        steps = [self.links.readers_of] * (reads + points) + [self.links.read_by] * max(reads, points)
        rings = [np.flatnonzero(reached)]
        while _COST + _ROW_COST * len(rings[-1]) < len(reached):
            if not steps:
                return _Window(rings[reads + points], rings[max(0, len(rings) - 2)], rings[-1], self.copies)
            reached[steps.pop(0)(rings[-1])] = True
            rings.append(np.flatnonzero(reached))
        return None


@dataclass(frozen=True, eq=False)
class _Window:
    """The frontier with all that it reads, as one episode. Each set of rows is sorted, and holds the one before it."""

    frontier: Indices
    readers: Indices
    """The rows that keep their edges. The others are only read."""
    rows: Indices
    copies: Copies

    def act(
        self, microstep: Callable[..., Decision], observation: Observation, memory: Memory, context: Context
    ) -> tuple[Memory, Decision]:
        """The window's own memory, and its decision from there."""
        shown: dict[str, Any] = {name: self._cut(value) for name, value in _shown(observation).items()}
        returns = Returns(shown.pop("arrived"), shown.pop("content")) if "arrived" in shown else None
        state, held = self._cut(memory.state), pytree.tree_map_only(Tensor, self._cut, memory.held)
        own = Memory(state, neighbours=self._edges(memory.neighbours), edges=self._edges(memory.edges), held=held)
        resting = np.ones((len(self.rows), 1), dtype=bool)
        resting[self._inside] = False

        def site(name: str, value: Any) -> Any:
            return state.where(torch.from_numpy(resting), value) if name == Site.WORKSPACE else value

        small = Observation(present=self._cut(observation.present), returns=returns, **shown)
        return own, microstep(small, own, replace(context, site=site), window=True)

    def pasted(self, last: Decision, part: Decision) -> Decision:
        """The last decision, with the frontier's part of the window's."""
        policy = self._policy(last.policy, part.policy)
        stop, conclusions = policy.conclude()
        named = np.append(self.rows % policy.present.shape[1], -1)  # No operand, -1, stays -1.
        new = replace(part.action, operands=torch.from_numpy(named[part.action.operands.numpy()]))
        action = replace(last.action, stop=stop, **self._fields("action", last.action, new, _ROW_CHOICES))
        held, nest = pytree.tree_flatten(last.memory.held)
        held = list(map(self._paste, map(str, count()), held, pytree.tree_leaves(part.memory.held)))
        state = self._paste("state", last.memory.state, part.memory.state)
        memory = replace(last.memory, state=state, held=pytree.tree_unflatten(held, nest))
        return Decision(action, memory, conclusions, flops=last.flops, policy=policy)

    @cached_property
    def _inside(self) -> Indices:
        """The frontier's places in the window."""
        return self.rows.searchsorted(self.frontier)

    def _cut(self, whole: Tensor) -> Tensor:
        return torch.from_numpy(whole.flatten(0, 1).numpy()[None, self.rows])

    def _paste(self, name: str, whole: Tensor | None, part: Tensor | None) -> Any:
        if whole is None or part is None:
            return None
        return self.copies.replacing(name, whole, self.frontier, part.numpy()[0, self._inside])

    def _fields(self, kind: str, whole: object, part: object, names: Iterable[str]) -> dict[str, Any]:
        return {name: self._paste(f"{kind}.{name}", getattr(whole, name), getattr(part, name)) for name in names}

    def _edges(self, edges: TokenEdges | None) -> TokenEdges | None:
        if edges is None:
            return None
        pairs = _places(edges.query, self.readers)
        query, key = (torch.from_numpy(self.rows.searchsorted(end.numpy()[pairs])) for end in (edges.query, edges.key))
        optional = (x if x is None else torch.from_numpy(x.numpy()[pairs]) for x in (edges.features, edges.certainty))
        return TokenEdges(query, key, torch.from_numpy(edges.weight.numpy()[pairs]), 1, len(self.rows), *optional)

    def _policy(self, old: Any, new: Any) -> Policy:
        heads = self._fields("policy", old, new, _ROW_HEADS)
        heads["gate"] = replace(old.gate, **self._fields("gate", old.gate, new.gate, ["readiness"]))
        if old.stop is not None:
            heads["stop"] = heads["row_stop"].amax(1)
        if old.pointer is not None:
            edges, logits = old.pointer.edges, new.pointer.logits.numpy()
            there, here = _places(edges.query, self.frontier), _places(new.pointer.edges.query, self._inside)
            pasted = self.copies.replacing("pointer", old.pointer.logits, there, logits[here])
            heads["pointer"] = EdgePointer(edges, pasted)
        return cast(Policy, replace(old, **heads))


def _is_by_row(policy: Policy) -> bool:
    """Whether it can be pasted together from rows: nothing in it is of the whole workspace but the greatest `stop`."""
    if type(policy) is not Policy or type(policy.gate) not in (LocalGate, OpenGate):
        return False
    whole = policy.value, policy.pooled, policy.self_supervised, policy.stop if policy.row_stop is None else None
    return isinstance(policy.pointer, EdgePointer | None) and all(head is None for head in whole)


def _shown(observation: Observation) -> dict[str, Tensor]:
    """What each row is shown that may change from one microstep to the next."""
    fields = {"features": observation.features, "verdicts": observation.verdicts, "available": observation.available}
    fields |= {} if observation.returns is None else vars(observation.returns)
    return {name: value for name, value in fields.items() if value is not None}


def _restless(before: Memory, decision: Decision, tolerance: float) -> Indices:
    """The rows whose state or `held` has moved; and, if drift is ignored, those that are not sure to do nothing."""
    after, policy = decision.memory, decision.policy
    still = torch.linalg.vector_norm(after.state - before.state, dim=-1) <= tolerance  # NaN never is.
    if tolerance:
        acts = policy.gate.marginal() if policy.fit is None else policy.gate.marginal() * policy.fit.sigmoid()
        still &= (acts if policy.row_stop is None else acts + policy.row_stop.sigmoid()) < _IDLE
    held = _differing(pytree.tree_leaves(before.held), pytree.tree_leaves(after.held))
    return np.append(np.flatnonzero(~still.numpy()), held)


def _differing(before: Iterable[Any], after: Iterable[Any]) -> Indices:
    """The rows in which two series of `[batch, row, ...]` tensors differ. A row may come more than once."""
    pairs = ((x.numpy(), y.numpy()) for x, y in zip(before, after, strict=True) if x is not y)
    return np.concatenate([np.arange(0), *(np.flatnonzero(x != y) // x[0, 0].size for x, y in pairs)])


def _places(ordered: Tensor, values: Indices) -> Indices:
    """Where a sorted vector holds any of these values."""
    first, end = ordered.numpy().searchsorted([values, values + 1])
    return ranges(first, end - first)[1]
