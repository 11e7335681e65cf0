"""Parts of one's own. In this folder: `tensegra train env=program agent.cell._target_=idea.Cell`."""

import torch
from torch import nn


class Cell(nn.Module):
    def __init__(self, width, expansion=2):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.mix = nn.Sequential(nn.Linear(width, expansion * width), nn.ReLU())
        self.gru = nn.GRUCell(expansion * width, width)

    def forward(self, state, inputs, read):
        rows = self.norm(state + inputs)
        return self.gru(self.mix(rows + read(rows)).flatten(0, 1), state.flatten(0, 1)).view_as(state)


class MaxAttention(nn.Module):
    """Message passing in place of attention: each row takes the largest of its neighbours' messages."""

    priors = ("a row reads its neighbours in the graph only",)

    def __init__(self, spec, width):
        super().__init__()
        self.message = nn.Linear(width, 2 * len(spec.relations) * width)

    def forward(self, rows, scope):
        edges, flat = scope.edges, rows.flatten(0, 1)
        by_relation = self.message(flat).unflatten(1, (-1, flat.shape[1]))[edges.key]
        messages = (by_relation * edges.weight[..., None]).sum(1)
        readers = edges.query[:, None].expand_as(messages)
        return torch.zeros_like(flat).scatter_reduce(0, readers, messages, "amax").view_as(rows)
