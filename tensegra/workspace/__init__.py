"""The neural half of the loop: a recurrent cell, the proposer that reads it, and the encoder that writes returns to it.

The workspace has one row a candidate, and every part is shared between rows, so no size is built into the weights.
"""

from tensegra.workspace.cell import WorkspaceCell
from tensegra.workspace.gates import GlobalGate, LocalGate
from tensegra.workspace.policy import Policy
from tensegra.workspace.proposer import Proposer
from tensegra.workspace.returns import LearnedTransitions, ProtectedTransitions, ReturnEncoder

__all__ = [
    "GlobalGate",
    "LearnedTransitions",
    "LocalGate",
    "Policy",
    "Proposer",
    "ProtectedTransitions",
    "ReturnEncoder",
    "WorkspaceCell",
]
