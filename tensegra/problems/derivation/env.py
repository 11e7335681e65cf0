"""The environment for a problem whose answer is derived from given numbers, one operation on two of them at a time."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache
from numbers import Rational
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Bool, Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.errors import InputError
from tensegra.metrics import Directions, MetricKinds
from tensegra.options import check_ranges
from tensegra.problems.derivation.observation import Observer, falsified
from tensegra.problems.derivation.oracle import FAILURES, Derivations
from tensegra.problems.derivation.position import DerivationState, Move, Position
from tensegra.problems.derivation.repairs import repaired_moves
from tensegra.problems.derivation.variables import next_step
from tensegra.problems.examples import QUESTION, Example, Generated
from tensegra.problems.playing import PlaysProblem
from tensegra.problems.problem import SURVEYED, Problem
from tensegra.rollout import (
    Action,
    Blame,
    Caption,
    Episodes,
    Labels,
    Observation,
    Returns,
    Review,
    Split,
    Transition,
    Variable,
)
from tensegra.rollout.review import Repair
from tensegra.symbolic import Failure, Verdict

MAX_VALUES = 64
STEPS = 5
_NO_NUMBER = Failure("it gives no finite number")


class DerivationEnv(PlaysProblem):
    """Plays a `Problem` whose answers are its graphs' own, and whose operations each take two numbers.

    At each microstep the question's node proposes an operation and two nodes. The result becomes a node, and its return
    goes to the agent; or the move is final, and the result is the answer.

    A dry run shows whether a result is negative, zero, below one, whole, in whole hundredths, or a fraction made of
    whole numbers. A move is not offered if it fails, or gives what it gives with its operands the other way round. The
    relation `pair` joins the values, `offers` the question to each, `left` and `right` a result to its operands, and
    `combined` the given numbers under the two sides of a step. A graph bias sees `pair` and `combined`.

    The metrics under `failure/` say how the first move that went on with no known derivation differed: in its
    `operands`, `operation` or `order`; by having `finished_early` or `went_on`; or `underivable`, if none is known.

    Args:
        problem: An example's `derivation`, where it has one, is what the oracle follows. Otherwise a search finds the
            short ones that reach its answer.
        dry_runs: Show what each move would give, and each value and return, as coarse traits. If not, none is shown.
        max_steps: An episode that has not finished by then is cut off. By default, `STEPS`.
    """

    algorithm = "answers"
    batch_size = 64
    metric_directions: ClassVar[Directions] = {"finished": "higher", "failure": "lower"}
    metric_kinds = MetricKinds(rates=("finished", "failure"))

    def __init__(self, problem: Problem, *, dry_runs: bool = True, max_steps: int | None = None) -> None:
        self.problem, self.dry_runs, self.max_steps = problem, dry_runs, STEPS if max_steps is None else max_steps
        check_ranges(self, max_steps=(1, 32))
        if (targets := problem.vocabulary.targets) != ("graph_answer",):
            found = " and ".join(f"{target}s" for target in targets).replace("_", " ")
            raise InputError(
                f"to be derived, every example's one target must be the graph's answer; these have {found}"
            )
        self.functions = problem.functions
        for function in self.functions:
            if function.arity != 2 or function.variadic:
                reason = f"a graph's answer is derived by operations on two numbers, unlike {function.name}"
                raise InputError(f"{function.origin}: {reason}")
        names = [function.name for function in self.functions]
        self.derivations = Derivations(names, self.execute, self.max_steps)
        self._observer = Observer(names, problem.vocabulary, self.execute, dry_runs=dry_runs)
        self.spec = self._observer.spec
        self._long_only = False
        self._examples: dict[Split, Sequence[Example]] = {}

    @property
    def options(self) -> dict[str, Any]:
        """The arguments beside the problem."""
        return {"dry_runs": self.dry_runs, "max_steps": self.max_steps}

    @property
    def priors(self) -> tuple[str, ...]:
        shown = "each value, and a dry run of every move, are shown as coarse traits: sign, wholeness, rough size"
        return ("an operation with no result, or that mirrors an earlier one, is not offered", *[shown] * self.dry_runs)

    def examples(self, split: Split) -> Sequence[Example]:
        if split not in self._examples:
            examples = self.problem.examples(split)
            if self._long_only:
                examples = examples[:SURVEYED] if isinstance(examples, Generated) else examples
                examples = [one for one in examples if any(len(steps) > 1 for steps in self.derivations.known(one))]
                if not examples:
                    raise InputError(f"the {split} split has no examples of two steps or more")
            self._examples[split] = examples
        return self._examples[split]

    def reset(self, episodes: Episodes) -> DerivationState:
        examples = self.played(episodes)
        for example in examples:
            if len(values := example.values[QUESTION + 1 :]) > MAX_VALUES or not all(map(_is_number, values)):
                raise example.refusal(f"a derivation starts from at most {MAX_VALUES} values, all numbers")
        positions = np.fromiter(map(Position.of, examples), object)
        return DerivationState(positions, max(len(example.values) for example in examples) + self.max_steps)

    def observe(self, state: DerivationState) -> Observation:
        return self._observer(state)

    def step(self, state: DerivationState, action: Action) -> Transition:
        positions: list[Position] = state.positions.tolist()
        admitted = {}
        for row, (position, move) in enumerate(zip(positions, self._moves(state, action), strict=True)):
            if position.answer is not None or position.microsteps >= self.max_steps:
                continue
            verdict = Verdict.NOT_PROPOSED if move is None else self._verdict(position, move)
            if move is not None and verdict is Verdict.ADMITTED:
                admitted[row] = position, move
            positions[row] = replace(position, verdict=verdict, microsteps=position.microsteps + 1)
        operands = [(position.values[move.left], position.values[move.right]) for position, move in admitted.values()]
        reward = torch.zeros(len(positions))
        for (row, (position, move)), made in zip(admitted.items(), self.execute(operands), strict=True):
            if isinstance(made[move.operation], Failure):
                positions[row] = replace(positions[row], verdict=Verdict.TYPE_MISMATCH)
            else:
                positions[row] = position.after(move, made[move.operation])
                reward[row] = positions[row].right
        finished = torch.tensor([position.answer is not None for position in positions])
        spent = torch.tensor([position.microsteps >= self.max_steps for position in positions])
        return Transition(replace(state, positions=np.fromiter(positions, object)), reward, finished, spent & ~finished)

    def metrics(self, state: DerivationState) -> dict[str, Tensor]:
        """`failure/KIND` is 1 in a failed episode of that kind, and 0 in every other episode."""
        positions: list[Position] = state.positions.tolist()
        right = [position.right for position in positions]
        kinds = [None if good else self.derivations.failure(one) for one, good in zip(positions, right, strict=True)]
        return {
            "success": torch.tensor(right),
            "finished": torch.tensor([position.answer is not None for position in positions]),
            **{f"failure/{name}": torch.tensor([kind == name for kind in kinds]) for name in FAILURES},
        }

    def execute(self, pairs: Sequence[tuple[Any, Any]]) -> list[tuple[Any, ...]]:
        """For each pair of operands, each operation's result, or a `Failure` if that is no finite number."""
        columns = [np.fromiter((pair[side] for pair in pairs), object, len(pairs)) for side in (0, 1)]
        made = []
        for function in self.functions:
            taken = np.array([function.accepts(0, type(a)) and function.accepts(1, type(b)) for a, b in pairs], bool)
            results = iter(function.apply([column[taken] for column in columns]))
            made.append([x if take and _is_number(x := next(results)) else _NO_NUMBER for take in taken])
        return list(zip(*made, strict=True))

    def acceptable(self, state: DerivationState) -> Bool[Tensor, "batch left right operation"]:
        """Every move that goes on with a known derivation."""
        mask = np.zeros((len(state.positions), state.rows, state.rows, len(self.spec.operations)), bool)
        for row, position in enumerate(state.positions):
            for move in self.derivations.good(position):
                mask[row, move.left, move.right, move.operation + move.final * len(self.functions)] = True
        return torch.from_numpy(mask)

    def labels(self, state: DerivationState) -> Labels:
        shape = (len(state.positions), state.rows)
        operation, operands = torch.full(shape, -1), torch.full((*shape, 2), -1)
        for row, position in enumerate(state.positions):
            for move in self.derivations.good(position)[:1]:
                operation[row, QUESTION] = move.operation + move.final * len(self.functions)
                operands[row, QUESTION] = torch.tensor([move.left, move.right])
        return Labels(operation, operands, operation >= 0)

    def review(self, state: DerivationState, action: Action) -> Review:
        """A move is wrong only if it goes on with no known derivation."""
        early, misbound, omitted = torch.zeros(3, *action.commit.shape, dtype=torch.bool)
        for row, (position, move) in enumerate(zip(state.positions, self._moves(state, action), strict=True)):
            good = self.derivations.good(position)
            if good and move is None:
                omitted[row, QUESTION] = True
            elif good and move is not None and move not in good:
                (early if move._replace(final=False) in good else misbound)[row, QUESTION] = True
        return Review(early | misbound, omitted, early=early, misbound=misbound)

    def blame(self, state: DerivationState) -> Blame:
        asker = (torch.arange(state.rows) == QUESTION).repeat(len(state.positions), 1)
        return Blame(asker.long() - 1, asker)

    def repaired(self, state: DerivationState, action: Action, repair: Repair, policy: Any) -> Action:
        return repaired_moves(self.acceptable(state), action, repair, policy)

    def captions(self, state: DerivationState, episode: Episodes) -> Mapping[int, Caption]:
        position: Position = state.positions[0]
        example, given = position.example, len(position.example.values)
        names = [*map(str, example.ids), *(f"result {n}" for n in range(1, self.max_steps + 1))]
        made = {
            node: f"{self.functions[move.operation].name}({names[move.left]}, {names[move.right]})"
            for node, move in enumerate(position.moves, given)
        }
        values = (position.answer if value is None else value for value in position.values)
        return {
            node: Caption(names[node], made.get(node, ""), "" if value is None else str(value))
            for node, value in enumerate(values)
        }

    def variables(self) -> dict[str, Variable]:
        return next_step(self.labels, self.spec.operations[: len(self.functions)])

    def where_returns_matter(self) -> "DerivationEnv":
        """The examples of two steps or more. In the others, the episode is over before a return arrives."""
        limited = copy(self)
        limited._long_only, limited._examples = True, {}
        return limited

    def falsify(self, returns: Returns) -> Returns:
        return falsified(returns)

    def _training_ids(self, count: int, episodes: Episodes) -> Int64[Tensor, " batch"]:
        """In a new order each time round."""
        places = (divmod(index, count) for index in episodes.index.tolist())
        return torch.tensor([_order(count, episodes.seed, epoch)[at] for epoch, at in places])

    def _moves(self, state: DerivationState, action: Action) -> list[Move | None]:
        """What each episode's question commits. The other candidates' proposals have no effect."""
        columns = (column[:, QUESTION].tolist() for column in (action.operation, action.operands, action.commit))
        count, proposals = len(self.functions), zip(*columns, strict=True)
        return [Move(o % count, a, b, o >= count) if commit else None for o, (a, b), commit in proposals]

    def _verdict(self, position: Position, move: Move) -> Verdict:
        held = position.held
        admitted = move.left != move.right and move.left in held and move.right in held
        return Verdict.ADMITTED if admitted else Verdict.MISSING_OPERAND


def _is_number(value: Any) -> bool:
    return isinstance(value, Rational) or (isinstance(value, float) and math.isfinite(value))


@lru_cache(maxsize=8)
def _order(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed % 2**64, epoch]).permutation(count)
