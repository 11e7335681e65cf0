"""Name the fault behind each failed episode.

`decisions` finds the one to blame, `replays` repairs it and swaps the return that it needed, `probe` reads that return
from the workspace, and `faults` takes the first test that fits.
"""

from .audit import LocateAudit

__all__ = ["LocateAudit"]
