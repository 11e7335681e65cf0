"""Of the tables that are as right as a given one, that which is nearest to what an agent does."""

from copy import deepcopy

import numpy as np
from numpy.typing import NDArray

from tensegra.rollout.rules import REST
from tensegra.training.answers.rules import Rules
from tensegra.training.answers.trials import Trials, spread

_TRIED, _SAMPLE = 8, 128


def nearest(trials: Trials, rules: Rules, agreement: NDArray[np.int64]) -> Rules:
    """Put the agent's rules in place of the table's, one at a time, wherever no example goes wrong by that.

    Args:
        agreement: `[symbol, move, timing]`: how often the agent committed when that rule would have, less how often it
            named the move and let the time pass.
    """
    sample = spread(np.arange(len(trials)), _SAMPLE)
    (scores,) = trials.play(rules, sample).score
    for symbol, own in enumerate(agreement):
        for move, timing in sorted({*zip(rules.move[0, symbol], rules.timing[0, symbol], strict=True)}):
            best = np.argsort(-own, axis=None, kind="stable")[:_TRIED]
            best = best[own.flat[best] > max(0, own[move, timing] * (move != REST))]
            if not len(best):
                continue
            tables = deepcopy(rules[[0] * len(best)])
            cells = (rules.move[0, symbol] == move) & (rules.timing[0, symbol] == timing)
            for column, chosen in zip((tables.move, tables.timing), np.unravel_index(best, own.shape), strict=True):
                column[:, symbol, cells] = chosen[:, None]
            if (sound := (trials.play(tables, sample).score >= scores).all(1)).any():
                rules = tables[[int(sound.argmax())]]
    return rules
