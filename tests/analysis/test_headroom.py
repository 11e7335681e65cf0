"""Headroom on a one-step bandit whose answers are known in closed form."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from tensegra import InputError
from tensegra.analysis import Interval
from tensegra.analysis.headroom import Baselines, Recommendation, measure_headroom
from tensegra.analysis.selector import cross_fit
from tensegra.rollout import Action, Contract, Decision, Episodes, Observation, PrivilegedAgent, Spec, Transition


def pull(arm):
    arm = arm.long()[:, None]
    return Decision(Action(arm, arm.new_zeros(len(arm), 1, 0), torch.ones_like(arm, dtype=torch.bool)))


@dataclass
class Chooser:
    choose: object
    contract = Contract(inputs=("features",))
    sites = ()

    def act(self, observation, memory, context):
        return pull(self.choose(observation.features[:, 0]))


class Peek(PrivilegedAgent):
    def act(self, state, memory, context):
        return pull(state[1] > 0)


SIMPLE = {"stay": Chooser(lambda x: x[:, 0] > 9), "go": Chooser(lambda x: x[:, 0] < 9)}


class Bandit:
    """Arm 0 pays nothing. Arm 1 pays `payoff(public, hidden)`, all of which are uniform on (-1, 1)."""

    spec = Spec(features=3, operations=("stay", "go"))
    batch_size = 1000

    def __init__(self, payoff, **changes):
        self.payoff, self.changes = payoff, changes

    def reset(self, episodes):
        draws = 2 * episodes.uniform("bandit", shape=(4,)) - 1
        return draws[:, :3], self.payoff(draws[:, :3], draws[:, 3])

    def observe(self, state):
        return Observation(state[0][:, None], torch.ones(len(state[0]), 1, dtype=torch.bool))

    def step(self, state, action):
        over = torch.ones(len(state[0]), dtype=torch.bool)
        return Transition(state, state[1] * action.operation[:, 0], over, ~over)

    def metrics(self, state):
        return {}

    def baselines(self):
        return replace(Baselines(SIMPLE, lambda seen: seen.features[:, 0], ceiling=Peek()), **self.changes)


def test_go_when_the_best_rule_turns_on_an_interaction_of_public_features():
    found = measure_headroom(Bandit(lambda x, hidden: x[:, 0] * x[:, 1]), Episodes.range(2000), SIMPLE["stay"])
    assert found.verdict is Recommendation.GO
    assert found.metrics["headroom"].mean == pytest.approx(1 / 8, abs=0.015)
    assert found.reference == "ceiling"
    assert found.metrics["residual_regret"].low < 1 / 8 < found.metrics["residual_regret"].high


def test_stop_when_only_hidden_state_tells_the_rules_apart():
    found = measure_headroom(Bandit(lambda x, hidden: hidden + 0.2), Episodes.range(1000))
    assert (found.verdict, found.best_simple) == (Recommendation.STOP, "go")
    assert abs(found.metrics["headroom"].mean) < 0.01
    assert found.metrics["gain/ceiling"].low < 0.16 < found.metrics["gain/ceiling"].high
    assert "residual_regret" not in found.metrics


def test_an_informed_policy_raises_the_selector_but_is_never_the_best_simple_one():
    informed = {"aware": Chooser(lambda x: x[:, 0] > 0)}
    env = Bandit(lambda x, hidden: x[:, 0], informed=informed, describe=lambda seen: torch.ones(len(seen.present), 1))
    found = measure_headroom(env, Episodes.range(500))
    assert found.best_simple in SIMPLE
    assert found.records["selector"]["choice"].eq(found.policies.index("aware")).all()
    assert found.verdict is Recommendation.GO


def test_no_choice_depends_on_the_outcomes_of_its_own_fold():
    generator = np.random.default_rng(0)
    features, utility = generator.normal(size=(100, 4)), generator.normal(size=(100, 3))
    before = cross_fit(features, utility, 3)
    own = before.fold == 0
    after = cross_fit(features, utility + own[:, None] * [0, 0, 50.0], 3)
    assert (after.selected[own] == before.selected[own]).all()
    assert (after.fixed[own] == before.fixed[own]).all()
    assert (after.fixed[~own] == 2).all()


@pytest.mark.parametrize(
    ("mean", "low", "verdict"), [(0.02, 0.006, "go"), (0.019, 0.018, "stop"), (0.5, 0.005, "stop")]
)
def test_the_verdict_needs_both_size_and_certainty(mean, low, verdict):
    assert Recommendation.of(Interval(mean, low, 1.0, 100)) == verdict


@pytest.mark.parametrize(
    ("changes", "episodes", "message"),
    [
        ({}, 49, "50 to 200,000 episodes, got 49"),
        ({}, 200_001, "50 to 200,000 episodes"),
        ({"simple": {}}, 50, "at least one simple policy"),
        ({"success_reward": 0.0}, 50, "success_reward"),
        ({"informed": {"stay": SIMPLE["go"]}}, 50, "'stay' is taken"),
        ({"informed": {"selector": SIMPLE["go"]}}, 50, "'selector' is taken"),
        ({"describe": lambda seen: seen.features}, 50, r"shape \[50, 1, 3\], expected \[50, features\]"),
        ({"describe": lambda seen: seen.features[:, 0] / 0}, 50, "NaN or infinite"),
    ],
)
def test_mistakes_are_refused_by_name(changes, episodes, message):
    with pytest.raises(InputError, match=message):
        measure_headroom(Bandit(lambda x, hidden: hidden, **changes), Episodes.range(episodes))
