"""The loops that `compiled.py` runs, as kernels of `tensegra.jit`: a planning step, and the filter over a sequence.

Each has a twin that fills the gradients `d_…` for the whole batch. It works the values out again.
Each class here has a part of the arithmetic, and its derivative in the methods `through_…`.

A model's structure is built into the code, and its number of rows is not. An array of length 1 is shared by the batch,
and a gradient of length 0 is not wanted. A belief has its factors side by side.
"""

from typing import Any

from tensegra.inference.kernels.filter import Filter
from tensegra.inference.kernels.model import Model
from tensegra.inference.kernels.transitions import Chosen
from tensegra.inference.kernels.tree import Tree
from tensegra.inference.kernels.vectors import own
from tensegra.jit.control import Code


def step(code: Code, first: Any, last: Any, x: Any) -> None:
    """Fill `scores` for these beliefs. If it `filters` an action and an observation, also `posterior` and `best`."""
    model = Model(code, x)
    tree = Tree(model)
    bayes = Filter(model, tree.transitions) if x.filters else None
    roots = x.posterior.view(model.width) if x.filters else model.given
    for row, items in model.rows(first, last):
        tree.tabulate(row)
        # In a loop of their own, the updates overlap in the processor.
        for item in items():
            model.check_belief(item)
            if bayes is not None:
                roots[item, :] = _posterior(bayes, item)
        for item in items():
            tree.beliefs[0, :] = roots[item, :]
            tree.score(item)
            if x.filters:
                tree.choose(item)


def step_gradients(code: Code, first: Any, last: Any, x: Any) -> None:
    model = Model(code, x, learning=True)
    tree = Tree(model)
    bayes = Filter(model, tree.transitions) if x.filters else None
    for row, items in model.rows(first, last):
        tree.tabulate(row)
        for item in items():
            tree.beliefs[0, :] = model.given[item, :] if bayes is None else _posterior(bayes, item)
            slope = tree.through_scores(item)
            if bayes is not None:
                bayes.d_belief[0, :] = slope
                with code.when(x.d_posterior.length > 0):
                    bayes.d_belief[0, :] += x.d_posterior.view(model.width)[item, :]
                bayes.through_update()
                slope = bayes.d_belief[0, :]
            model.keep_slope(item, slope)
        tree.through_tables(row)


def sequence(code: Code, first: Any, last: Any, x: Any) -> None:
    """Fill `posterior` and `free_energy` at each of the `times` of these sequences."""
    model = Model(code, x)
    bayes = Filter(model, transitions := [Chosen(model, factor) for factor in range(len(x.states))])
    for row, items in model.rows(first, last):
        for transition in transitions:
            transition.tabulate(row)
        # With time outermost, no update waits for the one before it, and the processor overlaps them.
        for time in code.range(0, x.times):
            for item in items():
                with code.when(time.equals(0)):
                    model.check_belief(item)
                x.posterior.view(model.width)[item * x.times + time, :] = bayes.update(*_before(bayes, item, time))
                x.free_energy[item * x.times + time] = bayes.free_energy()


def sequence_gradients(code: Code, first: Any, last: Any, x: Any) -> None:
    """It is given the `posterior` too."""
    model = Model(code, x, learning=True)
    bayes = Filter(model, transitions := [Chosen(model, factor) for factor in range(len(x.states))])
    for row, items in model.rows(first, last):
        for transition in transitions:
            transition.tabulate(row)
        for item in items():
            bayes.d_belief[0, :] = 0
            for back in code.range(0, x.times):
                time = x.times - 1 - back
                bayes.recall(*_before(bayes, item, time), x.posterior.view(model.width)[item * x.times + time, :])
                with code.when(x.d_posterior.length > 0):
                    bayes.d_belief[0, :] += x.d_posterior.view(model.width)[item * x.times + time, :]
                with code.when(x.d_free_energy.length > 0):
                    bayes.through_free_energy(x.d_free_energy[item * x.times + time])
                bayes.through_update()
            model.keep_slope(item, bayes.d_belief[0, :])
        for transition in transitions:
            transition.through_tables(row)


def _posterior(bayes: Filter, item: Any) -> Any:
    bayes.last[0, :] = bayes.model.given[item, :]
    return bayes.update(item, own(bayes.actions, item), own(bayes.observations, item))


def _before(bayes: Filter, item: Any, time: Any) -> tuple[Any, Any, Any]:
    """Fill `last`, and give the arguments of an update. With one action fewer than `times`, the first has none."""
    code, x, model = bayes.code, bayes.x, bayes.model
    bayes.last[0, :] = model.given[item, :]
    with code.when(time > 0):
        bayes.last[0, :] = x.posterior.view(model.width)[item * x.times + time - 1, :]
    action = time - (x.times - x.moves)
    return item, (item * x.moves + action).where(action >= 0, -1), item * x.times + time
