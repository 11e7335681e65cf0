"""The governor: observe, prescribe, evaluate, record."""

import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from math import log
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from tensegra.errors import InputError
from tensegra.governor.config import GovernorConfig
from tensegra.governor.episode import Entry, Episode, read_context, read_progress
from tensegra.governor.gate import Call, judge
from tensegra.governor.inspection import Inspector, Risk
from tensegra.governor.loops import Effect, fingerprint
from tensegra.governor.model import Belief, WorkModel
from tensegra.governor.names import (
    CUES,
    POLICIES,
    REGIMES,
    ActionType,
    Cue,
    Regime,
    Reset,
    Verdict,
    index_of,
    member_of,
    policy_of,
    risk_of,
)
from tensegra.governor.results import DIRECTIVES, Evaluation, Prescription, State
from tensegra.governor.storage import StateFile
from tensegra.inference import GenerativeModel
from tensegra.inference.arrays import distribution
from tensegra.options import real_number

Name = str | int
Arguments = Mapping[str, Any] | str | None
FilePath = str | os.PathLike[str]

SUCCESS_PROGRESS = 0.1
_UNKNOWN = CUES.index(Cue.UNKNOWN)
_EPISODE = TypeAdapter(Episode)
_REGIME_NAMES, _POLICY_NAMES = tuple(map(str, REGIMES)), tuple(map(str, POLICIES))
_WRITERS = ("observe", "evaluate_action", "record_outcome", "set_goal", "reset")
_READERS = ("get_state", "prescribe_policy", "policy_probabilities", "history", "model")


class Governor:
    """Follows another agent's work, and judges its tool calls. A call that is refused for bad input changes nothing.

    Args:
        config: The model and its settings.
        state_file: Where the state is kept after every change. Several governors may share one.
        rule_files: More rules for risk inspection.
    """

    _begun: bool
    """Something has been observed, so the next observation follows a policy."""

    def __init__(
        self,
        config: GovernorConfig | None = None,
        *,
        state_file: FilePath | None = None,
        rule_files: Iterable[FilePath] = (),
    ) -> None:
        self.config = config or GovernorConfig()
        self._inspector = Inspector(rule_files)
        self._model, self._episode = WorkModel(self.config), Episode()
        self._forget_belief()
        if state_file is not None:
            file = StateFile(Path(state_file), self._serialize, self._restore)
            with file.held(writes=not file.path.exists()):
                pass  # A file that cannot be read or made is reported now, and not at the first call.
            # Each call becomes a transaction on the file. A governor with no file pays nothing for that.
            for name in (*_WRITERS, *_READERS):
                setattr(self, name, file.held(writes=name in _WRITERS)(getattr(self, name)))

    def observe(
        self,
        obs_type: Name,
        context_attributes: Mapping[str, Any] | None = None,
        tool: str | None = None,
        args: Arguments = None,
        progress_delta: float | None = None,
    ) -> State:
        """Take in an observation and plan again. `tool`, `args` and `progress_delta` report a call that has run."""
        cue = index_of(Cue, "observation", obs_type)
        progress = None if progress_delta is None else read_progress(progress_delta)
        context = None if context_attributes is None else read_context(context_attributes)
        call = fingerprint(tool, args) if tool else None

        loops, before = self._episode.loops, self._entropy
        stuck = loops.stuck()
        # `unknown` is no step of the work. If it were, reading a file would wear away the belief in the request.
        stepped = self._begun and cue != _UNKNOWN
        self._believe(self._model.filter(self._belief, self._policy if stepped else None, cue))
        self._begun, self._velocity = True, self._entropy - before
        # A loop's penalty changes the prescription, but only a change of regime shows that the advice was taken.
        regime = REGIMES[self._regime]
        policy = stuck.policy if stuck and stuck.regime is regime else POLICIES[self._policy]
        loops.observe(regime, policy, call, progress)
        self._episode.note(Entry(CUES[cue], regime, policy, progress, call, context), self.config.history)
        if stuck or progress is not None:
            self._penalise()
        return self._state()

    def get_state(self) -> State:
        """Reading changes nothing."""
        return self._state()

    def prescribe_policy(self) -> Prescription:
        """The first policy of the best plan. Asking changes nothing."""
        policy = self._policy
        rationale = (
            f"The work is most likely {_REGIME_NAMES[self._regime]} and the goal is {_REGIME_NAMES[self._model.goal]}. "
            f"{_POLICY_NAMES[policy]} has the least expected free energy."
        )
        if stuck := self._episode.loops.stuck():
            rationale += f" {stuck.policy} is penalised for looping."
        return Prescription(POLICIES[policy], policy, DIRECTIVES[policy], rationale)

    def evaluate_action(
        self,
        proposed_tool: str,
        action_type: Name = "EXECUTE",
        risk_level: Risk | str | None = None,
        confidence_threshold: float = 0.8,
        tool_args: Arguments = None,
    ) -> Evaluation:
        """Judge a call before it runs. If it is allowed, the next outcome is taken to be its own."""
        if not isinstance(proposed_tool, str) or not proposed_tool.strip():
            raise InputError(f"proposed_tool must be a tool's name, got {proposed_tool!r:.60}")
        kind = member_of(ActionType, "action type", action_type)
        usual = Risk.MEDIUM if kind is ActionType.EDIT else Risk.LOW
        declared = usual if risk_level is None else risk_of(risk_level)
        threshold = real_number("confidence_threshold", confidence_threshold, 0, 1)

        identity, loops, holds = fingerprint(proposed_tool, tool_args), self._episode.loops, self._episode.holds
        call = Call(identity, kind, declared, self._inspector.inspect(proposed_tool, tool_args, kind.value))
        evaluation = judge(call, self._state(), loops, holds, threshold)
        if evaluation.verdict is Verdict.ALLOW:
            loops.allow(call.fingerprint, kind, call.effect)
            if call.effect is Effect.LOOK:
                holds.clear(shown=call.finding.preview)
        elif evaluation.verdict is Verdict.MODIFY:
            holds.add(call)
        return evaluation

    def record_outcome(
        self, action: Name, outcome_obs: Name, success: bool, progress_delta: float | None = None
    ) -> State:
        """Learn from how the last allowed call went. `action` is a policy or an action type. The belief stays."""
        policy, cue = POLICIES.index(policy_of(action)), index_of(Cue, "observation", outcome_obs)
        if not isinstance(success, bool | np.bool_):
            raise InputError(f"success must be true or false, got {success!r:.60}")
        progress = read_progress(SUCCESS_PROGRESS * success if progress_delta is None else progress_delta)

        loops, regime = self._episode.loops, REGIMES[self._regime]
        self._model.learn(self._belief, policy, cue, progress)
        loops.outcome(regime, POLICIES[policy], success, progress)
        call = loops.last.fingerprint if loops.last else None
        entry = Entry(CUES[cue], regime, POLICIES[policy], progress, call, success=bool(success))
        self._episode.note(entry, self.config.history)
        return self._replanned()

    def set_goal(self, target_regime: Name) -> State:
        """Plans are then charged for their expected drift from this regime."""
        self._model.aim(index_of(Regime, "regime", target_regime))
        return self._replanned()

    def reset(self, reset_type: Name = "belief") -> State:
        """`belief`: that alone. `episode`: history, loops and progress too. `model`: learning and the goal too."""
        level = member_of(Reset, "reset type", reset_type)
        if level is not Reset.BELIEF:
            self._episode = Episode()
        if level is Reset.MODEL:
            self._model = WorkModel(self.config)
        self._forget_belief()
        return self._state()

    def policy_probabilities(self) -> dict[str, float]:
        """softmax(−precision · G) over plans, summed by their first policy."""
        stuck = self._episode.loops.stuck()
        chances = self._model.chances(self._belief, POLICIES.index(stuck.policy) if stuck else None)
        return dict(zip(_POLICY_NAMES, chances, strict=True))

    def history(self) -> list[Entry]:
        """The latest observations and outcomes, oldest first."""
        return deepcopy(self._episode.history)

    def model(self) -> GenerativeModel:
        """A checked copy of the model as learned so far, with costs and drift charged in R."""
        return self._model.engine.replace(validate=True)

    def _forget_belief(self) -> None:
        self._begun, self._velocity = False, 0.0
        self._believe(self._model.start)
        self._penalise()

    def _believe(self, belief: Belief) -> None:
        self._belief = belief
        self._chances = chances = belief.tolist()
        self._regime: int = chances.index(max(chances))
        entropy = 0.0
        for chance in chances:
            if chance:
                entropy -= chance * log(chance)
        self._entropy = entropy
        self._choose(None)

    def _choose(self, looping: int | None) -> None:
        self._free_energy = scores = self._model.plan(self._belief, looping)
        self._policy = scores.index(min(scores))

    def _penalise(self) -> None:
        if stuck := self._episode.loops.stuck():
            self._choose(POLICIES.index(stuck.policy))

    def _replanned(self) -> State:
        self._choose(None)
        self._penalise()
        return self._state()

    def _state(self) -> State:
        chances, goal, episode = self._chances, self._model.goal, self._episode
        # Spelt out, as `dict(zip(...))` would add a tenth to a decision's time.
        q0, q1, q2, q3, q4, q5 = chances
        r0, r1, r2, r3, r4, r5 = _REGIME_NAMES
        g0, g1, g2, g3 = self._free_energy
        p0, p1, p2, p3 = _POLICY_NAMES
        # The total variation between a belief and certainty of the goal is the belief's mass elsewhere.
        return State(
            REGIMES[self._regime],
            chances[self._regime],
            {r0: q0, r1: q1, r2: q2, r3: q3, r4: q4, r5: q5},
            self._entropy,
            self._velocity,
            episode.loops.stuck() is not None,
            REGIMES[goal],
            chances[goal],
            1 - chances[goal],
            episode.progress_index,
            {p0: g0, p1: g1, p2: g2, p3: g3},
        )

    def _serialize(self) -> dict[str, Any]:
        return {
            "belief": self._chances if self._begun else None,
            "entropy_velocity": self._velocity,
            "episode": _EPISODE.dump_python(self._episode),
            "model": self._model.serialize(),
        }

    def _restore(self, saved: dict[str, Any]) -> None:
        model, episode = WorkModel(self.config, saved["model"]), _EPISODE.validate_python(saved["episode"])
        begun, velocity = saved["belief"] is not None, real_number("entropy_velocity", saved["entropy_velocity"], -2, 2)
        belief = distribution("belief", saved["belief"], len(REGIMES)).numpy() if begun else model.start
        self._model, self._episode, self._begun, self._velocity = model, episode, begun, velocity
        self._believe(belief)
        self._penalise()
