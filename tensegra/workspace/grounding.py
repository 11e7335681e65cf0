"""The stock groundings, the step from a binding to edges between tokens, and following a graph that changes."""

import math
from dataclasses import dataclass
from typing import TypeVar, cast

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, pad

from tensegra.attention import Grounding, IndexBinding, RuntimeGraph, TokenEdges, lift_edges
from tensegra.attention.grounding import chance_cosine, match_keys
from tensegra.batches import pytree, take
from tensegra.errors import InputError
from tensegra.options import real_number, whole_number
from tensegra.rollout import Observation, Spec
from tensegra.workspace.flops import costs
from tensegra.workspace.parts import Binding

T = TypeVar("T")

_MAX_CHOICES = 1024
# A choice less likely than this is dropped, so a token that refers to nothing costs no edge.
_FAINTEST = 1e-3


class KeyGrounding(nn.Module):
    """Binds each token to its likeliest entity, or to none, by its identity key, once an episode."""

    reads_locally = True

    def __init__(self, key_width: int) -> None:
        super().__init__()
        # A high threshold at first: a token reads nothing until its binding can be trusted.
        self.grounding = Grounding(key_width, key_width, threshold=0.8, above_chance=True)

    def flops(self, rows: Tensor, observation: Observation, state: object, previous: Binding | None) -> Tensor | int:
        """Three projections, and each role of each token against each entity, even where a look-up spares that."""
        if previous is not None:
            return 0
        assert observation.graph is not None
        entities, width = observation.graph.present.sum(1), self.grounding.entity.in_features
        return 2 * width * (width * (2 * rows + entities) + 2 * rows * entities)

    @costs(flops)
    def forward(self, observation: Observation, state: Tensor | None, previous: Binding | None) -> Binding:
        if previous is not None:
            return previous
        keys, graph = observation.keys, observation.graph
        assert keys is not None
        assert graph is not None
        # Confidence falls as graphs grow, and what a token reads should not follow it.
        query, key = self.grounding.likeliest(keys, graph, observation.present)
        # The logits are quadratic in size, and only training needs them.
        return Binding(query, key, self.grounding.logits(keys, graph) if self.training else ())


class Regrounding(nn.Module):
    """At every microstep, binds each token to what its state refers to, beside the entity that its own key names.

    The reference is a softmax over the entities and null, of the cosine between a projection of the state and each
    key. Its logits grow with the log of the number of entities, so that it stays sharp on larger graphs. The token
    gets the edges of what it refers to in proportion, so any loss on its actions trains the binding, with no labels.

    Args:
        choices: How many of a token's likeliest references are kept. A gradient reaches the right one only among these.
        commitment: The weight of a loss that needs no labels, as in vector quantisation: it pulls a projection onto the
            key that it has matched better than chance. The actions' loss is content with telling a few entities apart,
            and leaves no margin for many.
        hard: Keep the likeliest alone, with weight 1 and a straight-through gradient.
        once: Keep the binding of the first microstep.
    """

    priors = ("a token stands for the entity whose key is nearest its own, if that is nearer than chance",)

    def __init__(
        self, spec: Spec, width: int, choices: int = 4, commitment: float = 1.0, hard: bool = False, once: bool = False
    ) -> None:
        super().__init__()
        if spec.bound:
            raise InputError("Regrounding finds entities by their keys, and a bound graph has none")
        self.choices, self.hard, self.once = whole_number("choices", choices, 1, _MAX_CHOICES), hard, once
        self.commitment = real_number("commitment", commitment, 0)
        self.reference = nn.Linear(width, spec.key_width)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(0.25)))
        self.threshold = nn.Parameter(torch.zeros(()))

    @property
    def reads_locally(self) -> bool:
        return self.once

    def flops(self, rows: Tensor, observation: Observation, state: object, previous: Binding | None) -> Tensor | int:
        """The projection, and each token against each entity: at first by its key too."""
        if previous is not None and self.once:
            return 0
        assert observation.graph is not None
        matches = observation.graph.present.sum(1) * (1 + (previous is None))
        return 2 * rows * self.reference.out_features * (self.reference.in_features + matches)

    @costs(flops)
    def forward(self, observation: Observation, state: Tensor, previous: Binding | None) -> Binding:
        if previous is not None and self.once:
            return previous
        keys, graph, present = observation.keys, observation.graph, observation.present
        assert keys is not None
        assert graph is not None
        if previous is None:
            own = match_keys(keys, graph, present=present, above_chance=True)
            own = IndexBinding(own.entity, own.weight.sign())
        else:
            own = previous.key
        reference, k, temperature = self.reference(state), 1 if self.hard else self.choices, self.log_temperature.exp()
        found = match_keys(reference, graph, k, present, temperature=temperature, threshold=self.threshold)
        weight = found.weight.masked_fill(found.weight < _FAINTEST, 0)
        if self.hard:
            weight = weight / weight.detach().clamp(min=_FAINTEST)
        query = IndexBinding(torch.cat([own.entity, found.entity], 2), torch.cat([own.weight, weight], 2))
        learns = self.training and self.commitment
        loss = self.commitment * _commitment(reference, found, graph) if learns else None
        return Binding(query, own, soft=True, loss=loss)


def _commitment(reference: Tensor, found: IndexBinding, graph: RuntimeGraph) -> Float[Tensor, " batch"]:
    """Over the tokens, the cosine distance to the likeliest key times its probability, where it beats chance."""
    cosine = cosine_similarity(reference, graph.keys.take_along_dim(found.entity[..., :1], 1), dim=2)
    matched = cosine > chance_cosine(graph.present.sum(1, keepdim=True), reference.shape[2])
    return ((1 - cosine) * found.weight[..., 0].detach() * matched).sum(1)


class IndexGrounding(nn.Module):
    """Where `Spec.bound` holds, token i is entity i, and there is nothing to learn."""

    reads_locally = True
    priors = ("each row is given its own node of the graph",)

    @costs(lambda *arguments: 0)
    def forward(self, observation: Observation, state: Tensor | None, previous: Binding | None) -> Binding:
        return previous or index_binding(observation)


def index_binding(observation: Observation) -> Binding:
    """Binds each token that is present to the entity of its own index."""
    present = observation.present[..., None]
    entity = torch.arange(present.shape[1], device=present.device)[:, None].expand_as(present)
    side = IndexBinding(entity, present.to(observation.features.dtype))
    return Binding(side, side)


def check_bindable(spec: Spec) -> None:
    """Refuse a graph to which no token could be bound."""
    if spec.relations and not (spec.key_width or spec.bound):
        raise InputError(
            "this environment has a graph but no identity keys to bind its candidates to it; "
            "if candidate i is entity i, say so with Spec(bound=True)"
        )


def token_edges(
    observation: Observation, binding: Binding, *, inverses: bool = False, apart: bool = False
) -> TokenEdges:
    """The graph's edges between tokens, under its own relations and, if asked, under their `inverses`.

    Parallel edges stay apart if they have features, or if `apart` asks for it.
    """
    graph, features = observation.graph, observation.edge_features
    assert graph is not None
    if features is None or not features.shape[2]:
        features = graph.weight.new_zeros(*graph.weight.shape, 0) if apart else None
    if inverses:
        graph, features = graph.with_inverses(), None if features is None else features.repeat(1, 2, 1)
    return lift_edges(graph, binding.query, binding.key, features, soft=binding.soft)


@dataclass(frozen=True, eq=False)
class Shown:
    """The graph that an agent last indexed. It is no `batched` record, so a copy of the memory holds the same one."""

    graph: RuntimeGraph | None
    edge_features: Tensor | None
    keys: Tensor | None

    @classmethod
    def of(cls, observation: Observation) -> "Shown":
        return cls(observation.graph, observation.edge_features, observation.keys)

    def still(self, observation: Observation) -> bool:
        """Whether the observation shows these very objects."""
        same_edges = self.graph is observation.graph and self.edge_features is observation.edge_features
        return same_edges and self.keys is observation.keys

    def same_keys(self, observation: Observation) -> bool:
        """Whether its tokens and entities have keys, and these ones, so that a binding still holds."""
        old, new = self.graph, observation.graph
        if self.keys is None or old is None or new is None:
            return False
        return _equal((self.keys, old.keys, old.present), (observation.keys, new.keys, new.present))

    def same_edges(self, observation: Observation) -> bool:
        """Whether its graph equals this one. An environment may well build the same graph at every microstep."""
        return _equal((self.graph, self.edge_features), (observation.graph, observation.edge_features))

    def narrowed(self, episodes: Tensor) -> "Shown":
        return Shown(*take((self.graph, self.edge_features, self.keys), episodes))


def _equal(one: object, other: object) -> bool:
    """Whether two nests hold equal tensors."""
    old, new = ([leaf for leaf in pytree.tree_leaves(nest) if isinstance(leaf, Tensor)] for nest in (one, other))
    return len(old) == len(new) and all(x is y or x.equal(y) for x, y in zip(old, new, strict=True))


def resized(memory: T, present: Bool[Tensor, "batch old"], rows: int) -> T:
    """Each `[batch, row, ...]` tensor of a memory, for a graph that now has this many rows.

    A row that was not `present` is zeros, so a new node starts afresh, whether or not it takes the place of padding.
    """

    def fit(held: Tensor) -> Tensor:
        if held.shape[:2] != present.shape:
            return held
        trailing = held.ndim - 2
        held = held.masked_fill(~present.view(*present.shape, *[1] * trailing), 0)
        return pad(held, (0, 0) * trailing + (0, rows - present.shape[1]))

    return cast(T, pytree.tree_map_only(Tensor, fit, memory))
