"""What the workspace agent is made of: the protocol of each part, in `parts`, and the stock part for each."""

from tensegra.taps import Tap
from tensegra.workspace.attention import HistoryAttention, RelationAttention
from tensegra.workspace.cell import WorkspaceCell
from tensegra.workspace.encoder import ReturnEncoder
from tensegra.workspace.flops import costs, row_flops
from tensegra.workspace.gates import NEVER, GlobalGate, LocalGate, OpenGate
from tensegra.workspace.grounding import IndexGrounding, KeyGrounding, Regrounding
from tensegra.workspace.joint import JointPolicy, JointProposer
from tensegra.workspace.parts import (
    AttentionPart,
    Binding,
    CellPart,
    EncoderPart,
    GroundingPart,
    Local,
    PerceptionPart,
    Prepares,
    ProposerPart,
    Scope,
)
from tensegra.workspace.perception import Perception, feed_forward
from tensegra.workspace.policy import Policy
from tensegra.workspace.proposer import Proposer, operand_mask

__all__ = [
    "NEVER",
    "AttentionPart",
    "Binding",
    "CellPart",
    "EncoderPart",
    "GlobalGate",
    "GroundingPart",
    "HistoryAttention",
    "IndexGrounding",
    "JointPolicy",
    "JointProposer",
    "KeyGrounding",
    "Local",
    "LocalGate",
    "OpenGate",
    "Perception",
    "PerceptionPart",
    "Policy",
    "Prepares",
    "Proposer",
    "ProposerPart",
    "Regrounding",
    "RelationAttention",
    "ReturnEncoder",
    "Scope",
    "Tap",
    "WorkspaceCell",
    "costs",
    "feed_forward",
    "operand_mask",
    "row_flops",
]
