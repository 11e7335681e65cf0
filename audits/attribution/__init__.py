"""Attribution patching: where, and when, does the difference between an episode and its source pass?"""

from .audit import AttributionAudit

__all__ = ["AttributionAudit"]
