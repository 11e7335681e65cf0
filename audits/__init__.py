"""Causal audits: each replaces what crosses a site, lets the closed loop run on, and measures what changes.

`NameAudit` lives in `name.py`, and is imported when it is first used, so that `verify` does not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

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

    def __getattr__(name: str) -> object:
        if name in __all__:
            return getattr(import_module(f".{name.removesuffix('Audit').lower()}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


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
