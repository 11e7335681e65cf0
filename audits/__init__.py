"""Causal audits: each replaces what crosses a site, lets the closed loop run on, and measures what changes."""

from .octets import OctetsAudit
from .returns import ReturnsAudit

__all__ = ["OctetsAudit", "ReturnsAudit"]
