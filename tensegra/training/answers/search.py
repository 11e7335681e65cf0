"""Iterated local search for rules that give the answers: when a climb stalls, forget its worst rules, or all."""

from dataclasses import dataclass

import numpy as np

from tensegra.rollout.rules import REST
from tensegra.symbolic.graph_store import Mask
from tensegra.training.answers.climb import Climb, cost, reliability, sample
from tensegra.training.answers.edits import without
from tensegra.training.answers.polish import polished
from tensegra.training.answers.rules import Rules
from tensegra.training.answers.trials import Trials

WORK = 2e8
"""The budget of a search whose effort is 1."""
_MOSTLY, _LAST_CLIMBS = 0.8, 6
"""When this share is right and so many more climbs have gained nothing, the rest is taken for noise."""


@dataclass(frozen=True)
class Found:
    """The best table, and whether it is right on each of the `Trials`' examples."""

    rules: Rules
    right: Mask
    climbs: int


def search(trials: Trials, random: np.random.Generator, budget: float) -> Found:
    """Climb from a table that does nothing, and on from there, until all is right or `budget` of work is spent."""
    everything, resting = np.arange(len(trials)), Rules.resting(trials.menu)
    best, right, height = resting, np.zeros(len(trials), dtype=bool), -np.inf
    climb, start, climbs, fruitless = Climb(trials, random, budget), resting, 0, 0
    lead = 0  # The work of the climbs that started from nothing, less that of the others.
    while True:
        before, rules = trials.work, climb.run(start, boldness=fruitless)
        lead += (trials.work - before) * (1 if start is resting else -1)
        (scores,) = trials.play(rules, everything).score
        climbs, fruitless = climbs + 1, fruitless + 1
        if (reached := scores.sum() - cost(rules, trials.menu)[0]) > height + 0.1:
            best, right, height, fruitless = rules, scores == 1, reached, 0
        if right.all() or trials.work >= budget or (right.mean() > _MOSTLY and fruitless >= _LAST_CLIMBS):
            break
        doubt = np.where((best.move[0] != REST).any(1), np.log1p(-reliability(trials.contains, right)), -np.inf)
        start = resting if lead < 0 else without(best, sample(doubt, 1 + int(random.integers(3)), random))
    best = polished(trials, best, random)
    return Found(best, trials.play(best, everything).score[0] == 1, climbs)
