"""Programs laid out as padded batches of shuffled tokens. Nothing here changes during an episode."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.attention import RuntimeGraph
from tensegra.batches import batched
from tensegra.rollout import Episodes
from tensegra.symbolic.store import Indices

from .config import ProgramConfig
from .language import BRANCHES, MAX_OPERANDS, Program, Symbol
from .seeding import generators

KEY_WIDTH = 64
_PIECE = 512
RELATIONS = ("first", "second", "third")
LAZY = np.array([symbol in BRANCHES for symbol in Symbol])


@batched
class Tokens:
    """What the agent is shown of a batch of programs: the shuffled tokens, and the graph over entities."""

    symbol: Int64[Tensor, "batch token"]
    present: Bool[Tensor, "batch token"]
    keys: Float[Tensor, "batch token key"]
    graph: RuntimeGraph


@batched
class Layout:
    """Hidden from the agent: how tokens, entities and nodes correspond, and when each value will arrive."""

    node: Int64[Tensor, "batch token"]
    """-1 for a distractor, and on padding."""
    entity: Int64[Tensor, "batch token"]
    operands: Int64[Tensor, "batch token operand"]
    """Tokens; -1 where there is none."""
    root: Int64[Tensor, " batch"]
    latency: Int64[Tensor, "batch token"]
    arrival: Int64[Tensor, "batch token"]
    """The microstep at which a literal gets its true value."""
    delay: Int64[Tensor, " batch"]
    literals: NDArray[np.object_]
    symbol: Indices
    """As in `Tokens`."""

    @cached_property
    def wiring(self) -> "Wiring":
        operands = np.ascontiguousarray(self.operands.numpy().transpose(2, 0, 1))
        _, batch, tokens = operands.shape
        targets, lazy = np.maximum(operands, 0) + tokens * np.arange(batch)[:, None], LAZY.take(self.symbol)
        always, choosing = operands >= 0, np.flatnonzero(lazy & (operands[0] >= 0))
        always[1:] &= ~lazy
        return Wiring(targets, always, choosing, targets[0].take(choosing))


class Wiring(NamedTuple):
    """A layout's edges, arranged for speed. Tokens are numbered through the flattened batch."""

    targets: Indices
    """`[operand, batch, token]`, like the next."""
    always: NDArray[np.bool_]
    """The operand exists, and is read whatever a condition says."""
    choosing: Indices
    """The lazy nodes."""
    conditions: Indices
    """Theirs."""


def lay_out(
    programs: Sequence[Program], episodes: Episodes, config: ProgramConfig, key_width: int = KEY_WIDTH
) -> tuple[Tokens, Layout]:
    """Shuffle each program's tokens and entities independently, give them fresh keys, and add distractors.

    The arrays here have all the episodes end to end, each with its nodes in order and then its distractors.
    Stored runs replay only while the draws keep their order, those that a config has no use for included.
    """
    reads = list(chain.from_iterable(program.operands for program in programs))
    entities, one_each = _Rows([len(program.symbols) for program in programs]), _Rows([1] * len(programs))
    consumer, position = np.nonzero(np.arange(MAX_OPERANDS) < np.fromiter(map(len, reads), np.int64)[:, None])
    operand = entities.start[consumer] + np.fromiter(chain.from_iterable(reads), np.int64)
    edges = _Rows(np.bincount(entities.row[consumer]))

    draw = _Draws(episodes, key_width)
    distractors = _Rows((config.distractors * entities.lengths + draw.uniform(one_each)).astype(np.int64))
    tokens = _Rows(entities.lengths + distractors.lengths)
    decoy = draw.between(0, len(Symbol) - 1, distractors)
    shuffled, entity = draw.permutation(tokens), draw.permutation(entities)
    keys, noise = _unit(draw.normal(tokens)), draw.normal(tokens, used=config.key_noise > 0)
    lateness, edge = draw.uniform(tokens), edges.start + draw.permutation(edges)
    arrival, latency = draw.between(1, max(config.frames - 1, 1), tokens), draw.between(*config.latency, tokens)
    delay = draw.between(*(config.delay or (0, 0)), one_each)

    token, real = np.empty_like(shuffled), tokens.place < entities.lengths[tokens.row]
    token[tokens.start + shuffled] = tokens.place
    symbol, literals, own = np.empty_like(token), np.empty(len(token), dtype=object), token[real]
    symbol[real] = np.frombuffer(b"".join(bytes(program.symbols) for program in programs), np.uint8)
    literals[real] = np.fromiter(chain.from_iterable(program.literals for program in programs), object)
    # Distractors look like nodes and are in no graph. A second result would make the program ambiguous.
    symbol[~real] = np.where(decoy == Symbol.RESULT, Symbol.LITERAL, decoy)
    literals[~real & (symbol == Symbol.LITERAL)] = Fraction(1)
    operands, bound = np.full((*tokens.present.shape, MAX_OPERANDS), -1), np.full_like(token, entities.lengths.max())
    operands[edges.row, own[consumer], position], bound[real] = own[operand], entity
    arrival *= (symbol == Symbol.LITERAL) & (lateness < 0.5) & (config.frames > 1)

    # The keys of distractors go to a spare last row, since picking out the others would take a copy.
    entity_keys = np.zeros((entities.present.size + 1, key_width), dtype=np.float32)
    entity_keys[np.where(real, tokens.row * entities.lengths.max() + bound, -1)] = keys
    if config.key_noise:
        keys += _unit(noise) * np.float32(config.key_noise)
    graph = RuntimeGraph(
        keys=torch.from_numpy(entity_keys[:-1].reshape(*entities.present.shape, key_width)),
        present=torch.from_numpy(entities.present),
        identities=entities.padded(entities.place, -1),
        source=edges.padded(entity[consumer[edge]]),
        target=edges.padded(entity[operand[edge]]),
        relation=edges.padded(position[edge]),
        weight=torch.from_numpy(edges.present).float(),
        relation_names=RELATIONS,
    )
    layout = Layout(
        node=tokens.padded(np.where(real, tokens.place, -1), -1, at=token),
        entity=tokens.padded(bound, -1, at=token),
        operands=torch.from_numpy(operands),
        root=torch.from_numpy(own[operand[edges.lengths.cumsum() - 1]]),
        latency=tokens.padded(latency, 1),
        arrival=tokens.padded(arrival, at=token),
        delay=torch.from_numpy(delay),
        literals=tokens.table(literals, None, at=token),
        symbol=tokens.table(symbol, 0, at=token),
    )
    shown = tokens.padded(_unit(keys), at=token)
    return Tokens(torch.from_numpy(layout.symbol), torch.from_numpy(tokens.present), shown, graph), layout


class _Rows:
    """Rows of these lengths, end to end: each item's row, its place in that row, and where that row starts."""

    def __init__(self, lengths: Sequence[int] | Indices) -> None:
        self.lengths = np.asarray(lengths)
        self.present = np.arange(self.lengths.max()) < self.lengths[:, None]
        self.row, self.place = self.present.nonzero()
        self.start = np.arange(len(self.place)) - self.place

    def table(self, items: NDArray[Any], padding: int | None, at: Indices | None = None) -> NDArray[Any]:
        """`[row, place, ...]`, with each item at its own place, or else at the one given."""
        shape = self.present.size, *items.shape[1:]
        table = np.zeros(shape, items.dtype) if padding == 0 else np.full(shape, padding, items.dtype)
        table[self.row * self.present.shape[1] + (self.place if at is None else at)] = items
        return table.reshape(*self.present.shape, *items.shape[1:])

    def padded(self, items: NDArray[Any], padding: int = 0, at: Indices | None = None) -> Tensor:
        return torch.from_numpy(self.table(items, padding, at))


class _Draws:
    """Random numbers for each item of some rows. Each row draws from its own episode's generator."""

    def __init__(self, episodes: Episodes, key_width: int) -> None:
        self.key_width = key_width
        self.generators = generators(episodes.seeds("layout"))

    def uniform(self, rows: _Rows) -> NDArray[np.float64]:
        return self._filled(np.empty(len(rows.row)), rows, lambda random, part: random.random(out=part))

    def normal(self, rows: _Rows, used: bool = True) -> NDArray[np.float32]:
        """If they are not `used`, each row's are written over the last's."""
        keys = np.empty((len(rows.row) if used else rows.lengths.max(), self.key_width), dtype=np.float32)
        starts = (rows.lengths.cumsum() - rows.lengths) * used
        for random, start, size in zip(self.generators, starts.tolist(), rows.lengths.tolist(), strict=True):
            random.standard_normal(dtype=np.float32, out=keys[start : start + size])
        return keys

    def permutation(self, rows: _Rows) -> Indices:
        return self._filled(rows.place.copy(), rows, np.random.Generator.shuffle)

    def between(self, low: int, high: int, rows: _Rows) -> Indices:
        if low == high:
            return np.full(len(rows.row), low)
        sizes = zip(self.generators, rows.lengths.tolist(), strict=True)
        return np.concatenate([random.integers(low, high, size, endpoint=True) for random, size in sizes])

    def _filled(self, items: NDArray[Any], rows: _Rows, fill: Callable[[Any, Any], object]) -> NDArray[Any]:
        for random, (start, end) in zip(self.generators, pairwise([0, *rows.lengths.cumsum().tolist()]), strict=True):
            fill(random, items[start:end])
        return items


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """In place, and in pieces that stay in the cache."""
    for start in range(0, len(vectors), _PIECE):
        piece = vectors[start : start + _PIECE]
        piece /= np.linalg.norm(piece, axis=1, keepdims=True)
    return vectors
