"""Of the tables that are as right as the one found, the cheapest and the simplest, which generalise best."""

import numpy as np

from tensegra.rollout.rules import REST
from tensegra.symbolic.store import Indices
from tensegra.training.answers.edits import CONDITIONS, branched, each_move, lazier, patient, simpler
from tensegra.training.answers.rules import Rules, description_length, possible_tests
from tensegra.training.answers.trials import Scores, Trials, spread

_SAMPLE, _HEAT, _JUDGES, _CHECKS, _SIDES, _MOVES = 32, 5, 256, 4, 5, 256


def polished(trials: Trials, rules: Rules, random: np.random.Generator) -> Rules:
    """Prefer more right answers; then more utility, fewer branches and early rules, fewer microsteps, likelier rules.

    An early rule is quick, and on small examples its neighbours' first values may always happen to be their last.

    Edits are judged on a few hundred examples. Only if the result then does worse on them all are more taken.
    """
    everything, most = np.arange(len(trials)), _JUDGES
    while True:
        table = _polished(trials, rules, most, random)
        before, after = trials.play(rules + table, everything).score.sum(1)
        if after >= before or most >= len(trials):
            return table
        most *= 4


def _polished(trials: Trials, rules: Rules, most: int, random: np.random.Generator) -> Rules:
    menu, everything = trials.menu, spread(np.arange(len(trials)), most)
    if menu.early[rules.move, rules.timing].any():
        rules = _better(trials, rules, patient(rules, menu), everything) or rules
    while menu.lazy and (better := _better(trials, rules, lazier(rules, menu), everything)):
        rules = better
    for symbol in (rules.move[0] != REST).any(1).nonzero()[0]:
        (examples,) = (trials.contains[:, symbol] | menu.made[symbol]).nonzero()
        judges = spread(examples, most)
        if rules.test[0, symbol]:
            rules = _better(trials, rules, _other_branches(trials, rules, symbol, examples, random), judges) or rules
        while better := _better(trials, rules, simpler(rules, menu, symbol), judges):
            rules = better
    return rules


def _other_branches(trials: Trials, rules: Rules, symbol: int, examples: Indices, random: np.random.Generator) -> Rules:
    """Each choice, by a neighbour's truth, between two of the moves that are most often right by themselves."""
    alone = each_move(rules, trials.menu, symbol, _MOVES, random)
    right = trials.play(alone, examples[: 2 * _SAMPLE], hasty=True).score.sum(1)
    reads = trials.menu.reads[alone.move[:, symbol, 0]].sum(1)
    tables, tests = rules, possible_tests(trials.menu, conditions=True)
    # A side that reads one neighbour leaves the others undemanded.
    best = np.union1d(*(np.argsort(-right * kind, kind="stable")[:_SIDES] for kind in (1, reads <= 1)))
    for place, side in enumerate(best):
        tables += branched(alone[[side]], alone[best[place + 1 :]], tests, CONDITIONS)
    return tables.distinct()


def _better(trials: Trials, rules: Rules, tables: Rules, examples: Indices) -> Rules | None:
    """The best of the tables on a sample of the examples, if it beats `rules` on them all."""
    sample = spread(examples, _SAMPLE)
    if len(tables) > _SAMPLE:
        # Most are wrong on the first few examples, and by more than they could make up on the others.
        (own,), first = trials.play(rules, sample).score, np.arange(len(sample)) % _HEAT == _HEAT // 2
        best = trials.play(tables, sample[first]).score.sum(1) + (~first).sum()
        tables = tables[best > own.sum() - 1e-3]
    for _ in range(_CHECKS):
        own, *others = _merits(trials, rules + tables, trials.play(rules + tables, sample))
        if not (hopeful := sorted((i for i, merit in enumerate(others) if merit > own), key=others.__getitem__)):
            break
        pair = rules + tables[hopeful[-1:]]
        before, after = _merits(trials, pair, played := trials.play(pair, examples))
        if after > before:
            return pair[[1]]
        # The examples that it broke will expose others like it.
        tables, sample = tables[hopeful[:-1]], np.union1d(sample, examples[played.score[1] < played.score[0]][:8])
    return None


def _merits(trials: Trials, tables: Rules, played: Scores) -> list[tuple[float, ...]]:
    early = trials.menu.early[tables.move, tables.timing].any(2).sum(1)
    costs = tables.branches(), early, played.microsteps.sum(1), description_length(tables, trials.menu)
    columns = played.score.sum(1), played.utility.sum(1), *(-cost for cost in costs)
    return [tuple(row) for row in np.stack(columns, 1).round(4).tolist()]
