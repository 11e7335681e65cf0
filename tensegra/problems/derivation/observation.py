"""What an agent is shown of a derivation: its nodes, its graph, and a dry run of every move."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tensegra.attention import RuntimeGraph
from tensegra.problems.derivation.position import DerivationState, Move, Position
from tensegra.problems.derivation.search import Execute
from tensegra.problems.examples import QUESTION, Example
from tensegra.problems.vocabulary import Vocabulary
from tensegra.rollout import Observation, Returns, Spec
from tensegra.symbolic import Failure, Verdict

RELATIONS = ("pair", "offers", "left", "right", "combined")
"""Two values may be combined; the question reads every value; a result reads each of its operands; and each given
number under a step's left operand reads those under its right, which shows the derivation among the text's spans."""

_TRAITS = 5
_REMEMBERED = 100_000


class Observer:
    """Gives the `Observation` of a state, and the `spec` that those fit. With no `dry_runs`, it shows no value."""

    def __init__(self, names: Sequence[str], vocabulary: Vocabulary, execute: Execute, *, dry_runs: bool) -> None:
        self._names, self._execute, self.dry_runs = names, execute, dry_runs
        self._symbols = {symbol: at for at, symbol in enumerate(vocabulary.symbols)}
        self.spec = Spec(
            features=len(self._symbols) + len(names) + 1 + _TRAITS + vocabulary.features,
            operations=(*names, *(f"answer {name}" for name in names)),
            arities=(2,) * 2 * len(names),
            relations=RELATIONS,
            return_width=1 + _TRAITS,
            bound=True,
            edge_features=len(names) * (2 + _TRAITS),
        )
        self._edges: dict[tuple[Example, tuple[Move, ...]], tuple[NDArray[np.int64], NDArray[np.bool_]]] = {}

    def __call__(self, state: DerivationState) -> Observation:
        positions: list[Position] = state.positions.tolist()
        shape, spec = (len(positions), state.rows), self.spec
        features, content = np.zeros((*shape, spec.features), np.float32), np.zeros((*shape, 1 + _TRAITS), np.float32)
        present, available = np.zeros(shape, bool), np.zeros((*shape, len(spec.operations)), bool)
        verdicts, spans = np.zeros(shape, np.int64), np.zeros((*shape, 2), np.int64)
        edges = self._edges_of(positions)
        most = max(len(ends) for ends, _ in edges)
        ends, weight = np.zeros((shape[0], most, 3), np.int64), np.zeros((shape[0], most), np.float32)
        dry = np.zeros((shape[0], most, spec.edge_features), np.float32)
        used = len(self._symbols) + len(self._names)
        for row, (position, (own, runs)) in enumerate(zip(positions, edges, strict=True)):
            example, given = position.example, len(position.example.values)
            present[row, : len(position.values)], available[row, QUESTION] = True, True
            verdicts[row, QUESTION] = position.verdict
            features[row, :given, used + 1 + _TRAITS :] = example.features
            for node, (symbol, value) in enumerate(zip(example.symbols, example.values, strict=True)):
                if symbol in self._symbols:
                    features[row, node, self._symbols[symbol]] = 1
                if self.dry_runs and value is not None:
                    features[row, node, used + 1 : used + 1 + _TRAITS] = _traits(value)
                spans[row, node] = example.spans.get(node, (0, 0))
            for node, move in enumerate(position.moves, given):
                features[row, node, len(self._symbols) + move.operation] = not move.final
                features[row, [move.left, move.right], used] = 1
            if self.dry_runs and position.verdict is Verdict.ADMITTED and position.answer is None:
                content[row, len(position.values) - 1] = (True, *_traits(position.values[-1]))
            ends[row, : len(own)], weight[row, : len(own)], dry[row, : len(runs)] = own, 1, runs

        here, (source, target, relation) = torch.from_numpy(present), torch.from_numpy(ends).unbind(-1)
        keys, identities = torch.zeros(*shape, 0), torch.arange(state.rows).repeat(shape[0], 1)
        return Observation(
            features=torch.from_numpy(features),
            present=here,
            graph=RuntimeGraph(keys, here, identities, source, target, relation, torch.from_numpy(weight), RELATIONS),
            verdicts=torch.from_numpy(verdicts),
            returns=Returns(torch.from_numpy(content[..., 0] > 0), torch.from_numpy(content)),
            available=torch.from_numpy(available),
            edge_features=torch.from_numpy(dry),
            text=np.array([position.example.text for position in positions], object),
            spans=torch.from_numpy(spans),
        )

    def _edges_of(self, positions: list[Position]) -> list[tuple[NDArray[np.int64], NDArray[np.bool_]]]:
        """Each position's edges as source, target and relation; and the dry runs of its pairs, which come first."""
        if len(self._edges) > _REMEMBERED:
            self._edges.clear()
        for position in positions:
            if (position.example, position.moves) in self._edges:
                continue
            values, pairs = position.values, list(permutations(position.held, 2))
            made = dict(zip(pairs, self._execute([(values[a], values[b]) for a, b in pairs]), strict=True))
            runs = np.zeros((len(pairs), 2 + _TRAITS, len(self._names)), bool)
            for at, (a, b) in enumerate(pairs):
                whole = _is_whole(values[a]) and _is_whole(values[b])
                for operation, value in enumerate(made[a, b]):
                    if not isinstance(value, Failure) and (a < b or value != made[b, a][operation]):
                        runs[at, :, operation] = (True, *_traits(value), whole and not _is_whole(value))
            runs[:, 1:] &= self.dry_runs
            ends = [(a, b, 0) for a, b in pairs] + [(QUESTION, node, 1) for node in position.held]
            under = [{node} for node in range(len(position.example.values))]
            for move in (move for move in position.moves if not move.final):
                ends += [(len(under), move.left, 2), (len(under), move.right, 3)]
                ends += [(a, b, 4) for a in under[move.left] for b in under[move.right] if a != b]
                under.append(under[move.left] | under[move.right])
            edges = np.array(ends, np.int64).reshape(-1, 3), runs.reshape(-1, self.spec.edge_features)
            self._edges[position.example, position.moves] = edges
        return [self._edges[position.example, position.moves] for position in positions]


def falsified(returns: Returns) -> Returns:
    """Each trait of each return is the opposite of what it should be."""
    arrived = returns.content[..., :1]
    return replace(returns, content=torch.cat([arrived, arrived - returns.content[..., 1:]], -1))


def _is_whole(value: Any) -> bool:
    return bool(value.as_integer_ratio()[1] == 1)


def _traits(value: Any) -> tuple[bool, ...]:
    """Negative, zero, below one in size, not whole, and not even whole hundredths."""
    above, below = value.as_integer_ratio()
    return above < 0, above == 0, abs(above) < below, below != 1, 100 % below != 0
