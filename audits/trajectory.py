"""When does an episode first go wrong, and does it come right again? Nothing is intervened on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool
from torch import Tensor

from tensegra import InputError
from tensegra.analysis import Column, Figure, Interval, measure
from tensegra.rollout import Checkable, Env, Episodes, Microstep, Moment, Oracle
from tensegra.rollout.review import deviates
from tensegra.runs import Findings, Subject

from .effects import INTACT, EpisodeSums, compare

_FIGURES = {
    "error": Figure(Column(INTACT, "erred"), meaning="The share of episodes with a wrong state", better="lower"),
    "first_error": Figure(
        Column(INTACT, "first_error"),
        meaning="The index of the first wrong state, where the initial state is 0",
        better="higher",
    ),
    "persistence": Figure(
        Column(INTACT, "stayed_wrong", "from_wrong"), meaning="P(next state wrong | this one wrong)", better="lower"
    ),
    "recovery": Figure(
        Column(INTACT, "came_right", "from_wrong"), meaning="P(next state right | this one wrong)", better="higher"
    ),
    "reconvergence": Figure(
        Column(INTACT, "reconverged"), meaning="The share of all episodes that have an error and a right end"
    ),
}


@dataclass(frozen=True)
class TrajectoryAudit:
    """Measures when errors begin and whether they persist, by judging every state of each episode.

    A `Checkable` environment judges its own states. Elsewhere a state is wrong if the oracle would not have made the
    decision that led to it.

    In `program`, a state is wrong if a needed node's latest value is not its own. In `workflow`, it is wrong if a
    committed step lacks the value that its inputs now give, which a late change can cause. In both, to stall is an
    error. `reconvergence` is the share of all episodes that have an error and a right last state.
    """

    def population(self, subject: Subject) -> Env:
        if not isinstance(subject.env, Checkable | Oracle):
            raise InputError(f"{type(subject.env).__name__} has no oracle, and cannot tell a wrong state")
        return subject.env

    def run(self, subject: Subject) -> Findings:
        env, errors = subject.env, Errors(subject.episodes)

        def watch(step: Microstep) -> None:
            if step.moment.microstep == 0 and isinstance(env, Checkable):
                errors.begin(step.moment, env.wrong(step.moment.state))
            errors.follow(step.moment, _wrong(env, step))

        records = {INTACT: subject.play(watch=watch) | errors.columns()}
        figures = _FIGURES | compare(records)
        firsts = zip(
            subject.episodes.index.tolist(), records[INTACT]["first_error"].nan_to_num(-1).tolist(), strict=True
        )
        judged = "state" if isinstance(env, Checkable) else "decision"
        return Findings(
            records,
            figures,
            _verdict(measure(records, figures), judged),
            details={episode: {"first_error": int(first)} for episode, first in firsts if first >= 0},
            notes={"judged": judged},
        )


class Errors:
    """Counts over each episode's sequence of right and wrong states."""

    def __init__(self, episodes: Episodes) -> None:
        self.sums = EpisodeSums(episodes)
        self.wrong = torch.zeros(len(episodes), dtype=torch.bool)
        self.first = torch.full((len(episodes),), torch.nan, dtype=torch.double)

    def begin(self, moment: Moment, wrong: Bool[Tensor, " batch"]) -> None:
        """Judge the initial state, which is otherwise right."""
        rows = self.sums.rows(moment)
        self.wrong[rows], self.first[rows[wrong]] = wrong, 0

    def follow(self, moment: Moment, wrong: Bool[Tensor, " batch"]) -> None:
        """Judge the state after this microstep."""
        rows = self.sums.rows(moment)
        was = self.wrong[rows]
        self.sums.add(moment, from_wrong=was, stayed_wrong=was & wrong, came_right=was & ~wrong)
        self.first[rows[wrong & moment.live & self.first[rows].isnan()]] = moment.microstep + 1
        self.wrong[rows] = wrong.where(moment.live, was)

    def columns(self) -> dict[str, Tensor]:
        erred = ~self.first.isnan()
        ends = {"erred": erred.double(), "first_error": self.first, "reconverged": (erred & ~self.wrong).double()}
        return ends | self.sums.columns


def _wrong(env: Env, step: Microstep) -> Bool[Tensor, " batch"]:
    """An episode's last state is judged by its `success`: to stall is an error, and a slip may not reach the answer."""
    if isinstance(env, Checkable):
        state, ended = step.transition.state, step.ended
        success = env.metrics(state).get("success") if ended.any() else None
        return env.wrong(state) if success is None else torch.where(ended, success < 1, env.wrong(state))
    assert isinstance(env, Oracle)
    mistakes = deviates(env.labels(step.moment.state), replace(step.action, stop=None))
    return (mistakes if step.moment.present is None else mistakes & step.moment.present).any(1)


def _verdict(metrics: Mapping[str, Interval | None], judged: str) -> str:
    error, first, recovery, back = (metrics[name] for name in ("error", "first_error", "recovery", "reconvergence"))
    if error is None or first is None or back is None:
        return f"No episode has a wrong {judged} (n = {error.n if error else 0:,})."
    onset = (
        f"{error.mean:.1%} of episodes have a wrong {judged} (n = {error.n:,}), "
        f"the first after {first.mean:.3g} microsteps on average (n = {first.n:,})"
    )
    if recovery is None:
        return f"{onset}, and always at the very end."
    after = f"{recovery.mean:.1%} of wrong {judged}s are followed by a right one (n = {recovery.n:,})"
    return f"{onset}; {after}, and {back.mean:.1%} of all episodes have an error yet a right last {judged}."
