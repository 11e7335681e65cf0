"""Name the fault behind each failed episode.

`errors` finds the first that did harm, as `reference` judges it, and `suspects` looks at it closely. `repairs` replays
the episode with one part of that decision put right, or else its `grounding`. If that helps, `faults` names it, and
asks `swaps` and `probe` whether a return was lost or ignored.
"""

from .audit import LocateAudit

__all__ = ["LocateAudit"]
