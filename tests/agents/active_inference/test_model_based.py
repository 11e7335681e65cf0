import math
from dataclasses import replace

import pytest
import torch

from tensegra import InputError
from tensegra.agents.active_inference import ActiveInferenceConfig, Evidence, Planning, active_inference
from tensegra.batches import take
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv, public_model
from tensegra.envs.probe import ProbeEnv
from tensegra.inference import GenerativeModel
from tensegra.inference.objective import Scorer
from tensegra.rollout import Context, Episodes, Observation, Site, Spec, evaluate, rollout

LOOK, HEADS, TAILS = range(3)
CONTEXT = Context(0, lambda stream, shape: None, lambda site, value: value)


class Coins:
    """A hidden coin, looked at for a price. Features: price, accuracy, last action, outcome, whether it was tossed."""

    spec = Spec(features=5, operations=("look", "heads", "tails"))
    planning = Planning(depth=2)

    def reset(self, episodes):
        return showing([0.1, 0.9, 0, 0, 0])

    def observe(self, state):
        return state

    def public_model(self):
        return self

    def model(self, observation):
        price, accuracy = observation.features[:, 0, :2].unbind(1)
        rows = len(price)
        A = torch.full((rows, 2, 2, 3), 0.5)
        A[..., LOOK] = torch.where(torch.eye(2) > 0, accuracy[:, None, None], 1 - accuracy[:, None, None])
        B = torch.full((2, 2, 3), 0.5)
        B[..., LOOK] = torch.eye(2)
        R = torch.tensor([[0.0, 1, -1], [0, -1, 1]]).repeat(rows, 1, 1)
        R[..., LOOK] = -price[:, None]
        return GenerativeModel(A, B, R=R, action_dependent=True)

    def evidence(self, before, now):
        action, outcome, tossed = now.features[:, 0, 2:].long().unbind(1)
        return Evidence(action, outcome, torch.where(tossed[:, None, None] > 0, 0.5, torch.eye(2)))

    def leaves(self, observation, model, objective):
        return None


def showing(*rows, available=None):
    mask = None if available is None else torch.tensor(available)[:, None]
    return Observation(torch.tensor(rows)[:, None], torch.ones(len(rows), 1, dtype=torch.bool), available=mask)


def recording(seen):
    return replace(CONTEXT, site=lambda site, value: seen.setdefault(site, value))


def test_each_row_is_planned_with_its_own_prices():
    seen = {}
    decision = active_inference(Coins()).act(showing([0.1, 0.9, 0, 0, 0], [0.9, 0.9, 0, 0, 0]), None, recording(seen))
    # A look, then a call that is right 9 times in 10, earns 0.8 less the price. A blind call earns nothing.
    torch.testing.assert_close(seen["expected_free_energy"], torch.tensor([[-0.7, 0, 0], [0.1, 0, 0]]))
    assert decision.action.operation[:, 0].tolist() == [LOOK, HEADS]
    assert decision.expected_gain.tolist() == pytest.approx([0.7, 0])


def test_beta_adds_the_information_that_a_look_gives():
    seen = {}
    agent = active_inference(Coins(), ActiveInferenceConfig(beta=2.0, depth=1))
    agent.act(showing([0.1, 1.0, 0, 0, 0]), None, recording(seen))
    assert seen["expected_free_energy"][0].tolist() == pytest.approx([0.1 - 2 * math.log(2), 0, 0], abs=1e-6)


def test_an_unavailable_action_is_never_taken():
    observation = showing([0.1, 0.9, 0, 0, 0], available=[[False, False, True]])
    decision = active_inference(Coins()).act(observation, None, CONTEXT)
    assert decision.action.operation.item() == TAILS
    assert decision.expected_gain.item() == pytest.approx(0)


def test_outcomes_are_filtered_under_the_last_model_and_then_renewed():
    agent, seen = active_inference(Coins()), {}
    first = agent.act(showing([0.1, 0.9, 0, 0, 0], [0.1, 0.7, 0, 0, 0]), None, CONTEXT)
    branches = take(first.memory, torch.tensor([0, 1, 1]))
    now = showing([0.1, 0.5, LOOK, 0, 0], [0.1, 0.5, LOOK, 1, 0], [0.1, 0.5, LOOK, 1, 1])
    second = agent.act(now, branches, recording(seen))
    torch.testing.assert_close(seen["belief"], torch.tensor([[0.9, 0.1], [0.3, 0.7], [0.5, 0.5]]))
    assert first.belief_change.isinf().all()
    assert second.belief_change.tolist() == pytest.approx([0.4, 0.2, 0.2])


def test_an_impossible_outcome_leaves_a_valid_belief():
    agent, memory = active_inference(Coins()), None
    for outcome in (0, 0, 1):
        decision = agent.act(showing([0.1, 1.0, LOOK, outcome, 0]), memory, CONTEXT)
        memory = decision.memory
    assert memory.belief.sum().item() == pytest.approx(1)
    assert decision.policy.operation.isfinite().all()
    assert decision.expected_gain.isfinite().all()


def test_deeper_plans_count_more_compute():
    agents = [active_inference(Coins(), ActiveInferenceConfig(depth=depth)) for depth in (1, 2)]
    flops = [agent.act(showing([0.1, 0.9, 0, 0, 0]), None, CONTEXT).flops.item() for agent in agents]
    # Scoring a belief is a 3 by 2 product. Expanding it is two of 6 by 2, and gives 6 more beliefs to score.
    assert flops == [12, 12 + 48 + 6 * 12]


@pytest.fixture(scope="module")
def tiger():
    env = PomdpEnv(PomdpConfig(max_steps=6))
    return env, active_inference(env)


@pytest.mark.parametrize("site", ["prior", "belief"])
def test_the_loop_runs_on_from_a_replaced_belief(tiger, site):
    told = {site: lambda belief, moment: torch.eye(2)[moment.state.hidden]}
    assert evaluate(*tiger, Episodes.range(32), interventions=told)["utility"].tolist() == [60] * 32


@pytest.mark.parametrize("gap", [1e-12, 1.0, math.inf])
def test_the_action_follows_a_replaced_free_energy_at_any_scale(tiger, gap):
    scored = {"expected_free_energy": lambda scores, moment: torch.tensor([gap, gap, 0]).expand_as(scores)}
    taken = []
    rollout(*tiger, Episodes.range(2), interventions=scored, watch=lambda step: taken.append(step.action.operation))
    assert torch.cat(taken).unique().tolist() == [2]


def test_the_belief_follows_the_action_that_the_environment_got(tiger):
    opening = {Site.PROPOSAL: lambda action, moment: replace(action, operation=torch.ones_like(action.operation))}
    beliefs = []
    rollout(*tiger, Episodes.range(8), interventions=opening, watch=lambda s: beliefs.append(s.decision.memory.belief))
    torch.testing.assert_close(torch.stack(beliefs), torch.full((6, 8, 2), 0.5))


def test_exploring_samples_from_the_softmax_of_free_energy():
    env, taken = PomdpEnv(PomdpConfig(max_steps=1)), []
    agent = active_inference(env, ActiveInferenceConfig(precision=0.02, leaves="none"))
    rollout(env, agent, Episodes.range(8000), explore=True, watch=lambda step: taken.append(step.action.operation))
    expected = (0.02 * torch.tensor([-1.0, -45, -45])).softmax(0)
    torch.testing.assert_close(taken[0].flatten().bincount() / 8000, expected, atol=0.02, rtol=0)


@pytest.mark.parametrize(("steps", "later"), [(None, 10 / 0.05), (3, 10 + 9.5)])
def test_fully_observed_leaves_are_optimistic(steps, later):
    env, gains = PomdpEnv(PomdpConfig(max_steps=steps)), []
    agent = active_inference(env, ActiveInferenceConfig(leaves="fully_observed"))
    rollout(env, agent, Episodes.range(1), watch=lambda step: gains.append(step.decision.expected_gain.item()))
    assert gains[0] == pytest.approx(-1 + 0.95 * later, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 0, "beta": 1.0}, "depth 0 reads the leaf values alone"),
        ({"depth": 0, "leaves": "none"}, "depth 0 reads the leaf values alone"),
        ({"leaves": "green"}, "unknown leaves 'green'"),
        ({"discount": 1.5}, "discount must be between 0 and 1"),
        ({"precision": math.nan}, "precision must be between"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        active_inference(Coins(), ActiveInferenceConfig(**options))


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (PomdpEnv, {"depth": 30}, "depth 30 is too large for memory"),
        (PomdpEnv, {"discount": 1.0}, "need a discount below 1"),
        (PomdpEnv, {"discount": 1.0, "leaves": "fully_observed"}, "needs a discount below 1"),
        (ProbeEnv, {"leaves": "fully_observed"}, "needs a discount below 1"),
        (ProbeEnv, {"depth": 30}, "depth 30 is too large for memory"),
    ],
)
def test_a_plan_that_cannot_be_made_is_refused_before_anything_is_solved(env, options, message, monkeypatch):
    monkeypatch.setattr(public_model, "point_based_values", lambda *_: pytest.fail("solved first"))
    with pytest.raises(InputError, match=message):
        active_inference(env(), ActiveInferenceConfig(**options))


@pytest.mark.parametrize("max_steps", [6, None])
def test_fully_observed_leaves_are_solved_once(max_steps, monkeypatch):
    solves = []
    monkeypatch.setattr("tensegra.inference.leaves.Scorer", lambda *a, **k: solves.append(a) or Scorer(*a, **k))
    env = PomdpEnv(PomdpConfig(max_steps=max_steps))
    evaluate(
        env, active_inference(env, ActiveInferenceConfig(leaves="fully_observed")), Episodes.range(4), batch_size=2
    )
    assert len(solves) == 1
