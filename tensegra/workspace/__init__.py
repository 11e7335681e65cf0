from tensegra.workspace.policy import Policy
from tensegra.workspace.proposer import Proposer

__all__ = ["Policy", "Proposer"]
