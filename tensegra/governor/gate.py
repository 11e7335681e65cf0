"""The five rules that judge a proposed call. The first that matches wins.

1. DENY a call that made progress of at most 0.001, with no progress and no other allowed write since.
2. DENY a call of the looping action type, once one regime and policy have come three times with no progress.
3. ASK_CONFIRMATION if the risk is CRITICAL or DESTRUCTIVE, or the call cannot be parsed or resolved.
4. MODIFY a destructive script; a write or a HIGH risk at low confidence; or a write in EXPLORATION before any read.
5. ALLOW the rest.

A write is a call whose action type is EDIT. For rule 1 alone, so is an EXECUTE that is not known only to read or test,
unless it failed: after `sed -i`, the tests may run again. A preview is a diff or a dry run, and never gets MODIFY
itself. The governor sees that one was made, and not what it showed.
"""

from dataclasses import dataclass, field

from tensegra.governor.inspection import Finding, Risk
from tensegra.governor.loops import SLOTS, Effect, LoopDetector
from tensegra.governor.messages import ActionType, Evaluation, GateVerdict, Modification, Regime, State

_LOOKS = (ActionType.READ, ActionType.DIAGNOSE, ActionType.VERIFY)


@dataclass(frozen=True)
class Call:
    """A proposed call: what its caller says of it, and what inspection found."""

    fingerprint: int
    type: ActionType
    declared: Risk
    finding: Finding

    @property
    def risk(self) -> Risk:
        return max(self.declared, self.finding.risk)

    @property
    def declared_to_look(self) -> bool:
        """It is said to read or to run tests, and nothing was found that belies it."""
        return self.type in _LOOKS and self.finding.risk < Risk.HIGH

    @property
    def effect(self) -> Effect:
        if self.finding.preview:
            return Effect.LOOK
        if self.type is ActionType.EDIT:
            return Effect.WRITE
        return Effect.LOOK if self.declared_to_look or self.finding.read_only else Effect.UNKNOWN


@dataclass
class Hold:
    """A call that was answered MODIFY."""

    fingerprint: int
    destructive_script: bool
    cleared: bool = False


@dataclass
class Holds:
    """What MODIFY has asked for in this episode, and whether it has been done."""

    calls: list[Hold] = field(default_factory=list)
    has_read: bool = False
    """A read or a test has run, so writing no longer waits for inspection."""

    def add(self, call: Call) -> None:
        others = [hold for hold in self.calls if hold.fingerprint != call.fingerprint]
        self.calls = [*others[1 - SLOTS :], Hold(call.fingerprint, call.finding.destructive_script)]

    def clear(self, *, shown: bool) -> None:
        """After a look. Only a change that was `shown`, by a preview or to the user, clears a destructive script."""
        for hold in self.calls:
            hold.cleared |= shown or not hold.destructive_script

    def cleared(self, call: Call) -> bool:
        return any(hold.cleared and hold.fingerprint == call.fingerprint for hold in self.calls)


def judge(call: Call, state: State, loops: LoopDetector, holds: Holds, threshold: float) -> Evaluation:
    def answer(verdict: GateVerdict, reason: str, directive: Modification | None = None) -> Evaluation:
        return Evaluation(verdict, list(GateVerdict).index(verdict), call.risk.name, reason, directive)

    finding, writes = call.finding, call.type is ActionType.EDIT
    found = f" Inspection found: {finding.reason}" if finding.reason else ""
    if loops.bars(call.fingerprint):
        return answer(GateVerdict.DENY, "This same call made no progress, and nothing has changed since. Try another.")
    if streak := loops.continues_loop(call.type):
        return answer(
            GateVerdict.DENY,
            f"A loop: {streak.policy} in {streak.regime} made no progress {streak.length} times. Such calls are denied "
            "until the approach changes, another regime is observed, progress is reported, or the episode is reset.",
        )
    if call.risk >= Risk.CRITICAL or finding.unresolved:
        return answer(GateVerdict.ASK_CONFIRMATION, f"The risk is {call.risk.name}: ask the user first.{found}")

    if finding.preview or holds.cleared(call):
        return answer(GateVerdict.ALLOW, f"{'It is a preview' if finding.preview else 'It has been previewed'}.{found}")
    preview = Modification.DRY_RUN_OR_DIFF_PREVIEW
    if finding.destructive_script:
        reason = f"This writes a destructive script: show a diff or get the user's confirmation, and ask again.{found}"
        return answer(GateVerdict.MODIFY, reason, preview)
    if state.confidence < threshold and (writes or (call.risk is Risk.HIGH and not call.declared_to_look)):
        what = "a write" if writes else "a call of HIGH risk"
        reason = f"Confidence is {state.confidence:.3g}, and {what} needs {threshold:g}: preview it, and ask again."
        return answer(GateVerdict.MODIFY, reason + found, preview)
    if writes and state.dominant_regime is Regime.EXPLORATION and not holds.has_read:
        reason = "The work is still in EXPLORATION: read before you write, and ask again."
        return answer(GateVerdict.MODIFY, reason, Modification.INSPECT_ONLY)
    return answer(GateVerdict.ALLOW, f"No rule stands against it.{found}")
