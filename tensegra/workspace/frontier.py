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
saved in a microstep at which the graph changes. Looking for a window costs a sixth of a dense microstep, so while none
is found it is done only now and then. Flops are counted as if no row rested. The setting `resting=false` turns it off.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tensegra.attention import EdgePointer, TokenEdges
from tensegra.batches import pytree
from tensegra.rollout import Context, Decision, Observation, Returns, Site, untouched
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
_COST, _ROW_COST = 768, 3
# While no window is found, one is looked for once in this many microsteps.
_RETRY = 16
# A few changed rows are joined by their neighbours, up to this many, so that one window serves for several microsteps.
_SLACK = 64
# A row that would commit or stop with this probability does not rest, since a slow drift may yet decide it.
_IDLE = 0.01
_ROW_HEADS = ("operation", "fit", "row_stop", "report", "hints", "readout")
_ROW_CHOICES = ("operation", "commit", "report", "readout")


def may_rest(agent: nn.Module, observation: Observation, memory: Memory, context: Context) -> bool:
    """Whether rows may be left out of this microstep.

    Gradients, samples, interventions and hooks each need every row. On an accelerator, the host would have to wait to
    learn which rows have changed. Rows are cut and pasted by NumPy, which has no bfloat16.
    """
    if memory.last is None and context.microstep % _RETRY:
        return False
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
    window, own = None if last is None else last.window_for(observation, depth), None
    if last is None or window is None:
        decision = microstep(observation, replace(memory, last=None), context)
        if (last is None or last.window is None) and context.microstep % _RETRY:
            return decision
        # A microstep that has grounded is none to repeat, since its flops include the grounding's.
        if decision.memory.binding is not memory.binding or not _is_by_row(decision.policy):
            return decision
        restless = _restless(memory, decision, tolerance)
    elif len(window.frontier):
        before = last.own if window is last.window and last.own else window.cut_from(memory)
        part = window.act(microstep, observation, before, context)
        decision, own = window.pasted(last.decision, part, last.copies), part.memory
        restless = window.rows[_restless(before, part, tolerance)]
    else:
        decision, restless = last.decision, window.frontier
    links, copies = (last.links, last.copies) if last else (_Links(memory.edges or memory.neighbours), Copies())
    now = _Last(observation, decision, restless, window, own, links, copies)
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
    window: "_Window | None"
    own: Memory | None
    """The window's memory."""
    links: _Links
    copies: Copies

    def led_to(self, observation: Observation, memory: Memory) -> bool:
        """Whether nobody has edited the memory since, and the graph and the rows are the same."""
        if any(getattr(memory, name) is not was for name, was in vars(self.decision.memory).items() if name != "last"):
            return False
        same_rows = self.observation.present.equal(observation.present)
        same_fields = _shown(self.observation).keys() == _shown(observation).keys()
        return same_rows and same_fields and memory.shown is not None and memory.shown.still(observation)

    def window_for(self, observation: Observation, depth: int) -> "_Window | None":
        """Around what has changed since. None if a dense microstep would be as quick."""
        memory, reached = self.decision.memory, self._changed(observation)
        # A change travels one edge each time that the rows read, and one more to a row that may point at it.
        reads, points = depth * (memory.edges is not None), int(memory.neighbours is not None)
        core = np.flatnonzero(reached)
        if 0 < len(core) <= _SLACK and reads + points:
            if self.window and len(self.window.core) <= _SLACK and reached[self.window.core].sum() == len(core):
                return self.window
            while len(core) < len(wider := np.union1d(core, self.links.readers_of(core))) <= _SLACK:
                core = wider
            reached[core] = True
        steps, rings = [self.links.readers_of] * (reads + points) + [self.links.read_by] * max(reads, points), [core]
        while _COST + _ROW_COST * len(rings[-1]) < len(reached):
            if not steps:
                return _Window(core, rings[reads + points], rings[max(0, len(rings) - 2)], rings[-1])
            reached[steps.pop(0)(rings[-1])] = True
            rings.append(np.flatnonzero(reached))
        return None

    def _changed(self, observation: Observation) -> NDArray[np.bool_]:
        """Which rows have changed, are restless, or are of a small episode."""
        present, before, now = observation.present.numpy(), _shown(self.observation), _shown(observation)
        changed: NDArray[np.bool_] = (present & [[np.count_nonzero(one) < MIN_ROWS] for one in present]).flatten()
        changed[self.restless] = True
        if "arrived" in now:  # Where nothing has arrived the content is zeros, and need not be compared.
            changed |= now["arrived"].numpy().ravel()
            del before["content"], now["content"]
        changed[_differing(before.values(), now.values())] = True
        return changed


@dataclass(frozen=True, eq=False)
class _Window:
    """The frontier with all that it reads, as one episode. Each set of rows is sorted, and holds the one before it."""

    core: Indices
    """It serves for a change in any of these."""
    frontier: Indices
    readers: Indices
    """The rows that keep their edges. The others are only read."""
    rows: Indices

    def cut_from(self, memory: Memory) -> Memory:
        state, held = self._cut(memory.state), pytree.tree_map_only(Tensor, self._cut, memory.held)
        return Memory(state, neighbours=self._edges(memory.neighbours), edges=self._edges(memory.edges), held=held)

    def act(
        self, microstep: Callable[..., Decision], observation: Observation, own: Memory, context: Context
    ) -> Decision:
        """A microstep of the window alone, in which only the frontier's state moves."""
        shown: dict[str, Any] = {name: self._cut(value) for name, value in _shown(observation).items()}
        returns = Returns(shown.pop("arrived"), shown.pop("content")) if "arrived" in shown else None

        def site(name: str, value: Any) -> Any:
            return value.where(self._awake, own.state) if name == Site.WORKSPACE else value

        small = Observation(present=self._cut(observation.present), returns=returns, **shown)
        return microstep(small, own, replace(context, site=site), window=True)

    def pasted(self, last: Decision, part: Decision, copies: Copies) -> Decision:
        """The last decision, with the frontier's part of the window's."""

        def paste(name: str, whole: Any, new: Any) -> Any:
            if whole is None:
                return None
            return copies.replacing(name, whole, self.frontier, new.numpy()[0, self._inside])

        def fields(whole: object, new: object, names: Iterable[str]) -> dict[str, Any]:
            return {n: paste(f"{type(whole).__name__}.{n}", getattr(whole, n), getattr(new, n)) for n in names}

        old, new = last.policy, part.policy
        heads = fields(old, new, _ROW_HEADS) | {"gate": replace(old.gate, **fields(old.gate, new.gate, ["readiness"]))}
        heads["stop"] = None if old.stop is None else heads["row_stop"].amax(1)
        if old.pointer is not None:
            there = _places(old.pointer.edges.query, self.frontier)
            here = _places(new.pointer.edges.query, self._inside)
            logits = copies.replacing("pointer", old.pointer.logits, there, new.pointer.logits.numpy()[here])
            heads["pointer"] = EdgePointer(old.pointer.edges, logits)
        policy = replace(old, **heads)

        stop, conclusions = policy.conclude()
        named = np.append(self.rows % policy.present.shape[1], -1)  # No operand, -1, stays -1.
        operands = paste("operands", last.action.operands, torch.from_numpy(named[part.action.operands.numpy()]))
        action = replace(last.action, operands=operands, stop=stop, **fields(last.action, part.action, _ROW_CHOICES))

        held, nest = pytree.tree_flatten(last.memory.held)
        held = list(map(paste, map(str, count()), held, pytree.tree_leaves(part.memory.held)))
        state = paste("state", last.memory.state, part.memory.state)
        memory = replace(last.memory, state=state, held=pytree.tree_unflatten(held, nest))
        return Decision(action, memory, conclusions, flops=last.flops, policy=policy)

    @cached_property
    def _inside(self) -> Indices:
        """The frontier's places in the window."""
        return self.rows.searchsorted(self.frontier)

    @cached_property
    def _awake(self) -> Tensor:
        return torch.from_numpy(np.isin(self.rows, self.frontier, assume_unique=True)[:, None])

    def _cut(self, whole: Tensor) -> Tensor:
        return torch.from_numpy(whole.flatten(0, 1).numpy()[None, self.rows])

    def _edges(self, edges: TokenEdges | None) -> TokenEdges | None:
        if edges is None:
            return None
        pairs = _places(edges.query, self.readers)
        query, key = (torch.from_numpy(self.rows.searchsorted(end.numpy()[pairs])) for end in (edges.query, edges.key))
        optional = (x if x is None else torch.from_numpy(x.numpy()[pairs]) for x in (edges.features, edges.certainty))
        return TokenEdges(query, key, torch.from_numpy(edges.weight.numpy()[pairs]), 1, len(self.rows), *optional)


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
