"""What decisions are judged by: the environment's own oracle or, in a problem, a derivation of the answers."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from tensegra.agents import OracleAgent
from tensegra.batches import take
from tensegra.problems import ProblemEnv
from tensegra.problems.review import ProblemReviewer
from tensegra.problems.state import ProblemState
from tensegra.rollout import Env, Labels, Microstep, Oracle, Split, evaluate
from tensegra.runs import Subject
from tensegra.training.answers.nearest import nearest
from tensegra.training.answers.rules import Ruled, RuledState, Rules
from tensegra.training.answers.search import WORK, search
from tensegra.training.answers.trials import Trials

from .playing import play

_EXAMPLES = 1024


def has_reference(env: Env) -> bool:
    return not env.reads_out if isinstance(env, ProblemEnv) else isinstance(env, Oracle)


def reference(failed: Subject, effort: float) -> tuple[Oracle, dict[str, Any]]:
    """The judge of these failed episodes, and notes on the search if there was one."""
    env = failed.env
    if not isinstance(env, ProblemEnv):
        return cast(Oracle, env), {}
    if isinstance(env, Oracle):
        return _reviewer(failed, env, env.labels, lambda state: state)[0], {}

    # A checkpoint's training file is not read again unless it is asked for.
    split = Split.TRAIN if len(env.problem.examples(Split.TRAIN)) else failed.episodes.split
    trials, found = _searched(env, split, effort)
    reviewer, solved = _ruled(failed, nearest(trials, found, _agreement(failed)))
    if solved < len(failed.episodes):  # The agent's rules may serve on small examples only.
        reviewer, solved = max((reviewer, solved), _ruled(failed, found), key=lambda pair: pair[1])
    return reviewer, {"search": {"split": str(split), "examples": len(trials), "derived": solved}}


@lru_cache(maxsize=1)
def _searched(env: ProblemEnv, split: Split, effort: float) -> tuple[Trials, Rules]:
    """It does not depend on the agent, so audits of several in one environment search once."""
    trials = Trials(env, 0, _EXAMPLES, split)
    return trials, search(trials, np.random.default_rng(0), effort * WORK).rules


def _agreement(subject: Subject) -> NDArray[np.int64]:
    env = cast(ProblemEnv, subject.env)
    counts = np.zeros((len(env.menu.symbols), len(env.menu.moves), len(env.menu.timings)), dtype=np.int64)

    def watch(step: Microstep) -> None:
        state, move = step.moment.state, step.action.operation.numpy()
        at = ((move == state.offers.move) & state.store.present & step.moment.live.numpy()[:, None]).nonzero()
        sign = np.where(step.action.commit.numpy()[at], 1, -1)
        np.add.at(counts, (env.moves.menu_symbols(state.store)[at], move[at]), sign[:, None] * state.offers.shows[at])

    for batch in subject.batches():
        play(batch, watch=watch)
    return counts


def _ruled(subject: Subject, rules: Rules) -> tuple[ProblemReviewer, int]:
    ruled = Ruled(subject.env, rules)

    def labels(state: ProblemState) -> Labels:
        """Every node counts as demanded. One that the answer does not need is never blamed."""
        return ruled.labels(RuledState(state, np.zeros_like(state.clock), np.ones_like(state.store.present)))

    return _reviewer(subject, ruled, labels, lambda state: state.inner)


def _reviewer(
    subject: Subject, oracle: Any, labels: Callable[[ProblemState], Labels], inner: Callable[[Any], ProblemState]
) -> tuple[ProblemReviewer, int]:
    """Have the oracle play the episodes. Also gives how many it gets right."""
    reviewer = ProblemReviewer(cast(ProblemEnv, subject.env), labels)

    def watch(step: Microstep) -> None:
        if step.ended.any():
            reviewer.remember(take(inner(step.transition.state), step.ended.nonzero()[:, 0]))

    played = [evaluate(oracle, OracleAgent(oracle), batch.episodes, watch=watch) for batch in subject.batches()]
    return reviewer, int(torch.cat([metrics["success"] for metrics in played]).sum())
