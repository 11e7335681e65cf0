"""φ, against what happens when the strategies are played."""

from dataclasses import replace

import pytest
import torch

from tensegra.batches import take
from tensegra.envs.probe import Fact, Move, ProbeConfig, ProbeEnv, Public, QueryType
from tensegra.envs.probe.factors import COST_UNIT
from tensegra.envs.probe.scripted import Rule
from tensegra.rollout import Episodes, Split, rollout


class Ladder(Rule):
    """Trusts a probe's candidate."""

    def __init__(self, moves):
        super().__init__()
        self.moves = moves

    def steps(self, public):
        return [(Move.COMMIT, public.has(Fact.GUESS)), *((move, True) for move in self.moves)]


class FixedTerms(ProbeEnv):
    def reset(self, episodes):
        first = super().reset(Episodes.range(1, split=Split.SELECTION)).terms
        return self.start(episodes, take(first, torch.zeros(len(episodes), dtype=torch.long)))


ENV = FixedTerms(ProbeConfig(queries=(1,), factors=("U+S+C+E",), small=(40, 40), surcharge=(40, 40), notice=(0.9, 0.9)))
EPISODES = Episodes.range(1500, split=Split.SELECTION)


def factors(observation):
    return dict(zip(ENV.factors().names, ENV.factors().exact(observation).T, strict=True))


@pytest.mark.parametrize(
    ("name", "moves"),
    [("solver", []), ("small_solver", [Move.SMALL]), ("probe_small_solver", [Move.PROBE, Move.SMALL])],
)
def test_a_strategy_costs_what_playing_it_loses(name, moves):
    steps = []
    lost = 100 - rollout(ENV, Ladder(moves), EPISODES, watch=steps.append).metrics["utility"]
    expected = COST_UNIT * factors(take(steps[0].observation, torch.tensor([0])))[f"log_cost_{name}"].exp()
    assert expected.item() == pytest.approx(lost.mean().item(), abs=3 * lost.std().item() / len(lost) ** 0.5)


def test_the_chances_are_calibrated_after_a_probe_that_may_have_lied():
    env, steps = FixedTerms(replace(ENV.config, factors=("U+C",), notice=(0.3, 0.3))), []
    rollout(env, Ladder([Move.PROBE]), EPISODES, watch=steps.append)
    solved = Public.read(steps[1].observation).has(Fact.PROBE_SOLVED)
    kind, found = steps[1].moment.state.hidden.types[solved, 0], factors(steps[1].observation)
    seen = {"heuristic": kind == 0, "false_probe": kind != 0, "small_solves": kind <= QueryType.EASY}
    for name, happened in seen.items():
        assert found[f"chance_{name}"][solved].mean().item() == pytest.approx(happened.double().mean().item(), abs=0.04)
