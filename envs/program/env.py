"""The program environment: it owns the store and the executor, and shows the agent tokens, verdicts and returns."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

import numpy as np
import torch
from jaxtyping import Bool, Int64
from torch import Tensor

from tensegra.rollout import Action, Caption, Episodes, Labels, Observation, Returns, Spec, Transition, Twins
from tensegra.rollout.review import Blame, Review
from tensegra.symbolic import Executor, Status, Verdict

from . import encoding, scoring
from .captions import captions
from .config import ProgramConfig
from .generator import generate
from .language import ANSWER, OPERATIONS, Program, Symbol, same
from .layout import KEY_WIDTH, RELATIONS, lay_out
from .oracle import HINTS, Demand, label
from .review import blame, review
from .state import Ending, Limits, ProgramState, Tally
from .variants import twin, wrong_values

_ANSWER = OPERATIONS.index(ANSWER)
# One row for each pair of a symbol and a status.
_KINDS = torch.cat(
    [torch.eye(len(Symbol)).repeat_interleave(len(Status), 0), torch.eye(len(Status)).repeat(len(Symbol), 1)], 1
)


class ProgramEnv:
    """Generated programs, scored; or the given `programs` in turn, which nothing but the agent evaluates."""

    spec = Spec(
        features=len(Symbol) + len(Status) + 1 + encoding.WIDTH,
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

    def __init__(self, config: ProgramConfig | None = None, *, programs: Sequence[Program] = ()) -> None:
        self.config, self.programs = config or ProgramConfig(), programs
        self.executor = Executor(OPERATIONS)
        # A few thousand rows at a time stay in the CPU's cache.
        self.batch_size = max(1, 1024 // (self.config.executed or self.config.operations[1]))

    def reset(self, episodes: Episodes) -> ProgramState:
        return self._begin(self._draw(episodes), episodes)

    def _draw(self, episodes: Episodes) -> list[Program]:
        if self.programs:
            return [self.programs[index % len(self.programs)] for index in episodes.index.tolist()]
        seeds = zip(episodes.index.tolist(), episodes.seeds("program"), strict=True)
        return [generate(self.config.at(episodes.split, index), Random(seed)) for index, seed in seeds]

    def _begin(self, programs: Sequence[Program], episodes: Episodes) -> ProgramState:
        tokens, layout = lay_out(programs, episodes, self.config)
        shape, zeros = tokens.symbol.shape, torch.zeros(len(programs), dtype=torch.long)
        state = ProgramState(
            tokens=tokens,
            layout=layout,
            limits=self._limits(programs),
            reference=None if self.programs else scoring.reference(programs, layout),
            store=self.executor.new_store(*shape),
            content=torch.zeros(*shape, encoding.WIDTH),
            provisional=layout.arrival > 0,
            withheld=layout.delay > 0,
            verdicts=torch.zeros(shape, dtype=torch.long),
            answer=zeros - 1,
            needs=torch.zeros(layout.operands.shape, dtype=torch.bool),
            tally=Tally(zeros, zeros, zeros, zeros, zeros.bool()),
            ending=zeros,
        )
        return self._reveal(state, tokens.present & (tokens.symbol == Symbol.LITERAL))

    def observe(self, state: ProgramState) -> Observation:
        tokens, store = state.tokens, state.store
        literal = tokens.symbol == Symbol.LITERAL
        computed = (store.latest >= 0) & (store.column(store.records.operation) >= 0)
        arrived = computed & (store.column(store.records.returns_at) == store.clock[:, None])
        waiting = state.provisional | (tokens.symbol == Symbol.RESULT) & state.withheld[:, None]
        kind = torch.embedding(_KINDS, tokens.symbol * len(Status) + store.status())
        features = torch.cat([kind, waiting[..., None], state.content * (literal & ~computed)[..., None]], -1)
        returns = Returns(arrived, state.content * arrived[..., None])
        return Observation(features, tokens.present, tokens.keys, tokens.graph, state.verdicts, returns)

    def step(self, state: ProgramState, action: Action) -> Transition:
        action = replace(action, commit=action.commit & state.tokens.present)
        answers = action.operation == _ANSWER
        store, verdicts = self.executor.commit(state.store, action, state.layout.latency.masked_fill(answers, 1))
        admitted = verdicts == Verdict.ADMITTED
        commits, rejected = (admitted & ~answers).sum(1), (action.commit & ~admitted).sum(1)
        after = replace(
            state,
            store=store,
            verdicts=verdicts,
            needs=Demand(state).needs,
            answer=torch.maximum(state.answer, store.latest.masked_fill(~(admitted & answers), -1).amax(1)),
        )
        after, wrong = self._take_in(after, admitted)
        if self.config.frames > 1:
            after = replace(after, provisional=state.layout.arrival > store.clock[:, None])
            after = self._reveal(after, state.provisional & ~after.provisional)
        if self.config.delay is not None:
            after = self._ask(state, after, action)

        busy = (admitted | state.provisional | (state.store.status() == Status.PENDING)).any(1) | (after.answer >= 0)
        tally = after.tally
        idle = (tally.idle + 1) * ~busy
        tally = Tally(tally.commits + commits, tally.rejected + rejected, tally.wrong + wrong, idle, tally.recalled)
        after = replace(after, tally=tally)
        after = replace(after, ending=_ending(after, action.stop))
        cost = self.config.commit_price * (commits + rejected) + self.config.microstep_price
        terminated = (after.ending == Ending.ANSWERED) | (after.ending == Ending.NO_ANSWER)
        won = scoring.correct(after) & (after.tally.recalled | (self.config.delay is None))
        return Transition(after, won.float() - cost, terminated, after.ending >= Ending.STALLED)

    def metrics(self, state: ProgramState) -> dict[str, Tensor]:
        return scoring.metrics(state, recall=self.config.delay is not None)

    def labels(self, state: ProgramState) -> Labels:
        return label(state, self.executor, recall=self.config.delay is not None)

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

    def twins(self) -> Twins:
        """One literal differs, so that a computed condition goes the other way."""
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
        values, places = {}, literals.nonzero().tolist()
        for (row, token), provisional in zip(places, state.provisional[literals].tolist(), strict=True):
            value = state.layout.literals[row, token]
            if provisional:
                value = not value if isinstance(value, bool) else 7 - 2 * value + (3 * value == 7)
            values[row, token] = value
        return self._take_in(replace(state, store=self.executor.define(state.store, values)), literals)[0]

    @staticmethod
    def _take_in(
        state: ProgramState, written: Bool[Tensor, "batch token"]
    ) -> tuple[ProgramState, Int64[Tensor, " batch"]]:
        """Encode the values just written, and count those that differ from the reference."""
        row, token = written.nonzero().unbind(1)
        if not len(row):
            return state, torch.zeros_like(state.answer)
        values = state.store.values[row.numpy(), state.store.latest[row, token].numpy()]
        content = state.content.index_put((row, token), torch.tensor([encoding.encode(value) for value in values]))
        expected = values if state.reference is None else state.reference.values[row.numpy(), token.numpy()]
        differs = [right is not None and not same(given, right) for given, right in zip(values, expected, strict=True)]
        wrong = np.bincount(row.numpy()[differs], minlength=len(written))
        return replace(state, content=content), torch.from_numpy(wrong)

    @staticmethod
    def _ask(before: ProgramState, after: ProgramState, action: Action) -> ProgramState:
        """Score the read-out at the one microstep that is `delay` after the root's return."""
        layout, root = before.layout, before.layout.root[:, None]

        def overdue(state: ProgramState) -> Tensor:
            returns_at = state.store.column(state.store.records.returns_at).gather(1, root)[:, 0]
            return torch.where(returns_at > 0, state.store.clock - returns_at - layout.delay, -1)

        recalled = before.tally.recalled
        if action.report is not None and before.reference is not None:
            expected = torch.tensor([encoding.small_class(value) for value in before.reference.answer])
            recalled = torch.where(overdue(before) == 0, action.report.gather(1, root)[:, 0] == expected, recalled)
        return replace(after, withheld=overdue(after) < 0, tally=replace(after.tally, recalled=recalled))


def _ending(state: ProgramState, stop: Bool[Tensor, " batch"] | None) -> Int64[Tensor, " batch"]:
    ending = torch.zeros_like(state.ending)
    ending.masked_fill_(state.store.clock >= state.limits.microsteps, Ending.OUT_OF_MICROSTEPS)
    ending.masked_fill_(state.tally.commits > state.limits.commits, Ending.OUT_OF_COMMITS)
    ending.masked_fill_(state.tally.idle > state.limits.idle, Ending.STALLED)
    if stop is not None:
        ending = torch.where(stop, torch.where(state.answer >= 0, int(Ending.ANSWERED), int(Ending.NO_ANSWER)), ending)
    return ending
