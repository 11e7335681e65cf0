"""A proposer that scores an operation and its two operands together, and the policy that it gives."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor, nn

from tensegra.attention import DensePointer, TokenEdges
from tensegra.errors import InputError
from tensegra.rollout import Action, Observation, Spec
from tensegra.workspace.flops import costs
from tensegra.workspace.gates import NEVER, OpenGate, Uniform, gumbel
from tensegra.workspace.policy import Policy

Moves = Float[Tensor, "batch left right operation"]


@dataclass(frozen=True, kw_only=True)
class JointPolicy(Policy):
    """One softmax over every operation and ordered pair. The heads of a `Policy` hold its marginals, only to read."""

    moves: Moves
    proposer: Bool[Tensor, "batch candidate"]

    @classmethod
    def of(cls, moves: Moves, present: Tensor, proposer: Tensor, **others: Tensor | None) -> "JointPolicy":
        logits, rows = moves.detach(), present.shape[1]
        operands = torch.stack([logits.logsumexp((2, 3)), logits.logsumexp((1, 3))], 1)
        return cls(
            present=present,
            operation=logits.logsumexp((1, 2))[:, None].expand(-1, rows, -1),
            takes=present.new_ones(moves.shape[-1], 2),
            gate=OpenGate(proposer.to(moves), proposer),
            pointer=DensePointer(operands[:, None].expand(-1, rows, -1, -1)),
            moves=moves,
            proposer=proposer,
            value=others.get("value"),
            self_supervised=others.get("self_supervised"),
        )

    def choose(self, uniform: Uniform | None = None) -> tuple[Action, Int64[Tensor, "batch module"] | None]:
        logits = self.moves.detach()
        if uniform is not None:
            logits = logits + gumbel(uniform("move", tuple(logits.shape[1:])))
        left, right, operation = torch.unravel_index(logits.flatten(1).argmax(1), logits.shape[1:])
        operands = torch.stack([left, right], -1)[:, None].where(self.proposer[..., None], -1)
        return Action(operation[:, None] * self.proposer, operands, self.proposer), None

    def log_prob(self, action: Action) -> Float[Tensor, " batch"]:
        episode = torch.arange(len(self.moves), device=self.moves.device)
        at = episode, self.proposer.long().argmax(1)
        left, right = action.operands[at].unbind(-1)
        return self.log_moves()[episode, left, right, action.operation[at]]

    def entropy(self) -> Float[Tensor, " batch"]:
        log_p = self.log_moves()
        return -(log_p.exp() * log_p).sum((1, 2, 3))

    def log_moves(self) -> Moves:
        return self.moves.flatten(1).log_softmax(1).view_as(self.moves)

    def parts(self) -> dict[str, Tensor]:
        names = ("moves", "present", "proposer", "value", "self_supervised")
        return {name: vars(self)[name] for name in names if vars(self)[name] is not None}

    def with_parts(self, parts: dict[str, Tensor]) -> "JointPolicy":
        return self.of(**parts)


def offers_pairs(spec: Spec) -> bool:
    """Whether it is the spec of a `DerivationEnv`. There, `JointProposer` is the workspace agent's default."""
    return set(spec.arities) == {2} and spec.relations[:2] == ("pair", "offers")


class JointProposer(nn.Module):
    """Scores each move from the rows of its two operands and of the proposing node, and from its dry run.

    It is for a `DerivationEnv`: the pairs are the edges of the first relation, an edge's first features say which
    operations it offers, and each operation is there twice, the second time to finish.
    """

    priors = ("an operation, its operands and finishing are one choice, among the moves that are offered",)

    def __init__(self, spec: Spec, width: int, dropout: float = 0.1) -> None:
        super().__init__()
        if not offers_pairs(spec):
            raise InputError("the joint proposer is for an environment that derives an answer from pairs of values")
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)
        self.mix = nn.Linear(5 * width, 2 * width)
        self.dry_run = nn.Linear(spec.edge_features, 2 * width, bias=False)
        self.score = nn.Linear(2 * width, len(spec.operations))
        # What a move's own dry run says against it holds for any text, so it also bypasses the hidden layer.
        self.traits = nn.Parameter(torch.zeros(2 * spec.edge_features // len(spec.operations), 2, 1))

    def flops(self, rows: Tensor, *arguments: object) -> Tensor:
        layers = (self.mix, self.dry_run, self.score)
        return (rows - 1) * (rows - 2) * 2 * sum(layer.weight.numel() for layer in layers)

    @costs(flops)
    def forward(
        self, rows: Float[Tensor, "batch row width"], observation: Observation, edges: TokenEdges
    ) -> JointPolicy:
        assert observation.available is not None
        assert edges.features is not None
        proposer, (batch, size, _), rows = observation.available.any(-1), rows.shape, self.norm(rows)
        pairs = (edges.weight[:, 0] > 0).nonzero()[:, 0]
        left, right, dry = edges.query[pairs], edges.key[pairs], edges.features[pairs]
        a, b = (rows.flatten(0, 1).index_select(0, side) for side in (left, right))
        asked = (rows * proposer[..., None]).sum(1).index_select(0, left // size)
        hidden = self.mix(self.dropout(torch.cat([a, b, a * b, asked, asked * (a + b)], -1))) + self.dry_run(dry)
        dry = dry.unflatten(-1, (len(self.traits), 1, -1))
        scores = self.score(hidden.relu()).unflatten(-1, (2, -1)) + 10 * (dry * self.traits).sum(1)
        scores = scores.masked_fill(dry[:, 0] == 0, NEVER).flatten(1)
        moves = scores.new_full((batch * size, size, scores.shape[1]), NEVER).index_put((left, right % size), scores)
        return JointPolicy.of(moves.unflatten(0, (batch, size)), observation.present, proposer)
