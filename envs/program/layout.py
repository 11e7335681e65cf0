"""Programs laid out as padded batches of shuffled tokens. Nothing here changes during an episode."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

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
    """The public face of a batch of programs."""

    symbol: Int64[Tensor, "batch token"]
    present: Bool[Tensor, "batch token"]
    keys: Float[Tensor, "batch token key"]
    graph: RuntimeGraph


@batched
class Layout:
    """What the agent is not told: how tokens, entities and nodes correspond, and what the future holds."""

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
    rows = [
        _one(program, np.random.default_rng(seed), config)
        for program, seed in zip(programs, episodes.seeds("layout"), strict=True)
    ]

    def padded(name: str, padding: int | None) -> NDArray[Any]:
        parts, lengths = np.concatenate([row[name] for row in rows]), np.array([len(row[name]) for row in rows])
        table = np.full((len(rows), lengths.max(), *parts.shape[1:]), padding, dtype=parts.dtype)
        table[np.arange(lengths.max()) < lengths[:, None]] = parts
        return table

    def stack(name: str, padding: int = 0) -> Tensor:
        return torch.from_numpy(padded(name, padding))

    identities, entity, node = stack("identities", -1), stack("entity", -1), stack("node", -1)
    source, target, relation = stack("edges", -1).unbind(-1)
    graph = RuntimeGraph(
        keys=stack("entity_keys"),
        present=identities >= 0,
        identities=identities,
        source=source.clamp(min=0),
        target=target.clamp(min=0),
        relation=relation.clamp(min=0),
        weight=(source >= 0).float(),
        relation_names=RELATIONS,
    )
    symbol = stack("symbol", -1)
    layout = Layout(
        node=node,
        entity=entity.masked_fill(entity < 0, identities.shape[1]).masked_fill(symbol < 0, -1),
        operands=stack("operands", -1),
        root=stack("root")[:, 0],
        latency=stack("latency", 1),
        arrival=stack("arrival"),
        delay=stack("delay")[:, 0],
        literals=padded("literals", None),
    )
    return Tokens(symbol.clamp(min=0), symbol >= 0, stack("keys"), graph), layout


def _one(program: Program, random: np.random.Generator, config: ProgramConfig) -> dict[str, NDArray[np.generic]]:
    real = len(program.nodes)
    distractors = random.integers(len(Symbol), size=int(config.distractors * real + random.random()))
    nodes = [*program.nodes, *(_DISTRACTORS[symbol] for symbol in distractors.tolist())]
    count = len(nodes)
    node = random.permutation(count)
    token = np.append(np.argsort(node), -1)  # Index -1, for "no operand", stays -1.
    entity = np.concatenate([random.permutation(real), np.full(count - real, -1)])

    symbol = np.array([each.symbol for each in nodes], dtype=np.int64)
    operands = np.array([each.operands + (-1,) * (MAX_OPERANDS - len(each.operands)) for each in nodes])
    consumer, position = np.nonzero(operands >= 0)
    edges = np.stack([entity[consumer], entity[operands[consumer, position]], position], axis=1)
    keys = _unit(random.standard_normal((count, KEY_WIDTH), dtype=np.float32))
    noise = _unit(random.standard_normal((count, KEY_WIDTH), dtype=np.float32)) * np.float32(config.key_noise)
    late = (symbol == Symbol.LITERAL) & (random.random(count) < 0.5) & (config.frames > 1)
    return {
        "symbol": symbol[node],
        "node": np.where(node < real, node, -1),
        "entity": entity[node],
        "operands": token[operands][node],
        "root": token[list(program.nodes[-1].operands)],
        "keys": _unit(keys + noise)[node],
        "entity_keys": keys[np.argsort(entity[:real])],
        "identities": np.arange(real),
        "edges": random.permutation(edges),
        "literals": np.array([each.value for each in nodes], dtype=object)[node],
        "arrival": (late * random.integers(1, max(config.frames, 2), count))[node],
        "latency": random.integers(*config.latency, count, endpoint=True),
        "delay": random.integers(*(config.delay or (0, 0)), 1, endpoint=True),
    }


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), dtype=np.float32)
