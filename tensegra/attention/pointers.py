"""Distributions in which each slot of each token points at one other token."""

from functools import cached_property

import torch
from jaxtyping import Float, Int64
from torch import Tensor
from torch.nn.functional import pad

from tensegra.attention.edge_list import TokenEdges
from tensegra.attention.shapes import Axes


class EdgePointer:
    """A pointer distribution: for each token and slot, a softmax over the tokens that `edges` lets it read.

    `logits` has a row for each pair of `edges`. A logit of -inf removes the pair from that slot. Where parallel
    edges lead to one token, the greatest of their logits is that token's.
    """

    def __init__(self, edges: TokenEdges, logits: Float[Tensor, "pair slot"]) -> None:
        Axes(pair=len(edges.query)).check("logits", logits, "pair slot")
        if edges.features is not None:
            edges, pair = edges.merged
            removed = logits.new_full((len(edges.query), logits.shape[1]), -torch.inf)
            logits = removed.scatter_reduce(0, pair[:, None].expand_as(logits), logits, "amax")
        self.edges = edges
        self.logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        self._shape = (edges.batch, edges.tokens, logits.shape[1])

    def mode(self) -> Int64[Tensor, "batch token slot"]:
        """The likeliest key's index among its episode's tokens: the lowest in a tie, and -1 if there is none."""
        return self._argmax(self.logits.detach())

    def sample(self, gumbel: Float[Tensor, "pair slot"]) -> Int64[Tensor, "batch token slot"]:
        """One draw for each token and slot, given standard Gumbel noise; -1 if there is no key."""
        Axes(pair=len(self.logits), slot=self._shape[2]).check("gumbel", gumbel, "pair slot")
        return self._argmax(self.logits.detach() + gumbel)

    def log_prob(self, target: Int64[Tensor, "batch token slot"]) -> Float[Tensor, "batch token slot"]:
        """The log-probability of each target; 0, with no gradient, if it is negative or not among the token's keys."""
        batch, tokens, slots = self._shape
        Axes(batch=batch, token=tokens, slot=slots).check("target", target, "batch token slot", torch.long)
        chosen = self._spread(target.flatten(0, 1)) == self._key
        return self._sum(self._log_softmax().where(chosen, 0)).view(self._shape)

    def entropy(self) -> Float[Tensor, "batch token slot"]:
        """In nats; 0 if there is no key."""
        log_p = self._log_softmax()
        return self._sum(-log_p.exp() * log_p).view(self._shape)

    @cached_property
    def _key(self) -> Tensor:
        return (self.edges.key % self.edges.tokens)[:, None]

    def _log_softmax(self) -> Tensor:
        """Log-probabilities, with 0 at a removed pair so that it adds nothing to a likelihood or an entropy."""
        shifted = self.logits - self._peak(self.logits.detach()).nan_to_num(neginf=0.0)
        total = self._spread(self._sum(shifted.exp()))
        return (shifted - total.masked_fill(total == 0, 1).log()).masked_fill(self.logits.isneginf(), 0)

    def _argmax(self, scores: Tensor) -> Tensor:
        none = self.edges.tokens
        best = self._key.where((scores == self._peak(scores)) & ~scores.isneginf(), none)
        lowest = self._reduce(best, "amin", none)
        return lowest.masked_fill(lowest == none, -1).view(self._shape)

    def _peak(self, scores: Tensor) -> Tensor:
        return self._spread(self._reduce(scores, "amax", -torch.inf))

    def _reduce(self, pairs: Tensor, how: str, start: float | int) -> Tensor:
        batch, tokens, slots = self._shape
        index = self.edges.query[:, None].expand_as(pairs)
        return pairs.new_full((batch * tokens, slots), start).scatter_reduce_(0, index, pairs, how)

    def _sum(self, pairs: Tensor) -> Tensor:
        batch, tokens, slots = self._shape
        return pairs.new_zeros(batch * tokens, slots).index_add_(0, self.edges.query, pairs)

    def _spread(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.edges.query)


class DensePointer:
    """`EdgePointer` with a logit for every key, and -inf where a token may not point."""

    def __init__(self, logits: Float[Tensor, "batch token slot key"]) -> None:
        self._axes = Axes()
        self._axes.check("logits", logits, "batch token slot key")
        self.logits = logits.to(torch.promote_types(logits.dtype, torch.float32))

    def mode(self) -> Int64[Tensor, "batch token slot"]:
        """The likeliest key: the lowest in a tie, and -1 if there is none."""
        return self._argmax(self.logits)

    def sample(self, gumbel: Float[Tensor, "batch token slot key"]) -> Int64[Tensor, "batch token slot"]:
        """One draw for each token and slot, given standard Gumbel noise; -1 if there is no key."""
        self._axes.check("gumbel", gumbel, "batch token slot key")
        return self._argmax(self.logits + gumbel)

    def log_prob(self, target: Int64[Tensor, "batch token slot"]) -> Float[Tensor, "batch token slot"]:
        """The log-probability of each target; 0, with no gradient, if it is negative or may not be pointed at."""
        self._axes.check("target", target, "batch token slot", torch.long)
        chosen = target[..., None] == torch.arange(self.logits.shape[-1], device=target.device)
        return self._log_softmax().where(chosen, 0).sum(-1)

    def entropy(self) -> Float[Tensor, "batch token slot"]:
        """In nats; 0 if there is no key."""
        log_p = self._log_softmax()
        return (-log_p.exp() * log_p).sum(-1)

    def _log_softmax(self) -> Tensor:
        removed = self.logits.isneginf()
        return self.logits.masked_fill(removed.all(-1, keepdim=True), 0).log_softmax(-1).masked_fill(removed, 0)

    @staticmethod
    def _argmax(scores: Tensor) -> Tensor:
        # A first column of -inf wins only when every key is removed.
        return pad(scores, (1, 0), value=-torch.inf).argmax(-1) - 1
