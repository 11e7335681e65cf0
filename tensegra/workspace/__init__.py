"""What the workspace agent is made of: the protocol of each part, in `parts`, and the stock part for each."""

from tensegra.workspace.attention import HistoryAttention, RelationAttention
from tensegra.workspace.cell import WorkspaceCell
from tensegra.workspace.encoder import ReturnEncoder
from tensegra.workspace.flops import costs
from tensegra.workspace.gates import GlobalGate, LocalGate
from tensegra.workspace.grounding import KeyGrounding
from tensegra.workspace.parts import (
    AttentionPart,
    Binding,
    CellPart,
    EncoderPart,
    GroundingPart,
    PerceptionPart,
    Prepares,
    ProposerPart,
    Scope,
    Tap,
)
from tensegra.workspace.perception import Perception
from tensegra.workspace.policy import Policy
from tensegra.workspace.proposer import Proposer

__all__ = [
    "AttentionPart",
    "Binding",
    "CellPart",
    "EncoderPart",
    "GlobalGate",
    "GroundingPart",
    "HistoryAttention",
    "KeyGrounding",
    "LocalGate",
    "Perception",
    "PerceptionPart",
    "Policy",
    "Prepares",
    "Proposer",
    "ProposerPart",
    "RelationAttention",
    "ReturnEncoder",
    "Scope",
    "Tap",
    "WorkspaceCell",
    "costs",
]
