"""The environment that plays a `Problem` on its graphs. It owns the store and the executor, and scores the targets."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Int64
from torch import Tensor

from tensegra.errors import InputError
from tensegra.problems.examples import Generated
from tensegra.problems.moves import WAIT, Choice, Moves
from tensegra.problems.narration import ProblemNarrator, example_captions
from tensegra.problems.observation import RETURN_WIDTH, Observer, falsified
from tensegra.problems.offers import DryRuns
from tensegra.problems.on_device import ProblemOnDevice
from tensegra.problems.playing import PlaysProblem
from tensegra.problems.problem import SURVEYED, Problem
from tensegra.problems.readout import Readout, ReadoutState, with_encoding
from tensegra.problems.state import ProblemState, initial_state, scored
from tensegra.problems.teacher import Teacher
from tensegra.problems.variables import EXECUTED, read_out
from tensegra.rollout import (
    Action,
    Agent,
    Caption,
    Directions,
    Episodes,
    Labels,
    Microstep,
    Observation,
    Returns,
    Spec,
    Split,
    Transition,
    Variable,
    evaluate,
)
from tensegra.rollout.rules import REST, Menu, Situation
from tensegra.symbolic.graph_store import Mask
from tensegra.symbolic.guard import Limits
from tensegra.symbolic.on_device import NeedsHost, on_tensors
from tensegra.symbolic.rewriting import widened
from tensegra.symbolic.store import Indices
from tensegra.workspace import Policy

_NODES_AT_ONCE = 8_192
_CONSUMING = (
    "a node that consumes a neighbour takes over its edges, and takes the operation's name as its symbol",
    "a node whose own call has a result cannot be consumed in that microstep, so a chain folds from its far end",
)


class ProblemEnv(PlaysProblem):
    """The environment that plays a `Problem`.

    At each microstep every node names a move, and commits it or not. The executor dry-runs the moves that stand.

    An episode ends when nothing is written and no node names a new move. Which nodes are scored is never shown.

    Args:
        problem: The operations and the examples.
        commit_price: What each proposal costs, where a right example earns 1. With a price, `algorithm=answers` also
            looks for a procedure that computes only what is needed.
        max_steps: In place of the budget of microsteps that grows with the example.
        executor: If false, the operations are not used, and the targets are read out of the agent's workspace. Labels
            always are. `tensegra.problems.readout` then plays the episodes.
    """

    priors: tuple[str, ...] = (
        "an operand is the record of the node, of a neighbour, or of an edge, and each is named by its relation",
        "a symbol is offered only the moves whose edges its nodes have in training",
        "a dry run shows whether a move has a result, and how that compares with the slot and with other nodes'",
        "a move may take the neighbour whose result is least or greatest; among equals, the node listed first",
        "an episode ends when nothing is written and no node names a new move, so stopping is not learned",
    )
    metric_directions: ClassVar[Directions] = {
        "accuracy": "higher",
        "error": "lower",
        "commits": "lower",
        "rejected": "lower",
    }

    def __init__(
        self, problem: Problem, *, commit_price: float = 0.0, max_steps: int | None = None, executor: bool = True
    ) -> None:
        if not 0 <= commit_price <= 100 or (max_steps is not None and max_steps < 1):
            raise InputError(f"commit_price must be 0 to 100 and max_steps positive, got {commit_price}, {max_steps}")
        self.problem, self.commit_price, self.max_steps = problem, commit_price, max_steps
        if problem.derived:
            raise InputError("these answers are the graphs' own, so a DerivationEnv plays them; `fit` chooses that")
        targets = set(problem.vocabulary.targets)
        labels = targets & {"label", "graph_label"}
        self.reads_out = not executor or labels == targets
        if self.reads_out:
            if commit_price or problem.teacher is not None:
                raise InputError(
                    "with no executor nothing is committed, so a commit_price or a teacher would do nothing"
                )
            self.problem = with_encoding(problem)
            self._readout = Readout(self.problem.vocabulary, max_steps)
            self.spec, self.priors = self._readout.spec, self._readout.priors
            return
        if labels:
            raise InputError(
                "this problem has labels beside its answers or parents. Labels are learned with no executor: remove "
                "one kind, or read them all out of the workspace with executor=false"
            )
        self.moves = Moves(problem.functions, problem.vocabulary, pointers=problem.pointers)
        if any(function.consumed is not None for function in problem.functions):
            self.priors = (*self.priors, *_CONSUMING)
        self._observer = Observer(self.moves, problem.vocabulary)
        # Training tries senseless moves by the million, so there a result may not be far larger than the data.
        learning = DryRuns(self.moves, Limits.around(_values(problem)))
        self.dry_runs = {Split.TRAIN: learning, Split.SELECTION: learning, Split.HELD_OUT: DryRuns(self.moves)}
        needs = (f"needs {position}" for position in self.menu.positions)
        self.spec = Spec(
            features=self._observer.width,
            operations=self.moves.names,
            arities=tuple(int(choice == Choice.CHOSEN) for choice in self.moves.choice),
            relations=self._observer.relations,
            return_width=RETURN_WIDTH,
            hints=("demanded", *needs) if commit_price else (),
            gated=True,
            bound=True,
            edge_features=problem.vocabulary.edge_features,
        )
        if problem.teacher is not None:  # Only then is it an `Oracle`.
            self.labels = Teacher(self, problem.teacher).labels

    @property
    def options(self) -> dict[str, Any]:
        """The arguments beside the problem."""
        return {"commit_price": self.commit_price, "max_steps": self.max_steps, "executor": not self.reads_out}

    @property
    def algorithm(self) -> str:
        return "supervised" if self.reads_out else "answers" if self.problem.teacher is None else "imitation"

    @cached_property
    def menu(self) -> Menu:
        cuts = enumerate(self.problem.vocabulary.cuts)
        return self.moves.menu([f"feature {index} > {cut:g}" for index, cut in cuts], lazy=self.commit_price > 0)

    @cached_property
    def batch_size(self) -> int:
        """As many of the test examples as have a few thousand nodes."""
        examples = self.problem.examples(Split.HELD_OUT)
        largest = max((len(examples[i].ids) for i in {0, len(examples) // 2, len(examples) - 1} if examples), default=1)
        return max(1, min(256, _NODES_AT_ONCE // largest))

    def sizes(self, episodes: Episodes) -> Int64[Tensor, " batch"] | None:
        if isinstance(examples := self.problem.examples(episodes.split), Generated):
            return None
        return torch.tensor([len(examples[index].ids) for index in self.example_ids(episodes).tolist()])

    def reset(self, episodes: Episodes) -> ProblemState | ReadoutState:
        played = self.played(episodes)
        return self._readout.reset(played) if self.reads_out else initial_state(played, self.moves, episodes.split)

    def observe(self, state: ProblemState | ReadoutState) -> Observation:
        return state.shown if isinstance(state, ReadoutState) else self._observer(state)

    def step(self, state: ProblemState | ReadoutState, action: Action) -> Transition:
        if isinstance(state, ReadoutState):
            return self._readout.step(state, action)
        before, standing, dry_runs = state.store, state.offers, self.dry_runs[state.split]
        move = np.where(before.present, action.operation.numpy(), REST)
        if ((move < 0) | (move >= len(self.moves.all))).any():
            raise InputError(f"an action's operation must be one of this problem's {len(self.moves.all)} moves")
        pointed = standing.pointed
        if self.spec.arity:
            pointed = np.where(self.moves.choice[move] == Choice.CHOSEN, action.operands.numpy()[..., 0], -1)
        calls = dry_runs.calls(before, action.commit.numpy() & (self.moves.function[move] >= 0), move, pointed)
        store, results = dry_runs.executor.commit(before, calls)

        nodes, done = store.present.shape[1], results.succeeded
        verdicts, touched = np.zeros(store.present.shape, dtype=np.int64), np.zeros(store.present.shape, dtype=bool)
        verdicts[calls.episode, calls.node], touched[calls.episode, calls.node] = results.verdict, done
        changed = touched
        if store.edges is not before.edges:
            moved = store.present != widened(before.present, nodes)
            changed = touched | moved | (store.edges.count[..., -1] != widened(before.edges.count[..., -1], nodes))
            # A move that rewires may name any node, and succeeds only while that one is there.
            changed |= self.moves.rewires[widened(move, nodes)] & moved.any(1, keepdims=True)
            touched = touched | (moved & store.present)
        commits, rejected = (np.bincount(calls.episode[which], minlength=len(move)) for which in (done, ~done))
        after = replace(
            state,
            store=store,
            features=widened(state.features, nodes),
            offers=dry_runs.refreshed(standing, store, move, pointed, changed | store.edges.readers(changed)),
            verdicts=verdicts,
            arrived=touched,
            clock=state.clock + 1,
            commits=state.commits + commits,
            rejected=state.rejected + rejected,
        )
        idle = (commits == 0) & ((move == standing.move) & (pointed == standing.pointed) | ~before.present).all(1)
        late = after.clock >= (self.max_steps or store.room)
        after = scored(after, idle | late | (False if action.stop is None else action.stop.numpy()))
        reward = (after.accuracy == 1) - self.commit_price * (commits + rejected)
        return Transition(
            after, torch.from_numpy(reward).float(), torch.from_numpy(idle), torch.from_numpy(late & ~idle)
        )

    def on_device(self, state: ProblemState | ReadoutState, device: torch.device) -> ProblemOnDevice | None:
        """These new episodes on an accelerator, if every operation is on tensors. It warns of any other obstacle."""
        if isinstance(state, ReadoutState) or not all(map(on_tensors, self.problem.functions)):
            return None
        try:
            for name in ("observe", "step", "metrics", "situation", "follow"):
                if getattr(self, name) != getattr(ProblemEnv, name).__get__(self):
                    raise NeedsHost(f"it has its own `{name}`")
            prices: dict[str, Any] = {"commit_price": self.commit_price, "max_steps": self.max_steps}
            return ProblemOnDevice(self.moves, state, self.observe(state), device, **prices)
        except NeedsHost as reason:
            warnings.warn(f"this problem steps on the host, with a wait at each microstep: {reason}", stacklevel=1)
            return None

    def metrics(self, state: ProblemState | ReadoutState) -> dict[str, Tensor]:
        """`success` is whether an example is wholly right, and `accuracy` the share of its scored nodes that are."""
        if isinstance(state, ReadoutState):
            return self._readout.metrics(state)
        figures: dict[str, Any] = {"success": state.accuracy == 1, "accuracy": state.accuracy}
        figures |= {"commits": state.commits, "rejected": state.rejected}
        return {name: torch.from_numpy(figure) for name, figure in figures.items()}

    def losses(self, state: ReadoutState, policy: Policy) -> dict[str, Tensor]:
        return self._readout.losses(state, policy)

    def work(self, state: ReadoutState) -> Int64[Tensor, " batch"]:
        return self._readout.work(state)

    def predictions(
        self, agent: Agent, split: Split = Split.HELD_OUT, count: int | None = None
    ) -> list[dict[str, Any]]:
        """With no executor, what the agent reads out for each example of a split, or for the first `count`.

        Under `graph_label` is a value; under `label`, `answer` and `parent`, a value for every node's id.
        """
        if not self.reads_out:
            raise InputError("only a problem with no executor has predictions; this one's results are in its store")
        examples, read = self.problem.examples(split), {}

        def keep(step: Microstep) -> None:
            if step.ended.any():
                ids = self.example_ids(step.moment.episodes).tolist()
                for row in step.ended.nonzero()[:, 0].tolist():
                    read[ids[row]] = self._readout.predictions(step.transition.state, row, examples[ids[row]])

        evaluate(
            self,
            agent,
            Episodes.range(min(count or len(examples), len(examples)), split=split),
            watch=keep,
            narrow=True,
        )
        return [read[index] for index in sorted(read)]

    def situation(self, state: ProblemState) -> Situation:
        store, cuts = state.store, np.array(self.problem.vocabulary.cuts, dtype=np.float32)
        neighbours = self._observer.neighbours(store.edges)
        return Situation(self.moves.menu_symbols(store), store.kind, neighbours, state.features > cuts)

    def follow(self, state: ProblemState, move: Indices, timing: Indices, due: Mask) -> Labels:
        move = np.where(due, np.where(move < 0, WAIT if self.commit_price else REST, move), REST)
        come = np.take_along_axis(state.offers.shows, timing[..., None], 2)[..., 0]
        operands = torch.full((*move.shape, self.spec.arity), -1)
        return Labels(torch.from_numpy(move), operands, torch.from_numpy(come & (move > WAIT)))

    def captions(self, state: ProblemState | ReadoutState, episode: Episodes) -> Mapping[int, Caption]:
        if isinstance(state, ReadoutState):
            return example_captions(self.problem.examples(episode.split)[int(self.example_ids(episode))])
        assert self.narrator is not None
        return self.narrator.captions(state)

    @cached_property
    def narrator(self) -> ProblemNarrator | None:
        return None if self.reads_out else ProblemNarrator(self.moves, self.dry_runs)

    def variables(self) -> dict[str, Variable]:
        return read_out(self._readout.encoding) if self.reads_out else EXECUTED

    def where_returns_matter(self) -> "ProblemEnv":
        if self.reads_out:
            raise InputError("this problem is played with no executor, so nothing is returned")
        return self

    def falsify(self, returns: Returns) -> Returns:
        return falsified(returns)


def _values(problem: Problem) -> Iterator[Any]:
    for split in (Split.TRAIN, Split.SELECTION):
        for example in problem.examples(split)[:SURVEYED]:
            yield from (*example.values, *example.edge_values, *example.answers.values())
