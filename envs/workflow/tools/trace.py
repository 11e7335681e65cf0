"""What a run gives back: results, and what was done to get them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from typing import Any

from tensegra.errors import InputError, suggest
from tensegra.symbolic import Cause, Fault

_CAUSES_SHOWN = 6


class Outcome(StrEnum):
    """What an event did."""

    READ = "read"
    VALIDATED = "validated"
    REUSED = "reused"
    COMPUTED = "computed"
    FAILED = "failed"
    SKIPPED = "skipped"
    REFUSED = "refused"


class FailureKind(StrEnum):
    """Why a step has no value."""

    RAISED = "raised"
    WRONG_TYPE = "broke its annotation"
    UNSTORABLE = "gave a value that cannot be stored"
    FILE_CHANGED = "read a file that changed during the run"


class StepFailed(RuntimeError):
    """A failure, held by an event and raised by reading the missing result. `__cause__` is the original error."""

    def __init__(self, step: str, kind: FailureKind, detail: str) -> None:
        super().__init__(step, kind, detail)
        self.step, self.kind, self.detail = step, kind, detail

    def __str__(self) -> str:
        return f"{self.step} {self.kind}: {self.detail}"


class PolicyStalled(RuntimeError):
    """The policy did not finish the run. The work in `trace` is cached."""

    def __init__(self, message: str, trace: Sequence["Event"] = ()) -> None:
        super().__init__(message)
        self.trace = tuple(trace)


@dataclass(frozen=True)
class Event:
    """One thing that was done to the step or input `name`."""

    name: str
    outcome: Outcome
    seconds: float
    note: str = ""
    causes: tuple[Cause, ...] = ()
    """What was wrong with the step's own record."""
    guard: bool = False
    """The guard did this, in place of what the policy proposed or before it."""
    unchecked: tuple[str, ...] = ()
    """The trusted inputs that this reuse left unread."""
    failure: StepFailed | None = None


class Run:
    """One run of a `Pipeline`. `run[step]` is a result, and `print(run)` shows the trace."""

    def __init__(self, results: Mapping[str, Any], failures: Mapping[str, StepFailed], trace: Sequence[Event]) -> None:
        self.results = dict(results)
        """The value of each step that has one."""
        self.failures = dict(failures)
        """For each other step, its own failure or the one that it rests on."""
        self.trace = tuple(trace)
        self._causes = {event.name: event.causes for event in trace if event.outcome is not Outcome.VALIDATED}

    def __getitem__(self, step: str) -> Any:
        if self._known(step) in self.failures:
            raise self.failures[step]
        return self.results[step]

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def seconds(self) -> float:
        """The measured cost: all computing, checking and loading, without the policy's own time."""
        return sum(event.seconds for event in self.trace)

    @property
    def computed(self) -> list[str]:
        """The steps whose function ran and gave a value, in that order."""
        return list(dict.fromkeys(event.name for event in self.trace if event.outcome is Outcome.COMPUTED))

    @property
    def reused(self) -> list[str]:
        """The steps whose result came from the cache."""
        last = {event.name: event.outcome for event in self.trace}
        return [name for name, outcome in last.items() if outcome is Outcome.REUSED]

    def why(self, step: str) -> list[Cause]:
        """Why the step's record was stale, from the nearest cause to the changes behind it. Empty if it was not."""
        return list(_chain(self._causes[self._known(step)], self._causes))

    def __str__(self) -> str:
        width, lines, so_far = max(len(event.name) for event in self.trace), [], {}
        for event in self.trace:
            note = f"{'[guard] ' * event.guard}{event.note}"
            lines.append(f"{event.name:{width}}  {event.outcome:9} {event.seconds * 1e3:9.1f} ms  {note}".rstrip())
            if event.outcome is not Outcome.VALIDATED:
                so_far[event.name] = event.causes
                chain = [_sentence(cause) for cause in islice(_chain(event.causes, so_far), _CAUSES_SHOWN + 1)]
                chain[_CAUSES_SHOWN:] = ["..."] * (len(chain) > _CAUSES_SHOWN)
                lines += [f"{'':{width + 26}}<- {sentence}" for sentence in chain]
        return "\n".join([*lines, self._summary()])

    def __repr__(self) -> str:
        return f"<Run: {self._summary()}>"

    def _summary(self) -> str:
        counts = f"{len(self.computed)} computed, {len(self.reused)} reused, {len(self.failures)} without a value"
        return f"{counts}, in {self.seconds:.3f} s"

    def _known(self, step: str) -> str:
        if step not in self.results and step not in self.failures:
            raise InputError(f"there is no step {step!r}; {suggest(str(step), [*self.results, *self.failures])}")
        return step


def _chain(own: Sequence[Cause], causes: Mapping[str, Sequence[Cause]]) -> Iterator[Cause]:
    chain, seen = list(own), set()
    for cause in chain:
        yield cause
        if cause.fault is Fault.CHANGED_STEP and cause.source not in seen:
            seen.add(cause.source)
            chain += causes.get(str(cause.source), ())


def _sentence(cause: Cause) -> str:
    return str(cause) if cause.source else f"{cause.step}: {cause.detail}"
