"""Programs laid out as padded batches of shuffled tokens. Nothing here changes during an episode."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.attention import RuntimeGraph
from tensegra.batches import batched
from tensegra.rollout import Episodes

from .config import ProgramConfig
from .language import MAX_OPERANDS, Node, Program, Symbol

KEY_WIDTH = 64
RELATIONS = ("first", "second", "third")
# Tokens that look like nodes and are in no graph. A second result would make the program ambiguous.
_DISTRACTORS = [
    Node(Symbol.LITERAL, value=Fraction(1)) if symbol in (Symbol.LITERAL, Symbol.RESULT) else Node(symbol)
    for symbol in Symbol
]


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

    @cached_property
    def wiring(self) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
        """Whether each operand exists, and its token in a flattened batch: `[operand, batch, token]`, for speed."""
        operands = np.ascontiguousarray(self.operands.numpy().transpose(2, 0, 1))
        _, batch, tokens = operands.shape
        return operands >= 0, np.maximum(operands, 0) + tokens * np.arange(batch)[:, None]


def lay_out(programs: Sequence[Program], episodes: Episodes, config: ProgramConfig) -> tuple[Tokens, Layout]:
    """Shuffle each program's tokens and entities independently, give them fresh keys, and add distractors."""
    seeded = zip(programs, episodes.seeds("layout"), strict=True)
    draws = [_draw(program, np.random.default_rng(seed), config) for program, seed in seeded]
    drawn = _Draws(*map(np.concatenate, zip(*draws, strict=True)))
    sizes = [(len(draw.node), len(draw.entity), len(draw.edge_order)) for draw in draws]
    tokens, entities, edges = map(_Rows, zip(*sizes, strict=True))
    nodes = [
        node
        for program, draw in zip(programs, draws, strict=True)
        for node in (*program.nodes, *(_DISTRACTORS[symbol] for symbol in draw.distractors.tolist()))
    ]

    # These have all the episodes end to end, in the order of `nodes`. Indexing by `shuffled` gives that of the tokens.
    shuffled, real = tokens.start + drawn.node, tokens.place < entities.lengths[tokens.row]
    token, entity = np.empty_like(shuffled), np.full_like(shuffled, entities.lengths.max())
    token[shuffled], entity[real] = tokens.place, drawn.entity
    symbol = np.array([node.symbol for node in nodes], dtype=np.int64)
    consumer, position = np.nonzero(np.arange(MAX_OPERANDS) < np.array([len(node.operands) for node in nodes])[:, None])
    operand = tokens.start[consumer] + [operand for node in nodes for operand in node.operands]
    operands = np.full((len(nodes), MAX_OPERANDS), -1)
    operands[consumer, position] = token[operand]
    keys = _unit(drawn.keys)
    noisy = keys + _unit(drawn.noise) * np.float32(config.key_noise) if config.key_noise else keys
    arrival = drawn.arrival * ((symbol == Symbol.LITERAL) & (drawn.lateness < 0.5) & (config.frames > 1))
    literals = np.full(tokens.present.shape, None)
    literals[tokens.present] = np.fromiter((node.value for node in nodes), object)[shuffled]

    by_entity, edge = np.flatnonzero(real)[np.argsort(entities.start + drawn.entity)], edges.start + drawn.edge_order
    graph = RuntimeGraph(
        keys=entities.padded(keys[by_entity]),
        present=torch.from_numpy(entities.present),
        identities=entities.padded(entities.place, -1),
        source=edges.padded(entity[consumer[edge]]),
        target=edges.padded(entity[operand[edge]]),
        relation=edges.padded(position[edge]),
        weight=torch.from_numpy(edges.present).float(),
        relation_names=RELATIONS,
    )
    layout = Layout(
        node=tokens.padded(np.where(real[shuffled], drawn.node, -1), -1),
        entity=tokens.padded(entity[shuffled], -1),
        operands=tokens.padded(operands[shuffled], -1),
        root=torch.from_numpy(operands[tokens.place == entities.lengths[tokens.row] - 1, 0]),
        latency=tokens.padded(drawn.latency, 1),
        arrival=tokens.padded(arrival[shuffled]),
        delay=torch.from_numpy(drawn.delay),
        literals=literals,
    )
    shown = tokens.padded(_unit(noisy)[shuffled])
    return Tokens(tokens.padded(symbol[shuffled]), torch.from_numpy(tokens.present), shown, graph), layout


class _Draws(NamedTuple):
    """One episode's random draws. The rest of a layout is computed for the whole batch at once."""

    distractors: NDArray[np.int64]
    node: NDArray[np.int64]
    """Of each token. The distractors are numbered after the program's own nodes."""
    entity: NDArray[np.int64]
    keys: NDArray[np.float32]
    noise: NDArray[np.float32]
    lateness: NDArray[np.float64]
    edge_order: NDArray[np.int64]
    arrival: NDArray[np.int64]
    latency: NDArray[np.int64]
    delay: NDArray[np.int64]


def _draw(program: Program, random: np.random.Generator, config: ProgramConfig) -> _Draws:
    def between(low: int, high: int, size: int) -> NDArray[np.int64]:
        return np.array(low).repeat(size) if low == high else random.integers(low, high, size, endpoint=True)

    real = len(program.nodes)
    count = real + int(config.distractors * real + random.random())
    return _Draws(
        distractors=between(0, len(Symbol) - 1, count - real),
        node=random.permutation(count),
        entity=random.permutation(real),
        keys=random.standard_normal((count, KEY_WIDTH), dtype=np.float32),
        noise=random.standard_normal((count, KEY_WIDTH), dtype=np.float32),
        lateness=random.random(count),
        edge_order=random.permutation(sum([len(node.operands) for node in program.nodes])),
        arrival=between(1, max(config.frames - 1, 1), count),
        latency=between(*config.latency, count),
        delay=between(*(config.delay or (0, 0)), 1),
    )


class _Rows:
    """Rows of these lengths, end to end: each item's row, its place in that row, and where that row starts."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self.lengths = np.array(lengths)
        self.present = np.arange(max(lengths)) < self.lengths[:, None]
        self.row, self.place = self.present.nonzero()
        self.start = np.arange(len(self.place)) - self.place

    def padded(self, items: NDArray[Any], padding: int = 0) -> Tensor:
        table = np.full((*self.present.shape, *items.shape[1:]), padding, dtype=items.dtype)
        table[self.row, self.place] = items
        return torch.from_numpy(table)


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), dtype=np.float32)
