"""One part of a user's for each role, and parts that are each wrong in one way."""

from dataclasses import replace

import torch
from torch import nn

from tensegra.attention import IndexBinding
from tensegra.workspace import Binding, Proposer, Tap, WorkspaceCell, costs


class Sight(nn.Module):
    supervision = ("labels that someone else gave it",)

    def __init__(self, features, width):
        super().__init__()
        self.layer = nn.Linear(features, width)

    def forward(self, observation):
        return self.layer(observation.features).tanh()


class SoftGrounding(nn.Module):
    """Binds softly, from the keys and the state: again at every microstep, or only `once`."""

    def __init__(self, width, key_width, once=False):
        super().__init__()
        self.shift, self.once = nn.Linear(width, key_width), once

    def forward(self, observation, state, previous):
        if self.once and previous is not None:
            return previous
        match = (observation.keys + 0.1 * self.shift(state)) @ observation.graph.keys.mT
        weight, entity = match.masked_fill(~observation.graph.present[:, None], -torch.inf).softmax(-1).topk(2)
        side = IndexBinding(entity, weight * observation.present[..., None])
        return Binding(side, side)


class Mean(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = nn.Linear(width, width)

    def forward(self, rows, scope):
        weights = scope.present / scope.present.sum(1, keepdim=True)
        return (self.layer(rows) * weights[..., None]).sum(1, keepdim=True).expand_as(rows)


class Leaky(nn.Module):
    priors = ("the state leaks",)

    def __init__(self, width, leak: float = 0.5, reads: int = 1):
        super().__init__()
        self.weight, self.target = nn.Parameter(torch.randn(width, width) / width), Tap()
        self.leak, self.reads = leak, reads

    def forward(self, state, inputs, read):
        rows = state + inputs
        for _ in range(self.reads):
            rows = rows + read(rows)
        return torch.lerp(state, self.target((rows @ self.weight).tanh()), self.leak)


class Summed(nn.Module):
    def __init__(self, return_width, width):
        super().__init__()
        self.layer = nn.Linear(return_width, width)

    def forward(self, returns, held):
        total = returns.content if held is None else held + returns.content
        return self.layer(total), total


class Deeper(Proposer):
    def __init__(self, spec, width):
        super().__init__(spec, width)
        self.first = nn.Linear(width, width)

    def forward(self, rows, observation, edges):
        policy = super().forward(self.first(self.first(rows)), observation, edges)
        return replace(policy, self_supervised=(rows.square().mean(2) * observation.present).sum(1))


class Declared(Leaky):
    @costs(lambda self, rows, *arguments: 10**9 * rows)
    def forward(self, state, inputs, read):
        return super().forward(state, inputs, read)


class Activated(WorkspaceCell):
    def __init__(self, width, activation=None):
        super().__init__(width)
        self.activation = activation or nn.Identity()

    def forward(self, state, inputs, read):
        return self.activation(super().forward(state, inputs, read))


class Forgetful(nn.Module):
    """It keeps its option under another name."""

    def __init__(self, width, leak=0.5):
        super().__init__()
        self.rate = leak

    def forward(self, state, inputs, read):
        return self.rate * (state + read(inputs))


class Faulty(Leaky):
    def __init__(self, width, fault):
        super().__init__(width)
        self.fault, self.spare = fault, nn.Linear(1, 1) if fault == "unused" else None

    def forward(self, state, inputs, read):
        new = super().forward(state, inputs.detach() if self.fault == "detached" else inputs, read)
        return {
            "narrow": lambda: new[..., 1:],
            "crash": lambda: new @ new,
            "pair": lambda: (new, new),
            "misread": lambda: read(new[..., 1:]),
            "nan": lambda: new * torch.nan,
            "random": lambda: new + torch.randn_like(new),
            "batch": lambda: new + new.mean(0),
            "padding": lambda: new + new.mean(1, keepdim=True),
            "order": lambda: new + torch.arange(new.shape[1])[:, None] / 10,
        }.get(self.fault, lambda: new)()


class NoRead(nn.Module):
    def forward(self, state, inputs):
        return state


class NoModule:
    def forward(self, state, inputs, read):
        return state
