"""The program environment: it owns the store and the executor, and shows the agent tokens, verdicts and returns."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from random import Random
from typing import ClassVar

import numpy as np
import torch
from jaxtyping import Bool
from numpy.typing import NDArray
from torch import Tensor

from tensegra.rollout import (
    Action,
    Caption,
    Directions,
    Episodes,
    Labels,
    MetricKinds,
    Observation,
    Returns,
    Spec,
    Split,
    Transition,
    Twins,
    Variable,
)
from tensegra.rollout.review import Blame, Review
from tensegra.rollout.rules import Menu, Situation
from tensegra.symbolic import Executor, Proposals, Status, Verdict

from . import encoding
from .config import ProgramConfig
from .display import captions
from .generator import generate, twin
from .language import ANSWER, OPERATIONS, Program, Symbol, Value, same
from .layout import KEY_WIDTH, RELATIONS, lay_out
from .oracle import HINTS, label
from .review import blame, review, wrong_values
from .rules import rules
from .state import Counts, Ending, Limits, ProgramState, ProgramStats, Reference
from .variables import VARIABLES

_ANSWER = OPERATIONS.index(ANSWER)


def _token_features() -> NDArray[np.float32]:
    """By the symbol, or past those by the code of a literal's value; then by the status, and by whether it waits."""
    shown = np.arange(len(Symbol) + len(encoding.TABLE))
    symbol, code = np.where(shown < len(Symbol), shown, Symbol.LITERAL), (shown - len(Symbol)).clip(min=0)
    shown, status, waits = np.indices((len(shown), len(Status), 2)).reshape(3, -1)
    parts = np.eye(len(Symbol))[symbol[shown]], np.eye(len(Status))[status], waits, encoding.TABLE[code[shown]]
    return np.column_stack(parts).astype(np.float32)


_FEATURES = _token_features()


class ProgramEnv:
    """An environment in which the agent executes a program by committing operations to the executor.

    Each episode generates a program under `config`, and is scored against its true result. If `programs` are given,
    the episodes play those in turn. Only the agent then evaluates them, so there is no `success` metric.

    The agent sees each token's symbol and key, a literal's value, the graph, whether each record is absent, pending or
    available, and the last verdicts and returns. A value is shown as its type, truth, sign and rough size, and exactly
    if it is an integer from -16 to 16. The agent points at the result by committing `answer` on it. Some unused
    statements are ill-typed, so that the head that judges types meets misfits.

    An episode has `(2 + latency) × operations + 16` microsteps and `4 × operations + 16` commits. It also ends when
    nothing has happened for 8 microsteps more than the program's depth.

    Beside `success`, `exact` also needs every needed operation that was committed to be right. `executed` is the fewest
    commits that give the result, and `commit_ratio` the commits over that. `commits`, `rejected` and `executor_calls`
    count the proposals admitted, refused, and both. With a `delay`, `recall` says that the read-out was right.
    """

    return_names = encoding.NAMES
    feature_names = (*(kind.name.lower() for kind in (*Symbol, *Status)), "waits", *return_names)
    spec = Spec(
        features=len(feature_names),
        operations=tuple(operation.name for operation in OPERATIONS),
        arities=tuple(len(operation.inputs) for operation in OPERATIONS),
        relations=RELATIONS,
        key_width=KEY_WIDTH,
        return_width=encoding.WIDTH,
        reports=2 * encoding.SMALL + 1,
        hints=HINTS,
        gated=True,
        stoppable=True,
    )
    ragged = True
    metric_directions: ClassVar[Directions] = {
        "exact": "higher",
        "recall": "higher",
        "commits": "lower",
        "rejected": "lower",
        "executor_calls": "lower",
        "commit_ratio": "lower",
    }
    metric_kinds = MetricKinds(rates=("exact", "recall"), headlines=("exact", "recall"), compute=("executor_calls",))

    def __init__(self, config: ProgramConfig | None = None, *, programs: Sequence[Program] = ()) -> None:
        self.config, self.programs = config or ProgramConfig(), programs
        self.executor = Executor(OPERATIONS)
        self._for_trials = False
        # A few thousand rows at a time stay in the CPU's cache.
        self.batch_size = max(1, 1024 // (self.config.executed or self.config.operations[1]))

    def reset(self, episodes: Episodes) -> ProgramState:
        return self._begin(self._draw(episodes), episodes)

    def example_ids(self, episodes: Episodes) -> Tensor | None:
        """A given program is one example, however often it is listed or played."""
        if not self.programs:
            return None
        first: dict[str, int] = {}
        ids = [first.setdefault(repr(program), place) for place, program in enumerate(self.programs)]  # True == 1
        return torch.tensor(ids)[episodes.index % len(ids)]

    def _draw(self, episodes: Episodes) -> list[Program]:
        if self.programs:
            return [self.programs[index % len(self.programs)] for index in episodes.index.tolist()]
        seeds = zip(episodes.index.tolist(), episodes.seeds("program"), strict=True)
        return [self._generate(episodes.split, index, seed) for index, seed in seeds]

    def _generate(self, split: Split, index: int, seed: int) -> Program:
        return generate(self.config.at(split, index), Random(seed))

    def _begin(self, programs: Sequence[Program], episodes: Episodes) -> ProgramState:
        # Times are drawn after the keys, so they are the same only if those are drawn too.
        key_width = 0 if self._for_trials and not self.config.timed else KEY_WIDTH
        tokens, layout = lay_out(programs, episodes, self.config, key_width)
        shape, zeros = tokens.symbol.shape, torch.zeros(len(programs), dtype=torch.long)
        state = ProgramState(
            tokens=tokens,
            layout=layout,
            limits=self._limits(programs),
            reference=None if self.programs else Reference.of(programs, layout),
            store=self.executor.new_store(*shape),
            code=np.zeros(shape, dtype=np.int16),
            provisional=layout.arrival > 0,
            withheld=layout.delay > 0,
            verdicts=torch.zeros(shape, dtype=torch.long),
            answer=zeros - 1,
            answer_is_right=zeros.bool(),
            needs=torch.zeros(layout.operands.shape, dtype=torch.bool),
            stats=ProgramStats(zeros, zeros, zeros, zeros, zeros.bool()),
            ending=zeros,
        )
        return self._reveal(state, tokens.present & (tokens.symbol == Symbol.LITERAL))

    def observe(self, state: ProgramState) -> Observation:
        tokens, store, symbol = state.tokens, state.store, state.tokens.symbol.numpy().astype(np.int16)
        computed, status = store.operation >= 0, np.add(store.latest >= 0, store.available(), dtype=np.int16)
        written = (state.code + len(Symbol)) * ((symbol == int(Symbol.LITERAL)) & ~computed)
        kind = 2 * ((symbol + written) * len(Status) + status)
        if self.config.timed:
            kind += state.provisional.numpy() | (symbol == int(Symbol.RESULT)) & state.withheld.numpy()[:, None]
        features, arrived = _FEATURES.take(kind, 0), computed & (store.returns_at == store.clock.numpy()[:, None])
        returned, back = np.zeros((*symbol.shape, encoding.WIDTH), np.float32), np.flatnonzero(arrived)
        returned.reshape(-1, encoding.WIDTH)[back] = encoding.TABLE.take(state.code.take(back), 0)
        returns = Returns(torch.from_numpy(arrived), torch.from_numpy(returned))
        return Observation(
            torch.from_numpy(features), tokens.present, tokens.keys, tokens.graph, state.verdicts, returns
        )

    def step(self, state: ProgramState, action: Action) -> Transition:
        commit, batch = action.commit.numpy() & state.tokens.present.numpy(), len(state.ending)
        row, token = _places(commit)
        answers, latency = action.operation.numpy()[row, token] == _ANSWER, None
        if self.config.timed:
            latency = state.layout.latency.where(action.operation != _ANSWER, 1)
        proposals = Proposals(action.operation, action.operands, torch.from_numpy(commit), action.versions)
        store, verdicts = self.executor.commit(state.store, proposals, latency)
        admitted = verdicts.numpy()[row, token] == int(Verdict.ADMITTED)
        commits, rejected = (np.bincount(row[kind], minlength=batch) for kind in (admitted & ~answers, ~admitted))
        row, token, answers = row[admitted], token[admitted], answers[admitted]
        needs = state.needs if self._for_trials else state.demand.needs
        after = replace(state, store=store, verdicts=verdicts, needs=needs)
        values = store.held(row, token)
        after = _pointed(_encoded(after, row, token, values), row[answers], token[answers])
        differs = [] if state.reference is None else state.reference.differs(row, token, values)
        if self.config.frames > 1:
            after = replace(after, provisional=state.layout.arrival > store.clock[:, None])
            after = self._reveal(after, state.provisional & ~after.provisional)
        if self.config.delay is not None:
            after = self._score_recall(state, after, action)

        busy = (commits > 0) | (after.answer.numpy() >= 0)
        if self.config.timed:
            busy |= ((state.store.latest >= 0) & ~state.arrived).any(1)
        stats = after.stats.after(commits, rejected, np.bincount(row[differs], minlength=batch), busy)
        ending = _ending(after, stats, action.stop)
        after = replace(after, stats=stats, ending=torch.from_numpy(ending))
        cost = self.config.commit_price * torch.from_numpy(commits + rejected) + self.config.microstep_price
        won = after.correct if self.config.delay is None else after.correct & stats.recalled
        terminated, truncated = (ending == Ending.ANSWERED) | (ending == Ending.NO_ANSWER), ending >= Ending.STALLED
        return Transition(after, won.float() - cost, torch.from_numpy(terminated), torch.from_numpy(truncated))

    def metrics(self, state: ProgramState) -> dict[str, Tensor]:
        """`exact` is stricter than `success`: a wrong step can be hidden by a later `min`, or a boolean guessed."""
        stats = state.stats
        commits, rejected = stats.commits.numpy(), stats.rejected.numpy()
        figures = {"commits": commits, "rejected": rejected, "executor_calls": commits + rejected}
        if state.reference is not None:
            success, fewest = state.correct.numpy(), state.reference.fewest.numpy()
            figures |= {"success": success, "exact": success & (stats.wrong.numpy() == 0), "executed": fewest}
            # Only a solved episode has made all the commits that it needs; a failed one would flatter the ratio.
            ratio = np.divide(commits, np.maximum(fewest, 1), dtype=np.float32)
            figures["commit_ratio"] = np.where(success & (fewest > 0), ratio, np.float32(np.nan))
        figures |= {} if self.config.delay is None else {"recall": stats.recalled.numpy()}
        return {name: torch.from_numpy(figure) for name, figure in figures.items()}

    def labels(self, state: ProgramState) -> Labels:
        return label(state, self.executor, recall=self.config.delay is not None)

    @property
    def menu(self) -> Menu:
        return rules().menu

    def situation(self, state: ProgramState) -> Situation:
        return rules().situation(state)

    def follow(self, state: ProgramState, move: Counts, timing: Counts, due: NDArray[np.bool_]) -> Labels:
        return rules().follow(state, move, due)

    def for_trials(self) -> "ProgramEnv":
        """It keeps the programs that it has drawn, and has no keys and no wave of demand."""
        env = copy(self)
        env._for_trials, env._generate = True, cache(self._generate)  # type: ignore[method-assign]
        return env

    def patience(self, state: ProgramState) -> Counts:
        idle, limits = state.stats.idle.numpy(), state.limits
        left = np.minimum(limits.idle.numpy() + 1 - idle, limits.microsteps.numpy() - state.store.clock.numpy())
        return np.where((idle > 0) & (state.ending.numpy() == 0) & (self.config.delay is None), left, 0)

    def review(self, state: ProgramState, action: Action) -> Review:
        return review(state, action, self.labels(state))

    def blame(self, state: ProgramState) -> Blame:
        return blame(state)

    def captions(self, state: ProgramState, episode: Episodes) -> dict[int, Caption]:
        return captions(state)

    def where_returns_matter(self) -> "ProgramEnv":
        # With a delay, every episode asks for a return.
        return ProgramEnv(replace(self.config, conditional=self.config.delay is None))

    def falsify(self, returns: Returns) -> Returns:
        return replace(returns, content=encoding.falsify(returns.content))

    def wrong(self, state: ProgramState) -> Bool[Tensor, " batch"]:
        return wrong_values(state)

    def variables(self) -> dict[str, Variable]:
        return VARIABLES

    def twins(self) -> Twins:
        """Pair each program with one that differs in a literal, so that a computed condition goes the other way."""
        env = self if self.programs else self.where_returns_matter()

        def source(episodes: Episodes) -> ProgramState:
            seeded = zip(env._draw(episodes), episodes.seeds("program/twin"), strict=True)
            return env._begin([twin(program, Random(seed)) for program, seed in seeded], episodes)

        return Twins(env, source)

    def _limits(self, programs: Sequence[Program]) -> Limits:
        config = self.config
        operations, depth = torch.tensor([(program.operations, program.depth) for program in programs]).unbind(1)
        delay = config.delay[1] if config.delay else 0
        # Enough to do one thing at a time: for each operation, to pass demand on, to choose a branch and to wait.
        microsteps = (2 + config.latency[1]) * operations + config.frames + delay + 16
        if config.max_steps is not None:
            microsteps = torch.full_like(microsteps, config.max_steps)
        return Limits(microsteps, commits=4 * operations + 16, idle=depth + delay + 8)

    def _reveal(self, state: ProgramState, literals: Bool[Tensor, "batch token"]) -> ProgramState:
        """Put these literals in the store; those still provisional, with a wrong value."""
        row, token = _places(literals.numpy())
        values = state.layout.literals[row, token].tolist()
        for index in state.provisional.numpy()[row, token].nonzero()[0]:
            value = values[index]
            values[index] = not value if isinstance(value, bool) else 7 - 2 * value + (3 * value == 7)
        state = replace(state, store=self.executor.define_at(state.store, row, token, values))
        return _encoded(state, row, token, values)

    @staticmethod
    def _score_recall(before: ProgramState, after: ProgramState, action: Action) -> ProgramState:
        """Score the read-out at the one microstep that is `delay` after the root's return."""
        layout, root = before.layout, before.layout.root[:, None]

        def overdue(state: ProgramState) -> Tensor:
            returns_at = torch.from_numpy(state.store.returns_at * (state.store.latest >= 0)).gather(1, root)[:, 0]
            return torch.where(returns_at > 0, state.store.clock - returns_at - layout.delay, -1)

        recalled = before.stats.recalled
        if action.report is not None and before.reference is not None:
            expected = torch.tensor([encoding.small_class(value) for value in before.reference.answer])
            recalled = torch.where(overdue(before) == 0, action.report.gather(1, root)[:, 0] == expected, recalled)
        return replace(after, withheld=overdue(after) < 0, stats=replace(after.stats, recalled=recalled))


def _places(mask: NDArray[np.bool_]) -> tuple[Counts, Counts]:
    """As `mask.nonzero()`, which is several times slower on two axes."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def _encoded(state: ProgramState, row: Counts, token: Counts, values: Sequence[Value]) -> ProgramState:
    """With the features of the values that these tokens have just been given."""
    if not values:
        return state
    code = state.code.copy()
    code[row, token] = encoding.codes(values)
    return replace(state, code=code)


def _pointed(state: ProgramState, row: Counts, token: Counts) -> ProgramState:
    """With the newest record that these tokens have written as the answer."""
    if not len(row):
        return state
    answer, right = state.answer.numpy().copy(), state.answer_is_right.numpy().copy()
    np.maximum.at(answer, row, state.store.latest[row, token])
    if state.reference is not None:
        pointed = zip(state.store.values[row], answer[row].tolist(), state.reference.answer[row], strict=True)
        right[row] = [same(values[record], result) for values, record, result in pointed]
    return replace(state, answer=torch.from_numpy(answer), answer_is_right=torch.from_numpy(right))


def _ending(state: ProgramState, stats: ProgramStats, stop: Bool[Tensor, " batch"] | None) -> NDArray[np.int64]:
    ending, limits = np.zeros(len(state.ending), dtype=np.int64), state.limits
    ending[state.store.clock.numpy() >= limits.microsteps.numpy()] = Ending.OUT_OF_MICROSTEPS
    ending[stats.commits.numpy() > limits.commits.numpy()] = Ending.OUT_OF_COMMITS
    ending[stats.idle.numpy() > limits.idle.numpy()] = Ending.STALLED
    if stop is not None:
        ending[stop.numpy()] = Ending.NO_ANSWER
        ending[stop.numpy() & (state.answer.numpy() >= 0)] = Ending.ANSWERED
    return ending
