"""Judging a problem's episodes against a right derivation: a teacher's, or that of a table of rules.

Many moves do the same, as `add(left, right)` and `add(right, left)` do. So a decision is judged by its effect: both
sides' calls are executed on the same store, and a node has erred only if it then holds something else.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from tensegra.batches import take
from tensegra.problems.env import ProblemEnv
from tensegra.problems.examples import Example
from tensegra.problems.moves import WAIT, Choice
from tensegra.problems.state import ProblemState, marks
from tensegra.rollout import Action, Blame, Labels, Review
from tensegra.rollout.review import Repair, relabelled
from tensegra.symbolic.functions import Effect, same
from tensegra.symbolic.graph_store import Edges, GraphStore, Mask, Objects
from tensegra.symbolic.rewriting import edits
from tensegra.symbolic.store import Indices
from tensegra.workspace import Policy


class _Effects(NamedTuple):
    """The nodes whose calls succeeded, and the store that those leave."""

    done: Mask
    store: GraphStore
    links: Objects
    """The operation and the result of a call that adds a node or turns an edge, and so writes nothing to its slot."""


class ProblemReviewer:
    """The `Reviewer` and `Repairer` of a `ProblemEnv`, for the examples that it has been shown a derivation of.

    Args:
        labels: The moves of that derivation, in any state.
    """

    def __init__(self, env: ProblemEnv, labels: Callable[[ProblemState], Labels]) -> None:
        self._env, self._labels = env, labels
        self._edits = any(map(edits, env.problem.functions))
        self._links = np.array([function.effect is not Effect.WRITE for function in env.problem.functions])
        self._ends: dict[str, GraphStore] = {}
        self._orders: dict[str, Indices] = {}
        self._last: tuple[ProblemState, Labels, _Effects] | None = None

    def remember(self, state: ProblemState) -> None:
        """Keep what the derivation leaves in each of these ended episodes, if that is right."""
        for row in (state.accuracy == 1).nonzero()[0].tolist():
            example = state.examples[row]
            self._ends[example.origin] = take(state.store, torch.tensor([row]))
            self._orders[example.origin] = _postorder(example)

    def labels(self, state: ProblemState) -> Labels:
        """The derivation's calls, as if every node had been shown the dry run of its move."""
        return self._reference(state)[0]

    def review(self, state: ProblemState, action: Action) -> Review:
        (labels, theirs), ours = self._reference(state), self._effects(state, action)
        before, due, named = state.store, labels.operation.numpy(), action.operation.numpy()
        wrong = _differ(state, ours, theirs, ours.done) & (due >= 0)
        if self._edits:
            # A call keeps its node from being consumed. If one that was due takes an idle node, the fault is there.
            called = action.commit.numpy() & (named == due)
            taking = wrong & called & labels.ready.numpy()
            wrong = (wrong & ~taking) | _reached(before.edges, taking, labels.ready.numpy() & ~called)
        omitted = _differ(state, ours, theirs, theirs.done & ~ours.done)
        # A move must be named before its dry run is shown, so to name it for the first time is no omission.
        omitted &= ~self._as_good(state, action) | (state.offers.move == named)
        rests = (due <= WAIT) & ~before.empty
        return Review(
            wrong=torch.from_numpy(wrong),
            omitted=torch.from_numpy(omitted),
            needless=torch.from_numpy(wrong & ours.done & ~theirs.done & (rests | before.computed)),
            unsettled=torch.from_numpy(before.present),  # A node follows one rule throughout, so its repair lasts.
        )

    def blame(self, state: ProblemState) -> Blame:
        """The wrong scored nodes, and those that they read through nodes that do not end as in the derivation.

        Nodes move in parallel and err in different ways. Within a microstep a node comes after those that it reads, as
        it would if they moved one at a time. That order is the example's own, and owes nothing to the errors.
        """
        blamed = np.zeros_like(state.store.present)
        order = np.tile(np.arange(blamed.shape[1]), (len(blamed), 1))
        for row, example in enumerate(state.examples):
            if (end := self._ends.get(example.origin)) is not None:
                blamed[row] = self._astray(take(state, torch.tensor([row])), end)
                order[row, : len(example.ids)] = self._orders[example.origin]
        return Blame(torch.from_numpy(blamed).long() - 1, torch.from_numpy(blamed), torch.from_numpy(order))

    def repaired(self, state: ProblemState, action: Action, repair: Repair, policy: Any) -> Action:
        """A move is one choice: its operands are wrong if its operation is right, and else its operation is.

        A node that is made to commit cannot rest, so it makes the call that its own policy likes best.
        """
        if repair is Repair.COMMIT and isinstance(policy, Policy):
            logits = policy.operation.detach().clone()
            logits[..., : WAIT + 1] = -torch.inf
            call = replace(policy, operation=logits).choose()[0]
            action = _with_moves(action, call, (action.operation <= WAIT) & self.labels(state).ready)
        if repair not in (Repair.OPERATION, Repair.OPERANDS, Repair.BIND):
            return relabelled(self.labels(state), self._env.spec, action, repair)
        labels, function = self.labels(state), torch.from_numpy(self._env.moves.function)
        alike, missing = function[action.operation] == function[labels.operation], labels.ready & ~action.commit
        here = {Repair.OPERATION: ~alike, Repair.OPERANDS: alike, Repair.BIND: missing}[repair]
        points = torch.from_numpy(self._env.moves.choice == Choice.CHOSEN)[labels.operation]
        here &= (labels.operation > WAIT) & (labels.ready | ~points)  # A pointer has a label only where it is due.
        if repair is not Repair.BIND:
            here &= ~torch.from_numpy(self._as_good(state, action))
        return replace(_with_moves(action, labels, here), commit=action.commit | (here & (repair is Repair.BIND)))

    def _reference(self, state: ProblemState) -> tuple[Labels, _Effects]:
        if self._last is None or self._last[0] is not state:
            named = self._labels(state).action()
            move, pointed = self._named(state, named)
            unchanged = np.zeros_like(state.store.present)
            offers = self._env.dry_runs[state.split].refreshed(state.offers, state.store, move, pointed, unchanged)
            labels = self._labels(replace(state, offers=offers))
            known = torch.tensor([example.origin in self._ends for example in state.examples])[:, None]
            labels = Labels(labels.operation.where(known, -1), labels.operands, labels.ready & known)
            self._last = state, labels, self._effects(state, labels.action())
        return self._last[1:]

    def _as_good(self, state: ProblemState, action: Action) -> Mask:
        """Where a call is due, and the move that the agent names would do the same, whether or not it commits."""
        labels, theirs = self._reference(state)
        if (action.operation == labels.operation).numpy()[theirs.done].all() and not self._env.spec.arity:
            return theirs.done
        meant = self._effects(state, replace(action, commit=torch.from_numpy(theirs.done)))
        return meant.done & ~_differ(state, meant, theirs, meant.done)

    def _named(self, state: ProblemState, action: Action) -> tuple[Indices, Indices]:
        move, pointed = action.operation.numpy() * state.store.present, state.offers.pointed
        if self._env.spec.arity:
            pointed = np.where(self._env.moves.choice[move] == Choice.CHOSEN, action.operands.numpy()[..., 0], -1)
        return move, pointed

    def _effects(self, state: ProblemState, action: Action) -> _Effects:
        dry_runs, (move, pointed) = self._env.dry_runs[state.split], self._named(state, action)
        calls = dry_runs.calls(state.store, action.commit.numpy() & (move > WAIT), move, pointed)
        store, results = dry_runs.executor.commit(state.store, calls)
        done, links = np.zeros_like(state.store.present), np.full(state.store.present.shape, None)
        done[calls.episode, calls.node] = results.succeeded
        for call in (results.succeeded & self._links[calls.function]).nonzero()[0]:
            links[calls.episode[call], calls.node[call]] = calls.function[call], results.value[call]
        return _Effects(done, store, links)

    def _astray(self, state: ProblemState, end: GraphStore) -> Mask:
        """Of a batch of one episode."""
        if self._links.any():  # Nothing says which node a new node or edge came from.
            return np.ones(state.store.present.shape[1], dtype=bool)
        store, example, given = state.store, state.examples[0], len(state.examples[0].ids)
        off, wrong = np.ones_like(store.present), np.zeros_like(store.present)
        parents = np.full(given, bool(example.parents))
        off[0, :given] = _unlike(store, end, np.zeros(given, np.int64), np.arange(given), parents)
        off[0, :given] &= ~end.empty[0, :given]  # The derivation has no need of the others.
        wrong[0, [node for node, right in marks(state, 0).items() if not right]] = True
        # Where nodes are consumed, one that ends right may yet have passed on the wrong edges.
        return np.asarray((wrong | (off if self._edits else _reached(store.edges, wrong, off)))[0])


def _with_moves(action: Action, other: Action | Labels, here: Bool[Tensor, "batch node"]) -> Action:
    """The action with the other's moves and pointers at these nodes."""
    operation = other.operation.cpu().where(here, action.operation)
    return replace(action, operation=operation, operands=other.operands.cpu().where(here[..., None], action.operands))


def _postorder(example: Example) -> Indices:
    """Each node's place in the order in which a depth-first search along the edges finishes with them."""
    graph = nx.empty_graph(len(example.ids), nx.DiGraph)
    graph.add_edges_from(zip(example.source.tolist(), example.target.tolist(), strict=True))
    return np.argsort(list(nx.dfs_postorder_nodes(graph)))


def _reached(edges: Edges, start: Mask, through: Mask) -> Mask:
    """The nodes of `through` that those of `start` read, directly or by way of others of them."""
    found, last = np.zeros_like(through), start
    while last.any():
        row, edge = (np.take_along_axis(last, edges.source, 1) & (edges.relation >= 0)).nonzero()
        last = np.zeros_like(through)
        last[row, edges.target[row, edge]] = True
        last &= through & ~found
        found |= last
    return found


def _differ(state: ProblemState, one: _Effects, other: _Effects, among: Mask) -> Mask:
    """Of these nodes, those at which the two have come to something else."""
    row, node = among.nonzero()
    parents = np.array([bool(example.parents) for example in state.examples])
    differs = np.zeros_like(among)
    linked_alike = np.fromiter(map(same, one.links[among].tolist(), other.links[among].tolist()), bool, len(row))
    differs[among] = _unlike(one.store, other.store, row, node, parents[row]) | ~linked_alike
    return differs


def _unlike(one: GraphStore, other: GraphStore, row: Indices, node: Indices, parents: Mask) -> Mask:
    at = row, node
    alike = np.fromiter(map(same, one.value[at].tolist(), other.value[at].tolist()), bool, len(row))
    alike &= (one.present[at] == other.present[at]) & (one.symbol[at] == other.symbol[at])
    return np.asarray(~alike | (parents & (one.parent[at] != other.parent[at])))
