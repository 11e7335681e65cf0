"""The report's episode viewer, which steps through episodes that are played again from a run folder.

`select` picks the episodes, `replay` rebuilds the run, `record` turns each microstep into a frame, and `assemble`
gathers the recordings for the page, where `viewer.js` and `graph.js` show them.
Only `replay` and `record` import torch.

An episode's *first error* is the first decision that could do harm, or the first omission that is never made good. It
may be harmless, and so come before the one that `audit=locate` blames.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReplayOptions:
    """What the user asks of a report's episodes.

    Attributes:
        episodes: How many to show, at most.
        checkpoint: Where the run's checkpoint is now, if it has moved.
        trust_code: Whether unregistered code that the run names may be imported.
    """

    episodes: int
    checkpoint: str | None = None
    trust_code: bool = False
