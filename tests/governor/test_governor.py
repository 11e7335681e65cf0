"""Beliefs, plans, goals and learning."""

import math
from itertools import product

import numpy as np
import pytest

from tensegra import InputError
from tensegra.governor import Governor, GovernorConfig
from tensegra.governor.messages import OBSERVATIONS, POLICIES, REGIMES
from tensegra.inference import Objective, decide

TYPICAL = [
    ("general_chat", "EXPLORATION", "EPISTEMIC_EXPLORE"),
    ("code_request", "CODE_GENERATION", "PRAGMATIC_EXECUTE"),
    ("math_query", "REFACTORING", "PRAGMATIC_EXECUTE"),
    ("error_log", "DEBUGGING", "AUDIT_DIAGNOSE"),
    ("test_output", "VERIFICATION", "CONVERGE_CONCLUDE"),
    ("architecture_choice", "DECISION", "CONVERGE_CONCLUDE"),
    ("confirmation", "DECISION", "CONVERGE_CONCLUDE"),
]


@pytest.fixture
def governor():
    return Governor()


def belief(state):
    return np.array(list(state.belief_distribution.values()))


@pytest.mark.parametrize(("observation", "regime", "policy"), TYPICAL)
def test_typical_evidence_leads_to_its_regime_and_accumulates(governor, observation, regime, policy):
    confidences = []
    for _ in range(4):
        state, prescription = governor.observe(observation), governor.prescribe_policy()
        assert (state.dominant_regime, prescription.prescribed_action) == (regime, policy)
        assert POLICIES[prescription.action_index] == policy
        confidences.append(state.confidence)
    assert confidences[0] > 0.8
    assert all(np.diff(confidences) > 0)
    assert not state.loop_detected


def test_one_observation_is_enough_to_follow_a_change_of_work(governor):
    for (before, *_), (after, regime, policy) in product(TYPICAL, TYPICAL):
        for observation in (before, before, before, after):
            state = governor.observe(observation)
        assert (state.dominant_regime, governor.prescribe_policy().prescribed_action) == (regime, policy)
        assert state.confidence > 0.8


def test_unknown_says_nothing_even_after_learning(governor):
    governor.observe("error_log")
    for outcome in ("unknown", "unknown", "error_log"):
        governor.record_outcome(2, outcome, True)
    governor.reset()
    state = governor.observe("unknown")
    np.testing.assert_allclose(belief(state), 1 / 6)
    assert state.shannon_entropy_nats == pytest.approx(math.log(6))
    assert governor.prescribe_policy().prescribed_action == "EPISTEMIC_EXPLORE"


def test_the_state_is_what_the_formulas_give(governor):
    config = GovernorConfig()
    A, B, C, R = map(np.array, (config.A, config.B, config.C, config.R))
    cost, before = np.array(config.cost_weights) @ config.costs, governor.observe("code_request")
    q = A[2] * (0.75 * B[..., 1] @ belief(before) + 0.25 / 6)
    q /= q.sum()

    def entropy(p):
        return -(p * np.log(p)).sum(0)

    def g(q, plan):
        if not plan:
            return 0
        after = B[..., plan[0]] @ q
        gain = C @ A @ after + q @ R[:, plan[0]] + entropy(A @ after) - entropy(A) @ after
        return cost[plan[0]] + config.drift_weight * (1 - after[4]) - gain + 0.9 * g(after, plan[1:])

    scores = np.array([[g(q, (first, second)) for second in range(4)] for first in range(4)])
    state = governor.observe("error_log")
    np.testing.assert_allclose(belief(state), q)
    np.testing.assert_allclose(list(state.expected_free_energy.values()), scores.min(1))
    weights = np.exp(-2 * scores).sum(1)
    np.testing.assert_allclose(list(governor.policy_probabilities().values()), weights / weights.sum())
    assert state.entropy_velocity == pytest.approx(entropy(q) - entropy(belief(before)))
    assert state.goal_drift == pytest.approx(np.abs(q - np.eye(6)[4]).sum() / 2)
    assert state.goal_progress + state.goal_drift == pytest.approx(1)


@pytest.mark.parametrize("horizon", [1, 2, 3, 4])
def test_a_learning_governor_agrees_with_the_engines_plain_path(horizon):
    governor = Governor(GovernorConfig(horizon=horizon))
    governor.observe("code_request")
    for seen in (2, 4, 0):
        state = governor.record_outcome(1, seen, True)
        policy = governor.prescribe_policy().action_index
        plain = decide(governor.model(), belief(state), policy, seen, horizon, Objective(discount=0.9), 0.25)
        state = governor.observe(seen)
        np.testing.assert_allclose(belief(state), plain.belief)
        best = plain.expected_free_energy.view(4, -1).amin(1)
        np.testing.assert_allclose(list(state.expected_free_energy.values()), best)


def test_reading_changes_nothing(governor):
    twin = Governor()
    for observation in ("code_request", "unknown", "error_log"):
        governor.get_state().belief_distribution.clear()
        governor.prescribe_policy()
        governor.history().clear()
        assert governor.observe(observation) == twin.observe(observation) == governor.get_state()
    assert governor.history() == twin.history()


@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_a_change_of_goal_can_change_the_policy(governor, observation):
    before, policies = governor.observe(observation), set()
    for goal in REGIMES:
        state = governor.set_goal(goal)
        assert state.belief_distribution == before.belief_distribution
        assert state.goal_progress == state.belief_distribution[goal]
        policies.add(governor.prescribe_policy().prescribed_action)
    assert len(policies) > 1


def test_cost_can_change_the_policy():
    governor = Governor(GovernorConfig(cost_weights=(0.2, 0.1, 10)))
    governor.observe("code_request")
    assert governor.prescribe_policy().prescribed_action != "PRAGMATIC_EXECUTE"


def test_an_outcome_teaches_and_leaves_the_belief(governor):
    before, model = governor.observe("code_request"), governor.model()
    state, learned = governor.record_outcome("pragmatic_execute", "test_output", True), governor.model()
    assert state.belief_distribution == before.belief_distribution
    assert state.progress_index == pytest.approx(0.1)
    np.testing.assert_allclose(learned.C[0] - model.C[0], np.eye(8)[4] * 0.05 * 0.1, atol=1e-12)
    assert learned.A[0][4, 4] > model.A[0][4, 4]
    assert learned.B[0][4, 1, 1] > model.B[0][4, 1, 1]
    assert governor.record_outcome(1, "error_log", False).progress_index == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("seen", "policy", "outcome", "progress"),
    [(0, 0, 5, 1e300), (1, 1, 2, -1e300), (2, 2, 2, 0.0), (3, 3, 7, 1e300), (5, 1, 0, -1e300), (6, 3, 4, 1e300)],
)
def test_a_one_sided_history_leaves_the_model_sound(seen, policy, outcome, progress):
    # The default's most evidence, 0.05 / 0.002, against its 200 counts, but reached in ten steps.
    governor = Governor(GovernorConfig(rate=1, forgetting=0.5, concentration=16))
    governor.observe(seen)
    for _ in range(10):
        governor.record_outcome(policy, outcome, True, progress)
    assert np.abs(governor.model().C[0].numpy() - governor.config.C).max() <= 0.5 + 1e-12
    for observation, regime, _ in TYPICAL:
        governor.reset("episode")
        assert governor.observe(observation).dominant_regime == regime


def test_each_reset_forgets_its_own_level(governor):
    fresh, model = governor.get_state(), governor.model()
    governor.observe("error_log")
    governor.set_goal("decision")
    for progress in (0.5, 0, 0, 0):
        governor.record_outcome(2, "error_log", False, progress)

    state = governor.reset()
    assert state.belief_distribution == fresh.belief_distribution
    assert (state.loop_detected, state.progress_index, len(governor.history())) == (True, 0.5, 5)
    state = governor.reset("Episode")
    assert (state.loop_detected, state.progress_index, governor.history()) == (False, 0, [])
    assert state.target_goal_regime == "DECISION"
    assert not governor.model().A[0].equal(model.A[0])
    assert governor.reset(2) == fresh


def test_the_history_keeps_a_copy_of_the_latest_telemetry(governor):
    context = {}
    for context["step"] in range(20):
        governor.observe("unknown", context)
    assert [entry.context["step"] for entry in governor.history()] == list(range(12, 20))


def test_letter_case_and_indices_do_not_matter(governor):
    twin = Governor()
    assert governor.observe(" Error_LOG ") == twin.observe("error_log")
    assert governor.set_goal("3") == twin.set_goal("debugging") == governor.set_goal(3)
    assert governor.evaluate_action("t", "read", "high") == twin.evaluate_action("t", 0, "HIGH")


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("observe", ("shout",), "general_chat, code_request.*unknown"),
        ("observe", (True,), "unknown observation"),
        ("observe", (1, None, None, None, math.nan), "NaN"),
        ("observe", (1, {"load": math.nan}), "NaN"),
        ("observe", (1, {"text": "x" * 20_000}), "limit is 16,384"),
        ("observe", (1, [1]), "must be an object"),
        ("set_goal", (6,), "EXPLORATION, CODE_GENERATION.*DECISION"),
        ("set_goal", (-1,), "unknown regime"),
        ("reset", ("all",), "belief, episode, model"),
        ("record_outcome", ("hurry", 1, True), "EPISTEMIC_EXPLORE.*CONVERGE_CONCLUDE"),
        ("record_outcome", (1, 1, "false"), "true or false"),
        ("record_outcome", (1, 1, True, math.inf), "finite"),
        ("evaluate_action", ("t", "WRITE"), "READ, EDIT, EXECUTE, DIAGNOSE, VERIFY"),
        ("evaluate_action", ("t", "READ", "mild"), "LOW, MEDIUM, HIGH, CRITICAL, DESTRUCTIVE"),
        ("evaluate_action", ("t", "EDIT", None, math.nan), "confidence_threshold"),
        ("evaluate_action", ("t", "READ", None, 0.8, {"n": math.nan}), "NaN"),
        ("evaluate_action", ("t", "READ", None, 0.8, 3), "an object or a string"),
        ("evaluate_action", (" ",), "a tool's name"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(governor, method, arguments, message):
    before = governor.observe("code_request"), governor.history()
    with pytest.raises(InputError, match=message):
        getattr(governor, method)(*arguments)
    assert (governor.get_state(), governor.history()) == before
