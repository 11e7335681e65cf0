"""`audit=subspace`: distributed alignment search for a variable that an environment declares."""

from .audit import SubspaceAudit

__all__ = ["SubspaceAudit"]
