"""The logits of gates and pointers with the batch axis first, and back. Each round trip is exact."""

from copy import copy
from dataclasses import replace

import torch
from torch import Tensor

from tensegra.attention import DensePointer, EdgePointer
from tensegra.workspace.gates import Gate, GlobalGate, LocalGate, OpenGate


def gate_logits(gate: Gate) -> Tensor | None:
    """None for a gate of another kind."""
    if isinstance(gate, GlobalGate):
        return gate.log_p
    return gate.readiness if isinstance(gate, LocalGate | OpenGate) else None


def with_gate_logits(gate: Gate, logits: Tensor) -> Gate:
    if isinstance(gate, LocalGate | OpenGate):
        return replace(gate, readiness=logits)
    assert isinstance(gate, GlobalGate)
    changed = copy(gate)
    changed.log_p = logits
    return changed


def pointer_logits(pointer: EdgePointer | DensePointer) -> Tensor:
    """An edge pointer's are `[batch, pair, slot]`: each episode's own pairs in order, then -inf."""
    if isinstance(pointer, DensePointer):
        return pointer.logits
    episode, place = _places(pointer)
    shape = (pointer.edges.batch, int(place.max()) + 1 if len(place) else 0, pointer.logits.shape[1])
    return pointer.logits.new_full(shape, -torch.inf).index_put((episode, place), pointer.logits)


def with_pointer_logits(pointer: EdgePointer | DensePointer, logits: Tensor) -> EdgePointer | DensePointer:
    if isinstance(pointer, DensePointer):
        return DensePointer(logits)
    return EdgePointer(pointer.edges, logits[_places(pointer)])


def _places(pointer: EdgePointer) -> tuple[Tensor, Tensor]:
    episode = pointer.edges.query // pointer.edges.tokens
    return episode, torch.arange(len(episode), device=episode.device) - torch.searchsorted(episode, episode)
