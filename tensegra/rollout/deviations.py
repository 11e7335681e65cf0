"""Where an action departs from the oracle's, in any environment that has one."""

import torch

from tensegra.rollout.env import Labels
from tensegra.rollout.messages import Action
from tensegra.rollout.review import Review


def compare(labels: Labels, action: Action) -> Review:
    """What the labels alone can tell. An operation with no regret is as good as the oracle's."""
    differs = (action.operation != labels.operation) & (labels.operation >= 0)
    if labels.regret is not None:
        differs &= labels.regret.gather(2, action.operation[..., None])[..., 0] > 1e-6
    misbound = action.commit & (differs | ((action.operands != labels.operands) & (labels.operands >= 0)).any(-1))
    early, omitted = action.commit & ~labels.ready & ~misbound, labels.ready & ~action.commit
    stops = None
    if labels.stop is not None and action.stop is not None:  # Stopping is put down to the first candidate.
        stops = (torch.arange(early.shape[1]) == 0).expand_as(early)
        early = early | (stops & (action.stop & ~labels.stop)[:, None] & ~misbound)
        omitted = omitted | (stops & (labels.stop & ~action.stop)[:, None])
    binds = action.operands.shape[-1] > 0
    return Review(misbound | early, omitted, early=early, misbound=misbound if binds else None, stops=stops)
