"""What an agent might keep track of in any problem, whatever its operations are."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tensegra.problems.encoding import Encoding
from tensegra.problems.readout import ReadoutState
from tensegra.problems.state import ProblemState, marks
from tensegra.rollout import FALSE_TRUE, Variable
from tensegra.symbolic.graph_store import GraphStore, Sort, Truth
from tensegra.symbolic.store import Indices

ByNode = NDArray[np.float64]


def _truth(state: ProblemState) -> ByNode:
    store = state.store
    boolean = store.present & store.computed & (store.kind[..., 0] == Sort.BOOLEAN)
    return np.where(boolean, store.kind[..., 1] == Truth.TRUE, np.nan)


def _with_truths(state: ProblemState, at: tuple[Indices, ...], truths: ByNode) -> ProblemState:
    value, kind = state.store.value.copy(), state.store.kind.copy()
    value[at], kind[..., 1][at] = (truths > 0).tolist(), np.where(truths > 0, Truth.TRUE, Truth.FALSE)
    return replace(state, store=replace(state.store, value=value, kind=kind))


def _assign_truth(state: ProblemState, values: Tensor) -> ProblemState:
    at = (~values.isnan()).numpy().nonzero()
    return _with_truths(state, at, values.numpy()[at])


def _sum_over_reads(store: GraphStore, figure: NDArray[Any]) -> ByNode:
    edges, total = store.edges, np.zeros(store.present.shape)
    episode, edge = (edges.relation >= 0).nonzero()
    np.add.at(total, (episode, edges.source[episode, edge]), figure[episode, edges.target[episode, edge]])
    return total


def _tests(state: ProblemState) -> Indices:
    """For each node, the one computed boolean that it reads. -1 if it reads none, or several."""
    store, boolean = state.store, ~np.isnan(_truth(state))
    alone = _sum_over_reads(store, boolean) == 1
    return np.where(alone, _sum_over_reads(store, boolean * np.arange(boolean.shape[1])), -1).astype(np.int64)


def _condition(state: ProblemState) -> ByNode:
    tests = _tests(state)
    return np.where(tests >= 0, np.take_along_axis(_truth(state), tests.clip(min=0), 1), np.nan)


def _assign_condition(state: ProblemState, values: Tensor) -> ProblemState:
    at = (~values.isnan()).numpy().nonzero()
    return _with_truths(state, (at[0], _tests(state)[at]), values.numpy()[at])


def _supplied(state: ProblemState) -> ByNode:
    store = state.store
    waiting = store.present & ~store.computed & (store.edges.count[..., -1] > 0)
    return np.where(waiting, _sum_over_reads(store, store.empty) == 0, np.nan)


def _right(state: ProblemState) -> ByNode:
    right = np.full(state.store.present.shape, np.nan)
    for row in range(len(right)):
        scored = marks(state, row)
        right[row, list(scored)] = list(scored.values())
    return right


def _value(state: ProblemState) -> ByNode:
    store, values = state.store, np.full(state.store.present.shape, np.nan)
    numbers = store.present & store.computed & (store.kind[..., 0] == Sort.NUMBER)
    values[numbers] = list(map(_signed_log, store.value[numbers]))
    return values


def _signed_log(number: float) -> float:
    """An exact number may be too large for a float, and then has no value."""
    return math.asinh(number) if abs(number) < 1e300 else math.nan


EXECUTED = {
    "condition": Variable(_condition, FALSE_TRUE, _assign_condition, "The one computed boolean that a node reads"),
    "truth": Variable(_truth, FALSE_TRUE, _assign_truth, "A computed boolean, in its own row"),
    "written": Variable(lambda state: state.store.computed, FALSE_TRUE, meaning="The node has committed"),
    "supplied": Variable(_supplied, FALSE_TRUE, meaning="All that the node reads hold values, until it commits"),
    "right": Variable(_right, FALSE_TRUE, meaning="A scored node holds its answer, or has read its parent"),
    "value": Variable(_value, meaning="A computed number, on a logarithmic scale (asinh)"),
}
"""The variables of a problem that is played with the executor."""


def read_out(encoding: Encoding) -> dict[str, Variable]:
    """Those of a problem with no executor, which are its targets."""
    targets = {"answer": encoding.answer, "label": encoding.label, "graph_label": encoding.graph_label}
    return {
        name: Variable(partial(_target, name), target.classes, meaning=f"The hidden {name.replace('_', ' ')}")
        for name, target in targets.items()
        if target.width
    }


def _target(name: str, state: ReadoutState) -> ByNode:
    return state.targets[name][:, 0] if name == "graph_label" else state.targets[name]
