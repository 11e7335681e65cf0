"""The governor: observe, prescribe, evaluate, record."""

import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import cache
from math import log
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from tensegra.errors import InputError
from tensegra.governor.gate import Call, judge
from tensegra.governor.inspection import Inspector, Risk
from tensegra.governor.loops import Effect, fingerprint
from tensegra.governor.messages import (
    DIRECTIVES,
    OBSERVATIONS,
    POLICIES,
    REGIMES,
    UNKNOWN,
    ActionType,
    Evaluation,
    GateVerdict,
    ObservationType,
    Prescription,
    Regime,
    Reset,
    State,
    index_of,
    member_of,
    policy_of,
    risk_of,
)
from tensegra.governor.model import Belief, GovernorConfig, RegimeModel
from tensegra.governor.state import Episode, HistoryEntry, StateFile, read_context, read_progress
from tensegra.inference import GenerativeModel
from tensegra.inference.arrays import distribution
from tensegra.options import real_number

Name = str | int
Arguments = Mapping[str, Any] | str | None
FilePath = str | os.PathLike[str]

SUCCESS_PROGRESS = 0.1
_EPISODE = TypeAdapter(Episode)
_default_config = cache(GovernorConfig)
_REGIME_NAMES, _POLICY_NAMES = tuple(map(str, REGIMES)), tuple(map(str, POLICIES))


class Governor:
    """An active inference agent that tracks another agent's work and gates its tool calls.

    Names may be in any letter case, and all but risks may be indices. Bad input is refused, and changes nothing.

    The regimes, each with its typical observation and, under the default goal, its policy:

    - EXPLORATION: `general_chat`; EPISTEMIC_EXPLORE.
    - CODE_GENERATION and REFACTORING: `code_request` and `math_query`; PRAGMATIC_EXECUTE.
    - DEBUGGING: `error_log`; AUDIT_DIAGNOSE.
    - VERIFICATION: `test_output`; CONVERGE_CONCLUDE.
    - DECISION: `architecture_choice` and `confirmation`; CONVERGE_CONCLUDE.

    The observation `unknown` leaves the belief as it was, and so does an outcome, so observe a call's result too.
    Outcomes and changes of goal derive the engine's tables again, and are far slower than decisions.

    A state file is versioned JSON, replaced atomically under a lock. It holds what outcomes added to the model, so it
    outlasts a change of config, and it holds only the fingerprints of calls. One that is corrupt or from a later
    version is reported and left as it is. Use a governor from one thread at a time.

    Args:
        config: The model and its settings.
        state_file: Where the state is kept after every change. Several governors may share one.
        rule_files: More rules for risk inspection.
    """

    _has_observed: bool
    """Something has been observed, so the next observation follows a policy."""

    def __init__(
        self,
        config: GovernorConfig | None = None,
        *,
        state_file: FilePath | None = None,
        rule_files: Iterable[FilePath] = (),
    ) -> None:
        self.config = config or _default_config()
        self._inspector = Inspector(rule_files)
        self._model, self._episode = RegimeModel(self.config), Episode()
        self._forget_belief()
        if state_file is not None:
            # Each call becomes a transaction on the file. A decorator would slow every decision, file or no file.
            file = StateFile(Path(state_file), self._serialize, self._restore)
            writers = (self.observe, self.evaluate_action, self.record_outcome, self.set_goal, self.reset)
            readers = (self.get_state, self.prescribe_policy, self.policy_probabilities, self.history, self.model)
            for method in (*writers, *readers):
                setattr(self, method.__name__, file.held(writes=method in writers)(method))

    def observe(
        self,
        obs_type: Name,
        context_attributes: Mapping[str, Any] | None = None,
        tool: str | None = None,
        args: Arguments = None,
        progress_delta: float | None = None,
    ) -> State:
        """Update the belief with an observation, such as `error_log`, and plan again.

        `context_attributes` is kept in the history. `tool`, `args` and `progress_delta` report a call that has run.
        """
        observation = index_of(ObservationType, "observation", obs_type)
        progress = None if progress_delta is None else read_progress(progress_delta)
        context = None if context_attributes is None else read_context(context_attributes)
        call = fingerprint(tool, args) if tool else None

        loops, before = self._episode.loops, self._entropy
        stuck = loops.stuck()
        # `unknown` is no step of the work. If it were, reading a file would wear away the belief in the request.
        stepped = self._has_observed and observation != UNKNOWN
        belief, scores = self._model.observe(self._belief, self._policy if stepped else None, observation)
        self._set_belief(belief)
        self._has_observed, self._velocity = True, self._entropy - before
        self._choose(scores)
        # A loop's penalty changes the prescription, but only a change of regime shows that the advice was taken.
        regime = REGIMES[self._regime]
        policy = stuck.policy if stuck and stuck.regime is regime else POLICIES[self._policy]
        loops.observe(regime, policy, call, progress)
        entry = HistoryEntry(OBSERVATIONS[observation], regime, policy, progress, call, context)
        self._episode.note(entry, self.config.history)
        if stuck or progress is not None:
            self._plan(self._looping_policy())
        return self._state()

    def get_state(self) -> State:
        """The current belief, goal, progress and loop flag. Reading them changes nothing."""
        return self._state()

    def prescribe_policy(self) -> Prescription:
        """The first policy of the plan with the least expected free energy. Asking changes nothing."""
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
        """Judge a tool call before it runs. If it is allowed, the next outcome is taken to be its own.

        `action_type` is READ, EDIT, EXECUTE, DIAGNOSE or VERIFY. `risk_level` is the caller's estimate. Inspection
        of `tool_args` can only raise it. A write or a HIGH risk needs `confidence_threshold` in the likeliest regime.
        """
        if not isinstance(proposed_tool, str) or not proposed_tool.strip():
            raise InputError(f"proposed_tool must be a tool's name, got {proposed_tool!r:.60}")
        kind = member_of(ActionType, "action type", action_type)
        usual = Risk.MEDIUM if kind is ActionType.EDIT else Risk.LOW
        declared = usual if risk_level is None else risk_of(risk_level)
        threshold = real_number("confidence_threshold", confidence_threshold, 0, 1)

        identity, loops, holds = fingerprint(proposed_tool, tool_args), self._episode.loops, self._episode.holds
        call = Call(identity, kind, declared, self._inspector.inspect(proposed_tool, tool_args, kind.value))
        evaluation = judge(call, self._state(), loops, holds, threshold)
        if evaluation.verdict is GateVerdict.ALLOW:
            loops.allow(call.fingerprint, kind, call.effect)
            if call.effect is Effect.LOOK:
                holds.clear(shown=call.finding.preview)
        elif evaluation.verdict is GateVerdict.MODIFY:
            holds.add(call)
        return evaluation

    def record_outcome(
        self, action: Name, outcome_obs: Name, success: bool, progress_delta: float | None = None
    ) -> State:
        """Learn from how the last allowed call went. `action` is a policy or an action type. The belief stays."""
        policy, observation = POLICIES.index(policy_of(action)), index_of(ObservationType, "observation", outcome_obs)
        if not isinstance(success, bool | np.bool_):
            raise InputError(f"success must be true or false, got {success!r:.60}")
        progress = read_progress(SUCCESS_PROGRESS * success if progress_delta is None else progress_delta)

        loops, regime = self._episode.loops, REGIMES[self._regime]
        self._model.learn(self._belief, policy, observation, progress)
        loops.outcome(regime, POLICIES[policy], success, progress)
        call = loops.last.fingerprint if loops.last else None
        entry = HistoryEntry(OBSERVATIONS[observation], regime, POLICIES[policy], progress, call, success=bool(success))
        self._episode.note(entry, self.config.history)
        self._plan(self._looping_policy())
        return self._state()

    def set_goal(self, target_regime: Name) -> State:
        """Set the regime to reach. Plans are then charged for their expected drift from it."""
        self._model.set_goal(index_of(Regime, "regime", target_regime))
        self._plan(self._looping_policy())
        return self._state()

    def reset(self, reset_type: Name = "belief") -> State:
        """Forget the `belief`; or the `episode`, with history, loops and progress; or the `model` and goal too."""
        level = member_of(Reset, "reset type", reset_type)
        if level is not Reset.BELIEF:
            self._episode = Episode()
        if level is Reset.MODEL:
            self._model = RegimeModel(self.config)
        self._forget_belief()
        return self._state()

    def policy_probabilities(self) -> dict[str, float]:
        """The posterior over policies: softmax(−precision · G) over plans, summed by their first policy."""
        probabilities = self._model.probabilities(self._belief, self._looping_policy())
        return dict(zip(_POLICY_NAMES, probabilities, strict=True))

    def history(self) -> list[HistoryEntry]:
        """The latest observations and outcomes, oldest first."""
        return deepcopy(self._episode.history)

    def model(self) -> GenerativeModel:
        """A checked copy of the model as learned so far, with costs and drift charged in R."""
        return self._model.engine.replace(validate=True)

    def _forget_belief(self) -> None:
        self._has_observed, self._velocity = False, 0.0
        self._set_belief(self._model.start)
        self._plan(self._looping_policy())

    def _set_belief(self, belief: Belief) -> None:
        self._belief = belief
        self._regime: int = belief.index(max(belief))
        entropy = 0.0
        for probability in belief:
            if probability:
                entropy -= probability * log(probability)
        self._entropy = entropy

    def _looping_policy(self) -> int | None:
        stuck = self._episode.loops.stuck()
        return POLICIES.index(stuck.policy) if stuck else None

    def _plan(self, looping: int | None) -> None:
        self._choose(self._model.plan(self._belief, looping))

    def _choose(self, scores: list[float]) -> None:
        self._free_energy, self._policy = scores, scores.index(min(scores))

    def _state(self) -> State:
        probabilities, goal, episode = self._belief, self._model.goal, self._episode
        # Spelt out, as `dict(zip(...))` would add a tenth to a decision's time.
        q0, q1, q2, q3, q4, q5 = probabilities
        r0, r1, r2, r3, r4, r5 = _REGIME_NAMES
        g0, g1, g2, g3 = self._free_energy
        p0, p1, p2, p3 = _POLICY_NAMES
        # The total variation between a belief and certainty of the goal is the belief's mass elsewhere.
        return State(
            REGIMES[self._regime],
            probabilities[self._regime],
            {r0: q0, r1: q1, r2: q2, r3: q3, r4: q4, r5: q5},
            self._entropy,
            self._velocity,
            episode.loops.stuck() is not None,
            REGIMES[goal],
            probabilities[goal],
            1 - probabilities[goal],
            episode.progress_index,
            {p0: g0, p1: g1, p2: g2, p3: g3},
        )

    def _serialize(self) -> dict[str, Any]:
        return {
            "belief": self._belief if self._has_observed else None,
            "entropy_velocity": self._velocity,
            "episode": _EPISODE.dump_python(self._episode),
            "model": self._model.serialize(),
        }

    def _restore(self, saved: dict[str, Any]) -> None:
        model, episode = RegimeModel(self.config, saved["model"]), _EPISODE.validate_python(saved["episode"])
        begun, velocity = saved["belief"] is not None, real_number("entropy_velocity", saved["entropy_velocity"], -2, 2)
        belief = distribution("belief", saved["belief"], len(REGIMES)).tolist() if begun else model.start
        self._model, self._episode, self._has_observed, self._velocity = model, episode, begun, velocity
        self._set_belief(belief)
        self._plan(self._looping_policy())
