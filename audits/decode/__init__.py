"""`audit=decode`: linear probes for the variables that an environment declares."""

from .audit import DecodeAudit

__all__ = ["DecodeAudit"]
