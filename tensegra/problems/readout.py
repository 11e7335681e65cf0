"""A problem with no executor: the agent passes messages for a while, and the targets are read out of its workspace.

This is how labels are learned, and it is the arm `executor=false` of any other problem.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int64
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_matrix
from torch import Tensor
from torch.nn.functional import cross_entropy, smooth_l1_loss

from tensegra.attention import RuntimeGraph
from tensegra.batches import batched, move
from tensegra.errors import InputError
from tensegra.problems.encoding import Encoding
from tensegra.problems.examples import Example
from tensegra.problems.observation import spans_of
from tensegra.problems.problem import Problem
from tensegra.problems.vocabulary import Vocabulary
from tensegra.rollout import Action, Observation, Spec, Split, Transition
from tensegra.symbolic.functions import ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE
from tensegra.workspace import Policy

TOLERANCE = 0.1
"""A label that is a number is right within this many standard deviations of the training labels."""
_MOST_PLACES = 4

Table = NDArray[np.float64]
"""`[batch, node]`, or `[batch, 1]` for the graph: a class, a number or a node's index. NaN where there is none."""


@batched
class ReadoutState:
    """A batch of episodes. Nothing changes in them but the clock and what has been read out."""

    examples: NDArray[np.object_]
    shown: Observation
    targets: dict[str, Table]
    predicted: dict[str, Table]
    clock: Int64[Tensor, " batch"]
    steps: Int64[Tensor, " batch"]


def with_encoding(problem: Problem) -> Problem:
    """The problem, or a copy whose vocabulary has the scales and categories of its training split."""
    if problem.vocabulary.encoding is not None:
        return problem
    if not (examples := problem.examples(Split.TRAIN)):
        raise InputError("this agent was trained with the executor, and cannot play without it")
    fitted = copy(problem)
    fitted.vocabulary = replace(problem.vocabulary, encoding=Encoding.of(examples))
    return fitted


class Readout:
    """Shows a problem's graphs to an agent as features, and scores what it reads out at an episode's last microstep.

    An example of n nodes whose diameter is d gets d + ⌈log₂ n⌉ + 1 microsteps, unless `steps` gives their number.

    The agent is shown symbols and relations; standardised features and values; which of the 256 commonest values each
    is; and, where there are labels, the logarithm of each node's degrees. All scales come from the training split.

    Classes are trained by cross-entropy, and numbers by a Huber loss. A graph's label is read from the mean, the
    maximum and the sum of its rows. A `parent` is read out as a pointer, and an `answer` as a class or a number. An
    answer must be as exact as an executor's, so for floats compare `error`. A training example's microsteps times its
    nodes and edges may come to 4 million, which takes about 8 GB.
    """

    def __init__(self, vocabulary: Vocabulary, steps: int | None = None) -> None:
        encoding = vocabulary.encoding
        assert encoding is not None
        self.vocabulary, self.encoding, self.steps = vocabulary, encoding, steps
        heads = {"answer": encoding.answer, "label": encoding.label, "graph_label": encoding.graph_label}
        self._heads = {name: target for name, target in heads.items() if target.width}
        self._parents = "parent" in vocabulary.targets
        self._labels = bool(encoding.label.width or encoding.graph_label.width)
        # An operation's operands are told apart by the order of a node's edges. To a label, that order means nothing.
        ordered = [count for count in vocabulary.fan_out if 1 < count <= _MOST_PLACES and encoding.answer.width]
        self._places = max(ordered, default=0)
        relations = tuple(name or "edge" for name in vocabulary.relations)
        extras = self._parents + 2 * len(relations) * self._labels
        self.spec = Spec(
            features=len(vocabulary.symbols) + vocabulary.features + encoding.values.width + extras,
            operations=("read",),
            arities=(int(self._parents),),
            relations=relations,
            bound=True,
            edge_features=vocabulary.edge_features + encoding.edge_values.width + self._places + self._parents,
            readout=encoding.answer.width + encoding.label.width,
            pooled=encoding.graph_label.width,
        )
        priors = {
            "there is no executor: values are shown as features, and targets are read out of the workspace": True,
            "an example gets as many microsteps as its diameter, and the logarithm of its size": steps is None,
            "each node is shown the logarithm of its degree under each relation": self._labels,
            "a parent is a pointer to a neighbour or to itself; each node is shown its place in order": self._parents,
        }
        self.priors = tuple(prior for prior, holds in priors.items() if holds)

    def reset(self, examples: Sequence[Example]) -> ReadoutState:
        """The examples, padded to one size."""
        size, links = np.array([(len(example.ids), len(example.source)) for example in examples]).T
        source, target = (np.concatenate(ends) for ends in zip(*((e.source, e.target) for e in examples), strict=True))
        relation = _numbered(chain.from_iterable(e.relations for e in examples), self.vocabulary.relations)
        first = np.repeat(size.cumsum() - size, links)
        flat = first + source, first + target
        edges = [
            source,
            target,
            relation,
            np.ones(len(source), np.float32),
            self._on_edges(examples, flat[0], relation),
        ]
        edges = [_padded(column, links) for column in edges]
        present = _padded(np.ones(size.sum(), dtype=bool), size)
        nodes = np.tile(np.arange(size.max()), (len(size), 1))
        if self._parents:  # Each node gets an edge to itself, which is marked by the last feature.
            marked = np.zeros((*nodes.shape, self.spec.edge_features), dtype=np.float32)
            marked[..., -1] = 1
            loops = nodes, nodes, 0 * nodes, present.astype(np.float32), marked
            edges = [np.concatenate(columns, 1) for columns in zip(edges, loops, strict=True)]
        *ends, weight, on_edges = map(torch.from_numpy, edges)
        entities = torch.zeros(*present.shape, 0), torch.from_numpy(present), torch.from_numpy(nodes)
        shown = Observation(
            features=torch.from_numpy(_padded(self._on_nodes(examples, size, flat, relation), size)),
            present=entities[1],
            graph=RuntimeGraph(*entities, ends[0].long(), ends[1].long(), ends[2], weight, self.spec.relations),
            edge_features=on_edges if self.spec.edge_features else None,
            text=np.array([example.text for example in examples], dtype=object) if self.vocabulary.text else None,
            spans=spans_of(examples, present.shape) if self.vocabulary.text else None,
        )
        steps = np.full(len(size), self.steps) if self.steps else _diameters(size, *flat) + np.ceil(np.log2(size)) + 1
        targets = dict(self._targets(examples, size.max()))
        unread = {name: np.full_like(table, np.nan) for name, table in targets.items()}
        clock = torch.zeros(len(size), dtype=torch.long)
        played = np.fromiter(examples, object, len(examples))
        return ReadoutState(played, shown, targets, unread, clock, torch.from_numpy(steps).long())

    def step(self, state: ReadoutState, action: Action) -> Transition:
        """The reward comes at the end: the share of classes and parents that are right, less the numbers' error."""
        clock = state.clock + 1
        over = clock >= state.steps
        last = clock == state.steps if action.stop is None else (clock == state.steps) | (action.stop & ~over)
        state, reward = replace(state, clock=clock), torch.zeros(len(clock))
        if last.any():
            predicted = {name: self._heads[name].decode(head.numpy()) for name, head in self._outputs(action)}
            if self._parents:
                predicted["parent"] = action.operands[..., 0].numpy()
            kept = {
                name: np.where(last.numpy()[:, None], predicted[name], old) for name, old in state.predicted.items()
            }
            state = replace(state, predicted=kept)
            reward = torch.from_numpy(self._utility(state)).float().where(last, 0)
        return Transition(state, reward, over, torch.zeros_like(over))

    def metrics(self, state: ReadoutState) -> dict[str, Tensor]:
        """`accuracy` is the share of scored nodes, the graph among them, that are right in all their targets.

        `error` is the mean absolute error of the targets that are numbers, in their own units.
        """
        marks, errors = self.marks(state), []
        for name, target in self._heads.items():
            if not target.classes:
                errors.append(np.abs(state.predicted[name] - state.targets[name]))
        figures = {"success": _mean(marks) == 1, "accuracy": _mean(marks)}
        if errors:
            figures["error"] = _mean(np.concatenate(errors, 1))
        return {name: torch.from_numpy(figure) for name, figure in figures.items()}

    def marks(self, state: ReadoutState) -> Table:
        """For each node and, last, the graph: 1 if it is right, 0 if it is wrong, and NaN if it is not scored."""
        marks = np.full((len(state.clock), state.shown.present.shape[1] + 1), np.nan)
        for name in state.targets:
            own = marks[:, -1:] if name == "graph_label" else marks[:, :-1]
            np.fmin(own, self._right(state, name), out=own)
        return marks

    def predictions(self, state: ReadoutState, row: int, example: Example) -> dict[str, Any]:
        """What one ended episode has read out: under each kind of target, a value by node id, or the graph's."""
        read: dict[str, Any] = {}
        for name, table in state.predicted.items():
            if name == "graph_label":
                read[name] = self._heads[name].value(table[row, 0])
            else:
                value = self._heads[name].value if name in self._heads else lambda node: example.ids[int(node)]
                read[name] = dict(zip(example.ids, map(value, table[row]), strict=False))
        return read

    def losses(self, state: ReadoutState, policy: Policy) -> dict[str, Float[Tensor, " batch"]]:
        """Each episode's mean over its scored nodes: a cross-entropy, or Huber's loss on a standardised number."""
        targets = move({name: torch.from_numpy(x) for name, x in state.targets.items()}, policy.present.device)
        losses: dict[str, Tensor] = {}
        for name, output in self._outputs(policy):
            target, head = targets[name], self._heads[name]
            if head.classes:
                classes = target.nan_to_num(-1).long()
                losses[name] = cross_entropy(output.mT, classes, ignore_index=-1, reduction="none")
            else:
                number = ((target - head.scale.mean[0]) / head.scale.deviation[0]).nan_to_num(0, 0, 0).to(output)
                losses[name] = smooth_l1_loss(output[..., 0], number, reduction="none")
        if policy.pointer is not None:
            losses["parent"] = -policy.pointer.log_prob(targets["parent"].nan_to_num(-1).long()[..., None])[..., 0]
        scored = {name: target.isfinite() for name, target in targets.items()}
        return {name: (loss * scored[name]).sum(1) / scored[name].sum(1).clamp(min=1) for name, loss in losses.items()}

    def work(self, state: ReadoutState) -> Int64[Tensor, " batch"]:
        graph = state.shown.graph
        assert graph is not None
        return state.steps * (graph.present.sum(1) + graph.weight.count_nonzero(1))

    def _outputs(self, heads: Action | Policy) -> Iterator[tuple[str, Tensor]]:
        """Each target's share of what the agent gives, as `[batch, node or 1, width]`."""
        if (self.spec.readout and heads.readout is None) or (self.spec.pooled and heads.pooled is None):
            raise InputError("this agent reads nothing out of its state; use agent=workspace or agent=message_passing")
        outputs = {} if heads.pooled is None else {"graph_label": heads.pooled[:, None]}
        if heads.readout is not None:
            outputs["answer"], outputs["label"] = heads.readout.tensor_split([self.encoding.answer.width], -1)
        return ((name, outputs[name]) for name in self._heads)

    def _right(self, state: ReadoutState, name: str) -> Table:
        """An answer must be as exact as an executor's. Only a label has the wider tolerance."""
        target, head = state.targets[name], self._heads.get(name)
        tolerance: Any = 0.0
        if head is not None and not head.classes and not head.whole:
            exact = np.maximum(
                ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE * np.abs(np.nan_to_num(target, posinf=0, neginf=0))
            )
            tolerance = exact if name == "answer" else TOLERANCE * head.scale.deviation[0]
        return np.where(np.isnan(target), np.nan, np.abs(state.predicted[name] - target) <= tolerance)

    def _utility(self, state: ReadoutState) -> NDArray[np.float64]:
        scores = []
        for name, target in state.targets.items():
            if (head := self._heads.get(name)) is None or head.classes:
                scores.append(self._right(state, name))
            else:
                error = np.abs(state.predicted[name] - target) / head.scale.deviation[0]
                scores.append(np.where(np.isinf(error), 0, 1 - error))
        return np.nan_to_num(_mean(np.concatenate(scores, 1)))

    def _targets(self, examples: Sequence[Example], nodes: int) -> Iterator[tuple[str, Table]]:
        given: dict[str, list[Mapping[int, Any]]] = {
            "answer": [example.answers for example in examples],
            "parent": [example.parents for example in examples],
            "label": [example.labels for example in examples],
            "graph_label": [{} if example.label is None else {0: example.label} for example in examples],
        }
        for name, by_example in given.items():
            rows = [row for row, own in enumerate(by_example) for _ in own]
            if name not in self._heads and not (name == "parent" and self._parents):
                if rows:
                    raise examples[rows[0]].refusal(f"it is scored on a {name}, and no example to train on is")
                continue
            values = [value for own in by_example for value in own.values()]
            encoded = np.array(values, np.float64) if name == "parent" else self._heads[name].encode(values)
            table = np.full((len(examples), 1 if name == "graph_label" else nodes), np.nan)
            table[rows, list(chain.from_iterable(by_example))] = np.where(np.isnan(encoded), np.inf, encoded)
            yield name, table

    def _on_nodes(
        self, examples: Sequence[Example], size: NDArray[Any], ends: tuple[NDArray[Any], ...], relation: NDArray[Any]
    ) -> NDArray[np.float32]:
        symbols, relations = self.vocabulary.symbols, len(self.vocabulary.relations)
        parts = [
            _numbered(chain.from_iterable(e.symbols for e in examples), symbols)[:, None] == np.arange(len(symbols)),
            self.encoding.features(np.concatenate([e.features for e in examples])),
            self.encoding.values([value for e in examples for value in e.values]),
        ]
        if self._labels:  # A softmax or a maximum over neighbours cannot count them.
            counts = (np.bincount(end * relations + relation, minlength=size.sum() * relations) for end in ends)
            parts += [np.log1p(count).reshape(-1, relations) for count in counts]
        if self._parents:  # Among equals, the parent is the node listed first.
            parts.append(np.concatenate([np.arange(count) / count for count in size])[:, None])
        return np.concatenate(parts, 1, dtype=np.float32)

    def _on_edges(
        self, examples: Sequence[Example], source: NDArray[Any], relation: NDArray[Any]
    ) -> NDArray[np.float32]:
        features = [e.edge_features for e in examples if len(e.source)] or [
            np.zeros((0, self.vocabulary.edge_features), np.float32)
        ]
        group = source * len(self.vocabulary.relations) + relation
        order = group.argsort(kind="stable")
        place = np.empty_like(order)
        place[order] = np.arange(len(order)) - np.searchsorted(group[order], group[order])
        parts = (
            self.encoding.edge_features(np.concatenate(features)),
            self.encoding.edge_values([value for e in examples for value in e.edge_values]),
            place[:, None] == np.arange(self._places),
            np.zeros((len(source), int(self._parents))),
        )
        return np.concatenate(parts, 1, dtype=np.float32)


def _diameters(size: NDArray[Any], source: NDArray[Any], target: NDArray[Any]) -> NDArray[np.float64]:
    """Of each graph's widest component, with its edges read both ways.

    Two sweeps of breadth-first search give it exactly for a tree, and at least half of it for any graph.
    """
    links = csr_matrix((np.ones(len(source)), (source, target)), (size.sum(), size.sum()))
    _, component = csgraph.connected_components(links, directed=False)
    depth = np.zeros(size.sum())
    for _ in range(2):
        order = np.lexsort((-depth, component))
        farthest = order[np.unique(component[order], return_index=True)[1]]
        depth = csgraph.dijkstra(links, directed=False, indices=farthest, unweighted=True, min_only=True)
    return np.maximum.reduceat(depth, size.cumsum() - size)


def _padded(items: NDArray[Any], counts: NDArray[Any]) -> NDArray[Any]:
    """From each example's items in turn to `[batch, item, ...]`, with zeros after them."""
    table = np.zeros((len(counts), counts.max(), *items.shape[1:]), dtype=items.dtype)
    table[np.arange(counts.max()) < counts[:, None]] = items
    return table


def _numbered(names: Iterator[str], known: Sequence[str]) -> NDArray[np.int64]:
    return np.fromiter(map({name: place for place, name in enumerate(known)}.__getitem__, names), np.int64)


def _mean(table: Table) -> NDArray[np.float64]:
    """Of each row's figures that are not NaN; NaN for a row with none."""
    count = (~np.isnan(table)).sum(1)
    return np.asarray(np.nansum(table, 1) / np.where(count, count, np.nan))
