"""The pointers environment. It is written on the public `Env` protocol and the executor, as a user's would be."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import ClassVar

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from tensegra.attention import RuntimeGraph
from tensegra.batches import batched
from tensegra.rollout import (
    Action,
    Directions,
    Episodes,
    Intervention,
    Labels,
    MetricKinds,
    Observation,
    Returns,
    Spec,
    Transition,
)
from tensegra.symbolic import Executor, Operation, Store, Type, Verdict

from .heap import DIGITS, NUMBERS, PointersConfig, Symbol, generate

NUMBER = Type("number", int)
OPERATIONS = (
    Operation("load", (NUMBER,), NUMBER, int),
    Operation("index", (NUMBER, NUMBER), NUMBER, lambda offset, base: (base + offset) % NUMBERS),
    Operation("pop", (NUMBER,), NUMBER, int),
    Operation("answer", (NUMBER,), NUMBER, int),
)
"""In the order of the cells that call for them."""
_INDEX, _POP, _ANSWER = 1, 2, 3

RELATIONS = ("holds", "own", "start", "named")
"""From a name to its cell; from a cursor to itself, and to its first cell; and from a cell back to its name."""
KEY_WIDTH = 32


@batched
class Layout:
    """What stays the same in an episode. Tokens and entities are shuffled independently, and -1 stands for none."""

    symbol: Int64[Tensor, "batch token"]
    link: Int64[Tensor, "batch token"]
    expected: Int64[Tensor, "batch token"]
    """A cursor's answer."""
    entity: Int64[Tensor, "batch token"]
    keys: Float[Tensor, "batch token key"]
    names: Int64[Tensor, "batch name"]
    name_entity: Int64[Tensor, "batch name"]
    entity_keys: Float[Tensor, "batch entity key"]
    entity_present: Bool[Tensor, "batch entity"]
    first_bound: Int64[Tensor, "batch name"]
    limit: Int64[Tensor, " batch"]


@batched
class PointersState:
    layout: Layout
    store: Store
    value: Int64[Tensor, "batch token"]
    """What each slot of the store holds; -1 while it is empty."""
    bound: Int64[Tensor, "batch name"]
    """The cell that each name is bound to now."""
    graph: RuntimeGraph
    verdicts: Int64[Tensor, "batch token"]
    answered: Bool[Tensor, "batch token"]


class PointersEnv:
    """Cursors walk through a heap, whose values the agent sees only as the executor returns them.

    A cursor's last result is the name of its next cell. That name is an entity of the graph, whose key is the number's
    digits, and no edge leads to it from the cursor. An admitted `pop` binds the name again, which changes the graph.

    A cell holds a number below 4,096, which returns as 12 binary digits. Half of the names are one digit from another.
    What the cursor must commit depends on the cell:

    - At a pointer, `load(cell)` gives the next name.
    - At an offset, `index(cell, cursor)` computes it as their sum.
    - At a stack, `pop(cell)` gives it, and binds the present name to the cell below. The walk comes back to that name.
    - At an end, `answer(cell)` ends the walk.

    `success` needs every cursor's answer, and `accuracy` is the share of them. The oracle labels no entity.
    `audit=structure` gains the condition `stale`, which hides what a `pop` did to the graph.
    """

    spec = Spec(
        features=len(Symbol) + 2,
        operations=tuple(operation.name for operation in OPERATIONS),
        arities=tuple(len(operation.inputs) for operation in OPERATIONS),
        relations=RELATIONS,
        key_width=KEY_WIDTH,
        return_width=DIGITS,
        gated=True,
    )
    priors = ("a returned number, and the key of the name that it is, are both its binary digits",)
    ragged = True
    metric_directions: ClassVar[Directions] = {"accuracy": "higher"}
    metric_kinds = MetricKinds(headlines=("accuracy",))

    def __init__(self, config: PointersConfig | None = None) -> None:
        self.config, self.executor = config or PointersConfig(), Executor(OPERATIONS)
        # A few thousand rows at a time stay in the CPU's cache.
        self.batch_size = max(1, 2048 // (self.config.cursors * self.config.hops[1]))

    def reset(self, episodes: Episodes) -> PointersState:
        layout, value = _lay_out(self.config, episodes)
        given = {
            (row, token): number for row, numbers in enumerate(value.tolist()) for token, number in enumerate(numbers)
        }
        store = self.executor.new_store(*value.shape)
        store = self.executor.define(store, {place: number for place, number in given.items() if number >= 0})
        bound, nothing = layout.first_bound, torch.zeros_like(value)
        return PointersState(layout, store, value, bound, _graph(layout, bound), nothing, nothing.bool())

    def observe(self, state: PointersState) -> Observation:
        symbol, arrived = state.layout.symbol, state.verdicts == Verdict.ADMITTED
        flags = torch.stack([state.value >= 0, state.answered], 2)
        features = torch.cat([one_hot(symbol + 1, len(Symbol) + 1)[..., 1:], flags], 2).float()
        returns = Returns(arrived, _digits(state.value) * arrived[..., None])
        return Observation(features, symbol >= 0, state.layout.keys, state.graph, state.verdicts, returns)

    def step(self, state: PointersState, action: Action) -> Transition:
        layout = state.layout
        store, verdicts = self.executor.commit(
            state.store, replace(action, commit=action.commit & (layout.symbol >= 0))
        )
        admitted, value = verdicts == Verdict.ADMITTED, state.value.clone()
        value[admitted] = torch.tensor([store.value(*place) for place in admitted.nonzero().tolist()], dtype=torch.long)
        answered = torch.where(admitted, action.operation == _ANSWER, state.answered)
        state = replace(state, store=store, value=value, verdicts=verdicts, answered=answered)

        episode, token = (admitted & (action.operation == _POP)).nonzero(as_tuple=True)
        popped = torch.zeros_like(admitted).index_put_(
            (episode, action.operands[episode, token, 0]), torch.tensor(True)
        )
        below = _of(layout.link.where(popped, -1), state.bound)
        if (below >= 0).any():
            bound = below.where(below >= 0, state.bound)
            state = replace(state, bound=bound, graph=_graph(layout, bound))

        done = (answered | (layout.symbol != Symbol.CURSOR)).all(1)
        return Transition(state, self.metrics(state)["success"].float(), done, ~done & (store.clock >= layout.limit))

    def metrics(self, state: PointersState) -> dict[str, Tensor]:
        """`accuracy` is the share of cursors that gave their answer, and `success` is all of them."""
        cursor = state.layout.symbol == Symbol.CURSOR
        right = (cursor & state.answered & (state.value == state.layout.expected)).sum(1)
        return {"success": right == self.config.cursors, "accuracy": right / self.config.cursors}

    def labels(self, state: PointersState) -> Labels:
        """Actions alone, with no `entity`. A cursor rests for a microstep after each return, or if that is no name."""
        layout, value = state.layout, state.value
        named = (state.bound[:, None] + 1).where(layout.names[:, None] == value[..., None], 0).amax(2) - 1
        cell = layout.link.where(value < 0, named)
        ready = (layout.symbol == Symbol.CURSOR) & (cell >= 0) & ~state.answered & (state.verdicts != Verdict.ADMITTED)
        operation = (_of(layout.symbol, cell) - 1).where(ready, -1)
        own = torch.arange(value.shape[1]).where(operation == _INDEX, -1)
        return Labels(operation, torch.stack([cell.where(ready, -1), own], 2), ready, fit=2 * ready.long() - 1)

    def where_returns_matter(self) -> "PointersEnv":
        """A walk of one hop reads only the cell that it starts at."""
        low, high = self.config.hops
        return PointersEnv(replace(self.config, hops=(max(low, 2), max(high, 2))))

    def falsify(self, returns: Returns) -> Returns:
        """Every second digit is flipped."""
        return replace(returns, content=returns.content * (-1) ** torch.arange(DIGITS))

    def corruptions(self) -> Mapping[str, Intervention]:
        """`stale` goes on showing the graph as it was before any name was bound again."""
        return {"stale": lambda seen, now: replace(seen, graph=_graph(now.state.layout, now.state.layout.first_bound))}


def _lay_out(config: PointersConfig, episodes: Episodes) -> tuple[Layout, Int64[Tensor, "batch token"]]:
    """The episodes' heaps as tensors, and the value that each token starts with."""
    heaps = [generate(config, Random(seed)) for seed in episodes.seeds("pointers/heap")]
    token_rows, name_rows, entities = [], [], []
    for heap, seed in zip(heaps, episodes.seeds("pointers/order"), strict=True):
        random, tokens = Random(seed), heap.tokens
        entities.append(count := sum(token.real for token in tokens) + len(heap.names))
        place, entity = [*random.sample(range(len(tokens)), len(tokens)), -1], random.sample(range(count), count)
        rows = [
            (at, token.symbol, token.value, place[token.link], entity.pop() if token.real else -1)
            for at, token in zip(place, tokens, strict=False)
        ]
        token_rows.append([row[1:] for row in sorted(rows)])
        name_rows.append([(name, place[cell], entity.pop()) for name, cell in heap.names.items()])
    symbol, value, link, entity_of = _columns(token_rows, 4)
    names, bound, name_entity = _columns(name_rows, 3)

    def directions(stream: str, count: int) -> Tensor:
        return normalize(episodes.normal(f"pointers/{stream}", shape=(count, KEY_WIDTH)), dim=2)

    def noisy(keys: Tensor, stream: str) -> Tensor:
        return normalize(keys + config.key_noise * directions(stream, keys.shape[1]), dim=2)

    entity_keys, exists = directions("entities", max(entities)), names >= 0
    name_keys = noisy(pad(_digits(names), (0, KEY_WIDTH - DIGITS)) / DIGITS**0.5, "name noise")
    entity_keys[exists.nonzero()[:, 0], name_entity[exists]] = name_keys[exists]
    own = entity_keys.take_along_dim(entity_of.clamp(min=0)[..., None], 1)
    keys = noisy(own.where(entity_of[..., None] >= 0, directions("strays", symbol.shape[1])), "token noise")

    present = torch.arange(max(entities)) < torch.tensor(entities)[:, None]
    cursor, limit = symbol == Symbol.CURSOR, torch.tensor([config.max_steps or 3 * heap.hops for heap in heaps])
    expected = value.where(cursor, -1)
    layout = Layout(symbol, link, expected, entity_of, keys, names, name_entity, entity_keys, present, bound, limit)
    return layout, value.where(~cursor, -1)


def _graph(layout: Layout, bound: Int64[Tensor, "batch name"]) -> RuntimeGraph:
    """The public graph while the names are bound to these cells."""
    name, order = layout.name_entity.sort(1)  # The layout has them as the walks visit them, which would show the path.
    cursor, cell = layout.entity.where(layout.symbol == Symbol.CURSOR, -1), _of(layout.entity, bound.gather(1, order))
    sources = name, cursor, cursor, cell
    source, target = torch.cat(sources, 1), torch.cat([cell, cursor, _of(layout.entity, layout.link), sources[0]], 1)
    relation = torch.cat([torch.full_like(ends, number) for number, ends in enumerate(sources)], 1)
    present, weight = layout.entity_present, (source >= 0).float()
    edges = source.clamp(min=0), target.clamp(min=0) * (source >= 0), relation, weight
    return RuntimeGraph(layout.entity_keys, present, (present.cumsum(1) - 1).where(present, -1), *edges, RELATIONS)


def _columns(episodes: Sequence[Sequence[tuple[int, ...]]], width: int) -> tuple[Tensor, ...]:
    """Each episode's rows as `[batch, row]` columns, padded with -1 to one row at least."""
    longest = max(1, *map(len, episodes))
    return torch.tensor([[*rows, *[(-1,) * width] * (longest - len(rows))] for rows in episodes]).unbind(2)


def _of(column: Tensor, tokens: Tensor) -> Tensor:
    """A column's entry for each of these tokens, and -1 for none."""
    return column.gather(1, tokens.clamp(min=0)).where(tokens >= 0, -1)


def _digits(numbers: Tensor) -> Tensor:
    """Binary digits as ±1, along a new last axis."""
    return (numbers[..., None] >> torch.arange(DIGITS) & 1) * 2.0 - 1
