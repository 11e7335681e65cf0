"""Causal audits: each replaces what crosses a site, lets the closed loop run on, and measures what changes.

Each is imported when it is first used, so that `verify` does not load torch.
"""

from typing import TYPE_CHECKING

from tensegra.lazy import on_first_use

if TYPE_CHECKING:
    from .capacity import CapacityAudit
    from .factors import FactorsAudit
    from .interchange import InterchangeAudit
    from .locate import LocateAudit
    from .octets import OctetsAudit
    from .returns import ReturnsAudit
    from .structure import StructureAudit
    from .trajectory import TrajectoryAudit
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        CapacityAudit="capacity",
        FactorsAudit="factors",
        InterchangeAudit="interchange",
        LocateAudit="locate",
        OctetsAudit="octets",
        ReturnsAudit="returns",
        StructureAudit="structure",
        TrajectoryAudit="trajectory",
    )

__all__ = [
    "CapacityAudit",
    "FactorsAudit",
    "InterchangeAudit",
    "LocateAudit",
    "OctetsAudit",
    "ReturnsAudit",
    "StructureAudit",
    "TrajectoryAudit",
]
