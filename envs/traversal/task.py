"""The traversal task: follow a sequence of relations from a start key, and name the last node's payload."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from jaxtyping import Float, Int64
from torch import Tensor
from torch.nn.functional import cross_entropy, nll_loss, normalize

from tensegra.attention import RuntimeGraph
from tensegra.batches import batched
from tensegra.options import check_ranges
from tensegra.rollout import Directions, Episodes, Examples, MetricKinds, Spec, Variable

KEY_WIDTH, PAYLOADS = 16, 8
RELATIONS = ("first", "second", "third")
MAX_NODES, MAX_HOPS = 2048, 4096
PADDING = -1


@dataclass(frozen=True)
class TraversalConfig:
    """The settings of `TraversalTask`: the size of an episode, and which labels training gets."""

    nodes: int = 16
    hops: int | tuple[int, int] = (1, 4)
    """A number, or an inclusive range that is drawn uniformly."""
    distractors: int = 4
    """Tokens in the memory that stand for no node."""
    labels: bool = True
    """Train on the path and on each token's entity too, not on the last payload alone."""

    def __post_init__(self) -> None:
        check_ranges(self, nodes=(2, MAX_NODES), hops=(1, MAX_HOPS), distractors=(0, MAX_NODES))

    @property
    def span(self) -> tuple[int, int]:
        """The fewest and the most hops."""
        return (self.hops, self.hops) if isinstance(self.hops, int) else self.hops


@batched
class TraversalInputs:
    """What a predictor is given. The order of the tokens says nothing of the order of the graph's entities."""

    graph: RuntimeGraph
    keys: Float[Tensor, "batch token key_width"]
    payloads: Int64[Tensor, "batch token"]
    start: Float[Tensor, "batch key_width"]
    relations: Int64[Tensor, "batch hop"]
    """The relation to follow at each hop; -1 after the last."""


@batched
class TraversalTargets:
    """The true path and payload, hidden from the predictor. Hops after the last hold -1."""

    payload: Int64[Tensor, " batch"]
    left: Int64[Tensor, "batch hop"]
    """The entity that each hop leaves."""
    reached: Int64[Tensor, "batch hop"]
    """The token that each hop reaches."""
    entity: Int64[Tensor, "batch token"]
    """Each token's entity. A distractor has the null entity, which is the last choice."""


@batched
class TraversalPrediction:
    """A prediction. A predictor that grounds nothing leaves out the last two."""

    payload: Float[Tensor, "batch payload"]
    """Logits."""
    reads: Float[Tensor, "batch hop token"]
    """Attention weights."""
    state_logits: Float[Tensor, "batch hop choice"] | None = None
    token_logits: Float[Tensor, "batch token choice"] | None = None


class TraversalTask:
    """A supervised task: follow a sequence of relations through a random graph, and name the last node's payload.

    Each relation is a permutation of the nodes. Otherwise paths would merge, and after many hops a walker that had lost
    its place would often be right. Payloads are dealt evenly, so that guessing the commonest is no better than chance.

    Each node has a random unit key of 16 dimensions and one of 8 payloads, and there are 3 relations. The memory has a
    token for each node, and distractors. Labels enter the loss only: in training too, a walk runs on its own bindings.

    `success` says that the likeliest payload is right, and `utility` is the probability given to the right one.
    `binding` is the share of hops at which the token attended to most is the right one, `binding/N` the same at hop N,
    and `exact` says that all are. A pointer write can miss a read, and so lose `exact`, and still succeed.
    """

    spec = Spec(features=PAYLOADS, operations=(), relations=RELATIONS, key_width=KEY_WIDTH, reports=PAYLOADS)
    predictor = "walker"
    metric_directions: ClassVar[Directions] = {"exact": "higher", "binding": "higher"}
    metric_kinds = MetricKinds(rates=("exact",), headlines=("exact",))

    def __init__(self, config: TraversalConfig | None = None) -> None:
        self.config = config = config or TraversalConfig()
        tokens = config.nodes + config.distractors
        self.batch_size = max(1, min(256, 2**21 // (tokens * (tokens + config.span[1]))))

    @property
    def supervision(self) -> tuple[str, ...]:
        """What the losses tell a predictor."""
        labels = ("the node at each hop", "each token's entity, if the predictor grounds tokens")
        return ("the last payload", *(labels if self.config.labels else ()))

    def examples(self, episodes: Episodes) -> Examples:
        """A fresh graph, fresh keys and a fresh path for each episode."""
        nodes, (fewest, most) = self.config.nodes, self.config.span
        tokens, rows = nodes + self.config.distractors, torch.arange(len(episodes))

        keys = normalize(episodes.normal("keys", shape=(tokens, KEY_WIDTH)), dim=-1)
        suits = episodes.permutation("suits", (PAYLOADS,))
        dealt = suits.gather(1, episodes.permutation("payloads", (nodes,)) % PAYLOADS)
        payloads = torch.cat([dealt, episodes.integers("distractors", PAYLOADS, (tokens - nodes,))], 1)
        successors = episodes.permutation("successors", (len(RELATIONS), nodes))
        order = episodes.permutation("memory", (tokens,))
        hops = fewest + episodes.integers("hops", most - fewest + 1)
        relations = episodes.integers("relations", len(RELATIONS), (most,))
        path = [episodes.integers("start", nodes)]
        for relation in relations.unbind(1):
            path.append(successors[rows, relation, path[-1]])
        visited, over = torch.stack(path, 1), torch.arange(most) >= hops[:, None]
        inputs = TraversalInputs(
            _graph(keys[:, :nodes], successors),
            keys.take_along_dim(order[..., None], 1),
            payloads.gather(1, order),
            keys[rows, path[0]],
            relations.masked_fill(over, PADDING),
        )
        targets = TraversalTargets(
            payloads[rows, visited[rows, hops]],
            visited[:, :-1].masked_fill(over, PADDING),
            order.argsort(1).gather(1, visited[:, 1:]).masked_fill(over, PADDING),
            order.clamp(max=nodes),
        )
        return Examples(inputs, targets)

    def variables(self) -> dict[str, Variable]:
        payloads = [str(payload) for payload in range(PAYLOADS)]
        return {
            "answer": Variable(
                lambda examples: examples.targets.payload, payloads, _assign_answer, "The last node's payload"
            ),
            "first_payload": Variable(
                lambda examples: examples.inputs.payloads.gather(1, examples.targets.reached[:, :1])[:, 0],
                payloads,
                meaning="The payload of the node that the first hop reaches",
            ),
        }

    def losses(self, prediction: TraversalPrediction, targets: TraversalTargets) -> Mapping[str, Tensor]:
        """Cross-entropies. Labels only ever enter here: a walk always runs on its own bindings."""
        losses = {"payload": cross_entropy(prediction.payload, targets.payload)}
        if self.config.labels:
            # Flattened, since the loss over more than two axes has no deterministic CUDA form.
            reads = (prediction.reads.float() + 1e-20).log()
            losses["read"] = nll_loss(reads.flatten(0, 1), targets.reached.flatten(), ignore_index=PADDING)
            if prediction.state_logits is not None:
                states = prediction.state_logits.flatten(0, 1)
                losses["state"] = cross_entropy(states, targets.left.flatten(), ignore_index=PADDING)
            if prediction.token_logits is not None:
                losses["tokens"] = cross_entropy(prediction.token_logits.flatten(0, 1), targets.entity.flatten())
        return losses

    def scores(self, prediction: TraversalPrediction, targets: TraversalTargets) -> Mapping[str, Tensor]:
        """A hop is bound if the token that it attends to most is the one that it should reach."""
        taken, bound = targets.reached != PADDING, prediction.reads.argmax(-1) == targets.reached
        by_hop = bound.float().masked_fill(~taken, torch.nan)
        doublings = (2**power for power in range(by_hop.shape[1].bit_length()))
        return {
            "success": prediction.payload.argmax(-1) == targets.payload,
            "utility": prediction.payload.float().softmax(-1).gather(1, targets.payload[:, None])[:, 0],
            "exact": (bound == taken).all(1),
            "binding": by_hop.nanmean(1),
            **{f"binding/{hop}": by_hop[:, hop - 1] for hop in doublings},
        }


def _assign_answer(examples: Examples, values: Float[Tensor, " batch"]) -> Examples:
    inputs, targets = examples.inputs, examples.targets
    payload = values.where(~values.isnan(), targets.payload).long()
    last = targets.reached.gather(1, (targets.reached != PADDING).sum(1, keepdim=True) - 1)
    payloads = inputs.payloads.scatter(1, last, payload[:, None])
    return Examples(replace(inputs, payloads=payloads), replace(targets, payload=payload))


def _graph(keys: Tensor, successors: Tensor) -> RuntimeGraph:
    batch, relations, nodes = successors.shape
    entity, edge = torch.arange(nodes).repeat(batch, 1), torch.arange(relations * nodes).repeat(batch, 1)
    edges = edge % nodes, successors.flatten(1), edge // nodes, torch.ones(edge.shape)
    return RuntimeGraph(keys, torch.ones(batch, nodes, dtype=torch.bool), entity, *edges, RELATIONS)
